//! How far each list and watch of one store has come. A store has one for the whole cluster, or one for
//! each of its namespaces, and their versions say nothing about each other's progress.

use super::ahead::AheadOfWatch;
use crate::api::object::Name;

#[derive(Default)]
pub(super) struct Feed {
    /// Empty for the whole cluster.
    pub namespace: Name,
    pub ahead: AheadOfWatch,
    /// The resourceVersion that the list and watch have reached.
    pub watch_version: u64,
    /// A reset is a list that replaces everything, because the versions held may mean nothing any
    /// more. This counts those that have finished.
    pub resets: u64,
    pub resetting: bool,
    /// Until the next list, an object may differ from the one that is held under the same version.
    pub doubts_versions: bool,
}

impl Feed {
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespace.is_empty() || *self.namespace == *namespace
    }
}

/// In order of namespace, and never empty.
pub(super) struct Feeds(Vec<Feed>);

impl Feeds {
    /// No namespace stands for all.
    pub fn new(mut namespaces: Vec<Name>) -> Self {
        namespaces.sort();
        namespaces.dedup();
        namespaces.resize(namespaces.len().max(1), Name::default());
        let feed = |namespace| Feed {
            namespace,
            ..Feed::default()
        };
        Self(namespaces.into_iter().map(feed).collect())
    }

    pub fn all(&self) -> impl Iterator<Item = &Feed> {
        self.0.iter()
    }

    /// The one that [covers](Feed::covers) `namespace`, if any does.
    pub fn of(&self, namespace: &str) -> &Feed {
        &self.0[self.position(namespace)]
    }

    pub fn of_mut(&mut self, namespace: &str) -> &mut Feed {
        let position = self.position(namespace);
        &mut self.0[position]
    }

    fn position(&self, namespace: &str) -> usize {
        let found = self.0.binary_search_by(|it| (*it.namespace).cmp(namespace));
        found.unwrap_or(0)
    }
}
