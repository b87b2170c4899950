//! The steps that create children.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use serde::Serialize;

use super::Executor;
use crate::{
    Error, Selector, View,
    api::object::Name,
    children::{
        blueprint::Blueprint,
        concurrency::{CREATES_AT_ONCE, concurrently},
        create::Expected,
        create_checks::REPEATED_FAILURE,
    },
    ownership::generate_name,
    plan::{Body, CreateBatch, KeyedCreate, RevisionIndex, WANTED},
    tracking::{Purpose, Reservation},
};

impl<'a, 'b, O: Send + Sync, V: View> Executor<'a, '_, 'b, O, V>
where
    V::Resource: Serialize,
{
    pub(super) async fn check_before_creating(&mut self, revision: RevisionIndex, missing: usize) {
        let checked = async {
            self.children.ensure_count_is_whole()?;
            let allowed = self.creates_allowed(revision)?;
            self.children.ensure_owner_alive().await?;
            self.children.ensure_nothing_to_adopt().await?;
            Ok(allowed.min(missing))
        };
        let checked: Result<usize, Error> = checked.await;
        self.progress
            .record_allowance(revision, *checked.as_ref().unwrap_or(&0));
        if let Err(error) = checked {
            self.creation_failed(error);
        }
    }

    fn creates_allowed(&self, revision: RevisionIndex) -> Result<usize, Error> {
        if self.goal.keyed.is_some() {
            return self.children.creates_allowed_for_keys();
        }
        let purpose = self.backoff_of(revision);
        self.children
            .creates_allowed(&purpose, self.seen.active(), &*self.policy.classify)
    }

    /// What the creates of one revision of a pool back off under. Reserved names are shared by all
    /// revisions, but a revision that is refused must not slow the healing of another.
    fn backoff_of(&self, revision: RevisionIndex) -> Purpose {
        let label = self.sources.blueprint(revision).and_then(Blueprint::label);
        match label.and_then(|(key, value)| Selector::equals(key, value).ok()) {
            Some(of_revision) => Purpose::Group(self.policy.group.and(&of_revision)),
            None => self.purpose.clone(),
        }
    }

    fn creation_failed(&mut self, error: Error) {
        let errors = self.creation_error.take().into_iter().chain([error]);
        self.creation_error = errors.min_by(Error::reporting_order);
    }

    /// Ends the back-off of what has succeeded, and reports a back-off that lasts.
    pub(super) fn finish_creating(&mut self) {
        for (revision, succeeded) in &self.creates_succeeded {
            if *succeeded {
                self.children.creates_succeeded(&self.backoff_of(*revision));
            }
        }
        if self.creation_error.is_none() {
            // The first children after repeated failures are not yet proof of health. Reporting the
            // failure meanwhile keeps the condition from coming and going with each of them.
            let paused = self.creates_allowed(WANTED).err();
            let paused = paused.filter(|error| error.reason() == REPEATED_FAILURE);
            self.creation_error = paused.or_else(|| self.cause_of_paused_key());
        }
    }

    /// Why a wanted key is backing off, if one is. Reporting it keeps the condition from coming and
    /// going with each pause.
    fn cause_of_paused_key(&self) -> Option<Error> {
        let wanted = self.goal.keyed.as_ref()?.wanted.iter();
        let causes = wanted.filter_map(|key| self.key_pauses.paused.get(key));
        let cause = causes.min_by(|a, b| a.reporting_order(b));
        cause.or(self.key_pauses.shared_cause.as_ref()).cloned()
    }

    pub(super) async fn create(&mut self, batch: CreateBatch) {
        let (revision, purpose) = (batch.revision, &self.purpose);
        let Some(blueprint) = self.sources.blueprint(revision) else {
            return self.progress.record_creates(revision, 0, true);
        };
        let mut names = self.children.listing().reserved.clone();
        names.retain(|it| batch.reserved.contains(it.name()));
        let new_name = || Reservation::new(generate_name(&blueprint.name_prefix), purpose.clone());
        names.extend(std::iter::repeat_with(new_name).take(batch.new));
        let each = names.into_iter().map(|it| it.for_purpose(purpose.clone()));
        let batch = each.map(|reservation| (reservation, Some(blueprint)));

        let (created, any_failed) = self.create_all(revision, batch.collect()).await;
        if any_failed || !created.is_empty() {
            *self.creates_succeeded.entry(revision).or_insert(true) &= !any_failed;
        }
    }

    pub(super) async fn create_keyed(&mut self, creates: Vec<KeyedCreate>, mut waiting: Vec<Name>) {
        let mut batch: Vec<(Reservation, _)> = Vec::new();
        for KeyedCreate { key, body } in creates {
            let blueprint = match body {
                Body::Of(revision) => self.sources.blueprint(revision),
                Body::AsLastSent => None,
            };
            let chosen: Vec<_> = batch.iter().map(|(it, _)| it.name()).collect();
            let prefix = self.children.name_prefix();
            let naming = self.policy.naming.as_ref();
            let name = naming.map(|it| self.children.reservation_for(&key, it, &prefix, &chosen));
            batch.extend(name.map(|reservation| (reservation, blueprint)));
            self.progress.record_tried_key(key.clone());
            waiting.push(key);
        }
        let (created, any_failed) = self.create_all(WANTED, batch).await;
        if any_failed {
            waiting.retain(|key| created.iter().all(|purpose| purpose.key() != Some(key)));
            self.children
                .tracked(|state| state.create_backoff.keys_are_behind_a_failure(waiting));
        }
    }

    /// Sends no more after the first failure. Returns the purpose of each child that was created, and
    /// whether any create failed.
    async fn create_all(
        &mut self,
        revision: RevisionIndex,
        batch: Vec<(Reservation, Option<&'a Blueprint<'b, V::Resource>>)>,
    ) -> (Vec<Purpose>, bool) {
        let children = self.children;
        // A child may have been orphaned since the last batch, and must be adopted and not replaced.
        if let Err(error) = children.ensure_count_is_whole() {
            self.progress.record_creates(revision, 0, true);
            self.creation_failed(error);
            return (Vec::new(), true);
        }
        let (this, any_failed) = (&*self, &AtomicBool::new(false));
        let begun = &AtomicUsize::new(self.progress.created_count());
        let create = |(reservation, blueprint): (Reservation, Option<&'a Blueprint<'b, _>>)| async move {
            if any_failed.load(Relaxed)
                || !children.pass.is_current()
                || this
                    .turn
                    .ends_for_creates(&*children.pass, begun.fetch_add(1, Relaxed))
            {
                return None;
            }
            let purpose = reservation.purpose().clone();
            let result = this.create_child(reservation, blueprint).await;
            any_failed.fetch_or(result.is_err(), Relaxed);
            // A pool's creates count as one success, at the end of the call.
            if result.is_ok() && purpose.key().is_some() {
                children.creates_succeeded(&purpose);
            }
            Some((purpose, result))
        };
        let (mut created, mut failures) = (Vec::new(), Vec::new());
        let results = concurrently(CREATES_AT_ONCE, batch, create).await;
        for (purpose, result) in results.into_iter().flatten() {
            match result {
                Ok(()) => created.push(purpose),
                Err(error) => failures.push((error, purpose)),
            }
        }
        let failure = failures
            .into_iter()
            .min_by(|a, b| a.0.reporting_order(&b.0));
        let any_failed = failure.is_some();
        self.progress
            .record_creates(revision, created.len(), any_failed);
        if let Some((error, purpose)) = failure {
            let purpose = match purpose {
                Purpose::Key(_) => purpose,
                _ => self.backoff_of(revision),
            };
            children.create_failed(&purpose, self.seen.active() + created.len(), &error);
            self.creation_failed(error);
        }
        (created, any_failed)
    }

    /// Without a blueprint, it sends the body that the reservation has.
    async fn create_child(
        &self,
        mut reservation: Reservation,
        blueprint: Option<&Blueprint<'b, V::Resource>>,
    ) -> Result<(), Error> {
        if let Some(blueprint) = blueprint {
            reservation = blueprint.fill(reservation, self.children).await?;
        }
        let expected = Expected {
            revision: blueprint.and_then(Blueprint::label),
            naming: self.policy.naming.as_ref(),
        };
        let is_generated = !expected.naming.is_some_and(|it| it.fixes_names());
        let named_like = blueprint.or(self.sources.blueprint(WANTED));
        let prefix = named_like
            .filter(|_| is_generated)
            .map(|it| &*it.name_prefix);
        let created = self.children.send_create(reservation, prefix, expected);
        created.await.map(drop)
    }
}
