//! Canary steps, and an author's check of them.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use futures::future::try_join_all;
use serde_json::{Value, json};
use workload_sdk::{
    Action, Context, Controller, Manager, PodView, Selector, ranking,
    rollout::{Revision, StepCheck},
};
use workload_sdk_testkit::{
    PodBehavior,
    proxy::{Request, Verb},
};
use workloads::MyDeployment;

use super::fixtures::{KINDS, assert_has};
use crate::keyed::{
    NodePool, daemon_set,
    workload::{Workload, condition},
};

const AWAITS_PROMOTION: &str = "StepAwaitsPromotion";

fn two_gates() -> Value {
    json!({ "steps": [{ "replicas": "25%" }, { "replicas": 3 }] })
}

#[tokio::test]
async fn each_step_waits_to_be_promoted_and_survives_a_restart() -> Result<()> {
    let check = async |kind| {
        let mut set = Workload::rolling(kind, two_gates()).await?;
        set.set_image("v2").await?;
        assert_eq!(set.is_at(AWAITS_PROMOTION).await?["step"], 1);
        set.has("v1 v1 v1 v2").await?;
        assert_has(&set.rollout("promote @").await?, "promoted past step 1");
        set.has("v1 v2 v2 v2").await?;

        set.restart_controller();
        set.another_pass().await?;
        assert_eq!(set.is_at(AWAITS_PROMOTION).await?["step"], 2);
        set.has("v1 v2 v2 v2").await?;
        set.rollout("promote @").await?;
        set.rollout("status @").await?;
        set.has("v2 v2 v2 v2").await
    };
    try_join_all(KINDS.map(check)).await.map(drop)
}

#[tokio::test]
async fn new_template_starts_again_and_the_current_one_skips_the_steps() -> Result<()> {
    let set = Workload::rolling("MyDeployment", two_gates()).await?;
    set.set_image("v2").await?;
    set.rollout("promote @").await?;
    set.has("v1 v2 v2 v2").await?;
    set.set_image("v3").await?;
    assert_eq!(set.is_at(AWAITS_PROMOTION).await?["step"], 1);
    set.has("v1 v1 v1 v3").await?;
    // The earlier promotion of this revision is spent.
    set.set_image("v2").await?;
    assert_eq!(set.is_at(AWAITS_PROMOTION).await?["step"], 1);
    set.has("v1 v1 v1 v2").await?;

    set.set_image("v1").await?;
    assert!(set.is_at("RolledOut").await?["step"].is_null());
    set.has("v1 v1 v1 v1").await?;
    set.set_image("v2").await?;
    set.rollout("promote @ --full").await?;
    set.has("v2 v2 v2 v2").await
}

#[tokio::test]
async fn corrected_template_repairs_keys_that_an_earlier_canary_has_left() -> Result<()> {
    let check = async |policy| {
        let mut steps = two_gates();
        steps["podUpdatePolicy"] = json!(policy);
        let set = Workload::rolling("MyStatefulSet", steps).await?;
        set.set_image("v2").await?;
        set.rollout("promote @").await?;
        set.runs("0:v1 1:v2 2:v2 3:v2").await?;
        set.patch_pod(
            "web-1",
            json!({ "metadata": { "annotations": { PodBehavior::KEY: "unready" } } }),
        )
        .await?;
        set.runs("0:v1 1:v2? 2:v2 3:v2").await?;
        set.set_image("v3").await?;
        set.runs("0:v1 1:v1 2:v1 3:v3").await
    };
    try_join_all(["Recreate", "InPlaceIfPossible"].map(check))
        .await
        .map(drop)
}

#[tokio::test]
async fn new_keys_and_a_lost_canary_leave_a_step_where_it_is() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", json!({ "steps": [{ "replicas": 1 }] })).await?;
    set.set_image("v2").await?;
    set.is_at(AWAITS_PROMOTION).await?;
    set.edit(json!({ "replicas": 5 })).await?;
    set.runs("0:v1 1:v1 2:v1 3:v2 4:v1").await?;
    let canary = set.pod_of(3).await?;
    set.kubectl("delete pod web-3 --wait=false").await?;
    set.edit(json!({ "replicas": 6 })).await?;
    set.outlives(&canary).await?;
    set.runs("0:v1 1:v1 2:v1 3:v2 4:v1 5:v1").await?;
    set.edit(json!({ "replicas": 3 })).await?;
    set.runs("0:v1 1:v1 2:v2").await
}

#[tokio::test]
async fn scaling_during_a_pause_or_under_a_growing_partition_stays_at_the_step() -> Result<()> {
    let check = async |(kind, pauses)| {
        let set = Workload::rolling(kind, json!({ "steps": [{ "replicas": 1 }] })).await?;
        set.set_image("v2").await?;
        set.is_at(AWAITS_PROMOTION).await?;
        let mut spec = set.strategy(json!({ "partition": if pauses { 0 } else { 4 } }));
        spec["replicas"] = 8.into();
        if pauses {
            set.rollout("pause @").await?;
        }
        set.edit(spec).await?;
        set.reports(|status| status["availableReplicas"].as_i64() >= Some(8))
            .await?;
        assert_eq!(
            set.another_pass().await?["updatedReplicas"],
            1,
            "{kind}, paused: {pauses}"
        );
        anyhow::Ok(())
    };
    let cases = [
        ("MyDeployment", true),
        ("MyStatefulSet", true),
        ("MyStatefulSet", false),
    ];
    try_join_all(cases.map(check)).await.map(drop)
}

#[tokio::test]
async fn scaling_stays_at_the_step_while_the_way_back_is_paused_or_cannot_be_stored() -> Result<()>
{
    let check = async |pauses| {
        let set = Workload::new("MyStatefulSet").await?;
        set.create_rolling(json!({ "steps": [{ "replicas": 1 }] }))
            .await?;
        set.set_image("v2").await?;
        set.is_at(AWAITS_PROMOTION).await?;
        let puts_in_force = |request: &Request| request.json()["revision"].is_number();
        let _failing = set
            .proxy
            .on(Verb::Patch, "controllerrevisions")
            .when(puts_in_force)
            .answer(500);
        if pauses {
            set.rollout("pause @").await?;
        }
        set.set_image("v1").await?;
        set.edit(json!({ "replicas": 8 })).await?;
        set.has("v1 v1 v1 v1 v1 v1 v1 v2").await
    };
    try_join_all([true, false].map(check)).await.map(drop)
}

#[tokio::test]
async fn canary_on_a_tainted_node_still_fills_the_step() -> Result<()> {
    let set = Workload::new("MyDaemonSet").await?;
    let pool = NodePool::new(&set, 3).await?;
    let mut spec = set.strategy(json!({ "steps": [{ "replicas": 1 }] }));
    json_patch::merge(&mut spec, &daemon_set::on(&pool));
    set.create(spec).await?;
    set.reports(|status| status["numberAvailable"] == 3 && status["currentRevision"].is_string())
        .await?;
    set.set_image("v2").await?;
    set.is_at(AWAITS_PROMOTION).await?;
    let pods = set.identities().await?;

    pool.taint(2, Some("NoSchedule")).await?;
    set.reports(|status| status["desiredNumberScheduled"] == 2)
        .await?;
    set.another_pass().await?;
    set.runs("0:v1 1:v1 2:v2").await?;
    assert_eq!(set.identities().await?, pods);
    Ok(())
}

#[tokio::test]
async fn surge_gives_the_keys_of_an_earlier_canary_no_more_than_the_step() -> Result<()> {
    let mut rolling = two_gates();
    (rolling["maxSurge"], rolling["maxUnavailable"]) = (json!(1), json!(0));
    let set = Workload::rolling("MyDaemonSet", rolling).await?;
    set.set_image("v2").await?;
    set.rollout("promote @").await?;
    set.has("v1 v2 v2 v2").await?;
    set.set_image("v3").await?;
    set.is_at(AWAITS_PROMOTION).await?;
    set.has("v1 v2 v2 v3").await?;
    set.another_pass().await?;
    set.has("v1 v2 v2 v3").await
}

#[tokio::test]
async fn pause_runs_from_when_the_replicas_are_available() -> Result<()> {
    let steps =
        json!([{ "replicas": 1, "pauseSeconds": 0 }, { "replicas": 2, "pauseSeconds": 3600 }]);
    let set = Workload::rolling("MyStatefulSet", json!({ "steps": steps })).await?;
    set.set_image("broken").await?;
    set.runs("0:v1 1:v1 2:v1 3:broken?").await?;
    assert_eq!(set.another_pass().await?["step"], 1);
    set.set_image("v2").await?;
    assert_eq!(set.is_at("StepPausing").await?["step"], 2);
    set.runs("0:v1 1:v1 2:v2 3:v2").await?;

    set.edit(
        set.strategy(json!({ "steps": [{ "replicas": 1 }, { "replicas": 2, "pauseSeconds": 3 }] })),
    )
    .await?;
    set.is_at("RolledOut").await?;
    set.runs("0:v2 1:v2 2:v2 3:v2").await
}

#[tokio::test]
async fn step_holds_while_it_cannot_be_stored_and_a_pod_is_lost() -> Result<()> {
    let set = Workload::rolling(
        "MyStatefulSet",
        json!({ "steps": [{ "replicas": 1, "pauseSeconds": 0 }] }),
    )
    .await?;
    let is_course = |it: &workload_sdk_testkit::proxy::Request| {
        it.json().to_string().contains("workload-sdk/course")
    };
    let refusal = set
        .proxy
        .on(Verb::Patch, "controllerrevisions")
        .when(is_course)
        .answer(500);
    set.set_image("v2").await?;
    refusal.fired_times(2).await?;
    let lost = set.pod_of(0).await?;
    set.kubectl("delete pod web-0 --wait=false").await?;
    set.outlives(&lost).await?;
    set.runs("0:v1 1:v1 2:v1 3:v2").await?;
    drop(refusal);
    set.runs("0:v2 1:v2 2:v2 3:v2").await
}

/// `None` makes the check return an error.
type Answer = Arc<Mutex<Option<StepCheck>>>;

fn checking(answer: Answer) -> Manager {
    let reconcile = move |owner: Arc<MyDeployment>, cx: Context<MyDeployment>| {
        let answer = answer.lock().unwrap().clone();
        async move {
            let (spec, ranker) = (&owner.spec, ranking::stock());
            let mut pods = cx.claim::<PodView>().await?;
            let rolled = pods
                .roll_to(spec.replicas, Revision::of(&spec.template), &ranker)
                .strategy(&spec.strategy)
                .check_step(|step| {
                    std::future::ready(
                        answer
                            .clone()
                            .ok_or(format!("no metrics for step {}", step.number)),
                    )
                })
                .await;
            cx.set_status(&rolled.status(owner.status.as_ref())).await?;
            rolled.into_result().map(|_| Action::await_change())
        }
    };
    let controller =
        Controller::new(reconcile).claims::<PodView>(|it| Selector::try_from(&it.spec.selector));
    Manager::new("checking").controller(controller.stores_revisions())
}

#[tokio::test]
async fn check_has_a_step_wait_fail_or_pass() -> Result<()> {
    let (set, answer) = (
        Workload::without_controller("MyDeployment").await?,
        Answer::default(),
    );
    let _running = set.run(checking(answer.clone()));
    let says = async |check| {
        *answer.lock().unwrap() = Some(check);
        set.another_pass().await
    };
    set.create_rolling(json!({ "steps": [{ "replicas": 1, "pauseSeconds": 0 }] }))
        .await?;
    set.set_image("v2").await?;
    assert_has(
        &set.is_at("StepChecking").await?.to_string(),
        "no metrics for step 1",
    );
    says(StepCheck::Wait("too few requests".into())).await?;
    set.reports(|status| status.to_string().contains("too few requests"))
        .await?;

    says(StepCheck::Fail("5% errors".into())).await?;
    let status = set.is_at("CheckFailed").await?;
    assert_eq!(status["failedRevision"], status["updateRevision"]);
    assert_has(
        &condition(&status, "Stalled")["message"].to_string(),
        "5% errors",
    );
    says(StepCheck::Pass).await?;
    set.has("v1 v1 v1 v2").await?;

    set.edit(set.strategy(json!({ "rollbackOnFailure": true })))
        .await?;
    set.has("v1 v1 v1 v1").await?;
    set.rollout("promote @").await?;
    set.rollout("status @").await?;
    set.has("v2 v2 v2 v2").await
}

#[tokio::test]
async fn revision_that_has_failed_its_check_does_not_grow_with_the_replicas() -> Result<()> {
    let set = Workload::without_controller("MyDeployment").await?;
    let answer = Some(StepCheck::Fail("5% errors".into()));
    let _running = set.run(checking(Arc::new(Mutex::new(answer))));
    set.create_rolling(json!({ "steps": [{ "replicas": "25%" }] }))
        .await?;
    set.set_image("v2").await?;
    set.is_at("CheckFailed").await?;
    set.edit(json!({ "replicas": 8 })).await?;
    set.has("v1 v1 v1 v1 v1 v1 v1 v2").await
}

#[tokio::test]
async fn step_that_makes_no_sense_is_refused_with_its_field() -> Result<()> {
    let set = Workload::without_controller("MyDeployment").await?;
    for (rolling_update, field) in [
        (
            json!({ "steps": [{ "replicas": -1 }] }),
            "steps[0].replicas",
        ),
        (
            json!({ "steps": [{ "replicas": 1 }, { "replicas": "101%" }] }),
            "steps[1].replicas",
        ),
        (
            json!({ "steps": [{ "replicas": "half" }] }),
            "steps[0].replicas",
        ),
        (
            json!({ "steps": [{ "replicas": 1u64 << 40 }] }),
            "steps[0].replicas",
        ),
        (
            json!({ "steps": [{ "pauseSeconds": 1 }] }),
            "steps[0].replicas",
        ),
        (
            json!({ "steps": [{ "replicas": 1, "pauseSeconds": -1 }] }),
            "steps[0].pauseSeconds",
        ),
        (
            json!({ "steps": vec![json!({ "replicas": 1 }); 101] }),
            "steps",
        ),
        (json!({ "podUpdatePolicy": "InPlace" }), "podUpdatePolicy"),
    ] {
        let refusal = set
            .create(set.strategy(rolling_update))
            .await
            .unwrap_err()
            .to_string();
        assert_has(&refusal, &format!("spec.strategy.rollingUpdate.{field}"));
    }
    set.create(set.strategy(json!({ "steps": vec![json!({ "replicas": "100%" }); 100] })))
        .await
}
