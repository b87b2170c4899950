//! What the cache holds for one owner at one instant: the objects that concern it, and its writes.

use std::collections::{BTreeMap, BTreeSet};

use super::{change_log::Cursor, owners::Cache, reserved::Reservation};
use crate::{
    View,
    api::object::{Entry, Name},
    ownership::Claimant,
};

pub(crate) struct Observation<V> {
    pub objects: Observed<V>,
    pub writes: Writes,
}

#[derive(Clone, Default)]
pub(crate) struct Writes {
    /// In the order in which they must be used.
    pub reserved: Vec<Reservation>,
    /// Each with the name of the rule that chose the child.
    pub unconfirmed_deletes: BTreeMap<Name, &'static str>,
    /// The keys for which a create may still commit.
    pub unconfirmed_keys: BTreeSet<Name>,
    /// Pass this to the next call, to get only what has changed. `None` if the owner is gone.
    pub cursor: Option<Cursor>,
}

/// The objects that may be the owner's children, or may become so. Some may turn out to be neither.
pub(crate) enum Observed<V> {
    All(Vec<Entry<V>>),
    /// Only those that have changed since the cursor. `None` stands for one that is gone.
    Changed(BTreeMap<Name, Option<Entry<V>>>),
}

pub(in crate::writer) fn observe<V: View>(
    cache: &Cache<V>,
    owner: &Claimant,
    since: Option<Cursor>,
) -> Observation<V> {
    cache.with(|store, owners| {
        let all = || {
            let mut all: Vec<_> = store.controlled_by(&owner.key).cloned().collect();
            if let Some(selector) = &owner.selector {
                all.extend(store.orphans(&owner.key.namespace, selector).cloned());
            }
            Observed::All(all)
        };
        let Some(state) = owners.get_mut(owner) else {
            return Observation {
                objects: all(),
                writes: Writes::default(),
            };
        };
        state.end_outdated_records(store);
        let look_up = |name: &Name| {
            let current = store.get(&owner.key.sibling(name.clone()));
            (name.clone(), current.cloned())
        };
        Observation {
            objects: match since.and_then(|cursor| state.change_log.since(cursor)) {
                Some(names) => Observed::Changed(names.iter().map(look_up).collect()),
                None => all(),
            },
            writes: Writes {
                reserved: state.reservations(),
                unconfirmed_deletes: state.unconfirmed.deletes(),
                unconfirmed_keys: state.keys_with_unconfirmed_create(),
                cursor: Some(state.change_log.end()),
            },
        }
    })
}
