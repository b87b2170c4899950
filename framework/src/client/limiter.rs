//! The rate limit, which is a token bucket.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// Bounds one wait, so that no rate is too small to compute with.
const LONGEST_WAIT: f64 = 86_400.0;

pub(super) struct Limiter {
    /// Waiters queue on this lock, which is fair, so a cancelled request spends no token.
    bucket: Option<tokio::sync::Mutex<Bucket>>,
}

struct Bucket {
    qps: f64,
    burst: f64,
    tokens: f64,
    at: Instant,
}

impl Limiter {
    /// A `qps` of zero or less sets no limit.
    pub fn new(qps: f64, burst: u32) -> Self {
        let burst = f64::from(burst.max(1));
        let bucket = Bucket {
            qps,
            burst,
            tokens: burst,
            at: Instant::now(),
        };
        Self {
            bucket: (qps > 0.0 && qps.is_finite()).then(|| bucket.into()),
        }
    }

    pub async fn take(&self) {
        let Some(bucket) = &self.bucket else { return };
        let mut bucket = bucket.lock().await;
        bucket.refill();
        if bucket.tokens < 1.0 {
            let wait = ((1.0 - bucket.tokens) / bucket.qps).min(LONGEST_WAIT);
            sleep(Duration::from_secs_f64(wait)).await;
        }

        bucket.refill();
        bucket.tokens -= 1.0;
    }
}

impl Bucket {
    fn refill(&mut self) {
        let now = Instant::now();
        self.tokens = (self.tokens + (now - self.at).as_secs_f64() * self.qps).min(self.burst);
        self.at = now;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn millis_to_take(limiter: &Limiter, tokens: usize) -> u128 {
        let start = Instant::now();
        futures::future::join_all((0..tokens).map(|_| limiter.take())).await;
        start.elapsed().as_millis()
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_free_and_the_rest_is_paced() {
        let limiter = Limiter::new(4.0, 5);
        assert_eq!(millis_to_take(&limiter, 5).await, 0);
        assert_eq!(millis_to_take(&limiter, 8).await, 2000);
        sleep(Duration::from_secs(3600)).await;
        assert_eq!(millis_to_take(&limiter, 6).await, 250);
    }

    #[tokio::test(start_paused = true)]
    async fn zero_or_negative_qps_lifts_the_limit() {
        for qps in [0.0, -1.0] {
            assert_eq!(millis_to_take(&Limiter::new(qps, 1), 1000).await, 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn cancelled_requests_spend_nothing() {
        let limiter = Limiter::new(1.0, 1);
        let crowd = millis_to_take(&limiter, 100);
        let cut_short = tokio::time::timeout(Duration::from_millis(500), crowd).await;
        assert!(cut_short.is_err());
        assert_eq!(millis_to_take(&limiter, 1).await, 500);
    }
}
