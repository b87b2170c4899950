//! The counts and conditions of a rollout.

use anyhow::Result;
use serde_json::json;
use workload_sdk::{PodView, State, ranking, rollout::RolloutStatus};
use workload_sdk_testkit::PodBehavior;

use super::{Stage, deployment, example, rolling};
use crate::support::{Cx, Scene, Set, claiming, report, set};

fn condition(status: &RolloutStatus, type_: &str) -> String {
    let condition = status.conditions.get(type_);
    condition
        .map(|it| format!("{} {}", it.status(), it.reason()))
        .unwrap_or_default()
}

#[tokio::test]
async fn conditions_follow_a_rollout_through_its_deadline_and_a_pause() -> Result<()> {
    let (stage, _) = Stage::start(example(), deployment(2, rolling(1, 0))).await?;
    let progressing = async |expected| {
        stage
            .reports(|it| condition(it, "Progressing") == expected)
            .await
    };
    let status = progressing("True NewReplicaSetAvailable").await?;
    assert_eq!(
        condition(&status, "Available"),
        "True MinimumReplicasAvailable"
    );

    stage.edit(json!({ "paused": true })).await?;
    let status = progressing("Unknown DeploymentPaused").await?;
    assert_eq!(
        status
            .conditions
            .get("Progressing")
            .and_then(|it| it.observed_generation()),
        Some(2)
    );

    // Nothing but a timer can bring this about.
    stage.set_image("broken").await?;
    stage
        .edit(json!({ "paused": false, "progressDeadlineSeconds": 2 }))
        .await?;
    let status = progressing("False ProgressDeadlineExceeded").await?;
    let counts = [
        status.replicas,
        status.updated_replicas,
        status.available_replicas,
    ];
    assert_eq!(counts, [3, 1, 2]);
    assert_ne!(status.current_revision, status.update_revision);

    assert_eq!(
        condition(&status, "Stalled"),
        "True ProgressDeadlineExceeded"
    );

    stage.edit(json!({ "replicas": 3 })).await?;
    stage.runs("broken v1 v1 v1").await?;
    let (nodes, old) = (stage.cluster.nodes(), stage.pod_of("v1").await?);
    nodes.set_pod(&stage.namespace, &old, PodBehavior::Unready);
    let status = stage.reports(|it| it.unavailable_replicas == 2).await?;
    assert_eq!(
        condition(&status, "Available"),
        "False MinimumReplicasUnavailable"
    );
    stage.set_image("v2").await?;
    let status = progressing("True NewReplicaSetAvailable").await?;
    assert_eq!(condition(&status, "Stalled"), "");

    let gauges = stage.controller.registry.gather();
    let desired = gauges
        .iter()
        .find(|it| it.name() == "workload_replicas_desired");
    let values = desired
        .iter()
        .flat_map(|it| it.get_metric())
        .map(|it| it.get_gauge().get_value());
    assert_eq!(values.sum::<f64>(), 3.0);
    Ok(())
}

#[tokio::test]
async fn old_pod_stays_until_the_new_one_has_been_ready_for_long_enough() -> Result<()> {
    let (stage, _) = Stage::start(example(), deployment(1, rolling(1, 0))).await?;
    let old = stage.pod_of("v1").await?;
    let long_ago =
        json!({ "type": "Ready", "status": "True", "lastTransitionTime": "2020-01-01T00:00:00Z" });
    stage
        .cluster
        .nodes()
        .set_pod(&stage.namespace, &old, PodBehavior::Manual);
    let patch = kube::api::Patch::Merge(json!({ "status": { "conditions": [long_ago] } }));
    stage
        .pods
        .patch_status(&old, &Default::default(), &patch)
        .await?;
    stage.edit(json!({ "minReadySeconds": 599 })).await?;
    stage.reports(|it| it.available_replicas == 1).await?;
    stage.set_image("v2").await?;
    stage
        .reports(|it| (it.ready_replicas, it.available_replicas) == (2, 1))
        .await?;
    stage.another_pass().await?;
    stage.runs("v1 v2").await?;
    stage.edit(json!({ "minReadySeconds": 5 })).await?;
    stage.runs("v2").await
}

#[tokio::test]
async fn status_counts_by_the_same_classification_as_scaling() -> Result<()> {
    let scene = Scene::new("classified").await?;
    let reconcile = |set: Set, cx: Cx| async move {
        let mut pods = cx
            .claim::<PodView>()
            .await?
            .classified_by(|pod| match pod.label("spent") {
                Some(_) => State::Succeeded,
                None => pod.state(),
            });
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &ranking::stock())
            .await;
        report(&set, &cx, &pods, scaled).await
    };
    let _controller =
        scene.run(workload_sdk::Manager::new("shape").controller(claiming(reconcile)));
    scene.create_set(set("web", 1)).await?;
    let first = scene.ready("web", 1).await?;
    scene
        .patch_pod(
            &first[0],
            json!({ "metadata": { "labels": { "spent": "yes" } } }),
        )
        .await?;
    scene.proxy.force_relist("pods").await?;
    scene.scale("web", 2).await?;
    scene
        .status("web", |it| (it.replicas, it.ready_replicas) == (2, 2))
        .await?;
    assert_eq!(scene.active("web").await?.len(), 3);
    Ok(())
}
