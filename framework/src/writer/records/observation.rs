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
    /// After a cursor from an earlier pass: how many objects [`Observed::All`] would hold. The changes are
    /// whole only if all of those are the owner's children.
    pub total: Option<usize>,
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
        let orphans = || {
            owner
                .selector
                .iter()
                .flat_map(|selector| store.orphans(&owner.key.namespace, selector))
        };
        let all = || {
            Observed::All(
                store
                    .controlled_by(&owner.key)
                    .chain(orphans())
                    .cloned()
                    .collect(),
            )
        };
        let Some(state) = owners.get_mut(owner) else {
            return Observation {
                objects: all(),
                writes: Writes::default(),
                total: None,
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
            total: since
                .filter(|cursor| cursor.is_carried_over)
                .map(|_| store.count_controlled_by(&owner.key) + orphans().count()),
        }
    })
}
