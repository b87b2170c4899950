//! One controller's access to one view of its children, which outlasts any reconcile.

use std::{any::Any, collections::BTreeMap, sync::Arc};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    concurrency::{REQUESTS_AT_ONCE, concurrently},
    evictions::{EvictionHistory, EvictionQueue},
    records::{Cache, Wake},
};
use crate::{
    Error, Filter, Meta, View,
    api::object::{Entry, Key, Name, check_dns_label, is_configuration, is_namespaced, noun},
    ownership::Claimant,
    queue::{Cause, Priority, Queue},
    telemetry::ChildMetrics,
};

/// The rules that the framework itself can name as the cause of a deletion.
const BUILT_IN_RULES: [&str; 8] = [
    "all",
    "altered-by-admission",
    "draining",
    "named",
    "newest",
    "oldest",
    "requested",
    "uid",
];

pub(crate) struct ChildKind<V> {
    pub cache: Arc<Cache<V>>,
    pub metrics: ChildMetrics,
    /// The namespace for these objects when they belong with cluster-scoped children.
    pub home: Option<String>,
    pub(super) eviction_queue: EvictionQueue,
    pub(super) eviction_history: Mutex<EvictionHistory>,
}

impl<V: View> ChildKind<V> {
    /// The series of the built-in rules and of `more_rules` exist from the start. An author's own
    /// rule has none until it first decides.
    pub fn new(cache: Arc<Cache<V>>, metrics: ChildMetrics, more_rules: &[&'static str]) -> Self {
        for rule in BUILT_IN_RULES.iter().chain(more_rules) {
            metrics.deleted(rule);
        }
        Self {
            cache,
            metrics,
            home: None,
            eviction_queue: EvictionQueue::default(),
            eviction_history: Mutex::default(),
        }
    }

    /// Reads one object from the API server for the owner with the UID `asker`, and puts what it finds in the store.
    /// `reason` is for the error.
    pub(super) async fn read_live(
        &self,
        asker: &str,
        key: &Key,
        reason: &'static str,
    ) -> Result<Option<Entry<V>>, Error> {
        let ticket = self.cache.with(|store, _| store.ticket(key));
        let found = self.cache.objects().get(key).await;
        let found = found.map_err(|error| {
            error.into_error(reason, &format!("read {} {}", noun::<V>(), key.name))
        })?;
        self.cache.take_in(&ticket, asker, found.clone())?;
        Ok(found)
    }

    /// `owner` as a claimant in `namespace`, or without one in its own.
    pub(super) fn claimant_in(
        &self,
        mut owner: Claimant,
        namespace: Option<&str>,
    ) -> Result<Claimant, Error> {
        let invalid = |cause: &str| {
            let message = format!("cannot claim a {}: {cause}", noun::<V>());
            Err(Error::invalid("InvalidNamespace", message))
        };
        let own = &*owner.key.namespace;
        match (is_namespaced::<V::Resource>(), namespace) {
            (false, None) => return Ok(owner),
            (false, Some(_)) => return invalid("the kind has no namespaces"),
            (true, None) if own.is_empty() => {
                return invalid(
                    "the owner is cluster-scoped, so a namespace must be named, as in `claim_in`",
                );
            }
            (true, Some(other)) if !own.is_empty() && other != own => {
                return invalid(&format!("an owner in {own} can have none in {other:?}"));
            }
            (true, _) => {}
        }
        let wanted = namespace.unwrap_or(own);
        if let Err(cause) = check_dns_label("namespace", wanted) {
            return invalid(&cause);
        }
        if !self.cache.with(|store, _| store.covers(wanted)) {
            return invalid(&format!("the namespace {wanted} is not watched"));
        }
        if self.is_resetting(wanted) && own.is_empty() {
            let message =
                format!("the namespace {wanted} cannot be listed; see the controller's log");
            return Err(Error::new("NamespaceUnavailable", message));
        }
        if own.is_empty() {
            owner.key.namespace = wanted.into();
            self.cache
                .with(|_, owners| owners.extend_pass(&owner, Instant::now()));
        }
        Ok(owner)
    }

    /// The namespaces in which `owner` has a child, or may have one outside the filter.
    pub(super) fn namespaces_with_children(&self, owner: &Claimant) -> Vec<Name> {
        let own = &owner.key.namespace;
        let uid = owner.uid();
        let mut all = self.cache.with(|store, owners| {
            let mut all = owners.namespaces_of(own, uid);
            all.retain(|it| {
                owners
                    .get_in(it, uid)
                    .is_some_and(|it| !it.maybe_hidden.is_empty())
            });
            all.extend(store.namespaces_of(&owner.key.name, uid));
            all.retain(|it| !store.is_resetting(it));
            all
        });
        // A reference from another namespace does not make an object a namespaced owner's child.
        all.retain(|it| own.is_empty() || it == own);
        all.sort();
        all.dedup();
        all
    }

    /// The owner's name in each namespace where it has a state.
    fn keys_of(&self, owner: &Key, uid: &str) -> Vec<Key> {
        let namespaces = self
            .cache
            .with(|_, owners| owners.namespaces_of(&owner.namespace, uid));
        let key = |namespace| Key {
            namespace,
            name: owner.name.clone(),
        };
        namespaces.into_iter().map(key).collect()
    }

    fn forget_in(&self, key: Key, uid: &str) {
        self.cache
            .with(|_, owners| owners.forget(&key.namespace, uid));
        self.metrics.forget(&key.into());
    }
}

/// A [`ChildKind`] of any view, as the controller sees it.
pub(crate) trait AnyChildKind: Any + Send + Sync {
    fn filter(&self) -> &Filter;

    fn is_resetting(&self, namespace: &str) -> bool;

    /// Reads live each child of this owner that has an unconfirmed write and is due for a read.
    fn read_unconfirmed<'a>(&'a self, owner: &'a Meta) -> BoxFuture<'a, ()>;

    /// From this call on, changes to the children put the owner in `queue`. It comes before the children are
    /// read, so that no change can fall between the two unnoticed.
    fn begin_pass(&self, owner: &Claimant, generation: i64, queue: Arc<Queue>);

    /// Returns when the next live read for an unconfirmed write falls due.
    fn end_pass(&self, owner: &Meta) -> Option<Instant>;

    /// How many children the owner has, near enough to tell what a pass costs.
    fn count(&self, owner: &Meta) -> usize;

    /// Reads live each of the owner's objects that the API server has in another version than the cache.
    fn catch_up<'a>(&'a self, owner: &'a Claimant) -> BoxFuture<'a, Result<(), Error>>;

    /// Whether an object has this name, or the owner with this UID has reserved it. Never so for a Secret or a ConfigMap.
    fn may_have_child(&self, uid: &str, child: &Key) -> bool;

    /// The same for an object that the cache's filter hides. This asks the API server.
    fn has_hidden<'a>(&'a self, child: &'a Key) -> BoxFuture<'a, Result<bool, Error>>;

    fn has_unconfirmed_writes(&self, owner: &Key, uid: &str) -> bool;

    /// Frees everything that is held for an owner that is gone.
    fn forget(&self, owner: &Key, uid: &str);
}

impl<V: View> AnyChildKind for ChildKind<V> {
    fn filter(&self) -> &Filter {
        self.cache.objects().filter()
    }

    fn is_resetting(&self, namespace: &str) -> bool {
        self.cache.with(|store, _| store.is_resetting(namespace))
    }

    fn read_unconfirmed<'a>(&'a self, owner: &'a Meta) -> BoxFuture<'a, ()> {
        let mut due = Vec::new();
        for key in self.keys_of(&owner.key, owner.uid()) {
            self.cache.with(|store, owners| {
                if let Some(state) = owners.get_in(&key.namespace, owner.uid()) {
                    state.end_outdated_records(store);
                    let names = state.unconfirmed.due_reads(Instant::now());
                    due.extend(names.into_iter().map(|name| key.sibling(name)));
                }
            });
        }
        let read = move |key: Key| async move {
            let read = self.read_live(owner.uid(), &key, "FailedRead").await;
            self.cache.with(|_, owners| {
                if let Some(state) = owners.get_in(&key.namespace, owner.uid()) {
                    state
                        .unconfirmed
                        .was_read(&key.name, read.is_ok(), Instant::now());
                }
            });
        };
        concurrently(REQUESTS_AT_ONCE, due, read).map(drop).boxed()
    }

    fn begin_pass(&self, owner: &Claimant, generation: i64, queue: Arc<Queue>) {
        let key = owner.key.clone();
        let wake: Wake = Arc::new(move |urgency, child| {
            let cause = Cause::change::<V::Resource>(child);
            queue.wake_with(&key, urgency, Priority::Children, cause);
        });
        self.cache
            .with(|_, owners| owners.begin_pass(owner, generation, &wake, Instant::now()));
    }

    fn end_pass(&self, owner: &Meta) -> Option<Instant> {
        let mut next_reads = Vec::new();
        for key in self.keys_of(&owner.key, owner.uid()) {
            let is_left_behind = self.cache.with(|store, owners| {
                let was_used = owners.end_pass(&key.namespace, &owner.uid);
                let state = owners.get_in(&key.namespace, owner.uid())?;
                state.end_outdated_records(store);
                next_reads.extend(state.unconfirmed.next_read());
                Some(!was_used && state.is_idle() && store.count_controlled_by(&key) == 0)
            });
            if key != owner.key && is_left_behind == Some(true) {
                self.forget_in(key, owner.uid());
            }
        }
        next_reads.into_iter().min()
    }

    fn count(&self, owner: &Meta) -> usize {
        let keys = self.keys_of(&owner.key, owner.uid());
        self.cache
            .with(|store, _| keys.iter().map(|key| store.count_controlled_by(key)).sum())
    }

    fn catch_up<'a>(&'a self, owner: &'a Claimant) -> BoxFuture<'a, Result<(), Error>> {
        async move {
            let namespaces = match &owner.key.namespace {
                own if own.is_empty() => self.cache.with(|store, _| store.namespaces()),
                own => vec![own.clone()],
            };
            let mut live = BTreeMap::new();
            for namespace in namespaces {
                let listed = self
                    .cache
                    .list_unfiltered(&namespace, owner.whole_selector())
                    .await;
                let listed = listed.map_err(|error| {
                    error.into_error("FailedRead", &format!("list each {}", noun::<V>()))
                })?;
                let own = listed
                    .into_iter()
                    .filter(|it| it.is_controlled_by(owner.uid()));
                live.extend(own.map(|it| (it.key, it.version)));
            }
            let mut differing = Vec::new();
            self.cache.with(|store, _| {
                for namespace in store.namespaces_of(&owner.key.name, owner.uid()) {
                    let controller = Key {
                        namespace,
                        name: owner.key.name.clone(),
                    };
                    let cached = store.controlled_by(&controller).map(Entry::meta);
                    let outdated = cached.filter(|it| live.remove(&it.key) != Some(it.version));
                    differing.extend(outdated.map(|it| it.key.clone()));
                }
            });
            differing.extend(live.into_keys());
            let read = |key: Key| async move {
                self.read_live(owner.uid(), &key, "FailedRead")
                    .await
                    .map(drop)
            };
            concurrently(REQUESTS_AT_ONCE, differing, read)
                .await
                .into_iter()
                .collect()
        }
        .boxed()
    }

    fn may_have_child(&self, uid: &str, child: &Key) -> bool {
        !is_configuration::<V::Resource>()
            && self.cache.with(|store, owners| {
                let state = owners.get_in(&child.namespace, uid);
                store.get(child).is_some()
                    || state.is_some_and(|state| state.has_reserved(&child.name))
            })
    }

    fn has_hidden<'a>(&'a self, child: &'a Key) -> BoxFuture<'a, Result<bool, Error>> {
        async move {
            if is_configuration::<V::Resource>() || !self.filter().can_hide() {
                return Ok(false);
            }
            let found = self.cache.objects().get(child).await;
            let action = format!("read {} {}", noun::<V>(), child.name);
            found
                .map(|found| found.is_some())
                .map_err(|error| error.into_error("FailedRead", &action))
        }
        .boxed()
    }

    fn has_unconfirmed_writes(&self, owner: &Key, uid: &str) -> bool {
        let keys = self.keys_of(owner, uid);
        self.cache.with(|_, owners| {
            keys.iter().any(|key| {
                owners
                    .get_in(&key.namespace, uid)
                    .is_some_and(|state| !state.unconfirmed.is_empty())
            })
        })
    }

    fn forget(&self, owner: &Key, uid: &str) {
        for key in self.keys_of(owner, uid) {
            self.forget_in(key, uid);
        }
    }
}
