//! The live reads that must come before an owner's next create.

use std::collections::HashSet;

use crate::api::object::Uid;

#[derive(Default)]
pub(crate) struct Rechecks {
    /// How often a child has vanished in a way that the owner's own deletion would explain.
    owner_rechecks_requested: u64,
    /// How many of those requests a live read of the owner has answered.
    owner_rechecks_done: u64,
    /// Children of an earlier owner of the same name, which a live read has shown to be still that
    /// owner's. They need not be read again.
    not_inherited: HashSet<Uid>,
    /// Whether the API server has been asked for the children that the cache's filter leaves out.
    pub has_listed_unfiltered: bool,
    /// The children that it then showed, and that no watch has shown leaving the filter.
    pub found_outside: HashSet<Uid>,
}

/// Stands for the requests that one live read of the owner answers. A request that is made while
/// the read is under way needs another read.
#[derive(Clone, Copy)]
pub(crate) struct OwnerRecheck(u64);

impl Rechecks {
    pub(super) fn request_owner_recheck(&mut self) {
        self.owner_rechecks_requested += 1;
    }

    /// `Some` if the owner must be read from the API server before the next create.
    pub fn owner_needs_recheck(&self) -> Option<OwnerRecheck> {
        let requested = self.owner_rechecks_requested;
        (requested > self.owner_rechecks_done).then_some(OwnerRecheck(requested))
    }

    pub fn owner_was_alive(&mut self, recheck: OwnerRecheck) {
        self.owner_rechecks_done = self.owner_rechecks_done.max(recheck.0);
    }

    pub fn may_be_inherited(&self, child: &Uid) -> bool {
        !self.not_inherited.contains(child)
    }

    pub fn mark_not_inherited(&mut self, child: Uid) {
        self.not_inherited.insert(child);
    }

    /// What live reads showed before a storage restore may no longer hold.
    pub(super) fn forget_reads(&mut self) {
        self.not_inherited.clear();
        self.has_listed_unfiltered = false;
    }
}
