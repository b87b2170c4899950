//! What a reconciler is given.

use std::{
    any::{TypeId, type_name},
    collections::BTreeSet,
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use kube::{Client, core::object::HasStatus};
use serde::{Serialize, de::DeserializeOwned};

use super::{owner::Owner, reconcile::Reconcile};
use crate::{
    Child, Children, Error, View,
    api::object::{Entry, Key, is_namespaced, noun},
    dependents::Dependents,
    writer::{Cache, Writer},
};

/// A reconciler's way to its owner's children, status and events. Cheap to clone.
#[derive(educe::Educe, derive_more::Debug)]
#[educe(Clone(bound(false)))]
#[debug("Context")]
pub struct Context<O> {
    reconcile: Arc<Reconcile<O>>,
    owner: Arc<O>,
}

impl<O: Owner> Context<O> {
    pub(super) fn new(reconcile: Arc<Reconcile<O>>, owner: Arc<O>) -> Self {
        Self { reconcile, owner }
    }

    /// Adopts and releases as needed, and returns the owner's children of view `V`.
    ///
    /// Fails if the controller never registered `V` with [`claims`](crate::Controller::claims) or
    /// [`owns`](crate::Controller::owns), or if [`claim_in`](Self::claim_in) is needed. Adoptions
    /// that fail are in [`Children::failures`].
    ///
    /// It may be called again in one reconcile, as to patch a victim from inside
    /// [`retire`](crate::rollout::Replicas::retire). It sends no request unless there is something
    /// to adopt or release.
    pub async fn claim<V: View>(&self) -> Result<Children<O, V>, Error> {
        self.claim_where(None).await
    }

    /// Likewise for a cluster-scoped owner, and its children in one namespace that never changes. For namespaces
    /// that a spec names, use [`claim_each`](Self::claim_each).
    ///
    /// Each namespace is counted, scaled and rolled out by itself. Orphans are adopted only where the
    /// owner claims. Fails for a namespace that is not watched, and for another than a namespaced owner's own.
    pub async fn claim_in<V: View>(&self, namespace: &str) -> Result<Children<O, V>, Error> {
        self.claim_where(Some(namespace)).await
    }

    /// Claims a cluster-scoped owner's children in each of these namespaces, and in every other one where it
    /// still has some. Each result comes with its namespace, so that a failure in one need hold up no other.
    ///
    /// In a namespace that is no longer named, a scaling or a rollout removes all children, whatever count or
    /// keys it is given. It does so with its own `protect` and `retire`.
    /// That namespace's revisions go with its children.
    ///
    /// A cluster-scoped owner's events go to the namespace `default`, which the generated roles allow. `run`
    /// refuses `--namespace` without `--owner-selector`: only one installation reconciles an owner, so the
    /// other namespaces would get no children.
    pub async fn claim_each<V: View>(
        &self,
        namespaces: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Vec<(String, Result<Children<O, V>, Error>)>, Error> {
        let named =
            BTreeSet::from_iter(namespaces.into_iter().map(|name| name.as_ref().to_owned()));
        let mut all = named.clone();
        all.extend(self.namespaces_with::<V>()?);
        let mut claims = Vec::new();
        for namespace in all {
            let mut children = self.claim_in::<V>(&namespace).await;
            if let Ok(children) = &mut children {
                children.claim.is_unwanted = !named.contains(&namespace);
            }
            claims.push((namespace, children));
        }
        Ok(claims)
    }

    async fn claim_where<V: View>(&self, namespace: Option<&str>) -> Result<Children<O, V>, Error> {
        let writer = Writer::of(&self.reconcile.pass, namespace)?;
        let writer = writer.ok_or_else(|| unknown::<V>("`claims` or `owns`"))?;
        Ok(Children::new(self.owner.clone(), writer).await)
    }

    /// The namespaces in which the owner has children of view `V`, in order.
    pub fn namespaces_with<V: View>(&self) -> Result<Vec<String>, Error> {
        let namespaces = self.reconcile.pass.namespaces_with::<V>();
        let namespaces = namespaces.ok_or_else(|| unknown::<V>("`claims` or `owns`"))?;
        Ok(namespaces
            .into_iter()
            .filter(|it| !it.is_empty())
            .map(|it| it.to_string())
            .collect())
    }

    /// Starts the list of every named object that the owner should have, of the kinds that the controller
    /// [keeps](crate::Controller::keeps). Call it once in a reconcile. One that returns before the list
    /// is awaited changes no dependent.
    ///
    /// ```
    /// use workload_sdk::k8s_openapi::api::apps::v1::ReplicaSet;
    /// use workload_sdk::{Context, Error};
    ///
    /// async fn settings(name: &str, cx: &Context<ReplicaSet>) -> Result<(), Error> {
    ///     let settings = serde_json::json!({
    ///         "apiVersion": "v1",
    ///         "kind": "ConfigMap",
    ///         "metadata": { "name": name },
    ///         "data": { "mode": "fast" },
    ///     });
    ///     cx.dependents().keep(settings).await
    /// }
    /// ```
    pub fn dependents(&self) -> Dependents {
        let kinds = self.reconcile.controller.dependent_kinds.clone();
        Dependents::new(
            self.reconcile.pass.clone(),
            kinds,
            self.reconcile.begin_dependents(),
            self.owner.meta().deletion_timestamp.is_some(),
        )
    }

    /// The cached object of this name, in the owner's namespace or cluster-scoped, whoever owns it. One
    /// that the view's [filter](crate::Controller::filter) leaves out is `None`.
    ///
    /// Asking has the owner woken by the object's next change only if the controller
    /// [`reads`](crate::Controller::reads) `V`. Fails if it never registered `V`, or the object does not decode.
    pub fn get<V: View>(&self, name: &str) -> Result<Option<Child<V>>, Error> {
        self.get_in(self.own_namespace(), name)
    }

    /// Likewise, in any namespace that the view is cached in.
    pub fn get_in<V: View>(&self, namespace: &str, name: &str) -> Result<Option<Child<V>>, Error> {
        if namespace.is_empty() && is_namespaced::<V::Resource>() {
            let message = format!("cannot read {name} without a namespace; name one in `get_in`");
            return Err(Error::invalid("InvalidNamespace", message));
        }
        let key = key_of::<V>(namespace, name);
        let cache = self.cache_to_read::<V>(&key)?;
        let entry = cache.with(|store, _| store.get(&key).cloned());
        entry.map(decoded).transpose()
    }

    /// The cached objects in the owner's namespace, or all if the owner or the kind is cluster-scoped.
    /// Fails if the controller never registered `V`, or one of them does not decode.
    pub fn list<V: View>(&self) -> Result<Vec<Child<V>>, Error> {
        self.list_in(self.own_namespace())
    }

    /// Likewise, in any namespace that the view is cached in. The empty one stands for all of those.
    pub fn list_in<V: View>(&self, namespace: &str) -> Result<Vec<Child<V>>, Error> {
        let key = key_of::<V>(namespace, "");
        let namespace = Some(&*key.namespace).filter(|it| !it.is_empty());
        let cache = self.cache_to_read::<V>(&key)?;
        let entries: Vec<_> = cache.with(|store, _| store.entries(namespace).cloned().collect());
        entries.into_iter().map(decoded).collect()
    }

    fn own_namespace(&self) -> &str {
        self.owner.meta().namespace.as_deref().unwrap_or_default()
    }

    /// Also notes that the owner reads `key`.
    fn cache_to_read<V: View>(&self, key: &Key) -> Result<&Cache<V>, Error> {
        let controller = &self.reconcile.controller;
        let view = TypeId::of::<V>();
        let cache: Option<&Cache<V>> = controller
            .readable
            .get(&view)
            .and_then(|it| it.downcast_ref());
        let cache = cache.ok_or_else(|| unknown::<V>("`watches` or `reads`"))?;
        // To answer that there is nothing would be a guess.
        if !key.namespace.is_empty() && !cache.with(|store, _| store.covers(&key.namespace)) {
            let view = type_name::<V>();
            let namespace = &key.namespace;
            let message = format!(
                "{view} is not cached in the namespace {namespace:?}; watch that, or name it in the view's filter"
            );
            return Err(Error::invalid("InvalidNamespace", message));
        }
        if cache.with(|store, _| store.is_any_resetting(&key.namespace)) {
            let message = format!(
                "{} cannot be listed since an outage, so its cache may be wrong",
                type_name::<V>()
            );
            return Err(Error::new("CacheUnavailable", message));
        }
        if let Some(readers) = controller.readers.get(&view)
            && !self.reconcile.pass.ended.is_cancelled()
        {
            readers.record(&self.reconcile.owner().identity().key, key);
        }
        Ok(cache)
    }

    /// Writes the owner's status, with no request if it would change nothing. Fields that the
    /// status type does not have are left as they are.
    ///
    /// `Ok` means that the status is stored. If someone else has written another since the owner was read,
    /// the error is a [conflict](Error::is_conflict). After a failure, later reconciles get the same error
    /// without a request until a growing pause has passed.
    pub async fn set_status(&self, status: &O::Status) -> Result<(), Error>
    where
        O: HasStatus<Status: Serialize + DeserializeOwned>,
    {
        self.reconcile.set_status(status).await
    }

    /// Removes the [finalizer](crate::Controller::finalizer), so that a deleted owner can go.
    /// Does nothing for an owner that is not being deleted.
    pub async fn remove_finalizer(&self) -> Result<(), Error> {
        self.reconcile.set_finalizer(false).await
    }

    /// Records a Normal event on the owner. Never waits for the API server.
    pub fn event(&self, reason: &str, note: impl Into<String>) {
        self.reconcile.publish(false, reason, note.into());
    }

    /// Records a Warning event on the owner. Never waits for the API server.
    pub fn warning(&self, reason: &str, note: impl Into<String>) {
        self.reconcile.publish(true, reason, note.into());
    }

    /// The present time, by the manager's [clock](crate::Manager::clock).
    pub fn now(&self) -> Timestamp {
        (self.reconcile.controller.clock)()
    }

    /// The manager's client: rate limited, and refusing writes once leadership is lost. Writes
    /// to children made through it get none of the guarantees of [`Children`].
    pub fn client(&self) -> Client {
        self.reconcile.controller.client.clone()
    }
}

fn decoded<V: View>(entry: Entry<V>) -> Result<Child<V>, Error> {
    match entry {
        Entry::Decoded(object) => Ok(object),
        Entry::Undecodable(broken) => {
            let message = format!(
                "cannot decode {} {}: {}",
                noun::<V>(),
                broken.0.name(),
                broken.1
            );
            Err(Error::new("Undecodable", message))
        }
    }
}

/// A cluster-scoped kind has no namespace, whichever is asked for.
fn key_of<V: View>(namespace: &str, name: &str) -> Key {
    Key::new(
        if is_namespaced::<V::Resource>() {
            namespace
        } else {
            ""
        },
        name,
    )
}

fn unknown<V>(method: &str) -> Error {
    let message = format!(
        "{} is not registered; call {method} on the Controller",
        type_name::<V>()
    );
    Error::invalid("UnregisteredView", message)
}
