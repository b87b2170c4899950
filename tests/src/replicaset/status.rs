//! What a set reports, and when it keeps quiet.

use anyhow::{Context, Result};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::api::DeleteParams;
use serde_json::json;
use workload_sdk_testkit::{
    eventually,
    proxy::{Request, Verb},
};

use super::{await_events, pod_on, ready_since, write_status};
use crate::support::{Scene, set};

// Upstream: TestReadyAndAvailableReplicas.
#[tokio::test]
async fn pod_is_available_only_after_min_ready_seconds() -> Result<()> {
    let scene = Scene::new("available").await?;
    for name in ["unready", "just-ready", "long-ready"] {
        scene.create_pod(pod_on("nowhere", name)).await?;
    }
    let now = Timestamp::now();
    let ago = |minutes| format!("{:.0}", now - SignedDuration::from_mins(minutes));
    write_status(&scene, "unready", json!({ "phase": "Running" })).await?;
    write_status(&scene, "just-ready", ready_since(&ago(0))).await?;
    write_status(&scene, "long-ready", ready_since(&ago(120))).await?;

    let mut web = set("web", 3);
    web["spec"]["minReadySeconds"] = json!(3600);
    scene.create_set(web).await?;
    let _controller = scene.start();
    let status = scene.status("web", |it| it.replicas == 3).await?;
    assert_eq!((status.ready_replicas, status.available_replicas), (2, 1));
    Ok(())
}

#[tokio::test]
async fn time_alone_makes_a_pod_available() -> Result<()> {
    let scene = Scene::new("by-time").await?;
    let mut web = set("web", 1);
    web["spec"]["minReadySeconds"] = json!(4);
    scene.create_set(web).await?;
    scene.create_pod(pod_on("nowhere", "web")).await?;
    let _controller = scene.start();
    scene.status("web", |it| it.replicas == 1).await?;

    let since = format!("{:.0}", Timestamp::now());
    write_status(&scene, "web", ready_since(&since)).await?;
    scene.status("web", |it| it.available_replicas == 1).await?;
    let waited = Timestamp::now().duration_since(since.parse()?);
    assert!(waited.as_secs() >= 4, "available after {waited:#}");
    Ok(())
}

// Upstream: TestFullyLabeledReplicas.
#[tokio::test]
async fn only_pods_with_every_template_label_are_fully_labeled() -> Result<()> {
    let scene = Scene::new("labeled").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 2)).await?;
    let pods = scene.ready("web", 2).await?;
    scene
        .status("web", |it| it.fully_labeled_replicas == 2)
        .await?;

    let label = json!({ "metadata": { "labels": { "track": "stable" } } });
    scene
        .patch_set("web", json!({ "spec": { "template": label } }))
        .await?;
    scene
        .status("web", |it| it.fully_labeled_replicas == 0)
        .await?;
    scene.patch_pod(&pods[0], label).await?;
    let status = scene
        .status("web", |it| it.fully_labeled_replicas == 1)
        .await?;
    assert_eq!(status.replicas, 2);
    Ok(())
}

// Upstream: TestTerminatingReplicas. There the count needs a feature gate before 1.35.
#[tokio::test]
async fn terminating_pods_are_counted_until_they_are_gone() -> Result<()> {
    let scene = Scene::new("terminating").await?;
    let _controller = scene.start();
    let mut web = set("web", 3);
    web["spec"]["template"]["spec"]["nodeName"] = json!("nowhere");
    web["spec"]["template"]["spec"]["terminationGracePeriodSeconds"] = json!(300);
    scene.create_set(web).await?;
    let counts = |replicas, terminating| {
        scene.status("web", move |it| {
            (it.replicas, it.terminating_replicas) == (replicas, terminating)
        })
    };
    counts(3, 0).await?;

    let first = scene.active("web").await?;
    let deleted = first.first().context("no Pod")?;
    scene.pods.delete(deleted, &Default::default()).await?;
    counts(3, 1).await?;
    scene.scale("web", 1).await?;
    counts(1, 3).await?;
    let forced = DeleteParams::default().grace_period(0);
    scene.pods.delete(deleted, &forced).await?;
    counts(1, 2).await?;
    scene
        .pods
        .delete_collection(&forced, &Default::default())
        .await?;
    counts(1, 0).await.map(drop)
}

/// A set of two with nothing left to do, and an empty request log.
async fn settle(scene: &Scene) -> Result<()> {
    scene.create_set(set("web", 2)).await?;
    scene.ready("web", 2).await?;
    await_events(scene, "SuccessfulCreate", 2).await?;
    scene.proxy.clear_requests();
    Ok(())
}

#[tokio::test]
async fn unchanged_status_is_not_written_even_after_a_restart() -> Result<()> {
    let scene = Scene::new("unchanged").await?;
    let first = scene.start();
    settle(&scene).await?;
    first.stop().await?;

    let controller = scene.start();
    let passes = || controller.counter("controller_runtime_reconcile_total", &[]);
    let started = || async { anyhow::Ok(scene.proxy.count(Verb::Watch, "pods") > 0) };
    eventually("the controller watches", started)
        .is(true)
        .await?;
    for round in 0..3 {
        let before = passes();
        let touch = json!({ "metadata": { "annotations": { "round": round.to_string() } } });
        scene.patch_set("web", touch).await?;
        eventually("a reconcile ends", || async { anyhow::Ok(passes()) })
            .satisfies(|now| *now > before)
            .await?;
    }
    controller.stop().await?;
    let mut writes = scene.proxy.requests();
    writes.retain(|request| request.verb.is_write());
    assert!(writes.is_empty(), "{writes:?}");
    Ok(())
}

#[tokio::test]
async fn settled_set_causes_no_request() -> Result<()> {
    let scene = Scene::new("silent").await?;
    let _controller = scene.start();
    settle(&scene).await?;

    // Another set's Pod takes seconds to become available, which is the first one's chance to stir.
    let mut marker = set("marker", 1);
    marker["spec"]["minReadySeconds"] = json!(3);
    scene.create_set(marker).await?;
    scene
        .status("marker", |it| it.available_replicas == 1)
        .await?;

    let for_marker = |request: &Request| {
        request
            .name
            .as_ref()
            .is_some_and(|it| it.starts_with("marker"))
    };
    let mut others = scene.proxy.requests();
    others.retain(|request| !for_marker(request) && request.verb != Verb::Watch);
    assert!(others.is_empty(), "{others:?}");
    Ok(())
}
