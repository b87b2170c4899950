//! The custom resource among the tools and users of a real cluster.

pub mod argocd;
mod discovery;
mod field_managers;
mod kustomize;
mod oldest;
mod progress;
mod scheduling;
mod templates;
mod user_roles;
mod versions;

use std::path::{Path, PathBuf};

use anyhow::Result;
use myreplicaset::MyReplicaSet;
use serde_json::Value;
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, Kubectl, SharedCluster};

use crate::support::Scene;

/// The oldest Kubernetes that the SDK supports. Tests that would disturb the usual shared cluster,
/// by adding nodes or changing the built-in roles, run here too, which saves a control plane.
static OLDEST: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .kubernetes_version("1.32.3")
        .crd(manifests::crd::<MyReplicaSet>())
        .controllers(["garbagecollector", "replicaset", "clusterrole-aggregation"])
});

/// A file or folder under `examples/`.
fn example(path: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../examples", path]
        .iter()
        .collect()
}

/// A manifest under `examples/`.
fn sample(path: &str) -> Result<Value> {
    let text = std::fs::read_to_string(example(path))?;
    Ok(serde_saphyr::from_str(&text)?)
}

/// Prepares `kubectl` in the scene's namespace. The words of `line` hold no spaces.
fn kubectl(scene: &Scene, line: &str) -> Kubectl {
    let words = line.split(' ').chain(["--namespace", &scene.namespace]);
    scene.cluster.kubectl(words)
}

fn apply(scene: &Scene, manifest: impl ToString) -> Kubectl {
    kubectl(scene, "apply -f -").stdin(manifest.to_string())
}

/// The same manifest as a built-in ReplicaSet.
fn as_replicaset(set: &Value) -> Value {
    let mut set = set.clone();
    set["apiVersion"] = "apps/v1".into();
    set["kind"] = "ReplicaSet".into();
    set
}

/// The objects that kustomize builds from `folder`.
async fn kustomized(cluster: &Cluster, folder: &Path) -> Result<Vec<Value>> {
    let folder = folder.to_string_lossy();
    let built = cluster.kubectl(["kustomize", &folder]).await?;
    Ok(serde_saphyr::from_multiple(&built)?)
}
