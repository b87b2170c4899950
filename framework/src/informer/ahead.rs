//! The names for which a reply has put the store ahead of the watch.
//!
//! While a name has a record here, older events for it are ignored. A record ends when the watch
//! or a list catches up with it, and never because time has passed.
//!
//! A deletion is remembered by UID, because a 404 has no version.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;

use crate::{Meta, api::object::Key};

struct Record {
    /// The version that the store holds or, for a deleted object, the last that it held.
    version: u64,
    /// The UID of a deleted object. A 404 and most replies to a delete carry no version, so a
    /// deletion is recognised by UID.
    deleted: Option<Arc<str>>,
    /// How many lists had been requested when the reply came.
    lists_before: u64,
    since: Instant,
}

impl Record {
    fn says_deleted(&self, meta: &Meta) -> bool {
        self.deleted.as_ref() == Some(&meta.uid)
    }
}

#[derive(Default)]
pub(super) struct AheadOfWatch {
    records: HashMap<Key, Record>,
    lists_requested: u64,
}

impl AheadOfWatch {
    pub fn contains(&self, key: &Key) -> bool {
        self.records.contains_key(key)
    }

    /// When each record was made.
    pub fn since(&self) -> impl Iterator<Item = Instant> {
        self.records.values().map(|record| record.since)
    }

    /// Whether an event is at least as new as what the store holds. If so, the record ends.
    pub fn accept_event(&mut self, meta: &Meta, is_deletion: bool) -> bool {
        let Some(record) = self.records.get(&meta.key) else {
            return true;
        };
        let caught_up = if record.says_deleted(meta) {
            is_deletion
        } else {
            meta.version >= record.version
        };
        if caught_up {
            self.records.remove(&meta.key);
        }
        caught_up
    }

    /// Whether a reply is newer than earlier replies. If so, it becomes the record.
    pub fn accept_reply(&mut self, meta: &Meta, now: Instant) -> bool {
        let earlier = self.records.get(&meta.key);
        if earlier.is_some_and(|it| it.says_deleted(meta) || it.version >= meta.version) {
            return false;
        }
        self.insert(meta, None, now);
        true
    }

    /// A reply has shown that this object is gone.
    pub fn record_deletion(&mut self, meta: &Meta, now: Instant) {
        self.insert(meta, Some(meta.uid.clone()), now);
    }

    /// A reply has shown that this object has left the filter, by this version at the latest.
    ///
    /// The watch may show it leaving at an earlier version. The record then lasts until a bookmark, which
    /// does no harm, since only events from before the reply are ignored meanwhile.
    pub fn record_hiding(&mut self, meta: &Meta, now: Instant) {
        self.insert(meta, None, now);
    }

    fn insert(&mut self, meta: &Meta, deleted: Option<Arc<str>>, now: Instant) {
        let record = Record {
            version: meta.version,
            deleted,
            lists_before: self.lists_requested,
            since: self.records.get(&meta.key).map_or(now, |it| it.since),
        };
        self.records.insert(meta.key.clone(), record);
    }

    /// A bookmark has brought the watch to `version`.
    pub fn watch_reached(&mut self, version: u64) {
        self.records
            .retain(|_, record| record.deleted.is_some() || record.version > version);
    }

    pub fn list_requested(&mut self) {
        self.lists_requested += 1;
    }

    /// Keeps only the records that know more than the latest list, which was taken at `version`.
    ///
    /// A list is a consistent read, so it includes every reply that came before it was requested,
    /// whatever the versions say.
    pub fn listed<'a>(&mut self, version: u64, listed: impl Fn(&Key) -> Option<&'a Meta>) {
        self.records.retain(|key, record| {
            let list_has_deleted_object = listed(key).is_some_and(|it| record.says_deleted(it));
            record.lists_before == self.lists_requested
                && (record.version > version || list_has_deleted_object)
        });
    }
}
