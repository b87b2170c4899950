//! Holds back an owner's wake-ups while the framework makes a write to it that should cause none.
//! The watch can show that write before its reply does, so which change it was is known only afterwards.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::api::object::Key;

/// The owner's resource version before and after a change. `None` means that it did not exist.
type Versions = (Option<u64>, Option<u64>);

#[derive(Default)]
pub(super) struct QuietWrites(Mutex<HashMap<Key, Vec<Versions>>>);

impl QuietWrites {
    pub fn begin(&self, owner: &Key) {
        self.0.lock().insert(owner.clone(), Vec::new());
    }

    /// Returns whether the change was held back. If not, the caller wakes the owner.
    pub fn hold(&self, owner: &Key, change: Versions) -> bool {
        let mut all = self.0.lock();
        all.get_mut(owner).map(|held| held.push(change)).is_some()
    }

    /// Returns the changes that were held back.
    pub fn end(&self, owner: &Key) -> Vec<Versions> {
        self.0.lock().remove(owner).unwrap_or_default()
    }
}
