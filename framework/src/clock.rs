//! The wall clock. A manager can be given one of its own, as a simulation on paused time does.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

pub(crate) type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

tokio::task_local! {
    /// Scoped to one reconcile, so that calls which take no context, such as `Conditions::set`,
    /// read their manager's clock.
    static CLOCK: Clock;
}

/// Runs `work` with `clock` as the source of [`now`].
pub(crate) fn scope<F: Future>(clock: Clock, work: F) -> impl Future<Output = F::Output> {
    CLOCK.scope(clock, work)
}

/// The time by the manager's clock inside a reconcile, and by the system's anywhere else.
pub(crate) fn now() -> Timestamp {
    CLOCK
        .try_with(|clock| clock())
        .unwrap_or_else(|_| Timestamp::now())
}

/// How much of `period` is left at `now`, if it began at `since`. It is at most a day, because a node's clock
/// can be years ahead, which is more than a timer holds.
pub(crate) fn time_left(period: SignedDuration, since: Timestamp, now: Timestamp) -> Duration {
    let left = period - now.duration_since(since);
    left.clamp(SignedDuration::ZERO, SignedDuration::from_hours(24))
        .unsigned_abs()
}
