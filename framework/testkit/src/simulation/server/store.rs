//! Versioned storage, in the place of etcd: the objects, and every change that led to them.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::{
    kinds::Kind,
    object::{Draft, Key, Object},
};

#[derive(Clone)]
pub struct Change {
    pub before: Option<Object>,
    /// After a removal, the last state at the removal's version, and marked as gone.
    pub after: Object,
}

pub struct Store {
    pub now: Timestamp,
    objects: BTreeMap<Key, Object>,
    log: Vec<Change>,
    /// For each kind, the versions of each UID.
    histories: BTreeMap<usize, BTreeMap<String, Vec<Object>>>,
    version: u64,
    /// A watch or a paged list cannot go on from a version below this.
    compacted: u64,
}

impl Store {
    pub fn new(now: Timestamp) -> Self {
        Self {
            now,
            objects: BTreeMap::new(),
            log: Vec::new(),
            histories: BTreeMap::new(),
            version: 1,
            compacted: 0,
        }
    }

    /// The time in whole seconds, as objects carry it.
    pub fn time(&self) -> Time {
        Time(Timestamp::from_second(self.now.as_second()).unwrap_or(self.now))
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn compacted(&self) -> u64 {
        self.compacted
    }

    pub fn get(&self, key: &Key) -> Option<&Object> {
        self.objects.get(key)
    }

    pub fn objects(&self) -> impl Iterator<Item = &Object> {
        self.objects.values()
    }

    pub fn of_kind(&self, kind: &Kind) -> impl Iterator<Item = &Object> + use<'_> {
        let (id, rest) = (kind.id, self.objects.range(Key::new(kind, "", "")..));
        rest.take_while(move |(key, _)| key.kind == id)
            .map(|(_, object)| object)
    }

    /// The objects of one kind as they were at `version`.
    pub fn snapshot(&self, kind: &Kind, version: u64) -> BTreeMap<Key, Object> {
        let objects = self.of_kind(kind).map(|it| (it.key().clone(), it.clone()));
        let mut objects = objects.collect();
        for change in self.changes_after(version).iter().rev() {
            if change.after.key().kind == kind.id {
                undo(change, &mut objects);
            }
        }
        objects
    }

    pub fn changes_after(&self, version: u64) -> &[Change] {
        let start = self.log.partition_point(|it| it.after.version() <= version);
        &self.log[start..]
    }

    pub fn history(&self, object: &Object) -> &[Object] {
        let of_kind = self.histories.get(&object.key().kind);
        let history = of_kind.and_then(|histories| histories.get(object.uid()));
        history.map_or(&[], Vec::as_slice)
    }

    pub fn histories(&self, kind: &Kind) -> impl Iterator<Item = &[Object]> + use<'_> {
        let of_kind = self.histories.get(&kind.id).into_iter();
        of_kind.flat_map(BTreeMap::values).map(Vec::as_slice)
    }

    pub fn insert(&mut self, kind: &Arc<Kind>, draft: Draft) -> Object {
        self.commit(kind, draft, false)
    }

    /// A draft that changes nothing keeps the version, and no watch hears of it.
    pub fn replace(&mut self, old: &Object, mut draft: Draft) -> Object {
        draft.tidy();
        draft.metadata.resource_version = old.metadata().resource_version.clone();
        if draft.applied.is_empty() {
            draft.applied = old.applied().clone();
        }
        if draft.metadata == *old.metadata()
            && draft.applied == *old.applied()
            && !old.differs_from(&draft, &[])
        {
            return old.clone();
        }
        self.commit(old.definition(), draft, false)
    }

    pub fn remove(&mut self, old: &Object) -> Object {
        self.commit(old.definition(), old.draft(), true)
    }

    fn commit(&mut self, kind: &Arc<Kind>, draft: Draft, gone: bool) -> Object {
        self.version += 1;
        let after = Object::new(kind, draft, self.version, self.now, gone);
        let before = if gone {
            self.objects.remove(after.key())
        } else {
            self.objects.insert(after.key().clone(), after.clone())
        };
        let histories = self.histories.entry(kind.id).or_default();
        let history = histories.entry(after.uid().into()).or_default();
        history.push(after.clone());
        self.log.push(Change {
            before,
            after: after.clone(),
        });
        after
    }

    pub fn compact(&mut self) {
        self.compacted = self.version;
    }

    /// Moves the version on, as writes to kinds that nobody here watches would.
    pub fn skip_to(&mut self, version: u64) {
        self.version = self.version.max(version);
    }

    /// Goes back to `version`, as a restore from a snapshot does. Later versions are used again.
    pub fn restore(&mut self, version: u64) {
        self.undo_after(version);
        self.compact();
    }

    /// Takes back every change after `version`.
    pub(super) fn undo_after(&mut self, version: u64) {
        while let Some(change) = self.log.pop_if(|it| it.after.version() > version) {
            undo(&change, &mut self.objects);
            let histories = self.histories.entry(change.after.key().kind).or_default();
            if change.before.is_none() {
                histories.remove(change.after.uid());
            } else if let Some(history) = histories.get_mut(change.after.uid()) {
                history.pop();
            }
        }
        self.version = version;
    }
}

fn undo(change: &Change, objects: &mut BTreeMap<Key, Object>) {
    match &change.before {
        Some(before) => objects.insert(before.key().clone(), before.clone()),
        None => objects.remove(change.after.key()),
    };
}
