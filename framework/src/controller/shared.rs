//! What all the reconciles of one controller share.

use std::{
    any::{Any, TypeId},
    cmp::Reverse,
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    child_views::ChildView,
    installation::Installation,
    next_run::StatusWrites,
    owner::{Owner, OwnerView},
    quiet_writes::QuietWrites,
    readers::Readers,
};
use crate::{
    Child, DecodeError, Error,
    api::object::{Entry, Key, Uid},
    clock::Clock,
    dependents::AnyKind,
    informer::{Round, SyncGate},
    queue::{Cause, Priority, Queue},
    telemetry::{ControllerMetrics, Events},
    writer::{Cache, Pauses},
};

/// One pass usually calls for another, so the owners of the latest are kept decoded.
const KEPT_DECODED: usize = 16;

pub(super) struct Shared<O> {
    pub name: String,
    pub manager_name: String,
    pub finalizer: Option<String>,
    /// `None` without an election, and for a controller that has neither children nor dependents.
    pub installation: Option<Arc<Installation>>,
    /// The annotation of an owner that names the installation in which this controller reconciles it.
    pub annotation: String,
    pub owners: Arc<Cache<OwnerView<O>>>,
    /// In the order of their declaration.
    pub child_views: Vec<ChildView<O>>,
    /// A `Cache<V>` for each view `V` that `Context::get` may read.
    pub readable: HashMap<TypeId, Arc<dyn Any + Send + Sync>>,
    /// For each view that was registered with `reads`.
    pub readers: HashMap<TypeId, Arc<Readers>>,
    pub dependent_kinds: Vec<Arc<dyn AnyKind>>,
    /// For each owner that has been reconciled.
    pub records: Mutex<BTreeMap<Key, OwnerRecord>>,
    /// The latest first.
    pub recently_decoded: Mutex<VecDeque<Arc<O>>>,
    pub queue: Arc<Queue>,
    pub quiet_writes: Arc<QuietWrites>,
    pub gate: Arc<SyncGate>,
    pub client: kube::Client,
    pub metrics: ControllerMetrics,
    pub events: Events,
    pub clock: Clock,
    pub stop: CancellationToken,
}

/// What is remembered about the owner itself. The caches remember what concerns its children.
pub(super) struct OwnerRecord {
    pub uid: Uid,
    pub generation: i64,
    /// How many passes in a row have failed.
    pub failures: u32,
    pub status_writes: StatusWrites,
    /// After failed writes to the owner, by what they were for.
    pub write_pauses: Pauses<&'static str, Error>,
    /// The end of the last `Retry-After` that a request for this owner was given.
    pub retry_at: Option<Instant>,
    /// Since when every pass has ended in a conflict, and has written no child.
    pub conflicts_since: Option<Instant>,
    pub responsibility: Responsibility,
    /// The installation that the owner has been taken over from, and goes on naming because it may not be changed.
    pub still_named: Option<String>,
}

/// Which installation reconciles an owner, as far as this process has seen.
#[derive(Clone, Default)]
pub(super) enum Responsibility {
    #[default]
    Ours,
    /// `since` is when the `other` installation was first named, or was last known to watch the owner.
    Elsewhere {
        other: String,
        since: Instant,
        is_reported: bool,
    },
    /// The other installation writes nothing after this time.
    TakenOver { quiet_at: Instant },
}

impl<O: Owner> Shared<O> {
    pub fn cached_owner(&self, key: &Key) -> Option<Child<OwnerView<O>>> {
        self.owners
            .with(|store, _| store.get(key).and_then(Entry::child).cloned())
    }

    /// Those of one namespace, or all.
    pub fn cached_owners(&self, namespace: Option<&str>) -> Vec<Child<OwnerView<O>>> {
        self.owners
            .with(|store, _| store.decoded(namespace).cloned().collect())
    }

    /// The present round, if it is complete and the owners and all children were listed in it, as far
    /// as an owner in `namespace` is concerned.
    pub fn synced_round(&self, namespace: &str) -> Option<Round> {
        let round = self.gate.completed()?;
        let is_resetting = self.owners.with(|store, _| store.is_resetting(namespace))
            || self
                .child_views
                .iter()
                .any(|view| view.kind.is_resetting(namespace));
        (!is_resetting).then_some(round)
    }

    /// Also wakes the owners that have gone, so that what is remembered for them is freed.
    pub fn wake_all(&self, why: &'static str) {
        let wake = |key: &Key| {
            self.queue
                .wake(key, Priority::Background, Cause::Other(why))
        };
        // The owner that was written last is the likeliest to have somebody waiting for it.
        let mut owners = self.cached_owners(None);
        owners.sort_by_key(|it| Reverse(it.identity().version));
        owners.iter().for_each(|it| wake(&it.identity().key));
        self.records.lock().keys().for_each(wake);
    }

    /// The owner as its reconciler gets it.
    pub fn decode(&self, owner: &OwnerView<O>) -> Result<Arc<O>, DecodeError> {
        let object = owner.decode()?;
        let mut recent = self.recently_decoded.lock();
        recent.retain(|it| !Arc::ptr_eq(it, &object));
        recent.push_front(object.clone());
        let oldest = (recent.len() > KEPT_DECODED).then(|| recent.pop_back());
        // Dropping it may run an author's code, which must not be under the lock.
        drop(recent);
        drop(oldest);
        Ok(object)
    }
}
