//! The `Reconciling` condition, and Helm's wait for it.

use anyhow::Result;
use myreplicaset::MyReplicaSetStatus;
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, Process, eventually, proxy::Verb};

use super::as_replicaset;
use crate::support::{Scene, set};

fn progress(status: &MyReplicaSetStatus) -> Option<&str> {
    Some(status.conditions.get("Reconciling")?.message())
}

async fn assert_succeeds(helm: &Process) -> Result<()> {
    assert!(helm.wait().await?.success(), "{}", helm.stderr());
    Ok(())
}

#[tokio::test]
async fn helm_waits_for_ready_pods_as_it_does_for_a_replicaset() -> Result<()> {
    let scene = Scene::new("helm").await?;
    let _controller = scene.start();
    let nodes = scene.cluster.nodes();
    nodes.set_namespace(&scene.namespace, PodBehavior::Unready);
    let installs = [
        scene.helm_upgrade("web", &set("web", 2)).await?,
        scene
            .helm_upgrade("built-in", &as_replicaset(&set("built-in", 2)))
            .await?,
    ];
    eventually("Helm creates the set", || scene.sets.get("web"))
        .satisfies(|_| true)
        .await?;
    let status = scene.status("web", |it| it.replicas == 2).await?;
    assert_eq!(progress(&status), Some("0 of 2 replicas are available"));

    // A whole later install gives the first two their chance to end too soon.
    let mut marker = set("marker", 1);
    marker["spec"]["template"]["metadata"]["annotations"] = json!({ PodBehavior::KEY: "ready" });
    assert_succeeds(&scene.helm_upgrade("marker", &marker).await?).await?;
    for helm in &installs {
        assert_eq!(helm.exit_status()?, None, "{}", helm.stderr());
    }

    nodes.set_namespace(&scene.namespace, PodBehavior::Ready);
    for helm in &installs {
        assert_succeeds(helm).await?;
    }
    let status = scene.sets.get("web").await?.status.unwrap_or_default();
    assert_eq!((status.available_replicas, progress(&status)), (2, None));
    Ok(())
}

#[tokio::test]
async fn reconciling_comes_and_goes_with_no_status_write_of_its_own() -> Result<()> {
    let scene = Scene::new("progress").await?;
    let _controller = scene.start();
    let mut web = set("web", 2);
    web["spec"]["minReadySeconds"] = json!(3600);
    scene.create_set(web).await?;
    let status = scene.status("web", |it| it.ready_replicas == 2).await?;
    assert_eq!(progress(&status), Some("0 of 2 replicas are available"));

    let at_once = json!({ "spec": { "minReadySeconds": 0 } });
    scene.patch_set("web", at_once).await?;
    for replicas in [2, 4, 1, 0] {
        scene.scale("web", replicas).await?;
        let done = |it: &MyReplicaSetStatus| [it.replicas, it.available_replicas] == [replicas; 2];
        assert_eq!(progress(&scene.status("web", done).await?), None);
    }

    let mut writes = scene.proxy.requests();
    writes.retain(|it| it.verb == Verb::Patch);
    let patches: Vec<_> = writes.iter().map(|it| it.json()["status"].take()).collect();
    let with_conditions: Vec<_> = patches
        .iter()
        .filter_map(Value::as_object)
        .filter(|patch| patch.contains_key("conditions"))
        .collect();
    assert!(with_conditions.len() >= 2, "{patches:?}");
    let alone = with_conditions.iter().find(|patch| patch.len() == 1);
    assert_eq!(alone, None);
    Ok(())
}
