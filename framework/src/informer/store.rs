//! One view's objects as best known, from lists, watch events and replies. No I/O.
//!
//! A reply can hold an object that the store's filter excludes. No watch would keep that fresh, so it is
//! marked as *hidden* and stays out of the store. A watch reports a child that leaves the filter as
//! deleted, so such a child is read live before its owner creates anything.

use std::{
    collections::{BTreeMap, btree_map},
    sync::Arc,
};

use tokio::time::Instant;

use super::{feed::Feeds, index::Index};
use crate::{
    Child, Meta, Selector,
    api::object::{Entry, Key, Name},
};

/// How a version of an object became known.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Source {
    /// A create's reply or an ADDED event, which shows the object exactly as admission left it.
    Creation,
    /// A reply that shows the object to be gone, or outside the filter. A watch cannot tell those apart.
    Absence,
    Other,
}

/// One name's step from one version to the next. `None` means that there is no such object.
pub(crate) struct Change<V> {
    pub before: Option<Entry<V>>,
    pub after: Option<Entry<V>>,
    pub source: Source,
}

/// What the store knew when a request for one object was sent. Its reply is judged against that.
pub(crate) struct Ticket {
    namespace: Name,
    held: Option<Meta>,
    watch_version: u64,
    resets: u64,
}

/// Why a reply was kept out of the store.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Rejected {
    /// It may come from before a storage restore, since a reset overlapped its request.
    OverlapsReset,
    /// Its version is older than one seen before the request was sent, which only a storage
    /// restore explains.
    VersionWentBack,
}

pub(crate) struct Store<V> {
    objects: BTreeMap<Key, Entry<V>>,
    index: Index,
    feeds: Feeds,
    changes: Vec<Change<V>>,
}

impl<V> Store<V> {
    /// No namespace stands for all.
    pub(super) fn new(namespaces: Vec<Name>) -> Self {
        Self {
            objects: BTreeMap::new(),
            index: Index::default(),
            feeds: Feeds::new(namespaces),
            changes: Vec::new(),
        }
    }

    /// Each needs a list and watch of its own. The empty one stands for all.
    pub fn namespaces(&self) -> Vec<Name> {
        self.feeds.all().map(|it| it.namespace.clone()).collect()
    }

    pub fn covers(&self, namespace: &str) -> bool {
        self.feeds.of(namespace).covers(namespace)
    }

    pub fn len(&self) -> usize {
        self.objects.len()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry<V>> {
        self.objects.get(key)
    }

    /// The entry that is held, if it has exactly this version. `None` while storage may have been
    /// restored, because version numbers are then given out again for other content.
    pub(super) fn get_unchanged(&self, meta: &Meta) -> Option<&Entry<V>> {
        let feed = self.feeds.of(meta.namespace());
        let trusts_versions = !feed.resetting && !feed.doubts_versions;
        self.get(&meta.key)
            .filter(|entry| trusts_versions && entry.meta().is_same_version(meta))
    }

    /// The decodable objects of one namespace, or of all.
    pub fn decoded(&self, namespace: Option<&str>) -> impl Iterator<Item = &Child<V>> {
        self.within(namespace)
            .filter_map(|(_, entry)| entry.child())
    }

    pub fn entries(&self, namespace: Option<&str>) -> impl Iterator<Item = &Entry<V>> {
        self.within(namespace).map(|(_, entry)| entry)
    }

    fn within(&self, namespace: Option<&str>) -> impl Iterator<Item = (&Key, &Entry<V>)> {
        self.objects
            .range(Key::new(namespace.unwrap_or_default(), "")..)
            .take_while(move |(key, _)| namespace.is_none_or(|it| *key.namespace == *it))
    }

    /// The objects whose controller has this namespace and name, whatever its kind and UID.
    pub fn controlled_by(&self, controller: &Key) -> impl Iterator<Item = &Entry<V>> {
        self.look_up(&controller.namespace, self.index.controlled_by(controller))
    }

    pub fn count_controlled_by(&self, controller: &Key) -> usize {
        self.index.count_controlled_by(controller)
    }

    /// The namespaces in which this very owner controls an object.
    pub fn namespaces_of(&self, name: &Name, uid: &str) -> Vec<Name> {
        let is_its_child = |it: &Entry<V>| it.meta().is_controlled_by(uid);
        let namesakes = self.index.controllers_named(name);
        let has_child = |key: &Key| self.controlled_by(key).any(is_its_child);
        namesakes.filter(has_child).map(|it| it.namespace).collect()
    }

    /// Objects without a controller: all that match `selector`, and perhaps some that do not.
    pub fn orphans(
        &self,
        namespace: &Arc<str>,
        selector: &Selector,
    ) -> impl Iterator<Item = &Entry<V>> {
        let names = self.index.orphans(namespace, selector);
        self.look_up(namespace, names.into_iter())
    }

    fn look_up<'a>(
        &self,
        namespace: &Arc<str>,
        names: impl Iterator<Item = &'a Arc<str>>,
    ) -> impl Iterator<Item = &Entry<V>> {
        let mut key = Key {
            namespace: namespace.clone(),
            name: namespace.clone(),
        };
        // One owner's children are mostly neighbours in the order of names, which saves the search.
        let mut following = btree_map::Range::default();
        names.filter_map(move |name| {
            key.name = name.clone();
            let is_wanted = |(found, _): &(&Key, _)| **found == key;
            let found = following.next().filter(is_wanted).or_else(|| {
                following = self.objects.range(&key..);
                following.next().filter(is_wanted)
            });
            found.map(|(_, entry)| entry)
        })
    }

    /// When each reply came that the watch has yet to catch up with.
    pub fn ahead_since(&self) -> impl Iterator<Item = Instant> {
        self.feeds.all().flat_map(|it| it.ahead.since())
    }

    /// Whether the list of a reset is outstanding, so that what the store holds cannot be trusted.
    pub fn is_resetting(&self, namespace: &str) -> bool {
        let feed = self.feeds.of(namespace);
        feed.resetting && feed.covers(namespace)
    }

    /// Likewise, where the empty namespace stands for all that the store has.
    pub fn is_any_resetting(&self, namespace: &str) -> bool {
        let mut feeds = self.feeds.all();
        feeds.any(|feed| feed.resetting && (namespace.is_empty() || feed.covers(namespace)))
    }

    /// Take one before sending a request for `key`.
    pub fn ticket(&self, key: &Key) -> Ticket {
        let feed = self.feeds.of(&key.namespace);
        Ticket {
            namespace: key.namespace.clone(),
            held: self.get(key).map(|entry| entry.meta().clone()),
            watch_version: feed.watch_version,
            resets: feed.resets,
        }
    }

    /// Takes in what a write or a live read found. `None` means that there is no such object.
    pub(super) fn reply(
        &mut self,
        ticket: &Ticket,
        found: Option<Entry<V>>,
        source: Source,
        now: Instant,
    ) -> Result<(), Rejected> {
        let feed = self.feeds.of_mut(&ticket.namespace);
        if feed.resetting || ticket.resets != feed.resets {
            return Err(Rejected::OverlapsReset);
        }
        if let Some(version) = found.as_ref().map(|it| it.meta().version)
            && (ticket.held.as_ref().is_some_and(|it| version < it.version)
                || (source == Source::Creation && version <= ticket.watch_version))
        {
            return Err(Rejected::VersionWentBack);
        }
        match found {
            Some(entry) if entry.meta().hidden => {
                // The object may have come back into the filter since, and the watch have shown that.
                let meta = entry.meta();
                if let Some(held) = self.objects.get(&meta.key).map(Entry::meta)
                    && held.version < meta.version
                {
                    feed.ahead.record_hiding(meta, now);
                    self.remove(&meta.key, Source::Absence);
                }
            }
            Some(entry) => {
                let is_new = entry.meta().version > feed.watch_version;
                if is_new && feed.ahead.accept_reply(entry.meta(), now) {
                    self.put(entry, source);
                }
            }
            None => {
                // An absence says nothing of an object that appeared after the request was sent.
                if let Some(asked) = &ticket.held
                    && let Some(held) = self.objects.get(&asked.key).map(Entry::meta)
                    && held.uid == asked.uid
                {
                    feed.ahead.record_deletion(held, now);
                    self.remove(&asked.key, Source::Absence);
                }
            }
        }
        Ok(())
    }

    pub(super) fn watch_version(&self, namespace: &str) -> u64 {
        self.feeds.of(namespace).watch_version
    }

    /// An ADDED or MODIFIED event.
    pub(super) fn watched(&mut self, entry: Entry<V>, source: Source) {
        if self.accept_event(entry.meta(), false) {
            self.put(entry, source);
        }
    }

    /// A DELETED event.
    pub(super) fn watched_deletion(&mut self, meta: &Meta) {
        if self.accept_event(meta, true) {
            self.remove(&meta.key, Source::Other);
        }
    }

    fn accept_event(&mut self, meta: &Meta, is_deletion: bool) -> bool {
        let feed = self.feeds.of_mut(&meta.key.namespace);
        feed.watch_version = feed.watch_version.max(meta.version);
        feed.ahead.accept_event(meta, is_deletion)
    }

    pub(super) fn bookmark(&mut self, namespace: &str, version: u64) {
        let feed = self.feeds.of_mut(namespace);
        feed.watch_version = feed.watch_version.max(version);
        feed.ahead.watch_reached(feed.watch_version);
    }

    /// Has the next list replace even the objects whose version is the same.
    pub(super) fn doubt_versions(&mut self, namespace: &str) {
        self.feeds.of_mut(namespace).doubts_versions = true;
    }

    /// Call this before requesting a list. From a `reset` on, no reply is accepted until a list
    /// has come in.
    pub(super) fn list_requested(&mut self, namespace: &str, reset: bool) {
        let feed = self.feeds.of_mut(namespace);
        feed.resetting |= reset;
        feed.ahead.list_requested();
    }

    /// The whole list. It is compared with the store, so that a missed deletion is a change too.
    pub(super) fn listed(&mut self, namespace: &str, mut entries: Vec<Entry<V>>, version: u64) {
        entries.sort_by(|a, b| a.meta().key.cmp(&b.meta().key));
        let listed = |key: &Key| {
            let found = entries.binary_search_by(|it| it.meta().key.cmp(key));
            found.ok().map(|at| entries[at].meta())
        };
        let feed = self.feeds.of_mut(namespace);
        feed.watch_version = version;
        feed.ahead.listed(version, listed);
        let ahead = &self.feeds.of(namespace).ahead;
        let held = self.within(Some(namespace).filter(|it| !it.is_empty()));
        let has_vanished = |key: &&Key| listed(key).is_none() && !ahead.contains(key);
        let vanished: Vec<_> = held.map(|it| it.0).filter(has_vanished).cloned().collect();
        entries.retain(|it| !ahead.contains(&it.meta().key));
        for key in vanished {
            self.remove(&key, Source::Other);
        }
        for entry in entries {
            self.put(entry, Source::Other);
        }
        let feed = self.feeds.of_mut(namespace);
        feed.doubts_versions = false;
        feed.resets += u64::from(std::mem::take(&mut feed.resetting));
    }

    pub(super) fn take_changes(&mut self) -> Vec<Change<V>> {
        std::mem::take(&mut self.changes)
    }

    fn put(&mut self, entry: Entry<V>, source: Source) {
        if self.get_unchanged(entry.meta()).is_some() {
            return;
        }
        let before = self.objects.insert(entry.meta().key.clone(), entry.clone());
        self.record(before, Some(entry), source);
    }

    fn remove(&mut self, key: &Key, source: Source) {
        if let Some(before) = self.objects.remove(key) {
            self.record(Some(before), None, source);
        }
    }

    fn record(&mut self, before: Option<Entry<V>>, after: Option<Entry<V>>, source: Source) {
        let change = Change {
            before,
            after,
            source,
        };
        if change.identity_changed() {
            self.index.update(change.meta_before(), change.meta_after());
        }
        self.changes.push(change);
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.objects.is_empty() && self.index.is_empty()
    }
}

impl<V> Change<V> {
    pub fn meta_before(&self) -> Option<&Meta> {
        self.before.as_ref().map(Entry::meta)
    }

    pub fn meta_after(&self) -> Option<&Meta> {
        self.after.as_ref().map(Entry::meta)
    }

    /// Whether the object came or went, or its UID, labels, owners or deletion mark differ.
    pub fn identity_changed(&self) -> bool {
        let both = self.meta_before().zip(self.meta_after());
        !both.is_some_and(|(before, after)| after.looks_like(before))
    }
}
