//! The `ReplicaFailure` condition, and the warning that goes with it.

use anyhow::{Context, Result};
use serde_json::{Value, json};
use workload_sdk::Condition;
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{creates_and_deletes, kubectl};
use crate::support::{Scene, pod, set};

/// Waits for a `ReplicaFailure` that has this reason and mentions `cause`, and for its event.
async fn failure(scene: &Scene, reason: &str, cause: &str) -> Result<Condition> {
    let fits =
        |it: &Condition| it.is_true() && it.reason() == reason && it.message().contains(cause);
    let status = scene
        .status("web", |it| {
            it.conditions.get("ReplicaFailure").is_some_and(fits)
        })
        .await?;
    eventually(format!("an event mentions {cause}"), || {
        scene.events("web", reason)
    })
    .satisfies(|events| events.iter().any(|event| event.contains(cause)))
    .await?;
    status
        .conditions
        .get("ReplicaFailure")
        .cloned()
        .context("no condition")
}

async fn cured(scene: &Scene, replicas: i32) -> Result<()> {
    scene
        .status("web", |it| {
            it.ready_replicas == replicas && it.conditions.is_empty()
        })
        .await
        .map(drop)
}

/// Admission refuses every Pod until the quota has a status.
async fn limit_pods(scene: &Scene, count: u32) -> Result<()> {
    kubectl(scene, &format!("create quota few --hard=pods={count}")).await?;
    let used = || kubectl(scene, "get quota few -o jsonpath={.status.used.pods}");
    eventually("the quota is in force", used).is("0").await?;
    Ok(())
}

/// A patch for the set. Only Pod validation knows which container names are valid.
fn container_named(name: &str) -> Value {
    let containers = json!([{ "name": name, "image": "nginx:1.14.2" }]);
    json!({ "spec": { "template": { "spec": { "containers": containers } } } })
}

// Upstream: the e2e test "should surface a failure condition on a common issue like exceeded quota".
#[tokio::test]
async fn exceeded_quota_is_a_condition_until_the_set_fits() -> Result<()> {
    let scene = Scene::new("quota").await?;
    limit_pods(&scene, 2).await?;
    let _controller = scene.start();
    scene.create_set(set("web", 3)).await?;
    failure(&scene, "FailedCreate", "exceeded quota").await?;
    scene.ready("web", 2).await?;
    scene.scale("web", 2).await?;
    cured(&scene, 2).await
}

#[tokio::test]
async fn template_that_makes_invalid_pods_is_reported_until_it_is_edited() -> Result<()> {
    let scene = Scene::new("invalid-template").await?;
    scene.create_set(set("web", 2)).await?;
    scene
        .patch_set("web", container_named("Not_A_Name"))
        .await?;
    let _controller = scene.start();
    let condition = failure(&scene, "FailedCreate", "spec.containers[0].name").await?;
    assert!(condition.message().contains("Not_A_Name"), "{condition:?}");
    let warnings = kubectl(&scene, "events --for mrs/web --types=Warning").await?;
    assert!(warnings.contains("FailedCreate"), "{warnings}");

    scene.patch_set("web", container_named("main")).await?;
    cured(&scene, 2).await
}

#[tokio::test]
async fn condition_shows_the_current_cause_and_is_written_once_for_each() -> Result<()> {
    let scene = Scene::new("current-cause").await?;
    limit_pods(&scene, 0).await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    let retries_write_nothing = async || -> Result<()> {
        scene.proxy.clear_requests();
        let creates = || async { anyhow::Ok(scene.proxy.count(Verb::Create, "pods")) };
        eventually("creation is retried", creates)
            .satisfies(|count| *count >= 2)
            .await?;
        let mut writes = scene.proxy.requests();
        writes.retain(|request| request.resource == "myreplicasets" && request.verb.is_write());
        assert!(writes.is_empty(), "{writes:?}");
        Ok(())
    };
    let first = failure(&scene, "FailedCreate", "exceeded quota").await?;
    retries_write_nothing().await?;

    scene
        .patch_set("web", container_named("Not_A_Name"))
        .await?;
    let second = failure(&scene, "FailedCreate", "Not_A_Name").await?;
    retries_write_nothing().await?;
    assert_eq!(second.last_transition_time(), first.last_transition_time());
    Ok(())
}

#[tokio::test]
async fn failed_adoption_stops_scaling_but_not_the_status() -> Result<()> {
    let scene = Scene::new("failed-adoption").await?;
    scene.create_pod(pod("fine", "web")).await?;
    scene.create_pod(pod("stuck", "web")).await?;
    let refusal = scene
        .proxy
        .on(Verb::Patch, "pods")
        .name("stuck")
        .answer(403);
    let _controller = scene.start();
    scene.create_set(set("web", 3)).await?;
    failure(&scene, "FailedAdopt", "cannot adopt pod stuck").await?;
    assert_eq!(scene.ready("web", 1).await?, ["fine"]);
    assert_eq!(creates_and_deletes(&scene), [0, 0]);

    drop(refusal);
    cured(&scene, 3).await?;
    assert_eq!(creates_and_deletes(&scene), [1, 0]);
    Ok(())
}

#[tokio::test]
async fn refused_deletion_is_a_condition_until_it_goes_through() -> Result<()> {
    let scene = Scene::new("failed-delete").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 2)).await?;
    scene.ready("web", 2).await?;
    let refusal = scene.proxy.on(Verb::Delete, "pods").answer(403);
    scene.scale("web", 1).await?;
    failure(&scene, "FailedDelete", "cannot delete pod").await?;
    scene.ready("web", 2).await?;
    drop(refusal);
    cured(&scene, 1).await
}
