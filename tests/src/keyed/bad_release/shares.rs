//! Each revision's share is stored, so it outlasts the controller, and no Pod goes before it is.

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::json;
use workload_sdk::pod::PodFacts;
use workload_sdk_testkit::{
    PodBehavior, eventually,
    proxy::{RuleBuilder, Verb},
};

use super::{
    assert_no_pod_came_or_went, cases::Case, fewest_ready, lose, most_of, release::Release, uids,
};
use crate::{
    keyed::{key, workload::condition},
    rollouts::rolling,
    rollouts::template,
    support::History,
};

fn writes_of_shares(release: &Release) -> RuleBuilder {
    let patches = release.proxy.on(Verb::Patch, "controllerrevisions");
    patches.when(|request| {
        request.json()["metadata"]["annotations"]["workload-sdk/shares"].is_string()
    })
}

test_on!(old_pods_that_are_lost_while_no_controller_runs_come_back_as_they_were:
    my_deployment, my_surging_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn old_pods_that_are_lost_while_no_controller_runs_come_back_as_they_were(
    case: Case,
) -> Result<()> {
    let mut release = Release::stuck(case).await?;
    let layout = release.layout().await?;
    // The second time, no Pod is left to show that the old revision had any.
    for how_many in [1, usize::MAX] {
        release.controller = None;
        for pod in release.pods_of("v1").await?.iter().rev().take(how_many) {
            lose(&release, pod).await?;
        }
        release.start_controller();
        release.returns_to(&layout).await?;
    }
    Ok(())
}

test_on!(old_revision_does_not_win_back_what_it_gave_up:
    deployment,
    my_deployment, my_surging_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn old_revision_does_not_win_back_what_it_gave_up(case: Case) -> Result<()> {
    let mut release = Release::stuck(case).await?;
    let old = release.pods_of("v1").await?.len();
    let new = release.pods_of("broken").await?.len();
    // One new Pod works for a while, so the rollout takes one more step.
    let lucky = release.first_of("broken").await?;
    release.set_behavior(&lucky, PodBehavior::Ready).await?;
    let counts = || async {
        let old = release.pods_of("v1").await?;
        anyhow::Ok((old.len(), release.pods_of("broken").await?.len()))
    };
    let step = eventually("the old and the new Pods", counts);
    step.is((old - 1, new + 1)).await?;
    release.set_behavior(&lucky, PodBehavior::Unready).await?;
    let broken = || release.pods_of("broken");
    eventually("no new Pod is ready", broken)
        .satisfies(|pods| !pods.iter().any(|pod| pod.is_ready()))
        .await?;

    let history = History::from_now(&release).await?;
    let layout = release.layout().await?;
    release.heals(&release.first_of("broken").await?).await?;
    release.controller = None;
    lose(&release, &release.first_of("broken").await?).await?;
    release.start_controller();
    release.returns_to(&layout).await?;
    release.another_pass().await?;
    assert_eq!(most_of("v1", &history.states(&release).await?), old - 1);
    Ok(())
}

test_on!(no_old_pod_goes_while_the_shares_cannot_be_stored:
    my_deployment, my_recreating_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn no_old_pod_goes_while_the_shares_cannot_be_stored(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let old = release.own_pods().await?;
    let failing = writes_of_shares(&release).answer(500);
    release.set_image("v2").await?;
    failing.fired_times(3).await?;
    let is_failing = |status: &_| condition(status, "ReplicaFailure")["status"] == "True";
    release.reports(is_failing).await?;
    assert_eq!(uids(&release.pods_of("v1").await?), uids(&old));

    drop(failing);
    release.rolls_out("v2").await?;
    release.reports(|status| !is_failing(status)).await?;
    Ok(())
}

test_on!(lost_pod_is_replaced_while_the_shares_cannot_be_stored:
    my_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn lost_pod_is_replaced_while_the_shares_cannot_be_stored(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let failing = writes_of_shares(&release).answer(500);
    release.set_image("broken").await?;
    failing.fired_times(2).await?;
    lose(&release, &release.first_of("v1").await?).await?;
    let old = || release.pods_of("v1");
    eventually("four old Pods are ready", old)
        .satisfies(|pods| pods.iter().filter(|pod| pod.is_ready()).count() == 4)
        .await?;
    Ok(())
}

test_on!(old_pod_that_is_lost_beside_a_surge_comes_back_while_the_shares_cannot_be_stored: my_surging_daemon_set);
async fn old_pod_that_is_lost_beside_a_surge_comes_back_while_the_shares_cannot_be_stored(
    case: Case,
) -> Result<()> {
    let release = Release::start(case).await?;
    let _failing = writes_of_shares(&release).answer(500);
    release.set_image("broken").await?;
    release.gets_stuck().await?;
    let node = key(&release.first_of("broken").await?);
    let old = release.pods_of("v1").await?;
    let beside = old.iter().find(|pod| key(pod) == node);
    release
        .heals(beside.context("no old Pod on the node")?)
        .await
}

test_on!(old_pods_that_are_lost_beside_a_surge_come_back_after_it_has_been_lowered: my_surging_daemon_set);
async fn old_pods_that_are_lost_beside_a_surge_come_back_after_it_has_been_lowered(
    case: Case,
) -> Result<()> {
    let mut release = Release::start(case).await?;
    release.set_image("broken").await?;
    for (surge, unavailable, losses, expected) in [
        (1, 0, 1, "broken? v1 v1 v1 v1"),
        (0, 1, 2, "broken? v1 v1 v1"),
    ] {
        release
            .edit(json!({ "updateStrategy": rolling(2, 0) }))
            .await?;
        release.has("broken? broken? v1 v1 v1 v1").await?;
        release.controller = None;
        release
            .edit(json!({ "updateStrategy": rolling(surge, unavailable) }))
            .await?;
        let surging = Vec::from_iter(release.pods_of("broken").await?.iter().map(key));
        let old = release.pods_of("v1").await?;
        for pod in old
            .iter()
            .filter(|pod| surging.contains(&key(pod)))
            .take(losses)
        {
            lose(&release, pod).await?;
        }
        release.restart_controller();
        release.has(expected).await?;
    }
    Ok(())
}

test_on!(no_old_pod_goes_while_shares_that_give_its_key_back_may_still_commit: my_parallel_set, my_daemon_set);
async fn no_old_pod_goes_while_shares_that_give_its_key_back_may_still_commit(
    case: Case,
) -> Result<()> {
    let release = Release::start(case).await?;
    let old = release.own_pods().await?;
    let refusing = release.proxy.on(Verb::Delete, "pods").answer(403);
    release.set_image("v2").await?;
    refusing.fired().await?;

    // The removal is called off while another Pod is unready, so its key is stored for the old revision again.
    let unanswered = writes_of_shares(&release).answer(504);
    release.set_behavior(&old[0], PodBehavior::Unready).await?;
    unanswered.fired().await?;
    drop(refusing);
    release.set_behavior(&old[0], PodBehavior::Ready).await?;
    let pods = || release.own_pods();
    eventually("all are ready", pods)
        .satisfies(|pods| pods.iter().all(|pod| pod.is_ready()))
        .await?;
    release.reports(|status| release.ready(status) == 4).await?;
    release.another_pass().await?;
    assert_eq!(uids(&release.pods_of("v1").await?), uids(&old));

    drop(unanswered);
    release.rolls_out("v2").await.map(drop)
}

test_on!(share_is_lowered_only_once_when_the_replies_are_lost:
    my_deployment, my_ordered_set, my_parallel_set, my_daemon_set);
async fn share_is_lowered_only_once_when_the_replies_are_lost(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let history = History::from_now(&release).await?;
    let lost = writes_of_shares(&release).forward_then_answer(504);
    release.proxy.hold_watches("controllerrevisions");
    release.set_image("broken").await?;
    lost.fired().await?;
    release.another_pass().await?;
    release.proxy.release_watches("controllerrevisions");
    release.gets_stuck().await?;
    assert_eq!(fewest_ready(&history.states(&release).await?), 3);

    release.heals(&release.first_of("v1").await?).await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await.map(drop)
}

test_on!(shares_that_commit_after_a_rollback_cost_no_pod: my_deployment, my_ordered_set, my_daemon_set);
async fn shares_that_commit_after_a_rollback_cost_no_pod(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let status = release.complete().await?;
    let good = status["updateRevision"]
        .as_str()
        .map(|id| format!("web-{id}"));
    let to_the_new_revision = writes_of_shares(&release).when(move |request| request.name != good);
    let late = to_the_new_revision.answer_then_forward(504);
    release.set_image("broken").await?;
    late.fired().await?;
    release.set_image("v1").await?;
    release.rolls_out("v1").await?;

    let history = History::from_now(&release).await?;
    late.release().await?;
    release.proxy.force_relist("controllerrevisions").await?;
    release.another_pass().await?;
    assert_no_pod_came_or_went(history, &release).await?;
    for pod in release.own_pods().await? {
        release.heals(&pod).await?;
    }
    Ok(())
}

test_on!(last_pods_that_are_lost_just_as_the_template_changes_come_back_as_they_were:
    my_ordered_set, my_parallel_set, my_daemon_set);
async fn last_pods_that_are_lost_just_as_the_template_changes_come_back_as_they_were(
    case: Case,
) -> Result<()> {
    let mut release = Release::start(case).await?;
    release.controller = None;
    for pod in &release.own_pods().await?[1..] {
        lose(&release, pod).await?;
    }
    release.set_image("broken").await?;
    release.start_controller();
    release.gets_stuck().await
}

test_on!(scaling_up_from_nothing_with_a_new_template_starts_no_old_pod:
    deployment, parallel_set, my_deployment, my_ordered_set, my_parallel_set);
async fn scaling_up_from_nothing_with_a_new_template_starts_no_old_pod(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    release.edit(json!({ "replicas": 0 })).await?;
    release.has("").await?;
    release.another_pass().await?;

    let history = History::from_now(&release).await?;
    let edit = json!({ "replicas": 4, "template": template("v2") });
    release.edit(edit).await?;
    release.rolls_out("v2").await?;
    assert_eq!(most_of("v1", &history.states(&release).await?), 0);
    Ok(())
}

test_on!(pod_whose_revision_label_was_altered_comes_back_as_it_was: my_parallel_set, my_daemon_set);
async fn pod_whose_revision_label_was_altered_comes_back_as_it_was(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let pod = release.first_of("v1").await?;
    let altered = json!({ "metadata": { "labels": { "controller-revision-hash": "altered" } } });
    release.patch_pod(&pod.name_any(), altered).await?;
    release.another_pass().await?;
    release.heals(&pod).await
}
