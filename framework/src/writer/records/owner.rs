//! Everything that is remembered for one owner and one view of its children. Each part keeps its
//! own rules; this file holds only what involves several of them.

use std::{any::Any, collections::BTreeSet, sync::Arc};

use tokio::time::Instant;

use super::{
    altered::AlteredChildren,
    change_log::ChangeLog,
    create_backoff::CreateBackoff,
    memory::Memory,
    pauses::Pauses,
    recent::RecentChildren,
    rechecks::Rechecks,
    reserved::{Reservation, ReservedNames},
    unconfirmed::{ConfirmedWrite, UnconfirmedWrites},
};
use crate::{
    Child, Error, Meta, Selector,
    api::object::{Entry, Key, Name, Uid},
    informer::{Source, Store},
    ownership::Claimant,
    queue::Urgency,
};

/// Puts the owner in the work queue, because this object has changed.
pub(crate) type Wake = Arc<dyn Fn(Urgency, &Key) + Send + Sync>;

/// The owner as its latest pass found it.
pub(super) struct Registration {
    pub claimant: Claimant,
    pub generation: i64,
    pub wake: Wake,
}

pub(in crate::writer) struct OwnerState<V> {
    pub(super) registration: Registration,
    reserved: ReservedNames,
    pub unconfirmed: UnconfirmedWrites,
    pub altered: AlteredChildren,
    /// Children that have left a filtered cache, and may still exist. Each is read live before
    /// anything is created.
    pub maybe_hidden: BTreeSet<Name>,
    pub rechecks: Rechecks,
    /// The owner's earlier selectors, under which some of its children were made.
    pub former_selectors: Vec<Selector>,
    /// The one before the last edit that this process has seen.
    pub previous_selector: Option<Selector>,
    pub create_backoff: CreateBackoff,
    /// By the child's UID, or a dependent's name, and the verb that failed, such as `delete`.
    pub write_pauses: Pauses<(Uid, &'static str), Error>,
    pub recent: RecentChildren<V>,
    /// The companions that the owner would create again if they were deleted. It controls none of them
    /// by default, so nothing else would wake it.
    pub(super) companions: BTreeSet<Name>,
    pub change_log: ChangeLog,
    memories: Vec<Box<dyn Memory>>,
}

impl<V> OwnerState<V> {
    pub(super) fn new(registration: Registration) -> Self {
        Self {
            registration,
            reserved: ReservedNames::default(),
            unconfirmed: UnconfirmedWrites::default(),
            altered: AlteredChildren::default(),
            maybe_hidden: BTreeSet::new(),
            rechecks: Rechecks::default(),
            former_selectors: Vec::new(),
            previous_selector: None,
            create_backoff: CreateBackoff::default(),
            write_pauses: Pauses::default(),
            recent: RecentChildren::default(),
            companions: BTreeSet::new(),
            change_log: ChangeLog::default(),
            memories: Vec::new(),
        }
    }

    pub(super) fn begin_pass(&mut self, registration: Registration, now: Instant) {
        let spec_changed = registration.generation != self.registration.generation;
        for memory in &mut self.memories {
            memory.begin_pass(spec_changed, now);
        }
        if spec_changed {
            self.create_backoff.spec_changed();
            self.write_pauses.end_all();
            self.reserved.discard_drafts();
        }
        if registration.claimant.selector != self.registration.claimant.selector {
            self.previous_selector = self.registration.claimant.selector.take();
        }
        self.registration = registration;
        self.write_pauses.begin_pass(now);
        self.create_backoff.forget_old(now);
        self.recent.forget_old(now);
        self.change_log.begin_pass();
    }

    pub fn memory<M: Memory + Default, T>(&mut self, action: impl FnOnce(&mut M) -> T) -> T {
        let mut all = self.memories.iter_mut();
        if let Some(memory) = all.find_map(|memory| (&mut **memory as &mut dyn Any).downcast_mut())
        {
            return action(memory);
        }
        let mut memory = M::default();
        let result = action(&mut memory);
        self.memories.push(Box::new(memory));
        result
    }

    /// Whether nothing would be lost with this state, provided that there are no children.
    pub fn is_idle(&self) -> bool {
        self.unconfirmed.is_empty() && self.maybe_hidden.is_empty()
    }

    pub fn has_reserved(&self, name: &Name) -> bool {
        self.reserved.newest_first().any(|it| it.name() == name)
    }

    pub fn reserve(&mut self, reservation: Reservation) {
        if let Some(forgotten) = self.reserved.insert(reservation) {
            self.unconfirmed.forget_create(&forgotten);
        }
    }

    /// An object has this name, so no create can use it.
    pub fn unreserve(&mut self, name: &str) -> Option<Reservation> {
        self.unconfirmed.forget_create(name);
        self.reserved.remove(name)
    }

    /// Those with an unconfirmed create come first. Until each of them has been used again, a
    /// create under any other name may be one too many.
    pub(super) fn reservations(&self) -> Vec<Reservation> {
        let mut reservations: Vec<_> = self.reserved.newest_first().cloned().collect();
        reservations.sort_by_key(|it| !self.unconfirmed.is_create(it.name()));
        reservations
    }

    pub(super) fn keys_with_unconfirmed_create(&self) -> BTreeSet<Name> {
        let reserved = self.reserved.newest_first();
        let unconfirmed = reserved.filter(|it| self.unconfirmed.is_create(it.name()));
        let keys = unconfirmed.filter_map(|it| it.purpose().key());
        keys.cloned().collect()
    }

    /// Call this before a create is sent, so that one which is cancelled stays recorded.
    pub fn sending_create(&mut self, reservation: Reservation, now: Instant) {
        self.unconfirmed.sending_create(reservation.name(), now);
        self.reserve(reservation);
    }

    /// The latest create of `name` certainly did not commit. The name stays reserved, since an
    /// earlier create of it may still commit, and `make` may have prepared something for it.
    pub fn create_rejected(&mut self, name: &str, error: &Error) {
        self.unconfirmed.create_rejected(name);
        self.reserved.rejected(name, error);
    }

    /// An object is seen for the first time. If its name is reserved, that confirms our create.
    pub fn child_appeared(&mut self, child: &Meta, source: Source, now: Instant) {
        let Some(reservation) = self.unreserve(child.name()) else {
            return;
        };
        let fits = self.registration.claimant.admits_labels(child.labels())
            && reservation.purpose().is_met_by(child);
        if !fits && source == Source::Creation {
            self.altered.insert(child);
        }
        self.recent.record_creation(reservation.name().clone(), now);
        self.unconfirmed
            .report(Some(ConfirmedWrite::Created), reservation.name());
    }

    /// The reply to a create has come. A list may have skipped the time in which the new object was the
    /// owner's, and then no change in the store would tell the owner that it is missing again.
    pub fn wake_after_create(&self, created: &Key) {
        (self.registration.wake)(Urgency::AtOnce, created);
    }

    /// One of the owner's children has a new version. `after` is `None` if that child is gone.
    pub(super) fn child_changed(&mut self, before: &Entry<V>, after: Option<&Meta>, now: Instant) {
        let claimant = &self.registration.claimant;
        let alive = after.filter(|it| !it.is_deleting());
        let still_ours = alive.filter(|it| it.is_controlled_by(claimant.uid()));
        for memory in &mut self.memories {
            memory.child_changed(before.meta().name(), still_ours);
        }

        // If the owner has been deleted and its watch lags, the garbage collector removes each
        // replacement at once or, with `--cascade=orphan`, takes our reference off the children.
        // Orphans that match a selector stop creation by themselves, until they are adopted.
        let removed = before.child().filter(|_| alive.is_none());
        if let Some(created_at) = removed.and_then(|it| self.recent.record_removal(it, now)) {
            self.rechecks.recent_child_was_removed(created_at);
        }
        let orphaned = after.is_some_and(|it| it.controller().is_none());
        if orphaned && claimant.selector.is_none() {
            self.rechecks.request_owner_recheck();
        }
    }

    /// Ends each record whose object now exists or has changed version. This is not done change by
    /// change, because a record can be about an object that is not the owner's child, as in an
    /// adoption.
    pub fn end_outdated_records(&mut self, store: &Store<V>) {
        let owner = self.registration.claimant.key.clone();
        let current = |name: &Name| store.get(&owner.sibling(name.clone())).map(Entry::meta);
        // A new child that is first seen without our reference has still used up its name.
        let names = self.reserved.newest_first().map(Reservation::name);
        let taken: Vec<_> = names.filter(|it| current(it).is_some()).cloned().collect();
        for name in taken {
            self.unreserve(&name);
        }
        let owner_uid = self.registration.claimant.uid();
        self.unconfirmed.end_outdated(owner_uid, current);
        self.altered.keep_untouched(current);
    }

    /// The children that were created a short while ago, each with the time of its creation.
    pub fn recent_children(&self, store: &Store<V>) -> Vec<(Child<V>, Instant)> {
        let claimant = &self.registration.claimant;
        self.recent.all(|name| {
            let child = store.get(&claimant.key.sibling(name.clone()))?.child()?;
            (claimant.keeps(child.identity()) && !child.is_deleting()).then_some(child)
        })
    }
}
