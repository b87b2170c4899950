//! Seeded random scenarios on the real API server.
//!
//! Case `n` uses the seed `WORKLOAD_SEED + n`, so a failure's seed replays it as the first case.
//! A seed fixes the steps and not their timing, so a race may need several replays.

mod differential;
mod faults;

use anyhow::{Context, Result};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::{Value, json};

use crate::support::{self, Scene};

/// The name of every case's set, and the value of the `app` label that it selects.
const SET: &str = "web";
/// No kubelet serves this node, so its Pods change only when a case changes them.
const NODE: &str = "unattended";

/// Plays the cases, `at_once` at a time. `soak` is their name in `cargo xtask soak`.
pub async fn play<T>(
    soak: &str,
    quick: u64,
    at_once: usize,
    case: impl AsyncFn(u64) -> Result<T>,
) -> Result<Vec<T>> {
    outcomes(soak, quick, at_once, &case)?.try_collect().await
}

/// As [`play`], but it goes on after a case has failed.
pub fn outcomes<T>(
    soak: &str,
    quick: u64,
    at_once: usize,
    case: &impl AsyncFn(u64) -> Result<T>,
) -> Result<impl Stream<Item = Result<T>>> {
    let first = support::seed()?;
    let cases = stream::iter(0..support::cases(quick)?).map(move |n| async move {
        let seed = first.wrapping_add(n);
        let replay = || format!("replay with `cargo xtask soak {soak} --seed {seed} --cases 1`");
        case(seed).await.with_context(replay)
    });
    Ok(cases.buffer_unordered(at_once))
}

/// A spec whose Pod stays as it is. A bound one lingers when deleted, and an unbound one does not.
fn pod_spec(bound: bool, image: &str) -> Value {
    json!({
        "nodeName": if bound { NODE } else { "" },
        "schedulerName": "none",
        "containers": [{ "name": "main", "image": image }],
    })
}

/// A reference to another owner. It has to exist, or its Pods would be collected as garbage.
async fn foreign_owner(scene: &Scene, controller: bool) -> Result<Value> {
    let name = if controller { "rival" } else { "sponsor" };
    let owner = serde_json::from_value(json!({ "metadata": { "name": name } }))?;
    let owners = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    let uid = owners.create(&Default::default(), &owner).await?.uid();
    Ok(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "name": name, "uid": uid, "controller": controller,
    }))
}

/// Keeps a long run from filling the cluster.
pub async fn remove_pods(scene: &Scene) -> Result<()> {
    let (at_once, all) = (DeleteParams::default().grace_period(0), Default::default());
    scene.pods.delete_collection(&at_once, &all).await?;
    Ok(())
}

fn controller_of(pod: &Pod) -> Option<&str> {
    let mut owners = pod.owner_references().iter();
    owners
        .find(|it| it.controller == Some(true))
        .map(|it| &*it.uid)
}

fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

fn is_active(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_none() && phase(pod) != Some("Failed")
}

fn is_selected(pod: &Pod) -> bool {
    pod.labels().get("app").is_some_and(|app| app == SET)
}

fn is_member(pod: &Pod, owner: &str) -> bool {
    is_active(pod) && is_selected(pod) && controller_of(pod) == Some(owner)
}

/// Whether `owner` has yet to adopt or release it.
fn is_unsettled(pod: &Pod, owner: &str) -> bool {
    is_active(pod)
        && controller_of(pod).map_or(is_selected(pod), |uid| uid == owner && !is_selected(pod))
}
