//! The live reads that must come before an owner's next create.
//!
//! If an owner's deletion is unseen, each child that the garbage collector takes is replaced at most once. A child that is
//! old, or is older than a live read of the owner, is no such replacement. Any other one's removal calls for a read.

use std::collections::HashSet;

use tokio::time::Instant;

use crate::api::object::Uid;

#[derive(Default)]
pub(crate) struct Rechecks {
    /// How often a child has vanished in a way that the owner's own deletion would explain.
    owner_rechecks_requested: u64,
    /// How many of those requests a live read of the owner has answered.
    owner_rechecks_done: u64,
    /// When the latest live read was sent that found the owner alive.
    owner_alive_at: Option<Instant>,
    /// Whether a recent child has been removed since the owner was last read ahead.
    is_losing_recent_children: bool,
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
pub(crate) struct OwnerRecheck {
    requests: u64,
    sent: Instant,
}

impl Rechecks {
    pub(super) fn request_owner_recheck(&mut self) {
        self.owner_rechecks_requested += 1;
    }

    pub(super) fn recent_child_was_removed(&mut self, created_at: Instant) {
        self.is_losing_recent_children = true;
        if self.owner_alive_at.is_none_or(|alive| alive <= created_at) {
            self.request_owner_recheck();
        }
    }

    /// `Some` if the owner must be read from the API server before the next create.
    pub fn owner_needs_recheck(&self, now: Instant) -> Option<OwnerRecheck> {
        (self.owner_rechecks_requested > self.owner_rechecks_done).then(|| self.recheck(now))
    }

    /// `Some` if a read now is likely to save a later create from waiting for one.
    pub fn take_read_ahead(&mut self, now: Instant) -> Option<OwnerRecheck> {
        std::mem::take(&mut self.is_losing_recent_children).then(|| self.recheck(now))
    }

    fn recheck(&self, sent: Instant) -> OwnerRecheck {
        let requests = self.owner_rechecks_requested;
        OwnerRecheck { requests, sent }
    }

    pub fn owner_was_alive(&mut self, recheck: OwnerRecheck) {
        self.owner_rechecks_done = self.owner_rechecks_done.max(recheck.requests);
        self.owner_alive_at = self.owner_alive_at.max(Some(recheck.sent));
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
        self.owner_alive_at = None;
        self.has_listed_unfiltered = false;
    }
}
