//! The state of every owner of one view, and which of them a change to an object concerns.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tokio::time::Instant;

use super::owner::{OwnerState, Registration, Wake};
use crate::{
    Meta, View,
    api::object::{Entry, Name, Uid},
    client::Objects,
    informer::{Change, Handler, Informer, Source, SyncGate},
    ownership::Claimant,
    queue::Urgency,
};

/// One view's informer, with the state of its owners under the same lock.
pub(crate) type Cache<V> = Informer<V, Owners<V>>;

/// A cache that wakes each registered owner when one of its children changes, or an orphan that it
/// would adopt.
pub(crate) fn new_cache<V: View>(
    objects: Objects<V>,
    namespaces: Vec<Name>,
    gate: Arc<SyncGate>,
) -> Arc<Cache<V>> {
    let owners = Owners::new(objects.filter().can_hide());
    let cache = Arc::new(Cache::new(objects, namespaces, owners, gate));
    let weak = Arc::downgrade(&cache);
    cache.listen(move |change: &Change<V>| {
        // Whether an orphan is adopted depends only on its identity and its state. The state
        // comes from an author's code, so it is read before the lock is taken.
        let state = |entry: &Option<Entry<V>>| entry.as_ref().map(Entry::state);
        let has_moved = change.identity_changed() || state(&change.before) != state(&change.after);
        let orphan = change
            .meta_after()
            .filter(|it| it.controller().is_none() && has_moved);
        let was_leaving = change.meta_before().is_some_and(Meta::is_deleting);
        let urgency = if has_moved && !(was_leaving && change.after.is_none()) {
            Urgency::AtOnce
        } else {
            Urgency::Routine
        };
        if let Some(cache) = weak.upgrade() {
            cache.with(|_, owners| owners.wake_concerned(change, orphan, urgency));
        }
    });
    cache
}

/// A namespaced owner has one state. A cluster-scoped one has a state under the empty namespace, and
/// another in each namespace where it has claimed children.
pub(crate) struct Owners<V> {
    by_namespace: HashMap<Name, BTreeMap<Uid, Box<OwnerState<V>>>>,
    /// The namespaces of those other states.
    further_namespaces: HashMap<Uid, BTreeSet<Name>>,
    /// The states that a running pass uses.
    in_pass: BTreeSet<(Name, Uid)>,
    /// Whether an object can leave the cache without being deleted.
    is_filtered: bool,
    /// Whether any owner has had companions of this view. If not, a change needs no search for them.
    has_companions: bool,
}

impl<V> Owners<V> {
    fn new(is_filtered: bool) -> Self {
        Self {
            by_namespace: HashMap::new(),
            further_namespaces: HashMap::new(),
            in_pass: BTreeSet::new(),
            is_filtered,
            has_companions: false,
        }
    }

    /// Registers the owner, so that from now on the changes that concern it wake it.
    pub(in crate::writer) fn begin_pass(
        &mut self,
        claimant: &Claimant,
        generation: i64,
        wake: &Wake,
        now: Instant,
    ) {
        let registration = || Registration {
            claimant: claimant.clone(),
            generation,
            wake: wake.clone(),
        };
        let namespace = claimant.key.namespace.clone();
        let uid = Uid::from(claimant.uid());
        self.in_pass.insert((namespace.clone(), uid.clone()));
        let state = self.by_namespace.entry(namespace).or_default().entry(uid);
        let state = state.or_insert_with(|| Box::new(OwnerState::new(registration())));
        state.begin_pass(registration(), now);
    }

    /// Takes a cluster-scoped owner's running pass into the namespace of `claimant`.
    pub(in crate::writer) fn extend_pass(&mut self, claimant: &Claimant, now: Instant) {
        let namespace = claimant.key.namespace.clone();
        let uid = Uid::from(claimant.uid());
        if self.in_pass.contains(&(Name::default(), uid.clone()))
            && !self.in_pass.contains(&(namespace.clone(), uid.clone()))
            && let Some(OwnerState { registration, .. }) = self.get_in("", &uid)
        {
            let generation = registration.generation;
            let wake = registration.wake.clone();
            self.begin_pass(claimant, generation, &wake, now);
            let further = self.further_namespaces.entry(uid).or_default();
            further.insert(namespace);
        }
    }

    /// Where the owner has a state, if it is registered: its own namespace first.
    pub(in crate::writer) fn namespaces_of(&self, own_namespace: &Name, uid: &str) -> Vec<Name> {
        let further = self.further_namespaces.get(uid).into_iter().flatten();
        [own_namespace]
            .into_iter()
            .chain(further)
            .cloned()
            .collect()
    }

    /// From now on, a change or the deletion of an object with one of these names wakes the owner.
    pub(in crate::writer) fn set_companions(&mut self, owner: &Claimant, names: BTreeSet<Name>) {
        self.has_companions = true;
        if let Some(state) = self.get_mut(owner) {
            state.companions = names;
        }
    }

    /// Returns whether the pass had used this state.
    pub(in crate::writer) fn end_pass(&mut self, namespace: &Name, uid: &Uid) -> bool {
        if let Some(state) = self.get_in(namespace, uid) {
            state.change_log.end_pass();
        }
        self.in_pass.remove(&(namespace.clone(), uid.clone()))
    }

    /// Frees one state.
    pub(in crate::writer) fn forget(&mut self, namespace: &str, uid: &str) {
        if let Some(neighbours) = self.by_namespace.get_mut(namespace)
            && neighbours.remove(uid).is_some()
            && neighbours.is_empty()
        {
            self.by_namespace.remove(namespace);
        }
        if let Some(further) = self.further_namespaces.get_mut(uid)
            && further.remove(namespace)
            && further.is_empty()
        {
            self.further_namespaces.remove(uid);
        }
    }

    /// `None` once the owner has been forgotten.
    pub(in crate::writer) fn get_mut(&mut self, owner: &Claimant) -> Option<&mut OwnerState<V>> {
        self.get_in(&owner.key.namespace, owner.uid())
    }

    pub(in crate::writer) fn get_in(
        &mut self,
        namespace: &str,
        uid: &str,
    ) -> Option<&mut OwnerState<V>> {
        let state = self.by_namespace.get_mut(namespace)?.get_mut(uid);
        state.map(Box::as_mut)
    }

    pub fn len(&self) -> usize {
        let states: usize = self.by_namespace.values().map(BTreeMap::len).sum();
        let further: usize = self.further_namespaces.values().map(BTreeSet::len).sum();
        states - further
    }

    /// Since when each unconfirmed write that still has a live read planned has been waiting.
    pub fn unconfirmed_since(&self) -> impl Iterator<Item = Instant> {
        let states = self.by_namespace.values().flat_map(BTreeMap::values);
        states.flat_map(|it| it.unconfirmed.since())
    }

    fn owner_state_of(&mut self, child: &Meta) -> Option<&mut OwnerState<V>> {
        self.get_in(child.namespace(), &child.controller()?.uid)
    }

    fn wake_concerned(&mut self, change: &Change<V>, orphan: Option<&Meta>, urgency: Urgency) {
        for child in change.meta_before().into_iter().chain(change.meta_after()) {
            // A cluster-scoped owner may have a child where it has no state.
            let state_in = |namespace: &str| {
                let neighbours = self.by_namespace.get(namespace)?;
                neighbours.get(&*child.controller()?.uid)
            };
            if let Some(state) = state_in(child.namespace()).or_else(|| state_in("")) {
                (state.registration.wake)(urgency, &child.key);
            }
        }
        if let Some(changed) = change.meta_before().filter(|_| self.has_companions) {
            let neighbours = self.by_namespace.get(&changed.key.namespace);
            for state in neighbours.into_iter().flat_map(BTreeMap::values) {
                if state.companions.contains(changed.name()) {
                    let urgency = if change.after.is_none() {
                        Urgency::AtOnce
                    } else {
                        Urgency::Routine
                    };
                    (state.registration.wake)(urgency, &changed.key);
                }
            }
        }
        let Some(orphan) = orphan else { return };
        let neighbours = self.by_namespace.get(&orphan.key.namespace);
        for state in neighbours.into_iter().flat_map(BTreeMap::values) {
            if state.registration.claimant.selects(orphan) {
                (state.registration.wake)(Urgency::AtOnce, &orphan.key);
            }
        }
    }

    #[cfg(test)]
    pub(super) fn is_empty(&self) -> bool {
        self.by_namespace.is_empty()
            && self.further_namespaces.is_empty()
            && self.in_pass.is_empty()
    }
}

impl<V: View> Handler<V> for Owners<V> {
    fn on_change(&mut self, change: &Change<V>, now: Instant) {
        let before = change.meta_before();
        let after = change.meta_after();
        let is_same_object = before.zip(after).is_some_and(|(a, b)| a.uid == b.uid);
        let may_be_hidden = self.is_filtered && after.is_none() && change.source != Source::Absence;
        if let Some(before) = &change.before
            && let Some(state) = self.owner_state_of(before.meta())
        {
            state.child_changed(before, after.filter(|_| is_same_object), now);
            state
                .change_log
                .push_between_passes(&before.meta().key.name);
            if may_be_hidden && state.registration.claimant.must_follow(before.meta()) {
                state.maybe_hidden.insert(before.meta().key.name.clone());
            }
        }
        if let Some(after) = after.filter(|_| !is_same_object)
            && let Some(state) = self.owner_state_of(after)
        {
            state.child_appeared(after, change.source, now);
            state.change_log.push_between_passes(&after.key.name);
        }

        let Some(Meta { key, .. }) = after.or(before) else {
            return;
        };
        let Some(neighbours) = self.by_namespace.get_mut(&key.namespace) else {
            return;
        };
        let in_pass = self
            .in_pass
            .range((key.namespace.clone(), Uid::default())..);
        for (_, uid) in in_pass.take_while(|(namespace, _)| *namespace == key.namespace) {
            if let Some(state) = neighbours.get_mut(uid) {
                let claimant = &state.registration.claimant;
                let mut versions = before.into_iter().chain(after);
                if versions.any(|it| claimant.is_concerned_with(it)) {
                    state.change_log.push(&key.name);
                }
            }
        }
    }

    fn on_hidden(&mut self, asker: &str, object: &Meta) {
        // Another owner may never have had this object in its care, and would prune it as a dependent
        // that has lost its label.
        if object.is_controlled_by(asker)
            && let Some(state) = self.owner_state_of(object)
            && state.registration.claimant.must_follow(object)
        {
            state.maybe_hidden.insert(object.key.name.clone());
        }
    }

    fn on_reset(&mut self) {
        for state in self
            .by_namespace
            .values_mut()
            .flat_map(BTreeMap::values_mut)
        {
            state.rechecks.forget_reads();
        }
    }
}
