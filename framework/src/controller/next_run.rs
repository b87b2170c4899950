//! The one decision of when an owner is reconciled next, if no event wakes it sooner.

use std::time::Duration;

use tokio::time::Instant;

use crate::{
    delay::{doubling, jittered},
    queue::Cause,
};

const FIRST_RETRY: Duration = Duration::from_millis(5);
const REST_FOR_EACH_CHILD: Duration = Duration::from_micros(250);
const FIRST_REST_AFTER_STATUS: Duration = Duration::from_millis(100);
const STREAK_ENDS_AFTER: Duration = Duration::from_secs(1);
const SHORTEST_REST: Duration = Duration::from_millis(25);
const LONGEST_REST: Duration = Duration::from_millis(500);

/// What a pass leaves behind that calls for another.
#[derive(Default)]
pub(super) struct Reasons {
    /// The reconciler or one of its calls failed in a way that a retry may cure.
    pub failed: bool,
    /// The reconciler's `Action::requeue`.
    pub requeue: Option<Duration>,
    /// The soonest end of a pause or of a wait, such as for `minReadySeconds`.
    pub timer: Option<Duration>,
    /// When the next live read for an unconfirmed write falls due.
    pub live_read: Option<Duration>,
}

/// `None` if only an event is to wake the owner. `failures` counts the failed passes in a row.
pub(super) fn next_run(reasons: &Reasons, failures: &mut u32) -> Option<(Duration, Cause)> {
    let earlier_failures = std::mem::take(failures);
    let mut retry = None;
    if reasons.failed {
        *failures = earlier_failures.saturating_add(1);
        retry = Some(jittered(doubling(FIRST_RETRY, earlier_failures)));
    }
    let delays = [
        (retry, "the last reconcile failed"),
        (reasons.requeue, "the reconciler asked for a requeue"),
        (reasons.timer, "a pause or a wait has ended"),
        (reasons.live_read, "a write is unconfirmed"),
    ];
    let delays = delays
        .into_iter()
        .filter_map(|(delay, why)| Some((delay?, Cause::Other(why))));
    delays.min_by_key(|it| it.0)
}

/// What a pass has written.
#[derive(Clone, Copy)]
pub(super) enum Wrote {
    Nothing,
    OnlyStatus,
    Children,
}

/// The passes in a row that have written nothing but the status, each soon after the one before.
#[derive(Default)]
pub(super) struct StatusWrites {
    count: u32,
    latest: Option<Instant>,
}

/// How long routine changes wait after a pass, if at all.
///
/// A pass takes time for each child, so without a rest an owner whose children all turn ready would cost
/// the square of their number. And while such changes keep coming, each status is outdated at once.
pub(super) fn rest_after_pass(
    children: usize,
    wrote: Wrote,
    streak: &mut StatusWrites,
    now: Instant,
) -> Option<Duration> {
    let mut rest = REST_FOR_EACH_CHILD.saturating_mul(children.try_into().unwrap_or(u32::MAX));
    match wrote {
        Wrote::Nothing => {}
        Wrote::Children => *streak = StatusWrites::default(),
        Wrote::OnlyStatus => {
            let follows = streak
                .latest
                .replace(now)
                .is_some_and(|it| now - it < STREAK_ENDS_AFTER);
            streak.count = if follows {
                streak.count.saturating_add(1)
            } else {
                0
            };
            rest = rest.max(doubling(FIRST_REST_AFTER_STATUS, streak.count));
        }
    }
    (rest >= SHORTEST_REST).then(|| rest.min(LONGEST_REST))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rest_grows_while_only_the_status_is_written() {
        let mut streak = StatusWrites::default();
        let mut now = Instant::now();
        let mut rest = |children, wrote, millis_later| {
            now += Duration::from_millis(millis_later);
            rest_after_pass(children, wrote, &mut streak, now).map_or(0, |it| it.as_millis())
        };
        assert_eq!(
            [600; 5].map(|later| rest(3, Wrote::OnlyStatus, later)),
            [100, 200, 400, 500, 500]
        );
        assert_eq!(rest(3, Wrote::OnlyStatus, 1000), 100);
        assert_eq!(rest(3, Wrote::Children, 0), 0);
        assert_eq!(rest(3, Wrote::OnlyStatus, 0), 100);
        assert_eq!(
            [99, 100, 9000].map(|size| rest(size, Wrote::Nothing, 0)),
            [0, 25, 500]
        );
    }

    #[test]
    fn retries_grow_to_a_minute_and_a_success_ends_them() {
        let mut reasons = Reasons::default();
        let mut failures = 0;
        reasons.failed = true;
        let mut wait = || next_run(&reasons, &mut failures).unwrap().0.as_millis();
        let waits: Vec<_> = (0..40).map(|_| wait()).collect();
        assert!(waits[0] <= 5 && waits[..13].is_sorted(), "{waits:?}");
        assert!(waits[15..].iter().all(|it| (45_000..=60_000).contains(it)));

        reasons.live_read = Some(Duration::from_secs(1));
        assert_eq!(
            next_run(&reasons, &mut failures).map(|it| it.0),
            reasons.live_read
        );
        assert_eq!(
            (next_run(&Reasons::default(), &mut failures), failures),
            (None, 0)
        );
    }
}
