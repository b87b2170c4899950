//! The events that tell what a set did.

use anyhow::Result;
use serde_json::json;

use super::{await_events, pod_on};
use crate::support::{Scene, pod, set};

#[tokio::test]
async fn adoption_and_release_have_events() -> Result<()> {
    let scene = Scene::new("claim-events").await?;
    scene.create_pod(pod("bare", "web")).await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    assert_eq!(
        await_events(&scene, "Adopted", 1).await?,
        ["Adopted pod: bare"]
    );

    let relabel = json!({ "metadata": { "labels": { "app": "debug" } } });
    scene.patch_pod("bare", relabel).await?;
    assert_eq!(
        await_events(&scene, "Released", 1).await?,
        ["Released pod: bare"]
    );
    Ok(())
}

#[tokio::test]
async fn ten_pods_have_an_event_each() -> Result<()> {
    let scene = Scene::new("ten-events").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 10)).await?;
    let pods = scene.ready("web", 10).await?;
    let created: Vec<_> = pods
        .iter()
        .map(|pod| format!("Created pod: {pod}"))
        .collect();
    assert_eq!(await_events(&scene, "SuccessfulCreate", 10).await?, created);

    scene.scale("web", 0).await?;
    let deleted: Vec<_> = pods
        .iter()
        .map(|pod| format!("Deleted pod: {pod} (rule: all)"))
        .collect();
    assert_eq!(await_events(&scene, "SuccessfulDelete", 10).await?, deleted);
    Ok(())
}

#[tokio::test]
async fn more_than_ten_share_a_summary_that_counts_the_rules() -> Result<()> {
    let scene = Scene::new("summary").await?;
    scene.create_pod(pod_on("node-1", "running")).await?;
    scene.create_pod(pod_on("nowhere", "pending")).await?;
    let mut web = set("web", 13);
    web["spec"]["template"]["spec"]["schedulerName"] = json!("absent");
    scene.create_set(web).await?;
    let _controller = scene.start();
    scene
        .status("web", |it| (it.replicas, it.ready_replicas) == (13, 1))
        .await?;
    let created = await_events(&scene, "SuccessfulCreate", 1).await?;
    assert!(
        created[0].starts_with("Created 11 pods: web-"),
        "{created:?}"
    );

    scene.scale("web", 1).await?;
    assert_eq!(
        await_events(&scene, "SuccessfulDelete", 1).await?,
        ["Deleted 12 pods (rules: phase 1, unscheduled 11)"]
    );
    Ok(())
}
