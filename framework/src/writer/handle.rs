//! One reconcile's access to one owner's objects of one view: reading them, and what is remembered about them.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::Client;
use serde_json::Value;
use tokio::time::Instant;

use super::{
    kind::{AnyChildKind, ChildKind},
    pass::Pass,
    records::{
        ConfirmedWrite, Cursor, Memory, Observation, OwnerState, Reservation, observe, write_pause,
    },
};
use crate::{
    Error, Filter, View,
    api::object::{Entry, Name, is_namespaced, noun},
    client::ApiError,
    informer::Store,
    ownership::Claimant,
    telemetry::ChildMetrics,
};

pub(crate) struct Writer<V> {
    pub(super) kind: Arc<ChildKind<V>>,
    pub owner: Claimant,
    pub pass: Arc<Pass>,
}

impl<V: View> Writer<V> {
    /// For the objects in `namespace`, or without one in the owner's own. `None` if the controller has no
    /// children of this view.
    pub fn of(pass: &Arc<Pass>, namespace: Option<&str>) -> Result<Option<Self>, Error> {
        let Some((kind, owner)) = pass.kind::<V>() else {
            return Ok(None);
        };
        let mut writer = Self {
            owner: kind.claimant_in(owner.clone(), namespace)?,
            kind,
            pass: pass.clone(),
        };
        writer.owner.former_selectors = writer
            .tracked(|state| state.former_selectors.clone())
            .unwrap_or_default();
        writer.report_confirmed();
        Ok(Some(writer))
    }

    /// For the same owner's objects of another view that belong with these.
    pub fn beside<W: View>(&self) -> Result<Option<Writer<W>>, Error> {
        let namespace = match &*self.owner.key.namespace {
            _ if !is_namespaced::<W::Resource>() => None,
            "" => self
                .pass
                .kind::<W>()
                .and_then(|(kind, _)| kind.home.clone()),
            namespace => Some(namespace.to_owned()),
        };
        Writer::of(&self.pass, namespace.as_deref())
    }

    /// For reads and dry runs.
    pub fn client(&self) -> &Client {
        self.kind.cache.objects().client()
    }

    pub fn filter(&self) -> &Filter {
        self.kind.filter()
    }

    pub fn metrics(&self) -> &ChildMetrics {
        &self.kind.metrics
    }

    /// `read` runs under the cache's lock, so it must not call an author's code.
    pub fn in_store<T>(&self, read: impl FnOnce(&Store<V>) -> T) -> T {
        self.kind.cache.with(|store, _| read(store))
    }

    /// What the cache has under this name, whoever owns it.
    pub fn cached(&self, name: &str) -> Option<Entry<V>> {
        let key = self.owner.key.sibling(name);
        self.in_store(|store| store.get(&key).cloned())
    }

    /// What the API server has under this name. `reason` is for the error.
    pub async fn read_live(
        &self,
        name: &str,
        reason: &'static str,
    ) -> Result<Option<Entry<V>>, Error> {
        let key = self.owner.key.sibling(name);
        let found = self.kind.read_live(self.owner.uid(), &key, reason).await;
        self.report_confirmed();
        found
    }

    /// The live object with the fields that its view leaves out, or null.
    pub async fn read_json(&self, name: &str) -> Result<Value, ApiError> {
        let key = self.owner.key.sibling(name);
        let found = self.kind.cache.objects().get_with_json(&key).await?;
        Ok(found.map(|(_, json)| json).unwrap_or_default())
    }

    /// The objects that concern the owner and its unconfirmed writes, as of one instant.
    pub fn observe(&self, since: Option<Cursor>) -> Observation<V> {
        let observation = observe(&self.kind.cache, &self.owner, since);
        self.report_confirmed();
        observation
    }

    /// Returns a cursor at the same place that the owner's next pass can use.
    pub fn carry_over(&self, cursor: Cursor) -> Option<Cursor> {
        self.tracked(|state| state.change_log.carry_over(cursor))?
    }

    /// Lends `action` what a higher layer keeps for this owner between reconciles. It runs under the cache's
    /// lock. `None` once the owner has been forgotten.
    pub fn remember<M: Memory + Default, T>(&self, action: impl FnOnce(&mut M) -> T) -> Option<T> {
        self.tracked(|state| state.memory(action))
    }

    /// From now on, a change or the deletion of an object with one of these names wakes the owner, whoever controls it.
    pub fn wake_on_change_of(&self, names: BTreeSet<Name>) {
        let cache = &self.kind.cache;
        cache.with(|_, owners| owners.set_companions(&self.owner, names));
    }

    /// Has the next create for the same purpose use this name, although none has been sent yet.
    pub fn reserve(&self, reservation: Reservation) {
        self.tracked(|state| state.reserve(reservation));
    }

    /// Fails with the last error of `verb` until the pause after it is over, and then wakes the owner.
    /// `subject` is a child's UID, a dependent's name or a revision's ID.
    pub fn ensure_not_paused(&self, subject: &Name, verb: &'static str) -> Result<(), Error> {
        let key = (subject.clone(), verb);
        let pause = self.tracked(|state| state.write_pauses.get(&key, Instant::now()));
        let Some((until, error)) = pause.flatten() else {
            return Ok(());
        };
        self.pass.wake_at(until);
        Err(error)
    }

    /// Runs `attempt` unless it is paused. A failure starts a pause that grows with each repeat.
    pub async fn with_pause<T>(
        &self,
        subject: &Name,
        verb: &'static str,
        attempt: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        self.ensure_not_paused(subject, verb)?;
        let result = attempt.await;
        match &result {
            Ok(_) => self.end_pause(subject, verb),
            Err(error) => self
                .pass
                .wake_at(self.pause(subject, verb, error, write_pause)),
        }
        result
    }

    /// Starts a pause and returns its end. `length` is given the number of repeats.
    pub fn pause(
        &self,
        subject: &Name,
        verb: &'static str,
        cause: &Error,
        length: fn(u32) -> Duration,
    ) -> Instant {
        let key = (subject.clone(), verb);
        let now = Instant::now();
        let until = self.tracked(|state| state.write_pauses.start(key, cause.clone(), now, length));
        until.unwrap_or(now)
    }

    /// Whether there has been a pause lately, even if it is over.
    pub fn was_paused(&self, subject: &Name, verb: &'static str) -> bool {
        self.tracked(|state| state.write_pauses.is_recent(&(subject.clone(), verb))) == Some(true)
    }

    pub fn end_pause(&self, subject: &Name, verb: &'static str) {
        self.tracked(|state| state.write_pauses.end(&(subject.clone(), verb)));
    }

    /// Runs `action` under the cache's lock. `None` once the owner has been forgotten.
    pub(super) fn tracked<T>(&self, action: impl FnOnce(&mut OwnerState<V>) -> T) -> Option<T> {
        let cache = &self.kind.cache;
        cache.with(|_, owners| owners.get_mut(&self.owner).map(action))
    }

    /// Counts and reports the writes that are now known to have happened.
    pub(super) fn report_confirmed(&self) {
        let metrics = self.metrics();
        let confirmed = self.tracked(|state| state.unconfirmed.take_unreported());
        for (write, name) in confirmed.unwrap_or_default() {
            match write {
                ConfirmedWrite::Created => metrics.created.inc(),
                ConfirmedWrite::Updated => {}
                ConfirmedWrite::Deleted(rule) => metrics.deleted(rule).inc(),
                ConfirmedWrite::Evicted(rule) => {
                    metrics.deleted(rule).inc();
                    metrics.evictions().evicted.inc();
                }
                ConfirmedWrite::Adopted => metrics.adopted.inc(),
                ConfirmedWrite::Released => metrics.released.inc(),
            }
            self.pass.confirmed(write, noun::<V>(), &name);
        }
    }
}
