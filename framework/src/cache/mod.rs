//! One view's objects as best known, and each owner's writes that are not yet seen. No I/O.
//!
//! A reply or a live read goes straight into the store, with a record that holds it there until
//! the watch has caught up. So a reader never merges two sources, and one lock makes a snapshot.

mod backoff;
mod index;
mod ledger;
mod records;
mod roster;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;

pub(crate) use backoff::{Lane, Permit};
pub(crate) use ledger::{Deed, Draining, Ledger, Reservation};
pub(crate) use roster::Snapshot;

use crate::{
    Child, Meta, View,
    object::{Entry, Key},
};
use index::Index;
use records::Records;

pub(crate) type Cache<V> = Mutex<Store<V>>;
pub(crate) type Wake = Arc<dyn Fn() + Send + Sync>;
/// Told of each change that the view shows: the object before and after.
pub(crate) type Listener<V> = Box<dyn Fn(Option<&Entry<V>>, Option<&Entry<V>>) + Send>;

/// How something about an object became known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    /// A create's reply or an ADDED event: the object exactly as admission left it.
    Birth,
    Later,
}

struct Slot<V> {
    entry: Entry<V>,
    /// When it appeared, on our clock, if it answers one of our creates.
    born: Option<Instant>,
}

pub(crate) struct Store<V> {
    slots: BTreeMap<Key, Slot<V>>,
    index: Index,
    records: Records,
    /// The resourceVersion that the list and watch have reached.
    version: u64,
    ledgers: HashMap<Arc<str>, Ledger<V>>,
    /// The UIDs in `ledgers`, by namespace.
    owners: HashMap<Arc<str>, BTreeSet<Arc<str>>>,
    listeners: Vec<Listener<V>>,
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self {
            slots: BTreeMap::new(),
            index: Index::default(),
            records: Records::default(),
            version: 0,
            ledgers: HashMap::new(),
            owners: HashMap::new(),
            listeners: Vec::new(),
        }
    }
}

impl<V: View> Store<V> {
    pub fn listen(&mut self, listener: Listener<V>) {
        self.listeners.push(listener);
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn get(&self, key: &Key) -> Option<&Entry<V>> {
        self.slots.get(key).map(|slot| &slot.entry)
    }

    /// The entry already held for this very version, which spares decoding its view again.
    pub fn held(&self, meta: &Meta) -> Option<Entry<V>> {
        self.get(&meta.key)
            .filter(|entry| entry.meta().version == meta.version)
            .cloned()
    }

    /// The decodable objects of one namespace, or of all.
    pub fn children(&self, namespace: Option<&str>) -> impl Iterator<Item = &Child<V>> {
        self.slots
            .range(Key::new(namespace.unwrap_or_default(), "")..)
            .take_while(move |(key, _)| namespace.is_none_or(|it| *key.namespace == *it))
            .filter_map(|(_, slot)| slot.entry.child())
    }

    /// An ADDED or MODIFIED event.
    pub fn watched(&mut self, entry: Entry<V>, source: Source, now: Instant) {
        self.version = self.version.max(entry.meta().version);
        if self.records.admits_event(entry.meta(), false) {
            self.put(entry, source, now);
        }
    }

    /// A DELETED event.
    pub fn watched_deletion(&mut self, meta: &Meta, now: Instant) {
        self.version = self.version.max(meta.version);
        if self.records.admits_event(meta, true) {
            self.remove(&meta.key, now);
        }
    }

    pub fn bookmark(&mut self, version: u64) {
        self.version = self.version.max(version);
        self.records.reached(self.version);
    }

    /// A whole list. It is diffed against the store, so that missed deletions wake their owners.
    pub fn listed(&mut self, entries: Vec<Entry<V>>, version: u64, now: Instant) {
        if version < self.version {
            // Storage was restored from a backup, and the old versions will never be reached.
            self.records = Records::default();
        }
        self.version = version;
        let listed: BTreeMap<_, _> = entries
            .into_iter()
            .map(|entry| (entry.meta().key.clone(), entry))
            .collect();
        self.records
            .relisted(version, |key| listed.get(key).map(Entry::meta));
        let vanished = |key: &&Key| !listed.contains_key(key) && !self.records.covers(key);
        for key in self
            .slots
            .keys()
            .filter(vanished)
            .cloned()
            .collect::<Vec<_>>()
        {
            self.remove(&key, now);
        }
        for (key, entry) in listed {
            if !self.records.covers(&key) {
                self.put(entry, Source::Later, now);
            }
        }
    }

    /// A write's reply or a live read. It stands until the watch reaches its version.
    pub fn learn(&mut self, entry: Entry<V>, source: Source, now: Instant) {
        if entry.meta().version > self.version && self.records.admits_reply(entry.meta(), now) {
            self.put(entry, source, now);
        }
    }

    /// What a request for `asked` found under its name, where nothing means that it is gone.
    pub fn learn_of(&mut self, asked: &Meta, found: Option<Entry<V>>, now: Instant) {
        match (found, self.get(&asked.key).map(Entry::meta)) {
            (Some(entry), _) => self.learn(entry, Source::Later, now),
            (None, Some(held)) if held.uid == asked.uid => {
                self.records.bury(&held.clone(), now);
                self.remove(&asked.key, now);
            }
            (None, _) => {}
        }
    }

    /// The reply to one of `owner`'s creates.
    pub fn learn_created(&mut self, owner: &str, entry: &Entry<V>, now: Instant) {
        self.learn(entry.clone(), Source::Birth, now);
        // Needed if a relist has skipped its whole life, or admission took our reference off.
        if let Some(ledger) = self.ledgers.get_mut(owner) {
            ledger.arrived(entry.meta(), Source::Birth);
        }
    }

    fn put(&mut self, entry: Entry<V>, source: Source, now: Instant) {
        let meta = entry.meta();
        let old = self.slots.remove(&meta.key);
        let born = match &old {
            Some(old) if old.entry.meta().uid == meta.uid => old.born,
            _ => self
                .ledger_of(meta)
                .is_some_and(|it| it.arrived(meta, source))
                .then_some(now),
        };
        self.slots.insert(
            meta.key.clone(),
            Slot {
                entry: entry.clone(),
                born,
            },
        );
        if !old.as_ref().is_some_and(|old| entry.looks_like(&old.entry)) {
            self.changed(old, Some(&entry), now);
        }
    }

    fn remove(&mut self, key: &Key, now: Instant) {
        if let Some(old) = self.slots.remove(key) {
            self.changed(Some(old), None, now);
        }
    }

    fn changed(&mut self, old: Option<Slot<V>>, new: Option<&Entry<V>>, now: Instant) {
        let (before, after) = (
            old.as_ref().map(|slot| slot.entry.meta()),
            new.map(Entry::meta),
        );
        let moved = !before
            .zip(after)
            .is_some_and(|(before, after)| after.looks_like(before));
        if moved {
            self.index.update(before, after);
        }
        if let Some(old) = &old
            && let Some(ledger) = self.ledger_of(old.entry.meta())
        {
            if let (Some(born), Some(child)) = (old.born, old.entry.child())
                && after.is_none_or(|after| after.deleting || *after.uid != *child.uid())
            {
                ledger.departed(child, born, now);
            }
            if after.is_some_and(|after| after.controller().is_none()) {
                ledger.orphaned();
            }
            ledger.wake();
        }
        if let Some(new) = new {
            if let Some(ledger) = self.ledger_of(new.meta()) {
                ledger.wake();
            }
            let revived = old
                .as_ref()
                .is_some_and(|old| old.entry.state() != new.state());
            if new.meta().controller().is_none() && (moved || revived) {
                self.wake_claimants_of(new.meta());
            }
        }
        for listener in &self.listeners {
            listener(old.as_ref().map(|slot| &slot.entry), new);
        }
    }

    fn wake_claimants_of(&self, orphan: &Meta) {
        let owners = self.owners.get(&orphan.key.namespace).into_iter().flatten();
        let ledgers = owners.filter_map(|uid| self.ledgers.get(uid));
        ledgers
            .filter(|ledger| ledger.selects(orphan))
            .for_each(Ledger::wake);
    }

    fn ledger_of(&mut self, child: &Meta) -> Option<&mut Ledger<V>> {
        self.ledgers.get_mut(child.controller()?.uid.as_str())
    }

    /// How many writes the watch has yet to show, and how long the oldest has waited.
    pub fn pending(&self, now: Instant) -> (usize, Duration) {
        let doubts = self.ledgers.values().flat_map(Ledger::doubts_since);
        let ages = self
            .records
            .since()
            .chain(doubts)
            .map(|since| now.duration_since(since));
        ages.fold((0, Duration::ZERO), |(count, oldest), age| {
            (count + 1, oldest.max(age))
        })
    }
}

#[cfg(test)]
mod tests;
