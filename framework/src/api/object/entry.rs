//! One object at one version, as the store holds it.

use std::sync::Arc;

use super::{Child, DecodeError, Meta, State, View};

/// What the store holds for one name. An object whose view does not decode still counts.
#[derive(educe::Educe)]
#[educe(Clone(bound(false)))]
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

    /// Whether the two are the same to a reconciler, the resourceVersion aside.
    pub fn looks_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Decoded(ours), Self::Decoded(theirs)) => ours.looks_like(theirs),
            (Self::Undecodable(_), Self::Undecodable(_)) => self.meta().looks_like(other.meta()),
            _ => false,
        }
    }
}
