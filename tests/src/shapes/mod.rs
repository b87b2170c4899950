//! Controllers of other shapes, written against the public API. Most borrow MyReplicaSet as their
//! owner and bring a reconciler of their own.

mod children;
mod connection;
mod controllers;
mod errors;
mod leaks;
mod locks;
mod overlap;
mod readiness;
mod restart;
mod results;
mod retire;
mod scaling;
mod selection;
mod stale;
mod stalled;

use anyhow::{Context as _, Result};
use k8s_openapi::api::core::v1::Pod;
use myreplicaset::MyReplicaSet;
use serde_json::json;
use tokio::sync::mpsc;
use workload_sdk::{
    Child, Controller, Manager, PodView,
    ranking::{self, Chain},
};
use workload_sdk_testkit::eventually;

use crate::support::{Cx, Declared, Outcome, Running, Scene, Set, parked_pod, pod, set};

fn run(scene: &Scene, controller: Controller<MyReplicaSet>) -> Running {
    scene.run(Manager::new("shape").controller(controller))
}

/// Creates the set `web` and lends the test its first reconcile, which never ends.
async fn lend(scene: &Scene, declare: impl Fn(Declared) -> Declared) -> Result<(Running, Set, Cx)> {
    scene.create_set(set("web", 0)).await?;
    let (sender, mut lent) = mpsc::unbounded_channel();
    let reconcile = move |set: Set, cx: Cx| {
        drop(sender.send((set, cx)));
        std::future::pending::<Outcome>()
    };
    let controller = run(scene, declare(Controller::new(reconcile)));
    let (set, cx) = lent.recv().await.context("the manager ended")?;
    Ok((controller, set, cx))
}

fn unnamed_pod() -> Result<Pod> {
    let mut pod: Pod = serde_json::from_value(pod("", "web"))?;
    pod.metadata.name = None;
    Ok(pod)
}

fn by_name() -> Chain<MyReplicaSet, PodView> {
    ranking::by_key("name", |pod: &Child<PodView>| pod.name().to_owned())
}

/// Pods for the set `web` to adopt. No scheduler knows them, so only the test changes them.
async fn idle_pods(scene: &Scene, names: &[&str]) -> Result<()> {
    for name in names {
        scene.create_pod(parked_pod(name, "web")).await?;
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
