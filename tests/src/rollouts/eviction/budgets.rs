//! Evictions against budgets that the real disruption controller keeps.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{CLUSTER, EVICTIONS, answers, create_budget, evicting_deployment};
use crate::{
    rollouts::{Stage, flexible, template},
    support::Scene,
};

/// Well below the two minutes for which a failed eviction holds its share of a budget.
const PROMPTLY: Duration = Duration::from_secs(60);

async fn stage() -> Result<Stage> {
    let scene = Scene::on(CLUSTER.get().await?, "budget").await?;
    Ok(Stage::on(scene, flexible()))
}

/// Returns once the budget `web`, with this `spec`, has counted all Pods as healthy.
async fn under_budget(replicas: i32, spec: Value) -> Result<Stage> {
    let stage = stage().await?;
    stage.create(evicting_deployment(replicas)).await?;
    stage.complete().await?;
    create_budget(&stage, "web", spec).await?;
    counts_healthy(&stage, "web", replicas).await?;
    Ok(stage)
}

async fn counts_healthy(stage: &Stage, budget: &str, count: i32) -> Result<()> {
    let path = "{.status.observedGeneration}:{.status.currentHealthy}";
    let line = format!("get pdb {budget} -o jsonpath={path}");
    stage.shows(&line, &format!("1:{count}")).await
}

async fn promptly_has(stage: &Stage, count: usize) -> Result<Vec<String>> {
    let pods = eventually("the Pods", || stage.active("web")).within(PROMPTLY);
    Ok(pods.satisfies(|names| names.len() == count).await?)
}

/// Scales from two Pods to one, and patches the victim while its eviction is on its way.
async fn change_victim_in_flight(stage: &Stage, patch: Value) -> Result<String> {
    let stalled = stage.proxy.on(Verb::Create, EVICTIONS).once().stall();
    stage.edit(json!({ "replicas": 1 })).await?;
    stalled.fired().await?;
    let mut requests = stage.proxy.requests().into_iter();
    let eviction = requests.find(|request| request.is(Verb::Create, EVICTIONS));
    let victim = eviction.and_then(|it| it.name).context("no victim")?;
    stage.patch_pod(&victim, patch).await?;
    stalled.release().await?;
    Ok(victim)
}

#[tokio::test]
async fn victim_that_became_protected_unseen_costs_no_budget() -> Result<()> {
    let stage = under_budget(2, json!({ "minAvailable": 1 })).await?;
    stage.proxy.hold_watches("pods");
    for pod in stage.active("web").await? {
        stage.protect(&pod).await?;
    }
    stage.edit(json!({ "replicas": 1 })).await?;
    stage.another_pass().await?;
    let path = "{.status.disruptionsAllowed}{.status.disruptedPods}";
    let budget = format!("get pdb web -o jsonpath={path}");
    assert_eq!(stage.kubectl(&budget).await?, "1");
    stage.runs("v1 v1").await
}

#[tokio::test]
async fn victim_that_changes_in_flight_goes_on_the_budget_that_it_has_spent() -> Result<()> {
    let stage = under_budget(2, json!({ "minAvailable": 1 })).await?;
    let note = json!({ "metadata": { "annotations": { "note": "harmless" } } });
    let victim = change_victim_in_flight(&stage, note).await?;
    assert_ne!(promptly_has(&stage, 1).await?, [victim]);
    assert_eq!(answers(&stage), [409, 429]);
    Ok(())
}

#[tokio::test]
async fn victim_that_becomes_protected_in_flight_stays() -> Result<()> {
    let stage = under_budget(2, json!({ "minAvailable": 0 })).await?;
    let busy = json!({ "metadata": { "labels": { "busy": "yes" } } });
    let victim = change_victim_in_flight(&stage, busy).await?;
    assert_eq!(promptly_has(&stage, 1).await?, [victim]);
    Ok(())
}

#[tokio::test]
async fn victim_that_comes_under_a_budget_in_flight_is_held_up_by_it() -> Result<()> {
    let selector = json!({ "matchLabels": { "role": "primary" } });
    let stage = stage().await?;
    stage.create(evicting_deployment(2)).await?;
    stage.complete().await?;
    let spec = json!({ "minAvailable": 1, "selector": selector });
    create_budget(&stage, "primary", spec).await?;
    let promoted = json!({ "metadata": { "labels": { "role": "primary" } } });
    change_victim_in_flight(&stage, promoted).await?;
    let refusals = eventually("the refusal", || stage.events("web", "EvictionBlocked"));
    refusals.satisfies(|events| !events.is_empty()).await?;
    assert_eq!(stage.proxy.count(Verb::Delete, "pods"), 0);
    stage.runs("v1 v1").await
}

#[tokio::test]
async fn evictions_of_owners_that_share_a_budget_never_overlap() -> Result<()> {
    let stage = stage().await?;
    let owners = ["a", "b"];
    for name in owners {
        let mut owner = evicting_deployment(24);
        owner["metadata"]["name"] = name.into();
        owner["spec"]["selector"]["matchLabels"]["app"] = name.into();
        owner["spec"]["template"]["metadata"]["labels"]["app"] = name.into();
        stage.create(owner).await?;
    }
    create_budget(&stage, "all", json!({ "minAvailable": 0 })).await?;
    counts_healthy(&stage, "all", 48).await?;
    stage
        .kubectl("scale mydeployment --all --replicas=0")
        .await?;
    let answered = || async {
        let requests = stage.proxy.requests().into_iter();
        let evictions = requests.filter(|request| request.is(Verb::Create, EVICTIONS));
        let under_way = evictions.filter(|request| request.status.is_none());
        assert!(under_way.count() <= 1);
        anyhow::Ok(answers(&stage))
    };
    let codes = eventually("the answers", answered).satisfies(|codes| codes.len() >= 48);
    assert_eq!(codes.await?, [201; 48]);
    Ok(())
}

#[tokio::test]
async fn budget_that_cannot_count_zero_replicas_is_a_failure_until_it_is_mended() -> Result<()> {
    let stage = under_budget(2, json!({ "maxUnavailable": 1 })).await?;
    stage.edit(json!({ "replicas": 0 })).await?;
    let status = stage
        .reports(|status| status.conditions.get("ReplicaFailure").is_some())
        .await?;
    let failure = status.conditions.get("ReplicaFailure").unwrap();
    assert_eq!(failure.reason(), "FailedEvict");
    for words in ["budget web", "0 replicas", "minAvailable"] {
        assert!(failure.message().contains(words), "{failure:?}");
    }

    let mended = json!({ "spec": { "maxUnavailable": null, "minAvailable": 0 } });
    let patch = format!("patch pdb web --type=merge -p {mended}");
    stage.kubectl(&patch).await?;
    stage.runs("").await?;
    stage
        .reports(|status| status.conditions.get("ReplicaFailure").is_none())
        .await?;
    Ok(())
}

#[tokio::test]
async fn budget_that_does_its_job_is_no_failure_however_long() -> Result<()> {
    let stage = under_budget(2, json!({ "minAvailable": 2 })).await?;
    stage.edit(json!({ "replicas": 1 })).await?;
    let answered = eventually("the answers", || async { anyhow::Ok(answers(&stage)) });
    answered.satisfies(|codes| codes.len() >= 4).await?;
    let status = stage.another_pass().await?;
    assert!(status.conditions.get("ReplicaFailure").is_none());
    stage.runs("v1 v1").await
}

#[tokio::test]
async fn corrected_template_replaces_unready_pods_whatever_their_budgets_say() -> Result<()> {
    for budgets in [&["web"][..], &["web", "second"]] {
        let stage = stage().await?;
        let mut web = evicting_deployment(3);
        web["spec"]["template"] = template("broken");
        stage.create(web).await?;
        let phases = "get pods -o jsonpath={.items[*].status.phase}";
        stage.shows(phases, "Running Running Running").await?;
        for name in budgets {
            create_budget(&stage, name, json!({ "minAvailable": 2 })).await?;
            counts_healthy(&stage, name, 0).await?;
        }
        stage.set_image("v2").await?;
        stage.runs("v2 v2 v2").await?;
    }
    Ok(())
}

#[tokio::test]
async fn unready_victim_that_turns_ready_before_its_delete_arrives_stays() -> Result<()> {
    let stage = stage().await?;
    let mut web = evicting_deployment(1);
    web["spec"]["template"] = template("broken");
    stage.create(web).await?;
    let phases = "get pods -o jsonpath={.items[*].status.phase}";
    stage.shows(phases, "Running").await?;
    create_budget(&stage, "web", json!({ "minAvailable": 1 })).await?;

    let stalled = stage.proxy.on(Verb::Delete, "pods").stall();
    stage.edit(json!({ "replicas": 0 })).await?;
    stalled.fired().await?;
    let behavior = json!({ PodBehavior::KEY: "ready" });
    let recovered = json!({ "metadata": { "annotations": behavior } });
    let pod = stage.pod_of("broken").await?;
    stage.patch_pod(&pod, recovered).await?;
    counts_healthy(&stage, "web", 1).await?;
    stalled.release().await?;
    let refusals = eventually("the refusal", || stage.events("web", "EvictionBlocked"));
    refusals.satisfies(|events| !events.is_empty()).await?;
    stage.runs("broken").await
}

#[tokio::test]
async fn unready_victim_that_becomes_protected_while_its_removal_is_on_the_way_stays() -> Result<()>
{
    let stage = stage().await?;
    let mut web = evicting_deployment(1);
    web["spec"]["template"] = template("broken");
    stage.create(web).await?;
    let phases = "get pods -o jsonpath={.items[*].status.phase}";
    stage.shows(phases, "Running").await?;
    let lenient = json!({ "minAvailable": 1, "unhealthyPodEvictionPolicy": "AlwaysAllow" });
    create_budget(&stage, "web", lenient).await?;

    let stalled = stage.proxy.on(Verb::Delete, "pods").stall();
    stage.edit(json!({ "replicas": 0 })).await?;
    stalled.fired().await?;
    stage.protect(&stage.pod_of("broken").await?).await?;
    stalled.release().await?;
    stage.another_pass().await?;
    stage.runs("broken").await
}
