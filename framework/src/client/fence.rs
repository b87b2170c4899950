//! Whether this process may write, and until when a write that it sent might still commit.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) struct Fence {
    write_timeout: Duration,
    state: Mutex<State>,
}

struct State {
    gate: Gate,
    in_flight: usize,
    unresolved_until: Instant,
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
    /// on each write after `write_timeout`.
    pub fn new(elected: bool, write_timeout: Duration) -> Self {
        Self {
            write_timeout,
            state: Mutex::new(State {
                gate: if elected { Gate::Standby } else { Gate::Open },
                in_flight: 0,
                unresolved_until: Instant::now(),
            }),
        }
    }

    /// Allows writes up to `until`. The gate then shuts by the clock, with no task having to run.
    pub fn extend(&self, until: Instant) {
        let gate = &mut self.state.lock().gate;
        if matches!(gate, Gate::Standby) || gate.is_open() {
            *gate = Gate::Until(until);
        }
    }

    /// Refuses all further writes. Returns the time after which none can commit.
    pub fn close(&self) -> Instant {
        let mut state = self.state.lock();
        state.gate = Gate::Closed;
        match state.in_flight {
            0 => state.unresolved_until,
            _ => Instant::now() + self.write_timeout,
        }
    }

    pub fn is_open(&self) -> bool {
        self.state.lock().gate.is_open()
    }

    pub(super) fn write_timeout(&self) -> Duration {
        self.write_timeout
    }

    /// Records a write that is about to be sent.
    pub(super) fn track(&self) -> Write<'_> {
        self.state.lock().in_flight += 1;
        Write {
            fence: self,
            resolved: false,
        }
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

/// Dropped without [`Write::resolve`], as on a time-out or cancellation, its outcome is unknown.
pub(super) struct Write<'a> {
    fence: &'a Fence,
    resolved: bool,
}

impl Write<'_> {
    pub fn resolve(mut self) {
        self.resolved = true;
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        let mut state = self.fence.state.lock();
        state.in_flight -= 1;
        if !self.resolved {
            // The server's clock for this write started no later than now.
            state.unresolved_until = Instant::now() + self.fence.write_timeout;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn a_lapsed_fence_never_reopens() {
        let fence = Fence::new(true, SECOND);
        assert!(!fence.is_open());
        fence.extend(Instant::now() + SECOND);
        assert!(fence.is_open());
        tokio::time::advance(SECOND).await;
        assert!(!fence.is_open());
        fence.extend(Instant::now() + SECOND);
        assert!(!fence.is_open());
    }

    #[tokio::test(start_paused = true)]
    async fn only_unresolved_writes_delay_the_handover() {
        let (fence, now) = (Fence::new(false, SECOND), Instant::now());
        fence.track().resolve();
        assert_eq!(fence.close(), now);
        let write = fence.track();
        assert_eq!(fence.close(), now + SECOND);
        drop(write);
        assert_eq!(fence.close(), now + SECOND);
    }
}
