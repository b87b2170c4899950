//! Growing pauses between retries.

use std::time::Duration;

/// No retry waits longer than this.
pub(crate) const LONGEST: Duration = Duration::from_secs(60);

/// `first`, doubled for each earlier failure, up to [`LONGEST`].
pub(crate) fn doubling(first: Duration, earlier_failures: u32) -> Duration {
    first
        .saturating_mul(2u32.saturating_pow(earlier_failures))
        .min(LONGEST)
}

/// Up to a quarter shorter, so that what failed together does not retry together.
pub(crate) fn jittered(delay: Duration) -> Duration {
    delay.mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_spreads_pauses_within_a_quarter() {
        fastrand::seed(1);
        let pauses = (0..1000).map(|_| jittered(LONGEST).as_secs());
        let seconds: std::collections::BTreeSet<_> = pauses.collect();
        assert_eq!(seconds, (45..60).collect());
    }
}
