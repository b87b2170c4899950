//! Whether this process may write, how long each write may take, and until when one that it sent
//! might still commit.
//!
//! A leader's write must end before a standby can take the Lease, so it usually gets only a few
//! seconds. When one runs out of that time, as behind a slow webhook, the leader first lengthens
//! the Lease, and then gives its writes as much longer. A standby waits for the duration that it
//! reads in the Lease, so this is safe whatever build or flags the standby has.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

/// Writes get the extra time for this long after the last one that needed it.
const EXTRA_TIME_LASTS: Duration = Duration::from_secs(3600);

pub(crate) struct Fence {
    usual_timeout: Duration,
    extra_time: Duration,
    state: Mutex<State>,
    extra_time_wanted: Notify,
    renewed: Notify,
}

struct State {
    gate: Gate,
    in_flight: usize,
    /// Those of `in_flight` that were given the extra time.
    long_in_flight: usize,
    unresolved_until: Instant,
    last_slow_write: Option<Instant>,
    /// The extra time that the Lease is known to cover.
    covered: Duration,
}

#[derive(Clone, Copy)]
enum Gate {
    Standby,
    Until(Instant),
    /// There is no election.
    Open,
    /// For good: after a gap another leader may have written, and our cache may not show it.
    Closed,
}

impl Fence {
    /// With `elected`, writes are refused until [`Fence::extend`]. The server is asked to give up
    /// on each write after `usual_timeout`, plus `extra_time` while writes are slow.
    pub fn new(elected: bool, usual_timeout: Duration, extra_time: Duration) -> Self {
        Self {
            usual_timeout,
            extra_time,
            state: Mutex::new(State {
                gate: if elected { Gate::Standby } else { Gate::Open },
                in_flight: 0,
                long_in_flight: 0,
                unresolved_until: Instant::now(),
                last_slow_write: None,
                covered: Duration::ZERO,
            }),
            extra_time_wanted: Notify::new(),
            renewed: Notify::new(),
        }
    }

    /// The time that a renewal which is about to be sent must add to the Lease's duration.
    pub fn begin_renewal(&self) -> Duration {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.writes_are_slow() || self.quiet_at(&state, now) > now + self.usual_timeout {
            return self.extra_time;
        }
        // The renewal shortens the Lease even if its answer is lost.
        state.covered = Duration::ZERO;
        Duration::ZERO
    }

    /// Allows writes up to `until`, after a renewal that added `covered` to the Lease's duration.
    /// The gate then shuts by the clock, with no task having to run.
    pub fn extend(&self, until: Instant, covered: Duration) {
        let mut state = self.state.lock();
        if matches!(state.gate, Gate::Standby) || state.gate.is_open() {
            state.gate = Gate::Until(until);
            state.covered = covered;
        }
        self.renewed.notify_waiters();
    }

    /// Waits until a write has run out of time, which a renewal would give the next one more of.
    pub async fn extra_time_wanted(&self) {
        self.extra_time_wanted.notified().await;
    }

    /// Waits until the Lease covers the extra time, and returns false if that does not happen soon.
    pub(super) async fn wait_for_extra_time(&self) -> bool {
        let covered = async {
            loop {
                let renewed = self.renewed.notified();
                if !self.state.lock().covered.is_zero() {
                    return;
                }
                renewed.await;
            }
        };
        tokio::time::timeout(self.usual_timeout, covered)
            .await
            .is_ok()
    }

    /// Refuses all further writes. Returns the time after which none can commit.
    pub fn close(&self) -> Instant {
        let mut state = self.state.lock();
        state.gate = Gate::Closed;
        self.quiet_at(&state, Instant::now())
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().gate.is_open()
    }

    pub(super) fn usual_timeout(&self) -> Duration {
        self.usual_timeout
    }

    pub(super) fn longest_timeout(&self) -> Duration {
        self.usual_timeout + self.extra_time
    }

    /// Records a write that is about to be sent.
    pub(super) fn track(&self) -> Write<'_> {
        let mut state = self.state.lock();
        let is_long = state.writes_are_slow() && !state.covered.is_zero();
        state.in_flight += 1;
        state.long_in_flight += usize::from(is_long);
        Write {
            fence: self,
            is_long,
            sent: Instant::now(),
            resolved: false,
        }
    }

    /// The time after which no write that was sent up to `now` can commit.
    fn quiet_at(&self, state: &State, now: Instant) -> Instant {
        let in_flight_until = match (state.in_flight, state.long_in_flight) {
            (0, _) => return state.unresolved_until,
            (_, 0) => now + self.usual_timeout,
            _ => now + self.longest_timeout(),
        };
        in_flight_until.max(state.unresolved_until)
    }
}

impl State {
    fn writes_are_slow(&self) -> bool {
        self.last_slow_write
            .is_some_and(|at| at.elapsed() < EXTRA_TIME_LASTS)
    }
}

impl Gate {
    fn is_open(self) -> bool {
        match self {
            Self::Open => true,
            Self::Until(until) => Instant::now() < until,
            Self::Standby | Self::Closed => false,
        }
    }
}

/// Dropped without [`Write::answered`], as on a time-out or cancellation, its outcome is unknown.
pub(super) struct Write<'a> {
    fence: &'a Fence,
    is_long: bool,
    sent: Instant,
    resolved: bool,
}

impl Write<'_> {
    /// The `timeout` that the write must carry to the server.
    pub fn timeout(&self) -> Duration {
        if self.is_long {
            self.fence.longest_timeout()
        } else {
            self.fence.usual_timeout
        }
    }

    pub fn has_run_out(&self) -> bool {
        self.sent.elapsed() >= self.timeout()
    }

    /// Takes in the server's answer, and returns whether the write ran out of time. That is a 504,
    /// or a 500 if a webhook's call was cut short first.
    pub fn answered(mut self, is_in_doubt: bool) -> bool {
        let fence = self.fence;
        let took = self.sent.elapsed();
        self.resolved = !is_in_doubt;
        let ran_out = is_in_doubt && self.has_run_out();
        if ran_out || (self.is_long && took >= fence.usual_timeout) {
            let mut state = fence.state.lock();
            state.last_slow_write = Some(Instant::now());
            if state.covered < fence.extra_time {
                fence.extra_time_wanted.notify_one();
            }
        }
        ran_out
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let mut state = self.fence.state.lock();
        state.in_flight -= 1;
        state.long_in_flight -= usize::from(self.is_long);
        if !self.resolved {
            // The server's clock for this write started no later than now.
            state.unresolved_until = state.unresolved_until.max(Instant::now() + self.timeout());
        }
    }
}

#[cfg(test)]
#[path = "fence_tests.rs"]
mod tests;
