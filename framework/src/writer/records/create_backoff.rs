//! Slows creation that keeps going wrong, either because the API server rejects the creates or
//! because the new children fail.
//!
//! This is kept apart from the work queue's back-off, because each failed child is an event, and
//! an event cuts a queue delay short.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{purpose::Purpose, recent::RECENT};
use crate::{
    Error,
    api::{error::status::exceeds_quota, object::Name},
    delay::{LONGEST, doubling, jittered},
};

/// The cause that the API server gives, and the reason of our error, when nothing may be created.
pub(crate) const NAMESPACE_TERMINATING: &str = "NamespaceTerminating";

const FIRST_PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);
const FIRST_PAUSE_AFTER_FAILED_CHILD: Duration = Duration::from_millis(500);
/// The children of one limited batch must last this long before twice as many follow.
const SURVIVAL_TIME: Duration = Duration::from_secs(2);
/// The batch of this size is the last, and ends the back-off.
const LARGEST_BATCH: usize = 128;
/// Each key backs off by itself, so that a bad one holds up no other. Once the creates of this many
/// have failed, the cause is likely to be common to the keys that were waiting behind them, which then
/// back off too. A key that loses its child later is tried at once.
const MANY_KEYS: usize = 10;
/// A key is given up for its revision only after so many refusals in a row. One may come from a webhook that is restarting.
const LASTING_REFUSALS: u32 = 5;

/// Whether creates may be sent now.
pub(crate) enum Permit {
    UpTo(usize),
    /// Not before `until`, because the last create ended in this error.
    AfterError {
        until: Instant,
        cause: Error,
    },
    /// Not before `until`, because new children keep failing.
    ChildrenFailing {
        until: Instant,
    },
}

/// Creates that ended in an error.
struct Errors {
    /// How many came before the latest.
    repeats: u32,
    until: Instant,
    latest: Error,
    /// How many of the latest, in a row, were refusals.
    refusals: u32,
    /// For a full quota, the number of active children at the time. Once there are fewer, there
    /// may be room again.
    active_at_quota: Option<usize>,
}

/// Children that failed soon after they were created. All those that existed when one of them
/// failed count as one *wave*, so that losing a node with many children slows nothing.
enum FailedChildren {
    /// Only one wave has failed. It is replaced at once.
    Once { at: Instant },
    /// Replacements have failed too. Creation goes on in batches of 1, 2, 4 and so on.
    Repeatedly {
        at: Instant,
        /// How many pauses came before the present one.
        repeats: u32,
        until: Instant,
        batch_size: usize,
    },
}

#[derive(Default)]
struct Backoff {
    errors: Option<Errors>,
    failed_children: Option<FailedChildren>,
}

#[derive(Default)]
pub(crate) struct CreateBackoff {
    by_purpose: HashMap<Purpose, Backoff>,
    keys_behind_a_failure: Arc<BTreeSet<Name>>,
    /// A namespace that is being deleted rejects every create, and does so for good.
    namespace_terminating: Option<(Instant, Error)>,
}

impl CreateBackoff {
    /// `active` is the number of active children that meet `purpose`.
    pub fn permit(&mut self, purpose: &Purpose, active: usize, now: Instant) -> Permit {
        if let refusal @ Permit::AfterError { .. } = self.permit_of_namespace(now) {
            return refusal;
        }
        let Some(backoff) = self.by_purpose.get_mut(purpose) else {
            return Permit::UpTo(usize::MAX);
        };
        let quota_freed = |it: &mut Errors| it.active_at_quota.is_some_and(|then| active < then);
        backoff.errors.take_if(quota_freed);
        if let Some(errors) = backoff.errors.as_ref().filter(|it| now < it.until) {
            let until = errors.until;
            let cause = errors.latest.clone();
            return Permit::AfterError { until, cause };
        }
        match backoff.failed_children {
            Some(FailedChildren::Repeatedly { until, .. }) if now < until => {
                Permit::ChildrenFailing { until }
            }
            Some(FailedChildren::Repeatedly { batch_size, .. }) => Permit::UpTo(batch_size),
            _ => Permit::UpTo(usize::MAX),
        }
    }

    /// Each key that has a back-off on record, whether or not it is pausing now.
    pub fn permits_by_key(&mut self, active: usize, now: Instant) -> Vec<(Name, Permit)> {
        let keys = self.by_purpose.keys().filter_map(Purpose::key);
        let keys: Vec<_> = keys.cloned().collect();
        let with_permit = |key: Name| (key.clone(), self.permit(&Purpose::Key(key), active, now));
        keys.into_iter().map(with_permit).collect()
    }

    /// What holds for every create, whatever it is for.
    pub fn permit_of_namespace(&self, now: Instant) -> Permit {
        match self.namespace_terminating.clone() {
            Some((until, cause)) if now < until => Permit::AfterError { until, cause },
            _ => Permit::UpTo(usize::MAX),
        }
    }

    /// The keys that were waiting when another key's create failed, and what holds for them besides
    /// their own back-off.
    pub fn keys_behind_a_failure(&self, now: Instant) -> (Arc<BTreeSet<Name>>, Permit) {
        let permit = match self.shared_by_keys().filter(|errors| now < errors.until) {
            Some(errors) => Permit::AfterError {
                until: errors.until,
                cause: errors.latest.clone(),
            },
            None => Permit::UpTo(usize::MAX),
        };
        (self.keys_behind_a_failure.clone(), permit)
    }

    pub fn keys_are_behind_a_failure(&mut self, keys: Vec<Name>) {
        Arc::make_mut(&mut self.keys_behind_a_failure).extend(keys);
    }

    /// The keys whose last create failed, the one whose pause ends first at the front.
    pub fn failed_keys(&self) -> Vec<Name> {
        let failed = self.errors_by_key();
        let mut failed: Vec<_> = failed.map(|(key, it)| (it.until, key.clone())).collect();
        failed.sort();
        failed.into_iter().map(|(_, key)| key).collect()
    }

    /// Those of them that the API server keeps refusing, for another cause than a full quota.
    pub fn refused_keys(&self) -> BTreeSet<Name> {
        let refused = self
            .errors_by_key()
            .filter(|(_, errors)| errors.refusals >= LASTING_REFUSALS);
        refused.map(|(key, _)| key.clone()).collect()
    }

    /// Those of them that a full quota refused.
    pub fn keys_out_of_quota(&self) -> BTreeSet<Name> {
        let refused = self
            .errors_by_key()
            .filter(|(_, errors)| errors.active_at_quota.is_some());
        refused.map(|(key, _)| key.clone()).collect()
    }

    fn errors_by_key(&self) -> impl Iterator<Item = (&Name, &Errors)> {
        let all = self.by_purpose.iter();
        all.filter_map(|(purpose, backoff)| purpose.key().zip(backoff.errors.as_ref()))
    }

    fn shared_by_keys(&self) -> Option<&Errors> {
        let latest = self
            .errors_by_key()
            .max_by_key(|(key, it)| (it.until, *key));
        let (_, errors) = latest.filter(|_| self.errors_by_key().count() >= MANY_KEYS)?;
        Some(errors)
    }

    /// A create was rejected, got no answer or was altered by admission. Returns when to try again.
    pub fn create_failed(
        &mut self,
        purpose: &Purpose,
        error: Error,
        active: usize,
        now: Instant,
    ) -> Instant {
        if error.reason() == NAMESPACE_TERMINATING {
            return self.namespace_terminating.insert((now + LONGEST, error)).0;
        }
        let shared = purpose.key().and_then(|_| self.shared_by_keys());
        let shared = shared.map(|it| it.repeats);
        let errors = &mut self.by_purpose.entry(purpose.clone()).or_default().errors;
        let earlier = errors.as_ref().map(|it| it.repeats).max(shared);
        let repeats = earlier.map_or(0, |it| it.saturating_add(1));
        let until = now + jittered(doubling(FIRST_PAUSE_AFTER_ERROR, repeats));
        let earlier_refusals = errors.as_ref().map_or(0, |it| it.refusals);
        *errors = Some(Errors {
            repeats,
            refusals: if error.is_refusal() {
                earlier_refusals.saturating_add(1)
            } else {
                0
            },
            until,
            active_at_quota: error.status().is_some_and(exceeds_quota).then_some(active),
            latest: error,
        });
        until
    }

    /// At least one child was created, and no create failed.
    pub fn creates_succeeded(&mut self, purpose: &Purpose, now: Instant) {
        if let Some(key) = purpose.key()
            && self.keys_behind_a_failure.contains(key)
        {
            Arc::make_mut(&mut self.keys_behind_a_failure).remove(key);
        }
        let Some(backoff) = self.by_purpose.get_mut(purpose) else {
            return;
        };
        backoff.errors = None;
        if let Some(FailedChildren::Repeatedly {
            until, batch_size, ..
        }) = &mut backoff.failed_children
        {
            if *batch_size >= LARGEST_BATCH {
                backoff.failed_children = None;
            } else {
                *batch_size *= 2;
                *until = now + SURVIVAL_TIME;
            }
        }
    }

    /// A recent child that was created at `created_at` is seen to have failed. Returns whether that
    /// starts a pause. Calling this again for the same child changes nothing.
    pub fn child_failed(&mut self, purpose: &Purpose, created_at: Instant, now: Instant) -> bool {
        let backoff = self.by_purpose.entry(purpose.clone()).or_default();
        let repeats = match backoff.failed_children {
            None => {
                backoff.failed_children = Some(FailedChildren::Once { at: now });
                return false;
            }
            Some(FailedChildren::Once { at } | FailedChildren::Repeatedly { at, .. })
                if created_at <= at =>
            {
                return false;
            }
            Some(FailedChildren::Once { .. }) => 0,
            Some(FailedChildren::Repeatedly { repeats, .. }) => repeats.saturating_add(1),
        };
        backoff.failed_children = Some(FailedChildren::Repeatedly {
            at: now,
            repeats,
            until: now + doubling(FIRST_PAUSE_AFTER_FAILED_CHILD, repeats),
            batch_size: 1,
        });
        true
    }

    /// A new spec may cure whatever held creation back, except for the end of the namespace.
    pub(super) fn spec_changed(&mut self) {
        self.by_purpose.clear();
    }

    pub(super) fn forget_old(&mut self, now: Instant) {
        self.by_purpose.retain(|_, backoff| {
            backoff.errors.take_if(|it| now > it.until + LONGEST);
            backoff.failed_children.take_if(|it| match *it {
                FailedChildren::Once { at } => now > at + RECENT,
                FailedChildren::Repeatedly { until, .. } => now > until + RECENT,
            });
            backoff.errors.is_some() || backoff.failed_children.is_some()
        });
        if !self.keys_behind_a_failure.is_empty() && self.errors_by_key().next().is_none() {
            self.keys_behind_a_failure = Arc::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use kube::core::Status;

    use super::*;

    const ANY: &Purpose = &Purpose::Direct;

    #[test]
    fn children_that_fail_together_are_one_wave() {
        let mut backoff = CreateBackoff::default();
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        assert!((1..20).all(|second| !backoff.child_failed(ANY, start, at(second))));
        assert!(matches!(
            backoff.permit(ANY, 0, at(20)),
            Permit::UpTo(usize::MAX)
        ));

        assert!(backoff.child_failed(ANY, at(20), at(21)));
        assert!(matches!(
            backoff.permit(ANY, 0, at(21)),
            Permit::ChildrenFailing { .. }
        ));
        let mut trials = Vec::new();
        for now in (22..60).step_by(2).map(at) {
            let Permit::UpTo(count @ ..usize::MAX) = backoff.permit(ANY, 0, now) else {
                break;
            };
            trials.push(count);
            backoff.creates_succeeded(ANY, now);
        }
        assert_eq!(trials, [1, 2, 4, 8, 16, 32, 64, 128]);
        backoff.forget_old(at(40));
        assert!(backoff.by_purpose.is_empty());
    }

    #[test]
    fn keys_back_off_alone_until_many_have_failed() {
        let mut backoff = CreateBackoff::default();
        let now = Instant::now();
        let mut is_shared = Vec::new();
        let mut until = now;
        for key in 0..20 {
            let key = Purpose::Key(key.to_string().into());
            let error = Error::new("", "");
            until = backoff.create_failed(&key, error, 0, now);
            let (_, permit) = backoff.keys_behind_a_failure(now);
            is_shared.push(!matches!(permit, Permit::UpTo(_)));
        }
        assert_eq!(is_shared.iter().position(|it| *it), Some(MANY_KEYS - 1));
        assert!(until - now > Duration::from_secs(5));
    }

    #[test]
    fn child_that_goes_ends_only_the_pause_of_a_full_quota() {
        for (reason, message, resumes) in [
            (
                "FailedCreate",
                "pods \"p\" is forbidden: exceeded quota",
                true,
            ),
            ("FailedCreate", "denied by a webhook", false),
            (
                NAMESPACE_TERMINATING,
                "the namespace is being terminated",
                false,
            ),
        ] {
            let mut backoff = CreateBackoff::default();
            let now = Instant::now();
            let status = Status::failure(message, "").with_code(403).boxed();
            backoff.create_failed(ANY, Error::refused(reason, "", status), 5, now);
            assert!(matches!(
                backoff.permit(ANY, 5, now),
                Permit::AfterError { .. }
            ));
            let permit = backoff.permit(ANY, 4, now);
            assert_eq!(matches!(permit, Permit::UpTo(_)), resumes, "{message}");
        }
    }
}
