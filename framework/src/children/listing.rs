//! The objects that concern one owner, sorted by what the owner should do about them.

use std::collections::BTreeMap;

use crate::{
    State, View,
    api::object::{Entry, Name},
    ownership::{Claimant, Decision},
    writer::Writes,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Relation {
    Child,
    /// A child whose result the controller has yet to count, or that has none yet.
    UncountedChild,
    /// It has yet to be adopted or released.
    Unsettled,
    /// It is active, matches, and belongs to an earlier owner of the same name and kind.
    Predecessors,
}

impl Relation {
    /// `None` for an object that does not concern `owner`. This calls an author's code.
    pub fn of<V: View>(entry: &Entry<V>, owner: &Claimant) -> Option<Self> {
        let meta = entry.meta();
        let state = entry.state();
        match owner.decide_on(meta, state) {
            Decision::Keep
                if owner.result_finalizer.is_some() && !owner.has_counted(meta, state) =>
            {
                Some(Self::UncountedChild)
            }
            Decision::Keep => Some(Self::Child),
            Decision::Adopt | Decision::Release => Some(Self::Unsettled),
            Decision::Ignore => {
                (state == State::Active && owner.may_inherit(meta)).then_some(Self::Predecessors)
            }
        }
    }
}

#[derive(educe::Educe)]
#[educe(Clone(bound(false)), Default(bound(false)))]
pub(crate) struct Listing<V> {
    pub children: BTreeMap<Name, Entry<V>>,
    /// Some of the `children` once more: those that are a [`Relation::UncountedChild`].
    pub(super) uncounted: BTreeMap<Name, Entry<V>>,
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
            match Relation::of(&entry, owner) {
                Some(Relation::Child) => children.push((name, entry)),
                Some(Relation::UncountedChild) => {
                    listing.uncounted.insert(name.clone(), entry.clone());
                    children.push((name, entry));
                }
                relation => listing.set(name, relation.zip(Some(entry))),
            }
        }
        // They come in order, and a map is built from that much faster than by insertion.
        listing.children = children.into_iter().collect();
        listing
    }

    /// Replaces the object of this name, or with `None` removes it.
    pub(super) fn set(&mut self, name: Name, object: Option<(Relation, Entry<V>)>) {
        self.children.remove(&name);
        self.uncounted.remove(&name);
        self.unsettled.remove(&name);
        self.predecessors.remove(&name);
        match object {
            Some((Relation::Child, entry)) => self.children.insert(name, entry),
            Some((Relation::UncountedChild, entry)) => {
                self.uncounted.insert(name.clone(), entry.clone());
                self.children.insert(name, entry)
            }
            Some((Relation::Unsettled, entry)) => self.unsettled.insert(name, entry),
            Some((Relation::Predecessors, entry)) => self.predecessors.insert(name, entry),
            None => None,
        };
    }
}
