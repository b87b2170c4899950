//! Whether creates may be sent now, after earlier ones have failed or their children have.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{
    handle::Writer,
    records::{Permit, Purpose},
};
use crate::{
    Child, Error, State, View,
    api::object::{Name, noun},
    plan::KeyHistory,
};

pub(crate) const REPEATED_FAILURE: &str = "RepeatedFailure";

type Classify<'a, V> = &'a (dyn Fn(&Child<V>) -> State + Sync);

/// Why keys are backing off, at the start of one call.
#[derive(Default)]
pub(crate) struct KeyPauses {
    pub by_key: BTreeMap<Name, Error>,
    /// For the keys that were waiting behind failed ones.
    pub shared: Option<Error>,
}

impl<V: View> Writer<V> {
    /// Runs one `create` under the back-off of `purpose`. `active` is the number of active children.
    pub async fn with_backoff<T>(
        &self,
        purpose: &Purpose,
        active: usize,
        classify: Classify<'_, V>,
        create: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.creates_allowed(purpose, active, classify)?;
        let result = create.await;
        match &result {
            Ok(_) => self.creates_succeeded(purpose),
            Err(error) => self.create_failed(purpose, active, error),
        }
        result
    }

    /// How many children the back-off allows now, or else why it allows none.
    pub fn creates_allowed(
        &self,
        purpose: &Purpose,
        active: usize,
        classify: Classify<'_, V>,
    ) -> Result<usize, Error> {
        let mut failed = self.recently_failed(classify);
        failed.retain(|(child, _)| purpose.is_met_by(child.identity()));
        let latest = failed.into_iter().map(|(_, created_at)| created_at).max();
        let now = Instant::now();
        let asked = self.tracked(|state| {
            let backoff = &mut state.create_backoff;
            let pause_began = latest.is_some_and(|at| backoff.child_failed(purpose, at, now));
            (pause_began, backoff.permit(purpose, active, now))
        });
        let (pause_began, permit) = asked.ok_or_else(|| Error::conflict("the owner is gone"))?;
        let report = |cause| {
            if pause_began {
                self.pass.fail(cause)
            } else {
                cause
            }
        };
        self.obey(permit).map_err(report)
    }

    /// Likewise for keys, whose own pauses come from [`key_pauses`](Self::key_pauses).
    pub fn creates_allowed_for_keys(&self) -> Result<usize, Error> {
        let permit = self.tracked(|state| state.create_backoff.permit_of_namespace(Instant::now()));
        self.obey(permit.ok_or_else(|| Error::conflict("the owner is gone"))?)
    }

    /// Returns the same twice: with the causes, and as the planner needs it.
    pub fn key_pauses(
        &self,
        active: usize,
        classify: Classify<'_, V>,
        key_of: impl Fn(Child<V>) -> Option<Name>,
    ) -> (KeyPauses, KeyHistory) {
        let failed = self.recently_failed(classify).into_iter();
        let failed: Vec<_> = failed
            .filter_map(|(child, at)| Some((key_of(child)?, at)))
            .collect();
        let mut history = KeyHistory::default();
        let mut newly_paused = BTreeSet::new();
        let now = Instant::now();
        let permits = self.tracked(|state| {
            let backoff = &mut state.create_backoff;
            for (key, created_at) in failed {
                if backoff.child_failed(&Purpose::Key(key.clone()), created_at, now) {
                    newly_paused.insert(key);
                }
            }
            let permits = backoff.permits_by_key(active, now);
            let (behind_a_failure, shared_permit) = backoff.keys_behind_a_failure(now);
            history.failed = backoff.failed_keys();
            history.refused = backoff.refused_keys();
            history.out_of_quota = backoff.keys_out_of_quota();
            history.behind_a_failure = behind_a_failure;
            (permits, shared_permit)
        });
        let Some((permits, shared_permit)) = permits else {
            return Default::default();
        };
        let cause_of = |(key, permit)| Some((key, self.obey(permit).err()?));
        let pauses = KeyPauses {
            by_key: permits.into_iter().filter_map(cause_of).collect(),
            shared: self.obey(shared_permit).err(),
        };
        if let Some(cause) = newly_paused.iter().find_map(|key| pauses.by_key.get(key)) {
            self.pass.fail(cause.clone());
        }
        history.paused = pauses.by_key.keys().cloned().collect();
        history.back_off_together = pauses.shared.is_some();
        (pauses, history)
    }

    pub fn creates_succeeded(&self, purpose: &Purpose) {
        self.tracked(|state| {
            state
                .create_backoff
                .creates_succeeded(purpose, Instant::now())
        });
    }

    /// Reports `error`, and starts the pause that it calls for.
    pub fn create_failed(&self, purpose: &Purpose, active: usize, error: &Error) {
        let error = self.pass.fail(error.clone());
        // A key whose name is still taken pauses too, so that the other keys get their turn.
        if !error.is_conflict() || purpose.key().is_some() {
            let now = Instant::now();
            let until = self.tracked(|state| {
                state
                    .create_backoff
                    .create_failed(purpose, error, active, now)
            });
            self.pass.wake_at(until.unwrap_or(now));
        }
    }

    pub fn keys_are_behind_a_failure(&self, keys: Vec<Name>) {
        self.tracked(|state| state.create_backoff.keys_are_behind_a_failure(keys));
    }

    /// The new children that should slow creation, each with the time of its creation. One that soon leaves the
    /// cache's filter is replaced too, so without a pause such children would pile up unseen.
    fn recently_failed(&self, classify: Classify<'_, V>) -> Vec<(Child<V>, Instant)> {
        let cache = &self.kind.cache;
        let recent =
            cache.with(|store, owners| Some(owners.get_mut(&self.owner)?.recent_children(store)));
        let mut recent = recent.unwrap_or_default();
        recent.retain(|(child, _)| match classify(child) {
            State::Failed => true,
            State::Succeeded => false,
            State::Active | State::Draining => child.identity().hidden,
        });
        recent
    }

    /// How many creates `permit` allows. If none, the owner is woken when that changes.
    fn obey(&self, permit: Permit) -> Result<usize, Error> {
        let (until, cause) = match permit {
            Permit::UpTo(count) => return Ok(count),
            Permit::AfterError { until, cause } => (until, cause),
            Permit::ChildrenFailing { until } => {
                let noun = noun::<V>();
                let message = format!(
                    "each new {noun} fails soon after it is created, so replacement is slowed; \
                     the status of a failed {noun} has the cause"
                );
                (until, Error::new(REPEATED_FAILURE, message))
            }
        };
        self.pass.wake_at(until);
        Err(cause)
    }
}
