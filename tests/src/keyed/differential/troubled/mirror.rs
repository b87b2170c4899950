//! Follows one side by watches, which cost far less than polling, and tells when it is at rest.
//!
//! A side is *calm* when the scheduler and the nodes are done with every Pod, and its status counts
//! those very Pods, which shows that the controller has seen them. It is *at rest* when a whole pass
//! of the controller that began after that has changed nothing, or when nothing is left to do.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    fmt::Debug,
    future::ready,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use k8s_openapi::api::apps::v1::ReplicaSet;
use kube::{
    Api, Resource, ResourceExt,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{Event, watcher},
    },
};
use serde::de::DeserializeOwned;
use tokio::task::JoinSet;
use workload_sdk_testkit::eventually;

use super::{
    Kind, counts,
    snapshot::{NodeSets, PodState, Snapshot, Version},
};
use crate::keyed::workload::Workload;

type ByName<T> = Arc<Mutex<BTreeMap<String, T>>>;

pub struct Mirror {
    kind: Kind,
    objects: ByName<Arc<DynamicObject>>,
    pods: ByName<PodState>,
    /// The version at which the side was found at rest in this step.
    rested_at: RefCell<Option<Version>>,
    /// Whether the controller has been restarted, and is not known to have made a pass since.
    owes_a_pass: Cell<bool>,
    _watches: JoinSet<()>,
}

impl Mirror {
    pub fn new(kind: Kind, side: &Workload) -> Self {
        let mut watches = JoinSet::new();
        let read_pod = move |pod| PodState::of(kind, &pod);
        Self {
            kind,
            objects: follow(&mut watches, side.api.clone(), Arc::new),
            pods: follow(&mut watches, side.pods.clone(), read_pod),
            rested_at: RefCell::default(),
            owes_a_pass: Cell::new(false),
            _watches: watches,
        }
    }

    pub fn begin_step(&self) {
        self.rested_at.take();
    }

    pub fn note_crash(&self) {
        self.owes_a_pass.set(true);
    }

    pub fn snapshot(&self, nodes: &NodeSets) -> Result<Snapshot> {
        let mut pods: Vec<_> = self.pods.lock().unwrap().values().cloned().collect();
        for pod in &mut pods {
            pod.is_lost |= pod.key.is_some_and(|node| nodes.lost.contains(&node));
        }
        pods.sort_by_cached_key(PodState::word);
        Ok(Snapshot {
            kind: self.kind,
            object: self.object()?,
            pods,
            wanted_nodes: nodes.wanted.clone(),
        })
    }

    fn object(&self) -> Result<Arc<DynamicObject>> {
        let object = self.objects.lock().unwrap().get("web").cloned();
        object.context("the watch has not shown the object")
    }

    /// One look. The error says why the side is not calm.
    pub async fn calm(&self, side: &Workload, nodes: &NodeSets) -> Result<Snapshot> {
        let snapshot = self.snapshot(nodes)?;
        ensure_calm(&snapshot, side)?;
        if *self.rested_at.borrow() != Some(snapshot.version()) {
            let version = live_version(side).await?;
            ensure!(version == snapshot.version(), "the watch is behind");
        }
        Ok(snapshot)
    }

    /// One try. The error says why the side is not at rest.
    pub async fn at_rest(&self, side: &Workload, nodes: &NodeSets) -> Result<Snapshot> {
        let before = self.calm(side, nodes).await?;
        let has_nothing_to_do = before.is_complete() && !self.owes_a_pass.get();
        if has_nothing_to_do || *self.rested_at.borrow() == Some(before.version()) {
            self.rested_at.replace(Some(before.version()));
            return Ok(before);
        }
        let generation = before.object.metadata.generation.unwrap_or_default();
        side.ask_for_a_pass(generation).await?;
        let observed = || {
            let object = self.object();
            ready(object.map(|object| object.data["status"]["observedGeneration"].as_i64()))
        };
        eventually("the controller has made a pass", observed)
            .satisfies(|observed| *observed > Some(generation))
            .await?;
        self.owes_a_pass.set(false);

        // A pass writes its status last, so these reads show whatever else it has written.
        if self.kind == Kind::Deployment && side.controller.is_none() {
            ensure_replica_sets_are_filled(side).await?;
        }
        let after = self.calm(side, nodes).await?;
        ensure!(
            before.version().1 == after.version().1,
            "the Pods still change"
        );
        self.rested_at.replace(Some(after.version()));
        Ok(after)
    }
}

fn follow<K, T>(
    watches: &mut JoinSet<()>,
    api: Api<K>,
    read: impl Fn(K) -> T + Send + 'static,
) -> ByName<T>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
    T: Send + 'static,
{
    let store = ByName::default();
    let written = store.clone();
    let events = watcher(api, Default::default()).default_backoff();
    watches.spawn(events.for_each(move |event| {
        let mut store = written.lock().unwrap();
        match event {
            Ok(Event::Init) => store.clear(),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                store.insert(object.name_any(), read(object));
            }
            Ok(Event::Delete(object)) => drop(store.remove(&object.name_any())),
            Ok(Event::InitDone) | Err(_) => {}
        }
        ready(())
    }));
    store
}

fn ensure_calm(snapshot: &Snapshot, side: &Workload) -> Result<()> {
    let observed = snapshot.status()["observedGeneration"].as_i64();
    ensure!(
        observed == snapshot.object.metadata.generation,
        "the status answers an earlier spec"
    );
    for pod in &snapshot.pods {
        ensure!(pod.is_settled(), "{} is still changing", pod.word());
        // A DaemonSet always replaces a failed Pod, but only after a back-off.
        ensure!(
            snapshot.kind != Kind::DaemonSet || !pod.has_failed,
            "{} has not been replaced",
            pod.word()
        );
    }
    // Each of our kinds has this count, which shows that the controller has seen the Pods go.
    if side.controller.is_some() {
        let reported = counts::reported(snapshot, "terminatingReplicas");
        ensure!(
            reported == counts::terminating(snapshot),
            "terminatingReplicas is {reported}"
        );
    }
    counts::ensure_true(snapshot)
}

async fn live_version(side: &Workload) -> Result<Version> {
    let all = Default::default();
    let (object, pods) =
        tokio::try_join!(side.api.get_metadata("web"), side.pods.list_metadata(&all))?;
    let pods = pods.iter().filter_map(ResourceExt::resource_version);
    Ok((object.metadata.generation, pods.collect()))
}

async fn ensure_replica_sets_are_filled(side: &Workload) -> Result<()> {
    let sets = Api::<ReplicaSet>::namespaced(side.client.clone(), &side.namespace);
    for set in sets.list(&Default::default()).await? {
        let wanted = set.spec.replicas;
        let status = set.status.unwrap_or_default();
        ensure!(
            status.observed_generation == set.metadata.generation
                && Some(status.replicas) == wanted,
            "a ReplicaSet is still scaling"
        );
    }
    Ok(())
}
