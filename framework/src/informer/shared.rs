//! A store behind its lock, with those who are told of its changes.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    requests::list_once,
    store::{Change, Rejected, Source, Store, Ticket},
    sync::{SyncGate, being_relisted},
};
use crate::{
    Error, Filter, Meta, MetadataView, Selector, View,
    api::object::{Entry, Name},
    client::{ApiError, Objects},
};

/// State that must move in step with the store, and so shares its lock. It may read only the
/// identity of an object, because a view's methods are an author's code.
pub(crate) trait Handler<V>: Send + 'static {
    /// Called for every new version.
    fn on_change(&mut self, change: &Change<V>, now: Instant);

    /// A reply to the owner with the UID `asker` has shown an object that exists outside the filter.
    fn on_hidden(&mut self, asker: &str, object: &Meta);

    /// Everything has been listed again, perhaps from restored storage.
    fn on_reset(&mut self);
}

type Listener<V> = Arc<dyn Fn(&Change<V>) + Send + Sync>;

pub(crate) struct Informer<V, H> {
    locked: Mutex<(Store<V>, H)>,
    listeners: Mutex<Arc<Vec<Listener<V>>>>,
    objects: Objects<V>,
    gate: Arc<SyncGate>,
}

impl<V: View, H: Handler<V>> Informer<V, H> {
    /// `gate` stays closed until a [`Reflector`](super::Reflector) for each of the `namespaces` has filled
    /// this informer. No namespace stands for all.
    pub fn new(
        objects: Objects<V>,
        namespaces: Vec<Name>,
        handler: H,
        gate: Arc<SyncGate>,
    ) -> Self {
        let store = Store::new(namespaces);
        store.namespaces().iter().for_each(|_| gate.add_informer());
        Self {
            locked: Mutex::new((store, handler)),
            listeners: Mutex::default(),
            objects,
            gate,
        }
    }

    /// Requests for single objects. Give their replies to [`reply`](Self::reply).
    pub fn objects(&self) -> &Objects<V> {
        &self.objects
    }

    /// The objects that match `selector` on the API server, whatever the store's filter. They are not stored.
    pub async fn list_unfiltered(
        &self,
        namespace: &str,
        selector: Option<Selector>,
    ) -> Result<Vec<Meta>, ApiError> {
        let client = self.objects.client();
        let filter = Filter::of_labels(selector);
        let listed = list_once::<MetadataView<V::Resource>>(client, namespace, filter).await?;
        Ok(listed.iter().map(|it| it.meta().clone()).collect())
    }

    /// Calls `listener`, outside the lock, for each change that the view shows.
    ///
    /// It is not called for the lists of a [round](SyncGate), or on a standby, because every owner is
    /// reconciled when a round completes.
    pub fn listen(&self, listener: impl Fn(&Change<V>) + Send + Sync + 'static) {
        Arc::make_mut(&mut self.listeners.lock()).push(Arc::new(listener));
    }

    /// Runs `action` under the lock. It must not call an author's code.
    pub fn with<T>(&self, action: impl FnOnce(&Store<V>, &mut H) -> T) -> T {
        let (store, handler) = &mut *self.locked.lock();
        action(store, handler)
    }

    /// Takes in what a write or a live read for the owner with the UID `asker` found, and calls `accepted`
    /// under the same lock.
    ///
    /// Fails with a conflict if the reply cannot be trusted because of a storage restore.
    pub fn reply(
        &self,
        ticket: &Ticket,
        asker: &str,
        found: Option<Entry<V>>,
        source: Source,
        accepted: impl FnOnce(&mut H),
    ) -> Result<(), Error> {
        let (outcome, changes) = self.modify(|store, handler| {
            let hidden = found.clone().filter(|it| it.meta().hidden);
            store.reply(ticket, found, source, Instant::now())?;
            hidden.inspect(|it| handler.on_hidden(asker, it.meta()));
            accepted(handler);
            Ok(())
        });
        self.tell_listeners(changes);
        if outcome == Err(Rejected::VersionWentBack) {
            self.storage_went_back();
        }
        outcome.map_err(|_| being_relisted())
    }

    /// Likewise for a reply that settles no record.
    pub fn take_in(
        &self,
        ticket: &Ticket,
        asker: &str,
        found: Option<Entry<V>>,
    ) -> Result<(), Error> {
        self.reply(ticket, asker, found, Source::Other, |_| {})
    }

    /// Has everything listed again before anything more is reconciled.
    pub fn list_again(&self) {
        self.gate.start_round();
    }

    /// Applies a list or a watch event.
    pub(super) fn update(&self, action: impl FnOnce(&mut Store<V>)) {
        let ((), changes) = self.modify(|store, _| action(store));
        self.tell_listeners(changes);
    }

    /// Applies the list of a round.
    pub(super) fn reset(&self, namespace: &str, entries: Vec<Entry<V>>, version: u64) {
        self.modify(|store, handler| {
            store.listed(namespace, entries, version);
            handler.on_reset();
        });
    }

    pub(super) fn gate(&self) -> &Arc<SyncGate> {
        &self.gate
    }

    pub(super) fn storage_went_back(&self) {
        tracing::warn!(
            "resource versions have gone back, as after a restore of etcd; listing everything again"
        );
        self.gate.start_round();
    }

    fn modify<T>(&self, action: impl FnOnce(&mut Store<V>, &mut H) -> T) -> (T, Vec<Change<V>>) {
        let (store, handler) = &mut *self.locked.lock();
        let result = action(store, handler);
        let changes = store.take_changes();
        for change in &changes {
            handler.on_change(change, Instant::now());
        }
        (result, changes)
    }

    fn tell_listeners(&self, changes: Vec<Change<V>>) {
        if self.gate.is_standing_by() {
            return;
        }
        for change in changes {
            if let (Some(before), Some(after)) = (&change.before, &change.after)
                && after.looks_like(before)
            {
                continue;
            }
            let listeners = self.listeners.lock().clone();
            listeners.iter().for_each(|listener| listener(&change));
        }
    }

    /// Lets another module's tests play the watch.
    #[cfg(test)]
    pub fn watch_event(&self, entry: Entry<V>, source: Source) {
        self.update(|store| store.watched(entry, source));
    }

    #[cfg(test)]
    pub fn watch_deletion(&self, meta: &Meta) {
        self.update(|store| store.watched_deletion(meta));
    }
}
