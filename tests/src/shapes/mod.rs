//! Controllers of other shapes, written against the public API. Most borrow MyReplicaSet as their
//! owner and bring a reconciler of their own.

mod children;
mod controllers;
mod errors;
mod retire;
mod scaling;
mod stale;

use std::{
    fmt::Debug,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use myreplicaset::{MyReplicaSet, MyReplicaSetStatus};
use serde_json::json;
use workload_sdk::{
    Action, BoxError, Child, Children, Context, Controller, Error, Manager, PodView, Selector,
    children::Scaled,
    ranking::{self, Chain},
};
use workload_sdk_testkit::eventually;

use crate::support::{Running, Scene, pod};

type Set = Arc<MyReplicaSet>;
type Cx = Context<MyReplicaSet>;
type Outcome = Result<Action, Error>;

/// A controller that claims the set's Pods.
fn claiming<F, E>(
    reconcile: impl Fn(Set, Cx) -> F + Send + Sync + 'static,
) -> Controller<MyReplicaSet>
where
    F: Future<Output = Result<Action, E>> + Send + 'static,
    E: Into<BoxError>,
{
    Controller::new(reconcile).claims::<PodView>(|set| Selector::try_from(&set.spec.selector))
}

fn run(scene: &Scene, controller: Controller<MyReplicaSet>) -> Running {
    scene.run(Manager::new("shape").controller(controller))
}

/// Writes the status that [`Scene::status`] and [`Scene::ready`] wait for.
async fn report(
    set: &Set,
    cx: &Cx,
    pods: &Children<MyReplicaSet, PodView>,
    scaled: Result<Scaled, Error>,
) -> Outcome {
    let counts = pods.replica_counts(&set.spec.template, 0);
    let mut status = set.status.clone().unwrap_or_default();
    (status.replicas, status.ready_replicas) = (counts.replicas, counts.ready);
    status.observed_generation = set.metadata.generation.unwrap_or_default();
    status
        .conditions
        .report("ReplicaFailure", scaled.as_ref().err());
    cx.set_status(&status).await?;
    scaled.map(|_| Action::await_change())
}

/// Waits until the set `web` reports a failure with this reason, and returns its message.
async fn failure(scene: &Scene, reason: &str) -> Result<String> {
    let message = |status: &MyReplicaSetStatus| {
        let failure = status.conditions.get("ReplicaFailure");
        failure
            .filter(|it| it.reason() == reason)
            .map(|it| it.message().to_owned())
    };
    let status = scene.status("web", |it| message(it).is_some()).await?;
    Ok(message(&status).unwrap_or_default())
}

fn by_name() -> Chain<MyReplicaSet, PodView> {
    ranking::by_key("name", |pod: &Child<PodView>| pod.name().to_owned())
}

/// Pods for the set `web` to adopt. No scheduler knows them, so only the test changes them.
async fn idle_pods(scene: &Scene, names: &[&str]) -> Result<()> {
    for name in names {
        let mut pod = pod(name, "web");
        pod["spec"]["schedulerName"] = json!("none");
        scene.create_pod(pod).await?;
    }
    Ok(())
}

async fn label(scene: &Scene, pod: &str, key: &str, value: Option<&str>) -> Result<()> {
    let patch = json!({ "metadata": { "labels": { key: value } } });
    scene.patch_pod(pod, patch).await.map(drop)
}

/// Waits until exactly these are the active Pods of `web`.
async fn keeps(scene: &Scene, names: &[&str]) -> Result<()> {
    // Half way through adoption, any few of them may be the set's.
    let matching = kube::api::ListParams::default().labels("app=web");
    eventually("every Pod is adopted", || scene.pods.list(&matching))
        .satisfies(|pods| {
            pods.iter()
                .all(|pod| pod.metadata.owner_references.is_some())
        })
        .await?;
    eventually("the set's Pods", || scene.active("web"))
        .is(names)
        .await?;
    Ok(())
}

/// What a reconciler saw or did, for the test to read. It lasts as long as the process.
struct Log<T>(Mutex<Vec<T>>);

impl<T: Clone + Debug> Log<T> {
    const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn all(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }

    async fn until(&self, what: &str, reached: impl Fn(&[T]) -> bool) -> Result<Vec<T>> {
        let entries = || async { anyhow::Ok(self.all()) };
        Ok(eventually(what, entries)
            .satisfies(|it| reached(it))
            .await?)
    }
}
