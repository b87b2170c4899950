//! The views that a controller has children of, with their types erased for the worker.

use std::{any::Any, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use tokio::time::Instant;

use super::owner::Owner;
use crate::{
    Error, Meta, Selector, SelectorError, View,
    api::object::Key,
    ownership::Claimant,
    queue::{Cause, Priority, Queue},
    writer::{ChildKind, Wake},
};

pub(super) type Select<O> = Box<dyn Fn(&O) -> Result<Selector, SelectorError> + Send + Sync>;

pub(super) trait AnyChildView<O>: Send + Sync {
    /// The `ChildKind<V>`.
    fn kind(&self) -> Arc<dyn Any + Send + Sync>;
    fn is_resetting(&self, namespace: &str) -> bool;
    fn read_unconfirmed<'a>(&'a self, owner: &'a Meta) -> BoxFuture<'a, ()>;
    /// From this call on, changes to the children wake the owner. It comes before the children are
    /// read, so that no change can fall between the two unnoticed.
    fn begin_pass(
        &self,
        owner: &O,
        identity: &Meta,
        generation: i64,
        queue: &Arc<Queue>,
    ) -> Result<Claimant, Error>;
    /// Returns when the next live read for an unconfirmed write falls due.
    fn end_pass(&self, owner: &Meta) -> Option<Instant>;
    fn count(&self, owner: &Meta) -> usize;
    fn forget(&self, owner: &Key, owner_uid: &str);
}

pub(super) struct ChildView<O, V> {
    pub kind: Arc<ChildKind<V>>,
    /// `None` for children that are owned by reference alone.
    pub select: Option<Select<O>>,
    pub ordinals_only: bool,
    pub is_for_dependents: bool,
}

impl<O: Owner, V: View> AnyChildView<O> for ChildView<O, V> {
    fn kind(&self) -> Arc<dyn Any + Send + Sync> {
        self.kind.clone()
    }

    fn is_resetting(&self, namespace: &str) -> bool {
        self.kind
            .cache
            .with(|store, _| store.is_resetting(namespace))
    }

    fn read_unconfirmed<'a>(&'a self, owner: &'a Meta) -> BoxFuture<'a, ()> {
        self.kind.read_unconfirmed(owner).boxed()
    }

    fn begin_pass(
        &self,
        owner: &O,
        identity: &Meta,
        generation: i64,
        queue: &Arc<Queue>,
    ) -> Result<Claimant, Error> {
        let selector = self.select.as_ref().map(|select| select(owner)).transpose();
        let claimant = selector
            .map_err(Error::from)
            .and_then(|it| Claimant::with(owner, it));
        let mut claimant = match claimant {
            // It adopts and releases nothing any more, and its finalizer must get to run.
            Err(_) if owner.meta().deletion_timestamp.is_some() => Claimant::with(owner, None)?,
            claimant => claimant?,
        };
        claimant.ordinals_only = self.ordinals_only;
        claimant.is_for_dependents = self.is_for_dependents;
        claimant.cached_labels = self.kind.cache.objects().filter().labels.clone();
        let (queue, key) = (queue.clone(), identity.key.clone());
        let wake: Wake = Arc::new(move |urgency, child| {
            queue.wake_with(
                &key,
                urgency,
                Priority::Children,
                Cause::change::<V::Resource>(child),
            );
        });
        self.kind.begin_pass(&claimant, generation, &wake);
        Ok(claimant)
    }

    fn end_pass(&self, owner: &Meta) -> Option<Instant> {
        self.kind.end_pass(owner)
    }

    fn count(&self, owner: &Meta) -> usize {
        self.kind.count(owner)
    }

    fn forget(&self, owner: &Key, owner_uid: &str) {
        self.kind.forget(owner, owner_uid);
    }
}
