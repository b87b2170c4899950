//! The steps that create children.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use serde::Serialize;

use super::state::{Executor, not_about_the_child};
use crate::{
    Error, Selector, View,
    plan::{Body, CreateBatch, Identity, NewReplica, RevisionIndex, WANTED},
    replicas::blueprint::Blueprint,
    writer::{CREATES_AT_ONCE, Expected, Purpose, REPEATED_FAILURE, Reservation, concurrently},
};

/// One create that has its name.
struct Named<'a, V: View> {
    reservation: Reservation,
    blueprint: &'a Blueprint<'a, V>,
    body: Body,
}

impl<'a, V: View<Resource: Serialize>> Executor<'a, V> {
    pub(super) async fn check_before_creating(&mut self, revision: RevisionIndex, missing: usize) {
        let checked = async {
            self.call.claim.ensure_count_is_whole()?;
            let allowed = self.creates_allowed(revision)?;
            self.writer.recheck_owner().await?;
            self.call.claim.ensure_nothing_to_adopt().await?;
            Ok(allowed.min(missing))
        };
        let checked: Result<usize, Error> = checked.await;
        self.progress
            .record_allowance(revision, *checked.as_ref().unwrap_or(&0));
        self.creation_errors.extend(checked.err());
    }

    fn creates_allowed(&self, revision: RevisionIndex) -> Result<usize, Error> {
        if self.call.naming.is_some() {
            return self.writer.creates_allowed_for_keys();
        }
        let purpose = self.backoff_of(revision);
        let classify = &|child: &_| self.call.state_for_backoff(child);
        self.writer
            .creates_allowed(&purpose, self.seen.active(), classify)
    }

    fn blueprint(&self, revision: RevisionIndex) -> Option<&'a Blueprint<'a, V>> {
        self.sources.blueprints.get(revision)?.as_ref()
    }

    /// What the creates of one revision of a pool back off under. Reserved names are shared by all
    /// revisions, but a revision that is refused must not slow the healing of another.
    fn backoff_of(&self, revision: RevisionIndex) -> Purpose {
        let label = self
            .blueprint(revision)
            .and_then(|blueprint| blueprint.label.as_ref());
        match label.and_then(|(key, value)| Selector::equals(key, value).ok()) {
            Some(of_revision) => Purpose::Group(self.call.group.and(&of_revision)),
            None => self.purpose(),
        }
    }

    /// Ends the back-off of what has succeeded, and reports a back-off that lasts. That keeps the condition
    /// from coming and going with each pause.
    pub(super) fn finish_creating(&mut self) {
        for (revision, succeeded) in &self.creates_succeeded {
            if *succeeded {
                self.writer.creates_succeeded(&self.backoff_of(*revision));
            }
        }
        if self.creation_errors.is_empty() && !self.writer.owner.deleting {
            // The first children after repeated failures are not yet proof of health.
            let paused = self.creates_allowed(WANTED).err();
            let paused = paused.filter(|error| error.reason() == REPEATED_FAILURE);
            let cause = paused.or_else(|| self.cause_of_paused_key());
            self.creation_errors.extend(cause);
        }
    }

    fn cause_of_paused_key(&self) -> Option<Error> {
        let wanted = &self.goal.shape.keyed()?.wanted;
        let paused = self.key_pauses.by_key.iter();
        let causes = paused
            .filter(|(key, _)| wanted.contains(*key))
            .map(|(_, cause)| cause);
        let cause = causes.min_by(|a, b| a.reporting_order(b));
        cause.or(self.key_pauses.shared.as_ref()).cloned()
    }

    pub(super) async fn create(&mut self, batch: CreateBatch) {
        let CreateBatch {
            revision,
            replicas,
            mut waiting,
        } = batch;
        // A child may have been orphaned since the last batch, and must be adopted and not replaced.
        let named = self
            .call
            .claim
            .ensure_count_is_whole()
            .map(|()| self.name_each(&replicas));
        let Ok(Some(named)) = named else {
            self.creation_errors.extend(named.err());
            return self.progress.record_creates(revision, 0, true);
        };
        let mut created = Vec::new();
        let mut failures = Vec::new();
        for (purpose, result) in self.send_all(named).await {
            if let Some(key) = purpose.key() {
                self.progress.record_tried_key(key.clone());
            }
            match result {
                Ok(()) => created.push(purpose),
                Err(error) => failures.push((error, purpose)),
            }
        }
        let failure = failures
            .into_iter()
            .min_by(|a, b| a.0.reporting_order(&b.0));
        self.progress
            .record_creates(revision, created.len(), failure.is_some());
        // Each key has a back-off of its own. A pool's creates count as one success, at the end of the call.
        let is_keyed = self.call.naming.is_some();
        if is_keyed {
            created
                .iter()
                .for_each(|key| self.writer.creates_succeeded(key));
        } else if failure.is_some() || !created.is_empty() {
            *self.creates_succeeded.entry(revision).or_insert(true) &= failure.is_none();
        }
        if let Some((error, purpose)) = failure {
            let purpose = if is_keyed {
                purpose
            } else {
                self.backoff_of(revision)
            };
            self.writer
                .create_failed(&purpose, self.seen.active() + created.len(), &error);
            self.creation_errors.push(error);
            waiting.extend(replicas.iter().filter_map(NewReplica::key).cloned());
            waiting.retain(|key| created.iter().all(|purpose| purpose.key() != Some(key)));
            self.writer.keys_are_behind_a_failure(waiting);
        }
    }

    /// `None` if a revision has no blueprint, or a name is no longer reserved.
    fn name_each(&self, replicas: &[NewReplica]) -> Option<Vec<Named<'a, V>>> {
        let (listing, mut all) = (self.call.claim.listing(), Vec::<Named<'a, V>>::new());
        for NewReplica { identity, body } in replicas {
            let blueprint = self.blueprint(match body {
                Body::Of(revision) => *revision,
                Body::AsLastSent => WANTED,
            })?;
            let reservation = match identity {
                Identity::Fresh => blueprint.fresh_name(self.purpose()),
                Identity::Reserved(name) => {
                    let reserved = listing
                        .writes
                        .reserved
                        .iter()
                        .find(|it| it.name() == name)?;
                    reserved.clone().for_purpose(self.purpose())
                }
                Identity::Key(key) => {
                    let chosen: Vec<_> = all.iter().map(|other| other.reservation.name()).collect();
                    blueprint.name_for_key(key, &chosen)
                }
            };
            all.push(Named {
                reservation,
                blueprint,
                body: *body,
            });
        }
        Some(all)
    }

    /// Begins no further create once one has failed, or the snapshot is out of date in a way that would have
    /// kept the planner from asking for it.
    async fn send_all(&self, batch: Vec<Named<'a, V>>) -> Vec<(Purpose, Result<(), Error>)> {
        let any_failed = &AtomicBool::new(false);
        let begun = &AtomicUsize::new(self.progress.created_count());
        let create = |named: Named<'a, V>| async move {
            if any_failed.load(Relaxed)
                || self.writer.pass.ensure_current().is_err()
                || begun.fetch_add(1, Relaxed) >= self.turn_length()
            {
                return None;
            }
            let purpose = named.reservation.purpose().clone();
            let result = self.send_one(named).await;
            any_failed.fetch_or(result.is_err(), Relaxed);
            Some((purpose, result))
        };
        // Under a quota, groups that were begun together might all stay half made.
        let at_once = if self.call.groups.is_some() {
            1
        } else {
            CREATES_AT_ONCE
        };
        let results = concurrently(at_once, batch, create).await;
        results.into_iter().flatten().collect()
    }

    async fn send_one(&self, named: Named<'a, V>) -> Result<(), Error> {
        let Named {
            mut reservation,
            blueprint,
            body,
        } = named;
        let key = reservation.purpose().key().cloned();
        if let Some(key) = key.as_ref().filter(|_| self.call.groups.is_some()) {
            return self.create_members(key, blueprint).await;
        }
        let mut revision = None;
        if body != Body::AsLastSent {
            if let Some(key) = &key {
                self.call
                    .per_key
                    .ensure_companions(key)
                    .await
                    .map_err(not_about_the_child)?;
            }
            reservation = blueprint.fill(reservation).await?;
            revision = blueprint.label.as_ref();
        }
        let expected = Expected {
            awaits_result: self.call.over.is_some(),
            revision,
            has_its_key: &|child| self.call.key_of(child) == key.as_deref(),
        };
        let new = blueprint.object(reservation);
        self.writer.create_child(&new, expected).await.map(drop)
    }
}
