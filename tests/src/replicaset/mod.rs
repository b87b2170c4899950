//! MyReplicaSet behaves as the built-in ReplicaSet does, except where `docs/myreplicaset.md` says.
//!
//! A comment that starts with "Upstream" names the test of Kubernetes' own that covers the same.

mod endpoints;
mod events;
mod failures;
mod migration;
mod ownership;
mod scaling;
mod status;
mod template;
mod victims;
mod walkthrough;

use anyhow::Result;
use kube::api::Patch;
use serde_json::{Value, json};
use workload_sdk_testkit::{eventually, proxy::Verb};

use crate::support::{Scene, pod};

/// Runs `kubectl` in the scene's namespace. The words of `line` hold no spaces.
async fn kubectl(scene: &Scene, line: &str) -> Result<String> {
    let words = line.split(' ').chain(["--namespace", &scene.namespace]);
    Ok(scene.cluster.kubectl(words).await?)
}

/// A bare Pod for the set `web`. Unless `node` is a simulated one, only the test writes its status,
/// and once deleted it stays terminating.
fn pod_on(node: &str, name: &str) -> Value {
    let mut pod = pod(name, "web");
    pod["spec"]["nodeName"] = json!(node);
    pod
}

/// The status of a Pod that has been ready since `time`.
fn ready_since(time: &str) -> Value {
    let ready = json!({ "type": "Ready", "status": "True", "lastTransitionTime": time });
    json!({ "phase": "Running", "conditions": [ready] })
}

async fn write_status(scene: &Scene, pod: &str, status: Value) -> Result<()> {
    let patch = Patch::Merge(json!({ "status": status }));
    scene
        .pods
        .patch_status(pod, &Default::default(), &patch)
        .await?;
    Ok(())
}

/// How many Pods the controller has tried to create and to delete.
fn creates_and_deletes(scene: &Scene) -> [usize; 2] {
    [Verb::Create, Verb::Delete].map(|verb| scene.proxy.count(verb, "pods"))
}

/// Waits until the set `web` has `count` events with this reason, and returns their messages.
async fn await_events(scene: &Scene, reason: &str, count: usize) -> Result<Vec<String>> {
    let what = format!("there are {count} {reason} events");
    let events = eventually(what, || scene.events("web", reason));
    Ok(events.satisfies(|events| events.len() == count).await?)
}
