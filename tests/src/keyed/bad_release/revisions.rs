//! Which revision counts as current, and what becomes of revisions and Pods that are done with.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk::{
    Action, Child, Context, Controller, Error, Manager, PodView, Selector, State, View,
    children::Retire,
    ranking,
    rollout::{Keys, Revision},
};
use workload_sdk_testkit::{PodBehavior, eventually};
use workloads::MyDeployment;

use super::{
    cases::{self, Case},
    merged,
    release::Release,
};
use crate::{keyed::workload::Workload, rollouts::template, support::Log};

fn current_revision(status: &Value) -> &str {
    status["currentRevision"].as_str().unwrap_or_default()
}

test_on!(failed_pod_and_its_revision_go_when_no_history_is_kept:
    deployment, my_deployment, my_recreating_deployment, my_ordered_set, my_daemon_set);
async fn failed_pod_and_its_revision_go_when_no_history_is_kept(case: Case) -> Result<()> {
    let release = Release::start(case.with(json!({ "revisionHistoryLimit": 0 }))).await?;
    let pod = release.first_of("v1").await?;
    release.set_behavior(&pod, PodBehavior::Failed).await?;
    release.outlives(&pod).await?;
    release.rolls_out("v1").await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await?;
    let images =
        "get pods,replicasets,controllerrevisions -o jsonpath={..spec.containers[0].image}";
    release.shows(images, &["v2"; 5].join(" ")).await
}

test_on!(first_revision_is_not_current_until_a_pod_of_it_is_available:
    my_deployment, my_ordered_set, my_daemon_set);
async fn first_revision_is_not_current_until_a_pod_of_it_is_available(case: Case) -> Result<()> {
    let mut release = Release::prepare(case).await?;
    release.start_controller();
    let broken = json!({ "template": template("broken") });
    release.create(merged(broken, &release.case.spec)).await?;
    release
        .reports(|status| release.updated(status) > 0)
        .await?;
    assert_eq!(current_revision(&release.another_pass().await?), "");

    release.set_image("v2").await?;
    release.rolls_out("v2").await?;
    let status = release.complete().await?;
    assert_eq!(status["currentRevision"], status["updateRevision"]);
    Ok(())
}

test_on!(revision_that_is_rolled_out_to_no_replicas_is_not_current: my_deployment, my_parallel_set);
async fn revision_that_is_rolled_out_to_no_replicas_is_not_current(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let good = release.complete().await?;
    release.edit(json!({ "replicas": 0 })).await?;
    release.has("").await?;
    release.set_image("broken").await?;
    release.complete().await?;
    let status = release.another_pass().await?;
    assert_eq!(current_revision(&status), current_revision(&good));
    Ok(())
}

#[tokio::test]
async fn abandoned_canary_goes_under_a_partition_although_the_ranker_would_keep_it() -> Result<()> {
    let partition = json!({ "strategy": { "rollingUpdate": { "partition": 3 } } });
    let release = Release::start(cases::my_deployment().with(partition)).await?;
    release.set_image("v2").await?;
    release.has("v1 v1 v1 v2").await?;
    let canary = release.first_of("v2").await?.name_any();
    let cost = json!({ "controller.kubernetes.io/pod-deletion-cost": "100" });
    let precious = json!({ "metadata": { "annotations": cost } });
    release.patch_pod(&canary, precious).await?;
    release.proxy.force_relist("pods").await?;
    release.set_image("v3").await?;
    release.has("v1 v1 v1 v3").await
}

#[tokio::test]
async fn abandoned_canary_goes_when_the_next_one_is_smaller() -> Result<()> {
    let partition = |kept| json!({ "strategy": { "rollingUpdate": { "partition": kept } } });
    let release = Release::start(cases::my_deployment().with(partition(2))).await?;
    release.set_image("v2").await?;
    release.has("v1 v1 v2 v2").await?;
    let next = json!({ "template": template("v3") });
    release.edit(merged(next, &partition(3))).await?;
    release.has("v1 v1 v1 v3").await
}

/// Keeps ordinals or a pool, and logs each call of `retire`. A Pod labelled `draining` drains for ever.
fn retiring(is_keyed: bool, asked: Arc<Log<(String, State)>>) -> Manager {
    let reconcile = move |owner: Arc<MyDeployment>, cx: Context<MyDeployment>| {
        let asked = asked.clone();
        async move {
            let retire = |pod: Child<PodView>, _| {
                asked.push((pod.name().to_owned(), View::state(&*pod)));
                let answer = pod.label("draining").map(|_| Retire::Draining);
                async move { Ok::<_, Error>(answer.unwrap_or(Retire::Delete)) }
            };
            let replicas = owner.spec.replicas;
            let revision = Revision::of(&owner.spec.template);
            let ranker = ranking::stock();
            let mut pods = cx.claim::<PodView>().await?;
            let rolled = if is_keyed {
                let rollout = pods.keep_each(Keys::ordinals(0, replicas), revision);
                rollout.history_limit(0).retire(retire).await
            } else {
                let rollout = pods.roll_to(replicas, revision, &ranker);
                rollout.history_limit(0).retire(retire).await
            };
            cx.set_status(&rolled.status(owner.status.as_ref())).await?;
            rolled.into_result().map(|_| Action::await_change())
        }
    };
    let controller = Controller::new(reconcile).stores_revisions();
    let controller = controller.claims::<PodView>(|owner| Selector::try_from(&owner.spec.selector));
    Manager::new("retiring").controller(controller)
}

/// One Pod fails by itself, and another while `retire` has it draining.
async fn retire_is_not_called_for_dead_pods(is_keyed: bool) -> Result<()> {
    let release = Release::prepare(cases::my_deployment()).await?;
    let asked = Arc::new(Log::new());
    let _running = release.run(retiring(is_keyed, asked.clone()));
    release.create(release.case.spec.clone()).await?;
    release.rolls_out("v1").await?;
    let failed = release.first_of("v1").await?;
    release.set_behavior(&failed, PodBehavior::Failed).await?;
    release.outlives(&failed).await?;
    release.rolls_out("v1").await?;

    let draining = release.first_of("v1").await?;
    let name = draining.name_any();
    let label = json!({ "metadata": { "labels": { "draining": "yes" } } });
    release.patch_pod(&name, label).await?;
    release.proxy.force_relist("pods").await?;
    release.set_image("v2").await?;
    let call = (name, State::Active);
    asked
        .until("it drains", |calls| calls.contains(&call))
        .await?;
    release.set_behavior(&draining, PodBehavior::Failed).await?;
    release.outlives(&draining).await?;
    release.proxy.force_relist("pods").await?;
    release.another_pass().await?;

    let mut calls = asked.all();
    calls.retain(|(_, state)| *state != State::Active);
    assert_eq!(calls, []);
    release.rolls_out("v2").await?;
    let dead = "get pods --field-selector=status.phase=Failed -o name";
    release.shows(dead, "").await
}

#[tokio::test]
async fn retire_is_not_called_for_the_dead_pods_of_a_pool() -> Result<()> {
    retire_is_not_called_for_dead_pods(false).await
}

#[tokio::test]
async fn retire_is_not_called_for_the_dead_pods_of_keys() -> Result<()> {
    retire_is_not_called_for_dead_pods(true).await
}

#[tokio::test]
async fn second_rollout_of_one_owner_is_refused_and_stores_no_revision() -> Result<()> {
    async fn reconcile(
        owner: Arc<MyDeployment>,
        cx: Context<MyDeployment>,
    ) -> Result<Action, Error> {
        let mut pods = cx.claim::<PodView>().await?;
        let revision = Revision::of(&owner.spec.template);
        let first = pods.roll_to(1, revision, &ranking::stock()).await;
        first.into_result()?;

        let settings = ConfigMap {
            data: Some([("mode".into(), "fast".into())].into()),
            ..ConfigMap::default()
        };
        let mut maps = cx.claim::<ConfigMap>().await?;
        let revision = Revision::of(&settings);
        let second = maps.roll_to(1, revision, &ranking::oldest_first()).await;
        cx.set_status(&second.status(owner.status.as_ref())).await?;
        second.into_result().map(|_| Action::await_change())
    }
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|owner| Selector::try_from(&owner.spec.selector))
        .owns::<ConfigMap>()
        .stores_revisions();
    let owner = Workload::without_controller("MyDeployment").await?;
    let _running = owner.run(Manager::new("twice").controller(controller));
    owner.create(json!({})).await?;
    owner.another_pass().await?;
    owner.another_pass().await?;
    let numbers = "get controllerrevisions -o jsonpath={.items[*].revision}";
    assert_eq!(owner.kubectl(numbers).await?, "1");
    owner.fails_with("SecondRollout").await?;
    let pods = eventually("the first rollout's Pod", || owner.own_pods());
    pods.satisfies(|pods| pods.len() == 1).await?;
    Ok(())
}
