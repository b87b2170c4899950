//! Pauses before something that was just tried for one object is tried again.
//!
//! They are kept apart from the work queue's back-off, because any event cuts that short. A pause
//! holds from the *next* pass on. Within one pass it is the author who decides what to try again.

use std::{collections::HashMap, hash::Hash, time::Duration};

use tokio::time::Instant;

use crate::delay::{LONGEST, doubling, jittered};

/// The length of the pause after a write has failed: 0.2 s, doubled for each repeat.
pub(crate) fn write_pause(repeats: u32) -> Duration {
    jittered(doubling(Duration::from_millis(200), repeats))
}

/// The length of the pause after a disruption budget has refused an eviction: 1 s, doubled for each
/// repeat. Nothing tells us when the budget has room again, so it stops at 30 s.
pub(crate) fn eviction_pause(repeats: u32) -> Duration {
    jittered(doubling(Duration::from_secs(1), repeats).min(LONGEST / 2))
}

struct Pause<T> {
    until: Instant,
    /// What caused the pause.
    cause: T,
    /// In how many passes before that one the same thing had happened.
    repeats: u32,
    pass: u64,
}

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(crate) struct Pauses<K, T> {
    by_key: HashMap<K, Pause<T>>,
    /// Counts the owner's passes.
    pass: u64,
}

impl<K: Hash + Eq, T: Clone> Pauses<K, T> {
    /// Also forgets the pauses that ended long ago, as for an object that has gone since.
    pub fn begin_pass(&mut self, now: Instant) {
        self.pass += 1;
        self.by_key.retain(|_, pause| now < pause.until + LONGEST);
    }

    /// When the pause ends and what caused it, if one is in force.
    pub fn get(&self, key: &K, now: Instant) -> Option<(Instant, T)> {
        let pause = self.by_key.get(key)?;
        (pause.pass < self.pass && now < pause.until).then(|| (pause.until, pause.cause.clone()))
    }

    /// Starts a pause and returns its end. `length` is given the number of earlier passes that
    /// have paused this key since it was last [ended](Self::end).
    pub fn start(
        &mut self,
        key: K,
        cause: T,
        now: Instant,
        length: impl FnOnce(u32) -> Duration,
    ) -> Instant {
        let repeats = self.by_key.get(&key).map_or(0, |earlier| {
            let is_new_pass = earlier.pass < self.pass;
            earlier.repeats.saturating_add(is_new_pass.into())
        });
        let pause = Pause {
            until: now + length(repeats),
            cause,
            repeats,
            pass: self.pass,
        };
        self.by_key.entry(key).insert_entry(pause).get().until
    }

    /// Whether there has been a pause lately, even if it is over.
    pub fn is_recent(&self, key: &K) -> bool {
        self.by_key.contains_key(key)
    }

    pub fn end(&mut self, key: &K) {
        self.by_key.remove(key);
    }

    pub fn end_all(&mut self) {
        self.by_key.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pause_holds_from_the_next_pass_and_grows_once_for_each_pass() {
        let mut pauses = Pauses::default();
        let mut now = Instant::now();
        let length = |repeats| doubling(Duration::from_secs(1), repeats);
        for seconds in [1, 2, 4] {
            pauses.start("a", (), now, length);
            let until = pauses.start("a", (), now, length);
            assert_eq!(
                ((until - now).as_secs(), pauses.get(&"a", now)),
                (seconds, None)
            );
            pauses.begin_pass(now);
            assert_eq!(pauses.get(&"a", now), Some((until, ())));
            assert_eq!(pauses.get(&"b", now), None);
            now = until;
            assert_eq!(pauses.get(&"a", now), None);
        }
        pauses.begin_pass(now + LONGEST);
        assert!(pauses.by_key.is_empty());
    }
}
