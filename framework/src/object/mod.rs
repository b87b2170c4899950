//! An object as the framework holds it: an identity that always decodes, and a view of the rest.

mod decode;
mod meta;
mod view;

use std::{fmt, sync::Arc};

use serde::Serialize;

pub use decode::DecodeError;
pub(crate) use decode::{Decoder, decode, parse_version};
pub(crate) use meta::Key;
pub use meta::Meta;
pub use view::{State, View};

use k8s_openapi::jiff::Timestamp;
use std::collections::BTreeMap;

/// One object at one version. Cheap to clone, and dereferences to its [`View`].
pub struct Child<V>(Arc<(Meta, V)>);

impl<V: View> Child<V> {
    /// Takes the view of an object that was fetched some other way, such as from a kube `Store`.
    pub fn from_resource(object: &V::Resource) -> Result<Self, DecodeError>
    where
        V::Resource: Serialize,
    {
        match Decoder::default().entry(&serde_json::to_string(object)?)? {
            Entry::Decoded(child) => Ok(child),
            Entry::Undecodable(broken) => Err(broken.1.clone()),
        }
    }

    /// The view's [`State`], except that an active child being deleted is [`State::Draining`].
    pub fn state(&self) -> State {
        match V::state(self) {
            State::Active if self.is_deleting() => State::Draining,
            state => state,
        }
    }
}

impl<V> Child<V> {
    /// Everything that identifies the object.
    pub fn identity(&self) -> &Meta {
        &self.0.0
    }

    /// `metadata.name`.
    pub fn name(&self) -> &str {
        self.identity().name()
    }

    /// `metadata.uid`.
    pub fn uid(&self) -> &str {
        self.identity().uid()
    }

    /// `metadata.labels`.
    pub fn labels(&self) -> &BTreeMap<String, String> {
        self.identity().labels()
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    /// `metadata.creationTimestamp`.
    pub fn created(&self) -> Option<Timestamp> {
        self.identity().created()
    }

    /// Whether `metadata.deletionTimestamp` is set.
    pub fn is_deleting(&self) -> bool {
        self.identity().is_deleting()
    }
}

impl<V> Clone for Child<V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<V> std::ops::Deref for Child<V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.0.1
    }
}

/// Prints the identity alone, since a view may hold secrets.
impl<V> fmt::Debug for Child<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Child").field(self.identity()).finish()
    }
}

/// What the cache holds for one name. An object whose view does not decode still counts.
pub(crate) enum Entry<V> {
    Decoded(Child<V>),
    Undecodable(Arc<(Meta, DecodeError)>),
}

impl<V> Entry<V> {
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Decoded(child) => child.identity(),
            Self::Undecodable(broken) => &broken.0,
        }
    }

    pub fn child(&self) -> Option<&Child<V>> {
        match self {
            Self::Decoded(child) => Some(child),
            Self::Undecodable(_) => None,
        }
    }
}

impl<V: View> Entry<V> {
    pub fn state(&self) -> State {
        match self {
            Self::Decoded(child) => child.state(),
            Self::Undecodable(broken) if broken.0.is_deleting() => State::Draining,
            Self::Undecodable(_) => State::Active,
        }
    }

    /// Whether a reconciler could tell the two apart, the resourceVersion aside.
    pub fn looks_like(&self, other: &Self) -> bool {
        self.meta().looks_like(other.meta())
            && match (self, other) {
                (Self::Decoded(ours), Self::Decoded(theirs)) => {
                    ours.identity().version == theirs.identity().version || V::same_as(ours, theirs)
                }
                (Self::Undecodable(_), Self::Undecodable(_)) => true,
                _ => false,
            }
    }
}

impl<V> Clone for Entry<V> {
    fn clone(&self) -> Self {
        match self {
            Self::Decoded(child) => Self::Decoded(child.clone()),
            Self::Undecodable(broken) => Self::Undecodable(broken.clone()),
        }
    }
}

/// The kind as it reads in a sentence, such as `pod`.
pub(crate) fn noun<V: View>() -> String {
    <V::Resource as kube::Resource>::kind(&()).to_lowercase()
}
