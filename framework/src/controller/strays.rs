//! Takes the finalizer off children whose results no owner is going to count.
//!
//! Their owner may have gone while the controller was down, or before their create committed. So this goes by the
//! children alone, in a task of its own.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::FutureExt;
use kube::Resource;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{owner::Owner, related::Task, shared::Shared};
use crate::{
    api::{
        error::Error,
        object::{Entry, Key, Meta, View, is_namespaced},
        work::RESULT_FINALIZER_SUFFIX,
    },
    delay::{doubling, jittered},
    informer::Change,
    writer::{ChildKind, REQUESTS_AT_ONCE, concurrently},
};

const FIRST_RETRY: Duration = Duration::from_millis(200);

/// The finalizer of the children that owners of kind `O` count the results of. It is stored, so it must not change.
pub(super) fn result_finalizer<O: Resource<DynamicType = ()>>() -> Arc<str> {
    let kind = format!("{}.{}", O::kind(&()).to_lowercase(), O::group(&()));
    format!("{}{RESULT_FINALIZER_SUFFIX}", kind.trim_end_matches('.')).into()
}

struct Strays<V> {
    kind: Arc<ChildKind<V>>,
    finalizer: Arc<str>,
    /// The children that are to be looked at.
    suspects: Mutex<BTreeSet<Key>>,
    has_suspects: Notify,
}

pub(super) fn release_strays<O: Owner, V: View>(
    controller: &Shared<O>,
    kind: Arc<ChildKind<V>>,
) -> Task<O> {
    let strays = Arc::new(Strays {
        kind,
        finalizer: result_finalizer::<O>(),
        suspects: Mutex::default(),
        has_suspects: Notify::new(),
    });
    let weak = Arc::downgrade(&strays);
    strays.kind.cache.listen(move |change: &Change<V>| {
        if let Some(strays) = weak.upgrade() {
            strays.suspect::<O>(change.meta_after().into_iter());
        }
    });
    // A child that is being deleted already does not change when its owner goes.
    let weak = Arc::downgrade(&strays);
    controller.owners.listen(move |change| {
        if let Some((strays, owner)) = weak.upgrade().zip(change.meta_before())
            && change.identity_changed()
        {
            strays.kind.cache.with(|store, _| {
                for namespace in store.namespaces_of(&owner.key.name, owner.uid()) {
                    let controller = Key {
                        namespace,
                        name: owner.key.name.clone(),
                    };
                    strays.suspect::<O>(store.controlled_by(&controller).map(Entry::meta));
                }
            });
        }
    });
    Box::new(move |controller| async move { strays.run(&controller).await }.boxed())
}

impl<V: View> Strays<V> {
    /// The garbage collector deletes or orphans each child of an owner that has gone, so the others need no look.
    fn suspect<'a, O: Owner>(&self, children: impl Iterator<Item = &'a Meta>) {
        for child in children.filter(|child| child.has_finalizer(&self.finalizer)) {
            if child.is_deleting() || owner_of::<O>(child).is_none() {
                self.suspects.lock().insert(child.key.clone());
                self.has_suspects.notify_one();
            }
        }
    }

    async fn run<O: Owner>(&self, controller: &Shared<O>) {
        let mut synced = None;
        let mut failures = 0;
        loop {
            tokio::select! {
                biased;
                now = controller.gate.changed_from(synced) => {
                    synced = now;
                    self.kind.cache.with(|store, _| self.suspect::<O>(store.entries(None).map(Entry::meta)));
                }
                () = self.has_suspects.notified(), if synced.is_some() => {
                    if self.release_suspects(controller).await {
                        failures = 0;
                    } else {
                        tokio::time::sleep(jittered(doubling(FIRST_RETRY, failures))).await;
                        failures = failures.saturating_add(1);
                    }
                }
            }
        }
    }

    /// Returns whether all went well. The others stay suspects.
    async fn release_suspects<O: Owner>(&self, controller: &Shared<O>) -> bool {
        let keys = std::mem::take(&mut *self.suspects.lock());
        let children = self.kind.cache.with(|store, _| {
            Vec::from_iter(
                keys.iter()
                    .filter_map(|key| Some(store.get(key)?.meta().clone())),
            )
        });
        let release = |child: Meta| async move {
            let released = self.release_if_stray(controller, &child).await;
            if let Err(error) = &released {
                if !error.is_conflict() {
                    tracing::warn!(controller = controller.name, %error, "cannot take the finalizer off a child that has no owner");
                }
                self.suspect::<O>(std::iter::once(&child));
            }
            released.is_ok()
        };
        !concurrently(REQUESTS_AT_ONCE, children, release)
            .await
            .contains(&false)
    }

    async fn release_if_stray<O: Owner>(
        &self,
        controller: &Shared<O>,
        child: &Meta,
    ) -> Result<(), Error> {
        if !child.has_finalizer(&self.finalizer) {
            return Ok(());
        }
        if let Some((key, uid)) = owner_of::<O>(child) {
            let cached = controller.owners.with(|store, _| store.get(&key).cloned());
            // The cache may be behind, or another installation may have the owner.
            let owner = match cached.filter(|owner| owner.meta().uid() == uid) {
                Some(owner) => Some(owner),
                None => controller
                    .owners
                    .objects()
                    .get(&key)
                    .await
                    .map_err(|error| error.into_error("FailedRead", "read a child's owner"))?,
            };
            if owner.is_some_and(|owner| owner.meta().uid() == uid && !owner.meta().is_deleting()) {
                return Ok(());
            }
        }
        self.kind.remove_finalizer(child, &self.finalizer).await
    }
}

/// The name and the UID of the child's controller, if that is of kind `O`.
fn owner_of<O: Owner>(child: &Meta) -> Option<(Key, &str)> {
    let owner = child.controller()?;
    let (group, _) = owner.api_version.rsplit_once('/').unwrap_or_default();
    let namespace = if is_namespaced::<O>() {
        child.namespace()
    } else {
        ""
    };
    (owner.kind == O::kind(&()) && group == O::group(&()))
        .then(|| (Key::new(namespace, &owner.name), &*owner.uid))
}
