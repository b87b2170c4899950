//! The fence's gate and time-outs, on paused time.

use futures::FutureExt;
use tokio::time::advance;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const USUAL: Duration = Duration::from_secs(4);
const EXTRA: Duration = Duration::from_secs(26);

/// Returns the time that the renewal added to the Lease.
fn renew(fence: &Fence) -> Duration {
    let extra = fence.begin_renewal();
    fence.extend(Instant::now() + 10 * EXTRA_TIME_LASTS, extra);
    extra
}

fn next_timeout(fence: &Fence) -> Duration {
    let write = fence.track();
    let timeout = write.timeout();
    write.answered(false);
    timeout
}

/// A leader's fence, just after a write has run out of time.
async fn after_a_slow_write() -> Fence {
    let fence = Fence::new(true, USUAL, EXTRA);
    assert_eq!(renew(&fence), Duration::ZERO);
    let write = fence.track();
    advance(USUAL).await;
    assert!(write.answered(true));
    fence
}

#[tokio::test(start_paused = true)]
async fn a_lapsed_fence_never_reopens() {
    let fence = Fence::new(true, SECOND, EXTRA);
    assert!(!fence.is_open());
    fence.extend(Instant::now() + SECOND, Duration::ZERO);
    assert!(fence.is_open());
    advance(SECOND).await;
    assert!(!fence.is_open());
    fence.extend(Instant::now() + SECOND, Duration::ZERO);
    assert!(!fence.is_open());
}

#[tokio::test(start_paused = true)]
async fn only_unresolved_writes_delay_the_handover() {
    let fence = Fence::new(false, SECOND, EXTRA);
    let now = Instant::now();
    fence.track().answered(false);
    assert_eq!(fence.close(), now);
    let write = fence.track();
    assert_eq!(fence.close(), now + SECOND);
    drop(write);
    assert_eq!(fence.close(), now + SECOND);
}

#[tokio::test(start_paused = true)]
async fn a_quick_error_or_a_lost_answer_does_not_lengthen_the_lease() {
    let fence = Fence::new(true, USUAL, EXTRA);
    assert!(!fence.track().answered(true));
    let lost = fence.track();
    advance(EXTRA).await;
    drop(lost);
    assert_eq!(renew(&fence), Duration::ZERO);
}

#[tokio::test(start_paused = true)]
async fn writes_get_extra_time_only_once_the_lease_is_known_to_cover_it() {
    let fence = after_a_slow_write().await;
    assert!(fence.extra_time_wanted().now_or_never().is_some());
    assert_eq!(fence.begin_renewal(), EXTRA);
    assert_eq!(next_timeout(&fence), USUAL, "the renewal may have failed");
    renew(&fence);
    assert_eq!(next_timeout(&fence), USUAL + EXTRA);
}

#[tokio::test(start_paused = true)]
async fn the_lease_is_shortened_only_once_no_long_write_can_commit() {
    let fence = after_a_slow_write().await;
    renew(&fence);
    let long = fence.track();
    advance(EXTRA_TIME_LASTS).await;
    assert_eq!(next_timeout(&fence), USUAL);
    assert_eq!(renew(&fence), EXTRA, "it is in flight");
    drop(long);
    drop(fence.track());
    assert_eq!(renew(&fence), EXTRA, "its outcome is unknown");
    advance(EXTRA).await;
    assert_eq!(fence.begin_renewal(), Duration::ZERO);

    let write = fence.track();
    advance(USUAL).await;
    write.answered(true);
    assert_eq!(next_timeout(&fence), USUAL, "the Lease may be short by now");
}

#[tokio::test(start_paused = true)]
async fn extra_time_lasts_while_writes_need_it() {
    let fence = after_a_slow_write().await;
    for _ in 0..3 {
        renew(&fence);
        advance(EXTRA_TIME_LASTS / 2).await;
        let write = fence.track();
        assert_eq!(write.timeout(), USUAL + EXTRA);
        advance(2 * USUAL).await;
        assert!(!write.answered(false));
    }
    let _in_flight = fence.track();
    assert_eq!(fence.close(), Instant::now() + USUAL + EXTRA);
}
