//! The store from one owner's side: enrolment, snapshots and the writes still in doubt.

use std::sync::Arc;

use tokio::time::Instant;

use super::{Ledger, Reservation, Slot, Store, Wake};
use crate::{
    Child, View,
    object::{Entry, Key},
    ownership::{Claimant, Decision},
};

/// Children and reserved names at one instant. Read apart, a create that landed between the two
/// reads would be in neither, and be made twice.
pub(crate) struct Snapshot<V> {
    pub members: Vec<Entry<V>>,
    /// To adopt or release.
    pub unsettled: Vec<Entry<V>>,
    /// Active, matching, and under an earlier owner of the same name and kind.
    pub inherited: Vec<Entry<V>>,
    pub reserved: Vec<Reservation>,
    /// Children that we made a short while ago, those that have gone since included.
    pub newborn: Vec<(Child<V>, Instant)>,
}

impl<V: View> Store<V> {
    /// From now on, changes that concern this owner wake it.
    pub fn enrol(&mut self, owner: &Claimant, generation: i64, wake: &Wake) {
        if !self.ledgers.contains_key(owner.uid()) {
            let uid: Arc<str> = owner.uid().into();
            self.owners
                .entry(owner.key.namespace.clone())
                .or_default()
                .insert(uid.clone());
            self.ledgers.insert(
                uid.clone(),
                Ledger::new(owner.key.clone(), uid, wake.clone()),
            );
        }
        self.ledger(owner.uid(), |ledger| {
            ledger.follow(owner.selector.clone(), generation)
        });
    }

    /// Frees everything held for an owner that is gone.
    pub fn forget(&mut self, owner: &str) {
        let Some(ledger) = self.ledgers.remove(owner) else {
            return;
        };
        let namespace = &ledger.owner.namespace;
        if self
            .owners
            .get_mut(namespace)
            .is_some_and(|uids| uids.remove(owner) && uids.is_empty())
        {
            self.owners.remove(namespace);
        }
    }

    pub fn owner_count(&self) -> usize {
        self.ledgers.len()
    }

    /// `None` once the owner is forgotten.
    pub fn ledger<T>(&mut self, owner: &str, with: impl FnOnce(&mut Ledger<V>) -> T) -> Option<T> {
        self.ledgers.get_mut(owner).map(with)
    }

    pub fn snapshot(&mut self, owner: &Claimant, now: Instant) -> Snapshot<V> {
        self.tidy(owner.uid(), now);
        let ledger = self.ledgers.get(owner.uid());

        let mut snapshot = Snapshot {
            members: Vec::new(),
            unsettled: Vec::new(),
            inherited: Vec::new(),
            reserved: ledger.map(Ledger::reserved).unwrap_or_default(),
            newborn: ledger.map(Ledger::departures).unwrap_or_default(),
        };
        let selector = owner.selector.as_ref();
        let orphans = selector.map(|it| self.index.orphans(&owner.key.namespace, it));
        let mut key = owner.key.clone();
        for name in self
            .index
            .controlled_by(&owner.key)
            .chain(orphans.into_iter().flatten())
        {
            key.name = name.clone();
            let Some(Slot { entry, born }) = self.slots.get(&key) else {
                continue;
            };
            let (meta, state) = (entry.meta(), entry.state());
            match owner.decide_on(meta, state) {
                Decision::Keep => {
                    if let (Some(born), Some(child)) = (born, entry.child())
                        && super::backoff::is_young(*born, now)
                        && !meta.deleting
                    {
                        snapshot.newborn.push((child.clone(), *born));
                    }
                    snapshot.members.push(entry.clone());
                }
                Decision::Adopt | Decision::Release => snapshot.unsettled.push(entry.clone()),
                Decision::Ignore => {
                    if state == crate::State::Active
                        && meta
                            .controller()
                            .is_some_and(|it| it.kind == owner.reference.kind)
                        && selector.is_some_and(|it| it.matches(meta.labels()))
                    {
                        snapshot.inherited.push(entry.clone());
                    }
                }
            }
        }
        snapshot
    }

    /// The names in doubt that are due for a live read.
    pub fn due_reads(&mut self, owner: &str, now: Instant) -> Vec<Key> {
        self.tidy(owner, now);
        self.ledgers
            .get(owner)
            .map(|ledger| ledger.due_reads(now))
            .unwrap_or_default()
    }

    /// When the next live read falls due.
    pub fn next_read(&mut self, owner: &str, now: Instant) -> Option<Instant> {
        self.tidy(owner, now);
        self.ledgers.get(owner)?.next_read()
    }

    fn tidy(&mut self, owner: &str, now: Instant) {
        let Some(ledger) = self.ledgers.get_mut(owner) else {
            return;
        };
        let namespace = ledger.owner.namespace.clone();
        let current = |name: &Arc<str>| {
            let key = Key {
                namespace: namespace.clone(),
                name: name.clone(),
            };
            self.slots.get(&key).map(|slot| slot.entry.meta())
        };
        ledger.tidy(current, now);
    }
}
