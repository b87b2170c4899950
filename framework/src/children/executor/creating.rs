//! The steps that create children.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use serde::Serialize;

use super::Executor;
use crate::{
    Error, View,
    children::{
        blueprint::Blueprint,
        concurrency::{CREATES_AT_ONCE, concurrently},
        create::Expected,
    },
    ownership::generate_name,
    plan::{Body, CreateBatch, KeyedCreate},
    tracking::Reservation,
};

impl<'a, 'b, O: Send + Sync, V: View> Executor<'a, '_, 'b, O, V>
where
    V::Resource: Serialize,
{
    pub(super) async fn check_before_creating(&mut self, missing: usize) {
        let checked = async {
            self.children.ensure_count_is_whole()?;
            let allowed = self.creates_allowed()?;
            self.children.ensure_owner_alive().await?;
            self.children.ensure_nothing_to_adopt().await?;
            Ok(allowed.min(missing))
        };
        let checked: Result<usize, Error> = checked.await;
        self.progress
            .record_allowance(*checked.as_ref().unwrap_or(&0));
        self.creation_error = checked.err();
    }

    pub(super) fn creates_allowed(&self) -> Result<usize, Error> {
        if self.goal.keyed.is_some() {
            return self.children.creates_allowed_for_keys();
        }
        let (active, classify) = (self.seen.active(), &*self.policy.classify);
        self.children
            .creates_allowed(&self.purpose, active, classify)
    }

    fn blueprint(&self, outdated: bool) -> &'a Blueprint<'b, V::Resource> {
        self.outdated.filter(|_| outdated).unwrap_or(self.current)
    }

    pub(super) async fn create(&mut self, batch: CreateBatch) {
        let (blueprint, purpose) = (self.blueprint(batch.outdated), &self.purpose);
        let mut names = self.children.listing().reserved.clone();
        names.retain(|it| batch.reserved.contains(it.name()));
        let new_name = || Reservation::new(generate_name(&blueprint.name_prefix), purpose.clone());
        names.extend(std::iter::repeat_with(new_name).take(batch.new));
        let each = names.into_iter().map(|it| it.for_purpose(purpose.clone()));
        self.create_all(each.map(|it| (it, Some(blueprint))).collect())
            .await;
    }

    pub(super) async fn create_keyed(&mut self, creates: Vec<KeyedCreate>) {
        let mut batch: Vec<(Reservation, _)> = Vec::new();
        for KeyedCreate { key, body } in creates {
            let blueprint = self.blueprint(body == Body::Outdated);
            let chosen: Vec<_> = batch.iter().map(|(it, _)| it.name()).collect();
            let name = self.policy.naming.as_ref().map(|naming| {
                (self.children).reservation_for(&key, naming, &blueprint.name_prefix, &chosen)
            });
            let blueprint = (body != Body::AsLastSent).then_some(blueprint);
            batch.extend(name.map(|it| (it, blueprint)));
            self.progress.record_tried_key(key);
        }
        self.create_all(batch).await;
    }

    /// Sends no more after the first failure.
    async fn create_all(
        &mut self,
        batch: Vec<(Reservation, Option<&'a Blueprint<'b, V::Resource>>)>,
    ) {
        let children = self.children;
        // A child may have been orphaned since the last batch, and must be adopted and not replaced.
        if let Err(error) = children.ensure_count_is_whole() {
            self.progress.record_creates(0, true);
            self.creation_error = Some(error);
            return;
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
            Some(result.map_err(|error| (error, purpose)))
        };
        let results = concurrently(CREATES_AT_ONCE, batch, create).await;
        let created = results.iter().flatten().flatten().count();
        let errors = results.into_iter().flatten().filter_map(Result::err);
        let failure = errors.min_by(|a, b| a.0.reporting_order(&b.0));
        self.progress.record_creates(created, failure.is_some());
        if let Some((error, purpose)) = failure {
            children.create_failed(&purpose, self.seen.active() + created, &error);
            self.creation_error = Some(error);
        }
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
        let prefix = is_generated.then_some(&*blueprint.unwrap_or(self.current).name_prefix);
        let created = self.children.send_create(reservation, prefix, expected);
        created.await.map(drop)
    }
}
