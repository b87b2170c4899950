//! How long a revision has been failing, even if its replicas turn ready now and then.
//!
//! The deadline of `Progressing` starts again whenever a replica turns ready, as a Deployment's does. A container that crashes
//! every few minutes would never miss it. Only what has not been reached before is progress here.

use std::time::Duration;

use tokio::time::Instant;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Marks {
    pub wanted: usize,
    /// The step, and how many replicas have the revision, and are available with it.
    pub reached: [usize; 3],
}

pub(crate) struct Stopwatch {
    best: Marks,
    lost: Duration,
    is_running: bool,
    /// When it was last started or stopped.
    since: Instant,
}

impl Stopwatch {
    pub(super) fn new(marks: Marks, now: Instant) -> Self {
        Self {
            best: marks,
            lost: Duration::ZERO,
            is_running: false,
            since: now,
        }
    }

    /// Returns what is left of the `deadline`, while the revision `is_behind`. Time that was lost is forgiven after progress, and
    /// after as long without trouble.
    pub(super) fn time_left(
        &mut self,
        marks: Marks,
        is_behind: bool,
        deadline: Duration,
        now: Instant,
    ) -> Option<Duration> {
        let has_advanced = marks
            .reached
            .iter()
            .zip(self.best.reached)
            .any(|(now, best)| *now > best);
        if has_advanced || (!self.is_running && now - self.since >= deadline) {
            (self.lost, self.since) = (Duration::ZERO, now);
        }
        if self.is_running {
            self.lost += now - self.since;
        }
        if self.is_running || is_behind {
            self.since = now;
        }
        self.is_running = is_behind;
        if marks.wanted == self.best.wanted {
            self.best.reached =
                std::array::from_fn(|index| marks.reached[index].max(self.best.reached[index]));
        } else {
            self.best = marks;
        }
        is_behind.then(|| deadline.saturating_sub(self.lost))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn turning_ready_again_is_no_progress_but_a_long_calm_is() {
        let start = Instant::now();
        let marks = |available| Marks {
            wanted: 4,
            reached: [1, 2, available],
        };
        let mut watch = Stopwatch::new(marks(0), start);
        for (second, available, left) in [
            (0, 0, Some(60)),
            (50, 1, Some(60)),
            (55, 2, None),
            (56, 1, Some(60)),
            (96, 2, None),
            (97, 1, Some(20)),
            (107, 2, None),
            (167, 1, Some(60)),
            (227, 1, Some(0)),
        ] {
            let now = start + Duration::from_secs(second);
            let answer = watch.time_left(
                marks(available),
                available < 2,
                Duration::from_secs(60),
                now,
            );
            assert_eq!(answer.map(|left| left.as_secs()), left, "at {second}");
        }
    }
}
