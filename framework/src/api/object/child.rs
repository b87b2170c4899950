//! One object at one version, as authors see it.

use std::{
    collections::BTreeMap,
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{Meta, State, View};

/// One object at one version. Cheap to clone, and dereferences to its [`View`].
#[derive(educe::Educe)]
#[educe(Clone(bound(false)))]
pub struct Child<V>(Arc<(Meta, V)>);

impl<V: View> Child<V> {
    /// The view's [`State`], except that an active child being deleted is [`State::Draining`].
    pub fn state(&self) -> State {
        match V::state(self) {
            State::Active if self.is_deleting() => State::Draining,
            state => state,
        }
    }

    /// Whether the two are the same to a reconciler, the resourceVersion aside.
    pub(crate) fn looks_like(&self, earlier: &Self) -> bool {
        let ours = self.identity();
        let theirs = earlier.identity();
        // After a panic in an author's `same_as`, the two count as different.
        let is_same = || catch_unwind(AssertUnwindSafe(|| V::same_as(self, earlier)));
        ours.looks_like(theirs)
            && ours.finalizers == theirs.finalizers
            && ours.reported_ready == theirs.reported_ready
            && ours.in_place == theirs.in_place
            && (ours.version == theirs.version || is_same().unwrap_or(false))
    }
}

impl<V> Child<V> {
    pub(super) fn new(meta: Meta, view: V) -> Self {
        Self(Arc::new((meta, view)))
    }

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
        self.identity().label(key)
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
