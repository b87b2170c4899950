//! A broken template does no harm, whatever everyday trouble joins it.
//!
//! Most tests run on several [`cases`]. Where one is a built-in kind, it shows that the
//! expectation is that kind's behaviour.

/// Makes a test of `$test` for each of these [`cases`].
macro_rules! test_on {
    ($test:ident: $($case:ident),+) => {
        mod $test {
            $(
                #[tokio::test]
                async fn $case() -> anyhow::Result<()> {
                    super::$test(crate::keyed::bad_release::cases::$case()).await
                }
            )+
        }
    };
}

mod admission;
mod cases;
mod old_revision;
mod other_children;
mod ownership;
mod refusals;
mod release;
mod respelling;
mod revisions;
mod sets;
mod shares;
mod status;
mod stuck;
mod takeover;
mod upgrade;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{image, is_active, ready_count, workload::Workload};
use crate::support::{History, Scene, State};

/// A patch of the spec that leaves one container. It runs `image`, and has these other `fields`.
fn container(image: &str, mut fields: Value) -> Value {
    json_patch::merge(&mut fields, &json!({ "name": "main", "image": image }));
    json!({ "template": { "spec": { "containers": [fields] } } })
}

fn merged(mut base: Value, patch: &Value) -> Value {
    json_patch::merge(&mut base, patch);
    base
}

/// A count in a status. The built-in kinds leave out those that are zero.
fn count(status: &Value, field: &str) -> i64 {
    status[field].as_i64().unwrap_or(0)
}

fn uids<'a, K: ResourceExt + 'a>(objects: impl IntoIterator<Item = &'a K>) -> Vec<String> {
    let mut uids: Vec<_> = objects.into_iter().filter_map(K::uid).collect();
    uids.sort();
    uids
}

/// The most active Pods of this image in any one state.
fn most_of(wanted: &str, states: &[State]) -> usize {
    let in_state = |state: &State| {
        let active = state.iter().filter(|pod| is_active(pod));
        active.filter(|pod| image(pod) == wanted).count()
    };
    states.iter().map(in_state).max().unwrap_or(0)
}

fn fewest_ready(states: &[State]) -> usize {
    states.iter().map(ready_count).min().unwrap_or(0)
}

/// Fails if any Pod was created or deleted since the history began.
async fn assert_no_pod_came_or_went(history: History, scene: &Scene) -> Result<()> {
    let record = history.end(scene).await?;
    assert_eq!((record.created, record.deleted), (0, [].into()));
    Ok(())
}

/// Deletes the Pod, and waits until it is gone.
async fn lose(workload: &Workload, pod: &Pod) -> Result<()> {
    let name = pod.name_any();
    workload.pods.delete(&name, &Default::default()).await?;
    workload.outlives(pod).await
}
