//! The `myreplicaset` program as its operators meet it: installed, elected, probed and observed.

mod collector;
mod deployment;
mod election;
pub mod installation;
mod manners;
mod metrics;
mod overlap;
mod probes;
pub mod prometheus;
pub mod replica;
mod traces;
mod uninstall;

use std::path::{Path, PathBuf};

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::eventually;

use crate::support::{Scene, pod, set};

const STALE: &str = "workload_cache_stale_seconds";

/// A file or folder of the repository.
fn shipped(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Takes the set `web` through one adoption, four creates, one release and three deletes, of which
/// the deletion cost decides exactly one.
async fn known_scenario(scene: &Scene) -> Result<()> {
    scene.create_pod(pod("bare", "web")).await?;
    scene.create_set(set("web", 4)).await?;
    scene.ready("web", 4).await?;

    let relabel = json!({ "metadata": { "labels": { "app": "debug" } } });
    scene.patch_pod("bare", relabel).await?;
    let replaced = |pods: &Vec<String>| pods.len() == 4 && pods[0] != "bare";
    let pods = eventually("the replacement", || scene.active("web"))
        .satisfies(replaced)
        .await?;

    // The set's and the Pods' watches are not ordered. Once the status shows a later change to
    // the same Pod, the controller has seen its cost.
    let cost = json!({ "controller.kubernetes.io/pod-deletion-cost": "-1" });
    let labels = |value| json!({ "metadata": { "labels": { "seen": value } } });
    let annotate = json!({ "metadata": { "annotations": cost } });
    scene.patch_pod(&pods[0], annotate).await?;
    let template = json!({ "spec": { "template": labels("yes") } });
    scene.patch_set("web", template).await?;
    scene.patch_pod(&pods[0], labels("yes")).await?;
    scene
        .status("web", |it| {
            (it.fully_labeled_replicas, it.ready_replicas) == (1, 4)
        })
        .await?;

    for replicas in [3, 1] {
        scene.scale("web", replicas).await?;
        scene.ready("web", replicas).await?;
    }
    Ok(())
}
