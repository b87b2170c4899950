//! An update in place through lost replies, crashes, a lost node, protection and a disruption budget.

use anyhow::{Context, Result};
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use workload_sdk_testkit::{
    PodBehavior, eventually,
    proxy::{Request, Verb},
};

use super::{
    fixtures::in_place,
    in_place::{assert_traffic_is_withdrawn, fewest_ready},
};
use crate::{
    keyed::workload::Workload,
    rollouts::{flexible, template},
    support::History,
};

fn begins_an_update(request: &Request) -> bool {
    request.json()["metadata"]["labels"].is_object()
}

/// Protects the Pod that the last request of some sort was for, and returns its name.
async fn protect_pod_of(set: &Workload, is_of_the_sort: fn(&Request) -> bool) -> Result<String> {
    let request = set.proxy.requests().into_iter().rfind(is_of_the_sort);
    let name = request.and_then(|it| it.name).context("no such request")?;
    set.patch_pod(
        &name,
        json!({ "metadata": { "labels": { "busy": "yes" } } }),
    )
    .await?;
    Ok(name)
}

#[tokio::test]
async fn crash_after_each_write_keeps_the_pods_and_the_limit() -> Result<()> {
    let mut set = Workload::rolling("MyStatefulSet", in_place()).await?;
    let (first, history) = (set.identities().await?, History::from_now(&set).await?);
    let mut rule = set
        .proxy
        .on(Verb::Patch, "pods")
        .once()
        .forward_then_stall();
    set.set_image("v2").await?;
    for resource in ["pods/status", "pods", "pods/status", "pods"] {
        rule.fired().await?;
        set.controller = None;
        rule = set
            .proxy
            .on(Verb::Patch, resource)
            .once()
            .forward_then_stall();
        set.restart_controller();
    }
    drop(rule);
    set.is_at("RolledOut").await?;
    set.has("v2 v2 v2 v2").await?;
    assert_eq!(set.identities().await?, first);
    let states = history.states(&set).await?;
    assert_eq!(fewest_ready(&states), 3);
    assert_traffic_is_withdrawn(&states);
    Ok(())
}

#[tokio::test]
async fn stand_in_of_a_canary_goes_although_the_set_has_grown_meanwhile() -> Result<()> {
    let rolling = json!({ "podUpdatePolicy": "InPlaceIfPossible", "maxSurge": 1, "maxUnavailable": 0, "steps": [{ "replicas": 1 }] });
    let set = Workload::rolling("MyDeployment", rolling).await?;
    let restart = set
        .proxy
        .on(Verb::Patch, "pods")
        .when(|it| it.json()["spec"].is_object())
        .answer(500);
    set.set_image("v2").await?;
    restart.fired().await?;
    set.edit(json!({ "replicas": 6 })).await?;
    set.reports(|status| status["replicas"].as_i64() >= Some(6))
        .await?;
    drop(restart);
    set.has("v1 v1 v1 v1 v1 v2").await
}

#[tokio::test]
async fn unanswered_update_holds_its_place_and_cannot_commit_once_it_is_unwanted() -> Result<()> {
    let set = Workload::rolling("MyDeployment", in_place()).await?;
    let late = set
        .proxy
        .on(Verb::Patch, "pods")
        .when(begins_an_update)
        .answer_then_forward(504);
    set.set_image("v2").await?;
    late.fired_times(3).await?;
    let requests = set.proxy.requests();
    let mut targets = Vec::from_iter(
        requests
            .iter()
            .filter(|it| it.is(Verb::Patch, "pods") && begins_an_update(it))
            .map(|it| &it.name),
    );
    targets.dedup();
    assert_eq!(targets.len(), 1);

    set.set_image("v1").await?;
    let is_cancelled = || async {
        anyhow::Ok(set.own_pods().await?.iter().any(|pod| {
            pod.annotations()
                .contains_key("workload-sdk/removal-cancelled")
        }))
    };
    eventually("the update is called off", is_cancelled)
        .is(true)
        .await?;
    late.release().await?;
    assert_eq!(set.another_pass().await?["updatedReplicas"], 4);
    set.has("v1 v1 v1 v1").await
}

#[tokio::test]
async fn update_is_not_over_while_the_old_container_runs() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", in_place()).await?;
    let image_change = set
        .proxy
        .on(Verb::Patch, "pods")
        .when(|it| it.json()["spec"].is_object())
        .once()
        .stall();
    set.set_image("v2").await?;
    image_change.fired().await?;
    set.cluster
        .nodes()
        .set_pod(&set.namespace, "web-3", PodBehavior::Manual);
    image_change.release().await?;
    // A real kubelet reports this before it has stopped the container.
    let seen =
        json!({ "status": { "observedGeneration": set.pod_of(3).await?.metadata.generation } });
    set.pods
        .patch_status("web-3", &Default::default(), &Patch::Merge(seen))
        .await?;
    assert_eq!(set.another_pass().await?["availableReplicas"], 3);
    set.runs("0:v1 1:v1 2:v1 3:v2?").await?;

    set.cluster
        .nodes()
        .set_pod(&set.namespace, "web-3", PodBehavior::Ready);
    set.runs("0:v2 1:v2 2:v2 3:v2").await
}

#[tokio::test]
async fn pod_that_becomes_protected_gets_its_traffic_back_and_is_not_restarted() -> Result<()> {
    let set = Workload::without_controller("MyDeployment").await?;
    let _running = set.run(flexible());
    set.create_rolling(in_place()).await?;
    let withdrawal = set
        .proxy
        .on(Verb::Patch, "pods/status")
        .once()
        .forward_then_stall();
    set.set_image("v2").await?;
    withdrawal.fired().await?;
    set.has("v1 v1 v1 v1?").await?;
    let name = protect_pod_of(&set, |it| it.is(Verb::Patch, "pods/status")).await?;
    withdrawal.release().await?;
    set.has("v1 v1 v1 v1").await?;

    set.patch_pod(&name, json!({ "metadata": { "labels": { "busy": null } } }))
        .await?;
    set.has("v2 v2 v2 v2").await
}

#[tokio::test]
async fn refused_resize_of_a_protected_pod_is_not_repeated_and_the_pod_is_replaced_later()
-> Result<()> {
    let set = Workload::without_controller("MyDeployment").await?;
    let _running = set.run(flexible());
    set.create_rolling(in_place()).await?;
    let update = set
        .proxy
        .on(Verb::Patch, "pods")
        .when(begins_an_update)
        .once()
        .forward_then_stall();
    // No resize may give a Pod its first request, since that changes its class of service.
    let mut sized = template("v1");
    sized["spec"]["containers"][0]["resources"] = json!({ "requests": { "cpu": "1" } });
    set.edit(json!({ "template": sized })).await?;
    update.fired().await?;
    let name = protect_pod_of(&set, |it| {
        it.is(Verb::Patch, "pods") && begins_an_update(it)
    })
    .await?;
    update.release().await?;
    let refusals = || async {
        let mut requests = set.proxy.requests();
        requests.retain(|it| it.is(Verb::Patch, "pods/resize") && it.name.as_ref() == Some(&name));
        anyhow::Ok(requests.iter().filter(|it| it.status == Some(422)).count())
    };
    eventually("the resize is refused", refusals)
        .satisfies(|count| *count > 0)
        .await?;

    // Each lost Pod causes further passes.
    for other in set
        .own_pods()
        .await?
        .iter()
        .filter(|pod| pod.name_any() != name)
    {
        set.kubectl(&format!(
            "delete pod {} --ignore-not-found",
            other.name_any()
        ))
        .await?;
    }
    let pods = || async { anyhow::Ok(set.own_pods().await?.len()) };
    eventually("they are replaced", pods)
        .satisfies(|count| *count >= 4)
        .await?;
    assert_eq!(refusals().await?, 1);

    set.patch_pod(&name, json!({ "metadata": { "labels": { "busy": null } } }))
        .await?;
    set.complete().await?;
    assert!(
        set.pods
            .get_opt(&name)
            .await?
            .is_none_or(|pod| pod.metadata.deletion_timestamp.is_some())
    );
    Ok(())
}

#[tokio::test]
async fn restart_waits_for_a_disruption_budget_if_pods_are_evicted() -> Result<()> {
    let set = Workload::without_controller("MyDeployment").await?;
    let _running = set.run(flexible());
    set.create_rolling(in_place()).await?;
    set.kubectl("annotate mydeploy web evict=yes").await?;
    // No disruption controller runs here, so the budget allows what its status says.
    set.kubectl("create pdb web --selector=app=web --min-available=4")
        .await?;
    set.kubectl(
        r#"patch pdb web --subresource=status --type=merge -p {"status":{"observedGeneration":1}}"#,
    )
    .await?;
    let first = set.identities().await?;
    set.set_image("v2").await?;
    set.is_at("EvictionBlocked").await?;
    set.has("v1 v1 v1 v1").await?;

    set.kubectl("delete pdb web").await?;
    set.has("v2 v2 v2 v2").await?;
    assert_eq!(set.identities().await?, first);
    Ok(())
}
