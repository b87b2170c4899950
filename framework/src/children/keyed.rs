//! Creating children for keys: the name that each gets, and which keys are backing off.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::Instant;

use super::{create_checks::has_failed, handle::Children, naming::Naming, policy::Policy};
use crate::{
    Error, View,
    api::object::{Entry, Name},
    ownership::derive_name,
    plan::KeyHistory,
    tracking::{Purpose, Reservation},
};

/// The back-off of the keys, at the start of one call.
#[derive(Default)]
pub(super) struct KeyPauses {
    /// The keys that get no create now, each with the cause.
    pub paused: BTreeMap<Name, Error>,
    /// Why the keys that were waiting behind failed ones get no create now, if they do not.
    pub shared_cause: Option<Error>,
}

impl<O, V: View> Children<O, V> {
    /// `None` for a child that shows no key, and if `policy` has no keys.
    pub(crate) fn key_of<'a>(
        &self,
        policy: &Policy<'_, O, V>,
        entry: &'a Entry<V>,
    ) -> Option<&'a str> {
        policy.naming.as_ref()?.key_of(&self.claimant, entry)
    }

    /// A child whose key cannot be read may hold any key, so no key may get another.
    pub(crate) fn ensure_keys_are_readable(&self, policy: &Policy<'_, O, V>) -> Result<(), Error> {
        if matches!(policy.naming, Some(Naming::Read(_)))
            && let Some(child) = self.undecodable().first()
        {
            let message = format!(
                "{} does not fit the view, so its key is not known",
                child.name()
            );
            return Err(self.fail(Error::new("Undecodable", message)));
        }
        Ok(())
    }

    /// Returns the same twice: with the causes, and as the planner needs it.
    pub(super) fn key_pauses(
        &self,
        policy: &Policy<'_, O, V>,
        active: usize,
    ) -> (KeyPauses, KeyHistory) {
        let recent = self
            .kind
            .cache
            .with(|store, owners| Some(owners.get_mut(&self.claimant)?.recent_children(store)));
        let failed_children: Vec<(Name, _)> = (recent.into_iter().flatten())
            .filter(|(child, _)| has_failed(child, (policy.classify)(child)))
            .filter_map(|(child, at)| {
                Some((self.key_of(policy, &Entry::Decoded(child))?.into(), at))
            })
            .collect();
        let now = Instant::now();
        let asked = self.tracked(|state| {
            let (backoff, mut newly_paused) = (&mut state.create_backoff, BTreeSet::new());
            for (key, created_at) in failed_children {
                if backoff.child_failed(&Purpose::Key(key.clone()), created_at, now) {
                    newly_paused.insert(key);
                }
            }
            let permits = backoff.permits_by_key(active, now);
            let behind = backoff.keys_behind_a_failure(now);
            let failed = (backoff.failed_keys(), backoff.refused_keys());
            (newly_paused, permits, failed, behind)
        });
        let Some((newly_paused, permits, (failed, refused), (behind_a_failure, shared_permit))) =
            asked
        else {
            return Default::default();
        };
        let paused: BTreeMap<_, _> = (permits.into_iter())
            .filter_map(|(key, permit)| Some((key, self.obey(permit).err()?)))
            .collect();
        if let Some(cause) = newly_paused.iter().find_map(|key| paused.get(key)) {
            self.pass.failed(cause);
        }
        let shared_cause = self.obey(shared_permit).err();
        let history = KeyHistory {
            unconfirmed: BTreeSet::new(),
            paused: paused.keys().cloned().collect(),
            failed,
            refused,
            behind_a_failure,
            back_off_together: shared_cause.is_some(),
        };
        let pauses = KeyPauses {
            paused,
            shared_cause,
        };
        (pauses, history)
    }

    /// Fails while no key may get a child.
    pub(super) fn creates_allowed_for_keys(&self) -> Result<usize, Error> {
        let now = Instant::now();
        let permit = self.tracked(|state| state.create_backoff.permit_of_namespace(now));
        self.obey(permit.ok_or_else(|| Error::conflict("the owner is gone"))?)
    }

    /// The name that is reserved for `key`, or else a new one. `chosen` are the names that this batch
    /// has given to other keys.
    ///
    /// A generated name follows from the key. So even a create that an earlier process has left in
    /// flight most likely has the same name, and only one of the two commits.
    pub(super) fn reservation_for(
        &self,
        key: &Name,
        naming: &Naming<V>,
        prefix: &str,
        chosen: &[&Name],
    ) -> Reservation {
        let (purpose, listing) = (Purpose::Key(key.clone()), self.listing());
        if let Some(reserved) = listing.reserved.iter().find(|it| it.serves(&purpose)) {
            return reserved.clone();
        }
        let mut attempt = 0;
        let name = naming.fixed_name(&self.claimant, key).unwrap_or_else(|| {
            loop {
                let name = derive_name(prefix, &format!("{} {attempt} {key}", self.claimant.uid()));
                let is_reserved = listing.reserved.iter().any(|it| *it.name() == name);
                if !is_reserved && !chosen.contains(&&name) && !self.is_name_in_use(&name) {
                    break name;
                }
                attempt += 1;
            }
        });
        Reservation::new(name, purpose)
    }
}
