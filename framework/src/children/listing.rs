//! The objects that concern one owner, sorted by what the owner should do about them.

use std::collections::BTreeMap;

use crate::{
    State, View,
    api::object::{Entry, Name},
    ownership::{Claimant, Decision},
    writer::Writes,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Standing {
    Child,
    /// It has yet to be adopted or released.
    Unsettled,
    /// It is active, matches, and belongs to an earlier owner of the same name and kind.
    Predecessors,
}

impl Standing {
    /// `None` for an object that does not concern `owner`. This calls an author's code.
    pub fn of<V: View>(entry: &Entry<V>, owner: &Claimant) -> Option<Self> {
        let (meta, state) = (entry.meta(), entry.state());
        match owner.decide_on(meta, state) {
            Decision::Keep => Some(Self::Child),
            Decision::Adopt | Decision::Release => Some(Self::Unsettled),
            Decision::Ignore => {
                (state == State::Active && owner.may_inherit(meta)).then_some(Self::Predecessors)
            }
        }
    }
}

pub(crate) struct Listing<V> {
    pub children: BTreeMap<Name, Entry<V>>,
    pub unsettled: BTreeMap<Name, Entry<V>>,
    pub predecessors: BTreeMap<Name, Entry<V>>,
    /// As of the instant at which the objects were read.
    pub writes: Writes,
}

impl<V: View> Listing<V> {
    pub fn of(objects: Vec<Entry<V>>, owner: &Claimant) -> Self {
        let mut listing = Self::default();
        let mut children = Vec::with_capacity(objects.len());
        for entry in objects {
            let name = entry.meta().key.name.clone();
            match Standing::of(&entry, owner) {
                Some(Standing::Child) => children.push((name, entry)),
                standing => listing.set(name, standing.zip(Some(entry))),
            }
        }
        // They come in order, and a map is built from that much faster than by insertion.
        listing.children = children.into_iter().collect();
        listing
    }

    /// Replaces the object of this name, or with `None` removes it.
    pub(super) fn set(&mut self, name: Name, object: Option<(Standing, Entry<V>)>) {
        self.children.remove(&name);
        self.unsettled.remove(&name);
        self.predecessors.remove(&name);
        match object {
            Some((Standing::Child, entry)) => self.children.insert(name, entry),
            Some((Standing::Unsettled, entry)) => self.unsettled.insert(name, entry),
            Some((Standing::Predecessors, entry)) => self.predecessors.insert(name, entry),
            None => None,
        };
    }
}

// Derived, these two would ask the same of `V`.
impl<V> Default for Listing<V> {
    fn default() -> Self {
        Self {
            children: BTreeMap::new(),
            unsettled: BTreeMap::new(),
            predecessors: BTreeMap::new(),
            writes: Writes::default(),
        }
    }
}

impl<V> Clone for Listing<V> {
    fn clone(&self) -> Self {
        Self {
            children: self.children.clone(),
            unsettled: self.unsettled.clone(),
            predecessors: self.predecessors.clone(),
            writes: self.writes.clone(),
        }
    }
}
