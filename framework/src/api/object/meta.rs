//! The part of an object's metadata that ownership and preconditions rest on.

use std::{collections::BTreeMap, fmt, sync::Arc};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};

use super::in_place::InPlace;
use crate::api::labels;

pub(crate) type Name = Arc<str>;
pub(crate) type Uid = Arc<str>;

/// Namespace and name. The namespace is empty for a cluster-scoped object.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Key {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl Key {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// Another name in the same namespace.
    pub fn sibling(&self, name: impl Into<Name>) -> Self {
        Self {
            namespace: self.namespace.clone(),
            name: name.into(),
        }
    }
}

/// The namespace and the name.
impl From<Key> for (Name, Name) {
    fn from(key: Key) -> Self {
        (key.namespace, key.name)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

/// An object's identity: name, UID, version, labels, owners and finalizers.
#[derive(Clone, Debug)]
pub struct Meta {
    pub(crate) key: Key,
    pub(crate) uid: Arc<str>,
    pub(crate) version: u64,
    pub(crate) created: Option<Timestamp>,
    pub(crate) deleting: bool,
    /// Set when a reply shows an object that its cache's filter leaves out. No watch reports on it.
    pub(crate) hidden: bool,
    /// What the conventional fields of its status say, unless its view has no use for that.
    pub(crate) reported_ready: Option<bool>,
    pub(crate) in_place: Option<Arc<InPlace>>,
    pub(crate) labels: Arc<BTreeMap<String, String>>,
    pub(crate) owners: Arc<Vec<OwnerReference>>,
    pub(crate) finalizers: Option<Arc<Vec<String>>>,
}

impl Meta {
    /// `metadata.name`.
    pub fn name(&self) -> &str {
        &self.key.name
    }

    /// `metadata.namespace`, empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.key.namespace
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> &str {
        &self.uid
    }

    /// `metadata.resourceVersion`, for a precondition of your own.
    pub fn resource_version(&self) -> String {
        self.version.to_string()
    }

    /// `metadata.labels`.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    /// `metadata.creationTimestamp`.
    pub fn created(&self) -> Option<Timestamp> {
        self.created
    }

    /// Whether `metadata.deletionTimestamp` is set.
    pub fn is_deleting(&self) -> bool {
        self.deleting
    }

    /// `metadata.ownerReferences`.
    pub fn owners(&self) -> &[OwnerReference] {
        &self.owners
    }

    /// The owner reference that has `controller: true`.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners
            .iter()
            .find(|owner| owner.controller == Some(true))
    }

    /// `metadata.finalizers`.
    pub fn finalizers(&self) -> &[String] {
        self.finalizers.as_deref().map_or(&[], Vec::as_slice)
    }

    /// Whether it is a Pod whose update in place has begun, and is not finished.
    pub(crate) fn is_being_updated(&self) -> bool {
        self.in_place
            .as_ref()
            .is_some_and(|state| state.pending.is_some())
    }

    pub(crate) fn label(&self, key: &str) -> Option<&str> {
        labels::value_of(&self.labels, key)
    }

    pub(crate) fn has_finalizer(&self, name: &str) -> bool {
        self.finalizers().iter().any(|finalizer| finalizer == name)
    }

    pub(crate) fn is_controlled_by(&self, uid: &str) -> bool {
        self.controller().is_some_and(|owner| owner.uid == uid)
    }

    pub(crate) fn is_same_version(&self, other: &Self) -> bool {
        self.version == other.version && self.uid == other.uid
    }

    /// Equal in everything that ownership rests on.
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        self.uid == other.uid
            && self.deleting == other.deleting
            && self.labels == other.labels
            && self.owners == other.owners
    }
}
