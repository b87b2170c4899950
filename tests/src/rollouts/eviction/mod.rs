//! Removing Pods by eviction.

mod budgets;
mod cluster_scoped;

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::policy::v1::PodDisruptionBudget;
use kube::{Api, api::Patch};
use serde_json::{Value, json};
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, SharedCluster, eventually, proxy::Verb};

use super::{Stage, deployment, flexible, rolling};
use crate::support::Scene;

const EVICTIONS: &str = "pods/eviction";

/// For the submodules. The tests in this file write a budget's status themselves.
static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(manifests::crd::<workloads::MyDeployment>())
        .crd(manifests::crd::<cluster_scoped::Squad>())
        .controllers(["disruption"])
});

fn evicting_deployment(replicas: i32) -> Value {
    let mut web = deployment(replicas, rolling(0, 1));
    web["metadata"]["annotations"] = json!({ "evict": "yes" });
    web
}

async fn evicting(replicas: i32) -> Result<Stage> {
    let web = evicting_deployment(replicas);
    Ok(Stage::start(flexible(), web).await?.0)
}

/// Unless `spec` has a selector, the budget covers every Pod in the namespace.
async fn create_budget(scene: &Scene, name: &str, spec: Value) -> Result<()> {
    let mut budget = json!({ "metadata": { "name": name }, "spec": { "selector": {} } });
    json_patch::merge(&mut budget["spec"], &spec);
    let budgets = Api::<PodDisruptionBudget>::namespaced(scene.client.clone(), &scene.namespace);
    budgets
        .create(&Default::default(), &serde_json::from_value(budget)?)
        .await?;
    Ok(())
}

/// The status code of each eviction that has been answered.
fn answers(scene: &Scene) -> Vec<u16> {
    let requests = scene.proxy.requests().into_iter();
    let evictions = requests.filter(|request| request.is(Verb::Create, EVICTIONS));
    evictions.filter_map(|request| request.status).collect()
}

#[tokio::test]
async fn budget_holds_an_eviction_up_with_growing_pauses_and_no_worker() -> Result<()> {
    let stage = evicting(2).await?;
    // No disruption controller runs, so the API server first answers 429 with `Retry-After: 10`.
    let budgets = Api::<PodDisruptionBudget>::namespaced(stage.client.clone(), &stage.namespace);
    create_budget(&stage, "web", json!({ "minAvailable": 1 })).await?;
    let allow = async |count: i32| {
        let status = json!({ "status": {
            "observedGeneration": 1, "disruptionsAllowed": count, "currentHealthy": 2, "desiredHealthy": 2 - count, "expectedPods": 2,
        } });
        budgets
            .patch_status("web", &Default::default(), &Patch::Merge(status))
            .await
    };
    let counted = |result| {
        stage
            .controller
            .counter("workload_evictions_total", &[("result", result)])
    };
    stage.set_image("v2").await?;
    let status = stage.reports(|_| true).await?;
    assert!(status.conditions.get("ReplicaFailure").is_none() && counted("blocked") > 0);

    allow(0).await?;
    let tries = || async { stage.another_pass().await.map(|_| counted("blocked")) };
    eventually("three refusals", tries)
        .satisfies(|count| *count >= 3)
        .await?;
    let warnings = eventually("the warning", || stage.events("web", "EvictionBlocked"));
    warnings
        .satisfies(|it| it.iter().any(|it| it.contains("disruption budget")))
        .await?;
    stage.runs("v1 v1").await?;

    allow(2).await?;
    stage.complete().await?;
    let events = eventually("the events", || stage.events("web", "SuccessfulEvict"));
    events.satisfies(|it| it.len() == 2).await?;
    assert_eq!(
        (counted("evicted"), stage.proxy.count(Verb::Delete, "pods")),
        (2, 0)
    );
    let sent = stage
        .proxy
        .requests()
        .into_iter()
        .filter(|it| it.is(Verb::Create, EVICTIONS));
    assert_eq!(
        sent.filter(|it| it.status == Some(429)).count() as u64,
        counted("blocked")
    );
    Ok(())
}

#[tokio::test]
async fn pauses_between_refused_evictions_grow_whatever_wakes_the_owner() -> Result<()> {
    let stage = evicting(1).await?;
    create_budget(&stage, "all", json!({ "minAvailable": 1 })).await?;
    stage.edit(json!({ "replicas": 0 })).await?;
    let times = || async {
        stage
            .annotate("event", Some(&fastrand::u64(..).to_string()))
            .await?;
        let sent = stage
            .proxy
            .requests()
            .into_iter()
            .filter(|it| it.is(Verb::Create, EVICTIONS));
        anyhow::Ok(sent.map(|it| it.time).collect::<Vec<_>>())
    };
    let times = eventually("three tries", times)
        .satisfies(|it| it.len() >= 3)
        .await?;
    let pauses = [times[1] - times[0], times[2] - times[1]];
    assert!(
        pauses[0] >= Duration::from_millis(750) && pauses[1] >= Duration::from_millis(1500),
        "{pauses:?}"
    );
    Ok(())
}

#[tokio::test]
async fn pod_that_became_protected_unseen_is_not_evicted() -> Result<()> {
    let stage = evicting(1).await?;
    stage.proxy.hold_watches("pods");
    stage.protect(&stage.pod_of("v1").await?).await?;
    stage.edit(json!({ "replicas": 0 })).await?;
    stage.another_pass().await?;
    assert_eq!(stage.proxy.count(Verb::Create, EVICTIONS), 0);
    stage.runs("v1").await
}

#[tokio::test]
async fn eviction_whose_reply_is_lost_removes_one_pod_and_is_counted() -> Result<()> {
    let stage = evicting(2).await?;
    stage.proxy.hold_watches("pods");
    let _lost = stage
        .proxy
        .on(Verb::Create, EVICTIONS)
        .once()
        .forward_then_answer(504);
    stage.edit(json!({ "replicas": 1 })).await?;
    stage.reports(|it| it.replicas == 1).await?;
    stage.another_pass().await?;
    stage.runs("v1").await?;
    assert_eq!(
        stage
            .controller
            .counter("workload_evictions_total", &[("result", "evicted")]),
        1
    );
    Ok(())
}

#[tokio::test]
async fn waiting_eviction_is_called_off_when_the_pod_that_was_to_stay_is_lost() -> Result<()> {
    let stage = evicting(3).await?;
    let staying = stage.pod_of("v1").await?;
    stage.protect(&staying).await?;
    stage.another_pass().await?;
    let first = stage
        .proxy
        .on(Verb::Create, EVICTIONS)
        .once()
        .forward_then_stall();
    stage.edit(json!({ "replicas": 1 })).await?;
    first.fired().await?;
    stage.pods.delete(&staying, &Default::default()).await?;
    // All owners share one watch of Pods, so once a later Pod is seen to be ready, the loss has been seen too.
    let mut witness = crate::support::set("witness", 1);
    witness["kind"] = "MyDeployment".into();
    stage.create(witness).await?;
    stage
        .shows(
            "get mydeployment witness -o jsonpath={.status.readyReplicas}",
            "1",
        )
        .await?;
    let last = stage.active("web").await?;
    first.release().await?;
    stage.another_pass().await?;
    assert_eq!(
        (stage.active("web").await?, answers(&stage).len()),
        (last, 1)
    );
    Ok(())
}
