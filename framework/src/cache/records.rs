//! The names for which the store is ahead of the watch. Only versions end a record, never time.

use std::{collections::HashMap, sync::Arc};

use tokio::time::Instant;

use crate::{Meta, object::Key};

struct Record {
    /// The store holds this version, or holds that the object is gone and had reached it.
    version: u64,
    /// A tombstone. A 404 and most replies to a delete carry no version, so it goes by UID.
    gone: Option<Arc<str>>,
    since: Instant,
}

impl Record {
    fn buries(&self, meta: &Meta) -> bool {
        self.gone.as_ref() == Some(&meta.uid)
    }
}

#[derive(Default)]
pub(super) struct Records(HashMap<Key, Record>);

impl Records {
    pub fn covers(&self, key: &Key) -> bool {
        self.0.contains_key(key)
    }

    pub fn since(&self) -> impl Iterator<Item = Instant> {
        self.0.values().map(|record| record.since)
    }

    /// Whether an event is at least as new as what the store holds. Then the record has served.
    pub fn admits_event(&mut self, meta: &Meta, deleted: bool) -> bool {
        let Some(record) = self.0.get(&meta.key) else {
            return true;
        };
        let caught_up = if record.buries(meta) {
            deleted
        } else {
            meta.version >= record.version
        };
        if caught_up {
            self.0.remove(&meta.key);
        }
        caught_up
    }

    /// Whether a reply is newer than earlier replies. If so, it becomes the record.
    pub fn admits_reply(&mut self, meta: &Meta, now: Instant) -> bool {
        let earlier = self.0.get(&meta.key);
        if earlier.is_some_and(|record| record.buries(meta) || record.version >= meta.version) {
            return false;
        }
        self.set(meta, None, now);
        true
    }

    pub fn bury(&mut self, meta: &Meta, now: Instant) {
        self.set(meta, Some(meta.uid.clone()), now);
    }

    fn set(&mut self, meta: &Meta, gone: Option<Arc<str>>, now: Instant) {
        let since = self.0.get(&meta.key).map_or(now, |record| record.since);
        self.0.insert(
            meta.key.clone(),
            Record {
                version: meta.version,
                gone,
                since,
            },
        );
    }

    pub fn reached(&mut self, version: u64) {
        self.0
            .retain(|_, record| record.gone.is_some() || record.version > version);
    }

    /// Keeps the records that know more than a list at `version` does.
    pub fn relisted<'a>(&mut self, version: u64, listed: impl Fn(&Key) -> Option<&'a Meta>) {
        self.0.retain(|key, record| {
            record.version > version || listed(key).is_some_and(|meta| record.buries(meta))
        });
    }
}
