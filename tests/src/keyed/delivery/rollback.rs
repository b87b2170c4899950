//! Going back: by itself after a failure, and by `or_stored`. And the condition `RolledOut`.

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, proxy::Verb};

use super::fixtures::{KINDS, assert_has};
use crate::{
    keyed::workload::{Workload, condition},
    resource::argocd::shipped_health,
    rollouts::{flexible, template},
};

/// The deadline is set only with the broken image, so that no slow start can miss it.
async fn break_release(set: &Workload) -> Result<()> {
    let mut spec = set.strategy(json!({ "rollbackOnFailure": true, "progressDeadlineSeconds": 4 }));
    spec["template"] = template("broken");
    spec["revisionHistoryLimit"] = 0.into();
    set.edit(spec).await?;
    set.reports(|status| {
        status["failedRevision"].is_string() && condition(status, "Reconciling").is_null()
    })
    .await
    .map(drop)
}

#[tokio::test]
async fn missed_deadline_returns_every_replica_and_leaves_the_spec_alone() -> Result<()> {
    let check = async |kind, policy| {
        let mut set = Workload::rolling(kind, json!({ "podUpdatePolicy": policy })).await?;
        let first = set.identities().await?;
        break_release(&set).await?;
        set.has("v1 v1 v1 v1").await?;
        assert!(
            policy == "Recreate" || set.identities().await? == first,
            "{kind}"
        );
        let object = set.api.get("web").await?;
        assert_eq!(object.metadata.generation, Some(2));
        assert_eq!(shipped_health(&json!(object))?, "Degraded");
        let status = &object.data["status"];
        assert_eq!(status["updateRevision"], status["currentRevision"]);
        assert_eq!(condition(status, "RolledOut")["status"], "False");
        let failed = status["failedRevision"].as_str().unwrap_or_default();
        assert_has(
            &condition(status, "Stalled")["message"].to_string(),
            &format!("the revision {failed} has failed, and is rolled back"),
        );
        assert_has(
            &set.rollout_error("status @").await?,
            "no progress within its deadline",
        );
        assert_has(
            &set.rollout("undo @").await?,
            "it has rolled back by itself",
        );

        set.restart_controller();
        let settled = set.identities().await?;
        assert_eq!(set.another_pass().await?["failedRevision"], failed);
        assert_eq!(set.identities().await?, settled);

        let mut spec = set.strategy(json!({ "progressDeadlineSeconds": null }));
        spec["template"] = template("v2");
        set.edit(spec).await?;
        let status = set.is_at("RolledOut").await?;
        assert!(status["failedRevision"].is_null() && condition(&status, "Stalled").is_null());
        set.has("v2 v2 v2 v2").await
    };
    let policies = ["Recreate", "InPlaceIfPossible"];
    try_join_all(
        KINDS
            .into_iter()
            .flat_map(|kind| policies.map(|policy| check(kind, policy))),
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn helm_sees_the_failure_and_the_rollback_goes_on() -> Result<()> {
    let set = Workload::new("MyDeployment").await?;
    let helm = set
        .helm_upgrade("web", &set.manifest(&json!({ "replicas": 2 }))?)
        .await?;
    assert!(helm.wait().await?.success(), "{}", helm.stderr());
    let mut spec = set.strategy(json!({ "rollbackOnFailure": true, "progressDeadlineSeconds": 2 }));
    (spec["replicas"], spec["template"]) = (2.into(), template("broken"));
    let helm = set.helm_upgrade("web", &set.manifest(&spec)?).await?;
    assert!(!helm.wait().await?.success());
    set.reports(|status| status["failedRevision"].is_string())
        .await?;
    set.has("v1 v1").await
}

#[tokio::test]
async fn rollback_waits_until_it_is_stored_and_survives_a_lost_reply() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({})).await?;
    let failures = || {
        set.proxy
            .on(Verb::Patch, "controllerrevisions")
            .when(|it| it.json().to_string().contains("backTo"))
    };
    let refusal = failures().answer(500);
    let _lost = failures().once().forward_then_answer(504);
    let lift = async {
        refusal.fired_times(3).await?;
        set.runs("0:v1 1:v1 2:v1 3:broken?").await?;
        refusal.release().await?;
        anyhow::Ok(())
    };
    tokio::try_join!(break_release(&set), lift)?;
    set.runs("0:v1 1:v1 2:v1 3:v1").await
}

#[tokio::test]
async fn or_stored_gives_way_to_the_next_template() -> Result<()> {
    let set = Workload::without_controller("MyDeployment").await?;
    let _running = set.run(flexible());
    set.create_rolling(json!({})).await?;
    set.set_image("v2").await?;
    set.is_at("RolledOut").await?;
    set.kubectl("annotate mydeploy web back-to=1").await?;
    assert!(set.is_at("Undone").await?["undoneRevision"].is_string());
    set.has("v1 v1 v1 v1").await?;

    set.edit(json!({ "template": template("v3"), "revisionHistoryLimit": 0 }))
        .await?;
    set.is_at("RolledOut").await?;
    set.another_pass().await?;
    set.is_at("RolledOut").await?;
    set.has("v3 v3 v3 v3").await
}

#[tokio::test]
async fn kubectl_can_wait_until_a_generation_is_fully_out() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({ "partition": 3 })).await?;
    let is_out = async || {
        set.kubectl("wait --for=condition=RolledOut mysts/web --timeout=0")
            .await
            .is_ok()
    };
    assert!(is_out().await);
    set.set_image("broken").await?;
    assert!(!is_out().await);
    set.runs("0:v1 1:v1 2:v1 3:broken?").await?;
    assert!(!is_out().await);
    set.set_image("v2").await?;
    set.is_at("HeldBack").await?;
    assert!(!is_out().await);
    assert_has(
        &set.rollout("status @").await?,
        "as far as it may be: 3 of 4 replicas stay outdated",
    );

    set.edit(set.strategy(json!({ "partition": 0 }))).await?;
    set.kubectl("wait --for=condition=RolledOut mysts/web --timeout=120s")
        .await?;
    assert!(
        set.own_pods()
            .await?
            .iter()
            .all(|pod| crate::keyed::image(pod) == "v2")
    );
    Ok(())
}

#[tokio::test]
async fn release_that_keeps_crashing_or_began_with_no_replicas_is_rolled_back() -> Result<()> {
    let rolls_back = json!({ "rollbackOnFailure": true, "progressDeadlineSeconds": 8, "steps": [{ "replicas": 1, "pauseSeconds": 3600 }] });
    let set = Workload::rolling("MyStatefulSet", json!({ "steps": rolls_back["steps"] })).await?;
    set.set_image("v2").await?;
    set.is_at("StepPausing").await?;
    set.edit(set.strategy(rolls_back)).await?;
    let crash_loop = async {
        for (behavior, seconds) in [(PodBehavior::Unready, 2), (PodBehavior::Ready, 1)]
            .into_iter()
            .cycle()
        {
            set.cluster
                .nodes()
                .set_pod(&set.namespace, "web-3", behavior);
            tokio::time::sleep(std::time::Duration::from_secs(seconds)).await;
        }
    };
    tokio::select! {
        () = crash_loop => {}
        failed = set.is_at("ProgressDeadlineExceeded") => drop(failed?),
    }
    set.cluster
        .nodes()
        .set_pod(&set.namespace, "web-3", PodBehavior::Ready);
    set.has("v1 v1 v1 v1").await?;

    let set = Workload::rolling("MyDeployment", json!({})).await?;
    let mut spec = set.strategy(json!({ "rollbackOnFailure": true, "progressDeadlineSeconds": 4 }));
    (spec["replicas"], spec["template"]) = (0.into(), template("broken"));
    set.edit(spec).await?;
    set.is_at("RolledOut").await?;
    set.edit(json!({ "replicas": 2 })).await?;
    set.has("v1 v1").await
}

#[tokio::test]
async fn canary_is_not_rolled_back_for_an_old_pod() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({ "partition": 3 })).await?;
    set.set_image("v2").await?;
    set.is_at("HeldBack").await?;
    set.edit(set.strategy(json!({ "rollbackOnFailure": true, "progressDeadlineSeconds": 1 })))
        .await?;
    set.cluster
        .nodes()
        .set_pod(&set.namespace, "web-0", PodBehavior::Unready);
    let waiting = set
        .reports(|status| condition(status, "Progressing")["reason"] == "WaitingForOthers")
        .await?;
    let since: Timestamp =
        serde_json::from_value(condition(&waiting, "Progressing")["lastUpdateTime"].clone())?;
    while Timestamp::now().duration_since(since).as_secs() < 4 {
        assert!(set.another_pass().await?["failedRevision"].is_null());
    }
    set.runs("0:v1? 1:v1 2:v1 3:v2").await
}
