//! `Controller::reads`: which owners have read which objects of one view, so that a change to an object
//! finds them without a look at any other owner.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;

use crate::api::object::Key;

/// An object's key with an empty name stands for a list of its namespace, or of all if that is empty too.
#[derive(Default)]
pub(super) struct Readers(Mutex<State>);

#[derive(Default)]
struct State {
    by_object: HashMap<Key, BTreeSet<Key>>,
    by_owner: HashMap<Key, Reads>,
}

#[derive(Default)]
struct Reads {
    last_pass: BTreeSet<Key>,
    this_pass: BTreeSet<Key>,
}

impl Readers {
    /// Call this before the cache is read, so that no change can fall between the two unnoticed.
    pub fn record(&self, owner: &Key, object: &Key) {
        let State {
            by_object,
            by_owner,
        } = &mut *self.0.lock();
        by_object
            .entry(object.clone())
            .or_default()
            .insert(owner.clone());
        by_owner
            .entry(owner.clone())
            .or_default()
            .this_pass
            .insert(object.clone());
    }

    /// What this pass has not read cannot have changed its outcome, and no longer wakes the owner.
    pub fn end_pass(&self, owner: &Key) {
        let State {
            by_object,
            by_owner,
        } = &mut *self.0.lock();
        let Some(Reads {
            last_pass,
            this_pass,
        }) = by_owner.remove(owner)
        else {
            return;
        };
        for object in last_pass.difference(&this_pass) {
            if by_object
                .get_mut(object)
                .is_some_and(|all| all.remove(owner) && all.is_empty())
            {
                by_object.remove(object);
            }
        }
        if !this_pass.is_empty() {
            let reads = Reads {
                last_pass: this_pass,
                ..Reads::default()
            };
            by_owner.insert(owner.clone(), reads);
        }
    }

    pub fn forget(&self, owner: &Key) {
        // The first call keeps the reads of a pass that was cut short.
        self.end_pass(owner);
        self.end_pass(owner);
    }

    pub fn of(&self, object: &Key) -> Vec<Key> {
        let everywhere = Key {
            namespace: Arc::default(),
            name: Arc::default(),
        };
        let reads = [object.clone(), object.sibling(Arc::default()), everywhere];
        let state = self.0.lock();
        let owners = reads.iter().filter_map(|it| state.by_object.get(it));
        owners.flatten().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn owner_is_found_by_what_its_last_and_its_running_pass_have_read() {
        let (readers, key) = (Readers::default(), |name| Key::new("ns", name));
        let owner = key("owner");
        let lister = key("lister");
        readers.record(&owner, &key("old"));
        readers.record(&lister, &key(""));
        readers.end_pass(&owner);
        readers.record(&owner, &key("new"));
        assert_eq!(readers.of(&key("old")), [owner.clone(), lister.clone()]);
        readers.end_pass(&owner);
        assert_eq!(readers.of(&key("new")), [owner.clone(), lister.clone()]);
        assert_eq!(readers.of(&key("old")), std::slice::from_ref(&lister));
        assert_eq!(readers.of(&Key::new("elsewhere", "new")), []);
        readers.forget(&owner);
        readers.forget(&lister);
        let state = readers.0.lock();
        assert!(state.by_object.is_empty() && state.by_owner.is_empty());
    }
}
