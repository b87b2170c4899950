//! What a Lease's fields mean, with no I/O: when it is free, and what a holder writes in it.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::{Meta, Selector};

/// Holds a [`Coverage`] as JSON.
const COVERAGE: &str = "workload-sdk/covers";

/// The owners that a Lease's holder watches.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Coverage {
    /// Empty for all.
    pub namespaces: Vec<String>,
    /// Empty for all.
    pub selector: String,
}

impl Coverage {
    pub fn of(lease: &Lease) -> Option<Self> {
        serde_json::from_str(lease.annotations().get(COVERAGE)?).ok()
    }

    pub fn write_to(&self, lease: &mut Lease) {
        let json = serde_json::to_string(self).unwrap_or_default();
        lease.annotations_mut().insert(COVERAGE.into(), json);
    }

    pub fn includes(&self, owner: &Meta) -> bool {
        let is_anywhere = self.namespaces.is_empty() || owner.namespace().is_empty();
        let selector = self.selector.parse::<Selector>();
        (is_anywhere || self.namespaces.iter().any(|name| name == owner.namespace()))
            && selector.is_ok_and(|selector| selector.matches(owner.labels()))
    }
}

pub(crate) fn holder(spec: &LeaseSpec) -> Option<&str> {
    spec.holder_identity.as_deref().filter(|id| !id.is_empty())
}

/// A standby's view of the Lease. Its timestamps come from another host's clock, so they are only
/// compared for change; the wait is measured here.
pub(crate) struct Observer {
    last: Option<(LeaseSpec, Instant)>,
    missing_since: Option<Instant>,
    grace: Duration,
}

impl Observer {
    /// A Lease that is missing from the start may just have been deleted. Its holder is given
    /// `grace` to put it back.
    pub fn new(grace: Duration) -> Self {
        Self {
            last: None,
            missing_since: None,
            grace,
        }
    }

    /// Takes in a read (`None` if there is no Lease), and gives the time until `us` may take it.
    pub fn wait(&mut self, seen: Option<&LeaseSpec>, us: &str) -> Duration {
        let now = Instant::now();
        match (seen, &mut self.last) {
            (Some(seen), Some((last, _))) if seen == last => {}
            (Some(seen), last) => *last = Some((seen.clone(), now)),
            // Deleting a Lease does not stop its holder, who may have renewed it just before.
            (None, Some((_, since))) if self.missing_since.is_none() => *since = now,
            (None, _) => {}
        }
        self.missing_since = seen.is_none().then(|| self.missing_since.unwrap_or(now));
        match (&self.last, self.missing_since) {
            (None, Some(since)) => self.grace.saturating_sub(now - since),
            (Some((spec, since)), _) if holder(spec).is_some_and(|holder| holder != us) => {
                let seconds = spec.lease_duration_seconds.unwrap_or_default();
                Duration::from_secs(seconds.try_into().unwrap_or(0)).saturating_sub(now - *since)
            }
            _ => Duration::ZERO,
        }
    }
}

/// The Lease as `us` takes or renews it.
pub(crate) fn held(before: Option<LeaseSpec>, us: &str, duration: Duration) -> LeaseSpec {
    let now = Some(MicroTime(Timestamp::now()));
    let existed = before.is_some();
    let mut spec = before.unwrap_or_default();
    if holder(&spec) != Some(us) {
        let transitions = spec.lease_transitions.unwrap_or_default();
        spec.lease_transitions = Some(transitions.saturating_add(existed.into()));
        spec.holder_identity = Some(us.into());
        spec.acquire_time = now.clone();
    }
    spec.renew_time = now;
    // Rounded up: a standby must wait no less than the holder counts on.
    spec.lease_duration_seconds = Some(duration.as_secs_f64().ceil() as i32);
    spec
}

/// The Lease as its holder gives it up.
pub(crate) fn released(before: LeaseSpec) -> LeaseSpec {
    LeaseSpec {
        holder_identity: Some(String::new()),
        lease_duration_seconds: Some(1),
        renew_time: Some(MicroTime(Timestamp::now())),
        ..before
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const TERM: Duration = Duration::from_secs(15);
    const GRACE: Duration = Duration::from_secs(3);

    fn renewed_at(second: i64) -> LeaseSpec {
        LeaseSpec {
            renew_time: Some(MicroTime(Timestamp::from_second(second).unwrap())),
            ..held(None, "them", TERM)
        }
    }

    #[tokio::test(start_paused = true)]
    async fn expiry_is_measured_from_the_last_change_seen_whatever_the_holders_clock() {
        let mut observer = Observer::new(GRACE);
        let ancient = renewed_at(0);
        let future = renewed_at(1 << 36);
        assert_eq!(observer.wait(Some(&ancient), "us"), TERM);
        advance(TERM / 3).await;
        assert_eq!(observer.wait(Some(&ancient), "us"), TERM * 2 / 3);
        assert_eq!(observer.wait(Some(&future), "us"), TERM);
        advance(TERM).await;
        assert_eq!(observer.wait(Some(&future), "us"), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_deleted_lease_is_waited_out() {
        let mut observer = Observer::new(GRACE);
        observer.wait(Some(&renewed_at(0)), "us");
        advance(TERM / 3).await;
        assert_eq!(observer.wait(None, "us"), TERM);
        advance(TERM).await;
        assert_eq!(observer.wait(None, "us"), Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn a_lease_that_was_never_seen_is_free_only_if_nobody_puts_it_back() {
        let mut alone = Observer::new(GRACE);
        let mut second = Observer::new(GRACE);
        assert_eq!(alone.wait(None, "us"), GRACE);
        assert_eq!(second.wait(None, "us"), GRACE);
        advance(GRACE).await;
        assert_eq!(alone.wait(None, "us"), Duration::ZERO);
        assert_eq!(second.wait(Some(&renewed_at(0)), "us"), TERM);
    }

    #[test]
    fn a_released_lease_is_free_at_once() {
        let free = released(renewed_at(0));
        assert_eq!(Observer::new(GRACE).wait(Some(&free), "us"), Duration::ZERO);
    }

    #[test]
    fn only_a_change_of_holder_is_a_transition() {
        let first = held(None, "a", Duration::from_millis(1500));
        assert_eq!(first.lease_duration_seconds, Some(2));
        let renewed = held(Some(first.clone()), "a", TERM);
        assert_eq!(renewed.acquire_time, first.acquire_time);
        assert_eq!(renewed.lease_transitions, Some(0));
        assert_eq!(held(Some(renewed), "b", TERM).lease_transitions, Some(1));
    }
}
