//! The pause after failures. It follows from the status and the children, so it outlasts a restart.

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::{SignedDuration, Timestamp},
};

use crate::api::work::Streak;

const FIRST_PAUSE: SignedDuration = SignedDuration::from_secs(10);
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_mins(10);

/// When the next child may start, after so many failures in a row.
pub(super) fn retry_time(failures: u32, last: Timestamp) -> Option<Timestamp> {
    let pause = FIRST_PAUSE * 2i32.pow(failures.checked_sub(1)?.min(10));
    last.checked_add(pause.min(LONGEST_PAUSE)).ok()
}

/// Takes in the results that are later than any it has. So one that is seen in several passes counts once.
pub(super) fn extend(
    streak: Option<Streak>,
    last_success: Option<Timestamp>,
    failures: &[Timestamp],
) -> Option<Streak> {
    let mut count = streak.as_ref().map_or(0, |streak| streak.failures);
    let mut since = streak.map(|streak| streak.last_finish_time.0);
    if last_success.is_some() && last_success >= since {
        (count, since) = (0, last_success);
    }
    let later = failures.iter().filter(|time| Some(**time) > since);
    count = count.saturating_add(later.clone().count().try_into().unwrap_or(u32::MAX));
    let last_finish_time = Time(later.max().copied().or(since)?);
    (count > 0).then_some(Streak {
        failures: count,
        last_finish_time,
    })
}
