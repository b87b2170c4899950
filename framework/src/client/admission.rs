//! Shares the requests in flight and the rate limit among the reconciles that are running.
//!
//! Each reconcile has one request at a time waiting for a slot and a token, so they take turns however many
//! requests each has ready. Each also has a slot that no other can use, so one whose requests are answered
//! never waits for those whose requests hang.

use std::{sync::Arc, task::Poll, time::Duration};

use tokio::{
    sync::{Mutex, OwnedSemaphorePermit, Semaphore},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;

use super::limiter::Limiter;
use crate::BoxError;

/// More make the API server no faster.
pub(super) const SHARED_SLOTS: usize = 24;

/// What one reconcile has to itself.
struct Share {
    /// Held by the one request that is next.
    next: Mutex<()>,
    own_slot: Arc<Semaphore>,
    /// Until when the server has asked to be spared this reconcile's requests.
    retry_at: parking_lot::Mutex<Option<Instant>>,
}

impl Share {
    fn new() -> Arc<Self> {
        Arc::new(Self {
            next: Mutex::new(()),
            own_slot: Arc::new(Semaphore::new(1)),
            retry_at: Default::default(),
        })
    }
}

tokio::task_local! {
    static SHARE: Arc<Share>;
}

/// Runs `work` with a share of its own. Also returns the end of the longest `Retry-After` that it was given.
pub(crate) async fn with_own_share<F: Future>(work: F) -> (F::Output, Option<Instant>) {
    let share = Share::new();
    let output = SHARE.scope(share.clone(), work).await;
    (output, *share.retry_at.lock())
}

/// Holds up only the owner that is being reconciled. Lists, watches and events have back-offs of their own.
pub(super) fn note_retry_after(delay: Duration) {
    _ = SHARE.try_with(|share| {
        let mut retry_at = share.retry_at.lock();
        *retry_at = (*retry_at).max(Some(Instant::now() + delay));
    });
}

pub(super) struct Admission {
    limiter: Limiter,
    shared_slots: Arc<Semaphore>,
    /// The one share of everything else, such as lists, leader tasks and tasks that a reconciler spawns.
    others: Arc<Share>,
}

impl Admission {
    pub fn new(limiter: Limiter) -> Self {
        Self {
            limiter,
            shared_slots: Arc::new(Semaphore::new(SHARED_SLOTS)),
            others: Share::new(),
        }
    }

    /// Waits until a request may be sent, and returns its slot.
    pub async fn admit(self: &Arc<Self>) -> Result<OwnedSemaphorePermit, BoxError> {
        let share = SHARE
            .try_with(Arc::clone)
            .unwrap_or_else(|_| self.others.clone());
        let mut admitted = Box::pin(self.clone().admit_for(share));
        // The caller may stop polling this request while it awaits another, as a buffered stream does. The
        // wait goes on in a task of its own, so that it holds no lock for longer than it must.
        match futures::poll!(&mut admitted) {
            Poll::Ready(slot) => slot,
            Poll::Pending => AbortOnDropHandle::new(tokio::spawn(admitted)).await?,
        }
    }

    async fn admit_for(
        self: Arc<Self>,
        share: Arc<Share>,
    ) -> Result<OwnedSemaphorePermit, BoxError> {
        let _is_next = share.next.lock().await;
        let slot = tokio::select! {
            biased;
            slot = share.own_slot.clone().acquire_owned() => slot?,
            slot = self.shared_slots.clone().acquire_owned() => slot?,
        };
        self.limiter.take().await;
        Ok(slot)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep};

    use super::*;

    /// How long one request waits while each of three reconciles has 100, which all take `time`.
    async fn wait_beside_crowds(limiter: Limiter, time: Duration) -> Duration {
        let admission = Arc::new(Admission::new(limiter));
        let request = || async {
            let _slot = admission.admit().await;
            sleep(time).await;
        };
        let crowd = |_| with_own_share(join_all((0..100).map(|_| request())));
        let latecomer = with_own_share(async {
            sleep(Duration::from_millis(50)).await;
            let began = Instant::now();
            drop(admission.admit().await);
            began.elapsed()
        });
        tokio::join!(join_all((0..3).map(crowd)), latecomer).1.0
    }

    #[tokio::test(start_paused = true)]
    async fn request_waits_for_one_token_of_each_other_reconcile() {
        let waited = wait_beside_crowds(Limiter::new(1.0, 1), Duration::ZERO).await;
        assert_eq!(waited.as_secs_f64().round(), 4.0);
    }

    #[tokio::test(start_paused = true)]
    async fn request_that_is_no_longer_polled_holds_up_no_other() {
        let admission = Arc::new(Admission::new(Limiter::new(1.0, 1)));
        drop(admission.admit().await);
        let mut neglected = Box::pin(admission.admit());
        assert!(futures::poll!(&mut neglected).is_pending());
        let next = tokio::time::timeout(Duration::from_secs(60), admission.admit());
        assert!(next.await.is_ok());
    }

    #[tokio::test(start_paused = true)]
    async fn request_does_not_wait_for_those_that_hang() {
        let waited = wait_beside_crowds(Limiter::new(0.0, 1), Duration::from_secs(60)).await;
        assert_eq!(waited, Duration::ZERO);
    }
}
