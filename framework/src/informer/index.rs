//! Finds an owner's children and the orphans that could match, without scanning a namespace.
//!
//! Orphans are indexed by label. A selector with only `NotIn` and `DoesNotExist` cannot use that, and
//! visits every orphan in the namespace.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use crate::{Meta, Selector, api::object::Key};

type Names = BTreeSet<Arc<str>>;

#[derive(Default)]
pub(super) struct Index {
    /// By the controller's name, not its UID, so that a predecessor's children are found too.
    /// The children's namespace comes second, so that a cluster-scoped owner's are side by side.
    controlled: BTreeMap<(Arc<str>, Arc<str>), Names>,
    orphans: HashMap<Arc<str>, Orphans>,
}

/// The objects of one namespace that have no controller.
#[derive(Default)]
struct Orphans {
    all: Names,
    by_label: BTreeMap<String, BTreeMap<String, Names>>,
}

impl Index {
    pub fn update(&mut self, before: Option<&Meta>, after: Option<&Meta>) {
        before.inspect(|meta| self.remove(meta));
        after.inspect(|meta| self.insert(meta));
    }

    fn insert(&mut self, meta: &Meta) {
        let name = &meta.key.name;
        if let Some(controller) = meta.controller() {
            let owner = (controller.name.as_str().into(), meta.key.namespace.clone());
            self.controlled
                .entry(owner)
                .or_default()
                .insert(name.clone());
            return;
        }
        let orphans = self.orphans.entry(meta.key.namespace.clone()).or_default();
        orphans.all.insert(name.clone());
        for (key, value) in meta.labels() {
            let values = orphans.by_label.entry(key.clone()).or_default();
            values
                .entry(value.clone())
                .or_default()
                .insert(name.clone());
        }
    }

    fn remove(&mut self, meta: &Meta) {
        let emptied = |names: &mut Names| names.remove(&meta.key.name) && names.is_empty();
        if let Some(controller) = meta.controller() {
            let owner = (controller.name.as_str().into(), meta.key.namespace.clone());
            if self.controlled.get_mut(&owner).is_some_and(emptied) {
                self.controlled.remove(&owner);
            }
            return;
        }
        let Some(orphans) = self.orphans.get_mut(&meta.key.namespace) else {
            return;
        };
        for (key, value) in meta.labels() {
            let Some(values) = orphans.by_label.get_mut(key) else {
                continue;
            };
            if values.get_mut(value).is_some_and(emptied) {
                values.remove(value);
            }
            if values.is_empty() {
                orphans.by_label.remove(key);
            }
        }
        if emptied(&mut orphans.all) {
            self.orphans.remove(&meta.key.namespace);
        }
    }

    /// The objects whose controller has this namespace and name, whatever its kind and UID.
    pub fn controlled_by(&self, owner: &Key) -> impl Iterator<Item = &Arc<str>> {
        self.names_under(owner).into_iter().flatten()
    }

    pub fn count_controlled_by(&self, owner: &Key) -> usize {
        self.names_under(owner).map_or(0, Names::len)
    }

    fn names_under(&self, owner: &Key) -> Option<&Names> {
        let key = (owner.name.clone(), owner.namespace.clone());
        self.controlled.get(&key)
    }

    /// This name, in each namespace where some object's controller has it.
    pub fn controllers_named(&self, name: &Arc<str>) -> impl Iterator<Item = Key> {
        let from_there = self.controlled.range((name.clone(), Arc::default())..);
        let keys = from_there.map(|(key, _)| key.clone());
        keys.map(|(name, namespace)| Key { namespace, name })
            .take_while(move |key| key.name == *name)
    }

    /// A superset of the orphans that match: those that meet the rarest single requirement.
    pub fn orphans(&self, namespace: &str, selector: &Selector) -> Vec<&Arc<str>> {
        let Some(orphans) = self.orphans.get(namespace) else {
            return Vec::new();
        };
        let meeting = |(key, allowed): (&str, Option<&BTreeSet<String>>)| -> Vec<&Names> {
            match (orphans.by_label.get(key), allowed) {
                (None, _) => Vec::new(),
                (Some(values), None) => values.values().collect(),
                (Some(values), Some(allowed)) => allowed
                    .iter()
                    .filter_map(|value| values.get(value))
                    .collect(),
            }
        };
        let rarest = selector
            .required_labels()
            .map(meeting)
            .min_by_key(|sets| sets.iter().map(|names| names.len()).sum::<usize>());
        rarest
            .unwrap_or_else(|| vec![&orphans.all])
            .into_iter()
            .flatten()
            .collect()
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.controlled.is_empty() && self.orphans.is_empty()
    }
}
