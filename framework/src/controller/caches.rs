//! One cache for each view and filter, shared by all of a manager's controllers.

use std::{
    any::{Any, TypeId, type_name},
    collections::{HashMap, HashSet},
    sync::Arc,
};

use futures::{FutureExt, future::BoxFuture};
use kube::Resource;
use tokio::task::JoinSet;

use super::{environment::Environment, error::StartError, owner::Owner};
use crate::{
    Filter, View,
    api::object::{Name, check_dns_label, is_namespaced},
    client::Objects,
    informer::{FirstListError, Reflector, SyncGate},
    writer::{Cache, new_cache},
};

/// A view, and the objects that it is a view of.
type CacheKey = (TypeId, Filter);

pub(crate) struct Caches<'a> {
    env: &'a Environment,
    gate: Arc<SyncGate>,
    /// A `Cache<V>` for each view `V`.
    by_view: HashMap<CacheKey, Arc<dyn Any + Send + Sync>>,
    reflectors: Vec<BoxFuture<'static, FirstListError>>,
    controller_names: HashSet<String>,
    /// Each owner's kind, with a kind of its children.
    child_kinds: HashSet<(String, String)>,
}

impl<'a> Caches<'a> {
    pub(super) fn new(env: &'a Environment) -> Self {
        Self {
            env,
            gate: Arc::default(),
            by_view: HashMap::new(),
            reflectors: Vec::new(),
            controller_names: HashSet::new(),
            child_kinds: HashSet::new(),
        }
    }

    pub(super) fn env(&self) -> &'a Environment {
        self.env
    }

    pub(super) fn gate(&self) -> &Arc<SyncGate> {
        &self.gate
    }

    pub(super) fn add_controller(&mut self, name: &str) -> Result<(), StartError> {
        if self.controller_names.insert(name.to_owned()) {
            return Ok(());
        }
        Err(StartError::SameName(name.to_owned()))
    }

    /// Two views of an owner's children would each count, release and delete the other's.
    pub(super) fn add_child_kind<O: Owner, V: View>(
        &mut self,
        controller: &str,
    ) -> Result<(), StartError> {
        let child = group_and_kind::<V::Resource>();
        if self
            .child_kinds
            .insert((group_and_kind::<O>(), child.clone()))
        {
            return Ok(());
        }
        Err(StartError::SameKind {
            controller: controller.to_owned(),
            kind: child,
        })
    }

    pub(super) fn get<V: View>(&mut self, filter: &Filter) -> Result<Arc<Cache<V>>, StartError> {
        let key = (TypeId::of::<V>(), filter.clone());
        if let Some(cache) = self
            .by_view
            .get(&key)
            .cloned()
            .and_then(|it| it.downcast().ok())
        {
            return Ok(cache);
        }
        let env = self.env;
        let namespaces = self.namespaces_for::<V>(filter).map_err(|cause| {
            let view = type_name::<V>();
            StartError::InvalidFilter { view, cause }
        })?;
        let objects = Objects::filtered(env.client.clone(), filter.clone());
        let cache = new_cache::<V>(objects, namespaces, self.gate.clone());
        self.by_view.insert(key, cache.clone());

        let view = format!("{} {}", view_name::<V>(), filter.describe());
        let metrics = env.metrics.cache(&V::Resource::kind(&()), view.trim_end());
        let mut staleness = Vec::new();
        for namespace in cache.with(|store, _| store.namespaces()) {
            let reflector = Reflector::new(cache.clone(), namespace, metrics.relists.clone());
            staleness.push(reflector.staleness());
            self.reflectors.push(reflector.run().boxed());
        }
        let measured = Arc::downgrade(&cache);
        env.metrics.on_scrape(move || {
            let Some(cache) = measured.upgrade() else {
                return;
            };
            metrics.set_stale(staleness.iter().filter_map(|it| it.age()).max());
            cache.with(|store, owners| {
                let pending = || store.ahead_since().chain(owners.unconfirmed_since());
                let oldest = pending().min().map(|since| since.elapsed());
                metrics.objects.set(store.len() as i64);
                metrics.owners.set(owners.len() as i64);
                metrics.pending_writes.set(pending().count() as i64);
                metrics
                    .oldest_pending
                    .set(oldest.unwrap_or_default().as_secs_f64());
            });
        });
        Ok(cache)
    }

    /// Empty for all. It also checks the rest of the filter.
    fn namespaces_for<V: View>(&self, filter: &Filter) -> Result<Vec<Name>, String> {
        if let Some(path) = filter.malformed_path() {
            return Err(format!("{path:?} is not the path of a field"));
        }
        let names: Vec<_> = match (&filter.namespaces, is_namespaced::<V::Resource>()) {
            (None, false) => Vec::new(),
            (None, true) => self.env.namespaces.iter().collect(),
            (Some(_), false) => return Err("the kind has no namespaces".into()),
            (Some(names), true) if names.is_empty() => {
                return Err("its list of namespaces is empty".into());
            }
            (Some(names), true) => names.iter().collect(),
        };
        let checked =
            |name: &String| check_dns_label("namespace", name).map(|()| name.as_str().into());
        names.into_iter().map(checked).collect()
    }

    /// Starts to list and watch. A task ends only if its first list fails for good.
    pub(super) fn start(self) -> JoinSet<FirstListError> {
        self.reflectors.into_iter().collect()
    }
}

/// The type's own name, without its path or parameters.
fn view_name<V>() -> &'static str {
    let path = type_name::<V>().split('<').next().unwrap_or_default();
    path.rsplit("::").next().unwrap_or_default()
}

fn group_and_kind<K: Resource<DynamicType = ()>>() -> String {
    let name = format!("{}.{}", K::kind(&()), K::group(&()));
    name.trim_end_matches('.').to_owned()
}
