//! Everyday trouble while a rollout is stuck on an image that never gets ready.

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{
    cases::{self, Case},
    fewest_ready, most_of,
    release::Release,
    uids,
};
use crate::{
    keyed::{is_active, key},
    rollouts::rolling,
    support::History,
};

test_on!(old_pods_that_fail_their_probe_for_a_while_all_stay:
    deployment, ordered_set, parallel_set,
    my_deployment, my_surging_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn old_pods_that_fail_their_probe_for_a_while_all_stay(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let old = release.pods_of("v1").await?;
    for pod in &old {
        release.set_behavior(pod, PodBehavior::Unready).await?;
    }
    release.reports(|status| release.ready(status) == 0).await?;
    release.another_pass().await?;
    release
        .has(&release.case.stuck.replace("v1", "v1?"))
        .await?;

    for pod in &old {
        release.set_behavior(pod, PodBehavior::Ready).await?;
    }
    release.gets_stuck().await?;
    assert_eq!(uids(&release.pods_of("v1").await?), uids(&old));
    Ok(())
}

test_on!(old_pods_that_are_drained_one_by_one_come_back_as_they_were:
    deployment, surging_deployment,
    my_deployment, my_surging_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn old_pods_that_are_drained_one_by_one_come_back_as_they_were(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let history = History::from_now(&release).await?;
    let broken = release.pods_of("broken").await?;
    for pod in release.pods_of("v1").await? {
        release.heals(&pod).await?;
    }
    let states = history.states(&release).await?;
    assert_eq!(most_of("broken", &states), broken.len());
    Ok(())
}

test_on!(first_old_pod_comes_back_as_it_was_whether_it_is_deleted_or_fails:
    deployment, set_without_rolling_update,
    my_deployment, my_set_without_rolling_update, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn first_old_pod_comes_back_as_it_was_whether_it_is_deleted_or_fails(
    case: Case,
) -> Result<()> {
    let release = Release::stuck(case).await?;
    release.heals(&release.first_of("v1").await?).await?;

    let pod = release.first_of("v1").await?;
    release.set_behavior(&pod, PodBehavior::Failed).await?;
    release.outlives(&pod).await?;
    release.gets_stuck().await
}

test_on!(autoscaler_scales_both_revisions_in_proportion: surging_deployment, my_surging_deployment);
async fn autoscaler_scales_both_revisions_in_proportion(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    for (replicas, good, broken) in [(12, 10, 3), (4, 4, 1)] {
        let scale = format!("scale {}/web --replicas={replicas}", release.case.kind);
        release.kubectl(&scale).await?;
        let expected = [vec!["broken?"; broken], vec!["v1"; good]].concat();
        release.has(&expected.join(" ")).await?;
        release.another_pass().await?;
        release.has(&expected.join(" ")).await?;
    }
    Ok(())
}

test_on!(corrected_template_replaces_the_broken_pods_first:
    deployment, daemon_set,
    my_deployment, my_surging_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn corrected_template_replaces_the_broken_pods_first(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let history = History::from_now(&release).await?;
    let good = release.pods_of("v1").await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await?;
    assert_eq!(fewest_ready(&history.states(&release).await?), good.len());
    Ok(())
}

test_on!(going_back_keeps_every_old_pod:
    deployment, daemon_set,
    my_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn going_back_keeps_every_old_pod(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let old = uids(&release.pods_of("v1").await?);
    release.set_image("v1").await?;
    release.rolls_out("v1").await?;
    let after = uids(&release.own_pods().await?);
    assert!(old.iter().all(|uid| after.contains(uid)), "{old:?}");
    Ok(())
}

test_on!(pod_that_is_lost_while_paused_comes_back_as_it_was: deployment, my_deployment);
async fn pod_that_is_lost_while_paused_comes_back_as_it_was(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    release.edit(json!({ "paused": true })).await?;
    release.reports(|_| true).await?;
    for image in ["v1", "broken"] {
        release.heals(&release.first_of(image).await?).await?;
    }
    Ok(())
}

#[tokio::test]
async fn pod_on_a_lost_node_goes_before_one_that_has_just_failed_its_probe() -> Result<()> {
    let case = cases::my_deployment().with(json!({ "strategy": rolling(0, 1) }));
    let release = Release::start(case).await?;
    let old = release.own_pods().await?;
    // The ranker prefers the others, so only the time can tell against this one.
    let lost = &old[0];
    let costly = json!({ "controller.kubernetes.io/pod-deletion-cost": "100" });
    let costly = json!({ "metadata": { "annotations": costly } });
    release.patch_pod(&lost.name_any(), costly).await?;
    let uid = lost.uid().unwrap_or_default();
    release.lose_node_of(&lost.name_any(), &uid).await?;
    for pod in &old[1..] {
        release.set_behavior(pod, PodBehavior::Unready).await?;
    }
    release.reports(|status| release.ready(status) == 0).await?;

    release.set_image("broken").await?;
    release.has("broken? v1- v1? v1? v1?").await?;
    let mut staying = release.pods_of("v1").await?;
    staying.retain(is_active);
    assert_eq!(uids(&staying), uids(&old[1..]));
    Ok(())
}

#[tokio::test]
async fn second_broken_template_spares_the_unready_old_daemon_beside_the_first() -> Result<()> {
    let release = Release::stuck(cases::my_surging_daemon_set()).await?;
    let broken = release.first_of("broken").await?;
    let beside_it = async || {
        let old = release.pods_of("v1").await?.into_iter();
        let mut beside = old.filter(|pod| key(pod) == key(&broken));
        beside.next().context("the node has no old Pod")
    };
    // Of two Pods that are otherwise alike the older stays, so the good one is made the younger.
    while beside_it().await?.creation_timestamp() <= broken.creation_timestamp() {
        release.heals(&beside_it().await?).await?;
    }
    let old = beside_it().await?;
    release.set_behavior(&old, PodBehavior::Unready).await?;
    release.reports(|status| release.ready(status) == 3).await?;

    release.set_image("broken-too").await?;
    release.has("broken-too? v1 v1 v1 v1?").await?;
    assert_eq!(beside_it().await?.uid(), old.uid());
    Ok(())
}

test_on!(going_back_during_a_pause_leaves_the_broken_revision_no_share:
    surging_deployment, my_surging_deployment);
async fn going_back_during_a_pause_leaves_the_broken_revision_no_share(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    release.edit(json!({ "paused": true })).await?;
    release.set_image("v1").await?;
    release.has("v1 v1 v1 v1").await?;
    release.edit(json!({ "replicas": 8 })).await?;
    release.has(&["v1"; 8].join(" ")).await
}

#[tokio::test]
async fn scaling_up_gives_up_the_pod_on_a_lost_node_and_no_new_one() -> Result<()> {
    let release = Release::start(cases::my_deployment().with(
        json!({ "strategy": { "rollingUpdate": { "maxSurge": "25%", "maxUnavailable": "10%" } } }),
    ))
    .await?;
    let lost = release.first_of("v1").await?;
    release
        .lose_node_of(&lost.name_any(), &lost.uid().unwrap_or_default())
        .await?;
    release.set_image("broken").await?;
    release.has("broken? v1 v1 v1 v1?").await?;
    release.edit(json!({ "replicas": 10 })).await?;
    let expected = [&["broken?"; 4][..], &["v1"; 9], &["v1-"]].concat();
    release.has(&expected.join(" ")).await
}

test_on!(broken_daemon_on_a_node_that_is_then_tainted_still_stops_the_rollout: daemon_set, my_daemon_set);
async fn broken_daemon_on_a_node_that_is_then_tainted_still_stops_the_rollout(
    case: Case,
) -> Result<()> {
    let release = Release::stuck(case).await?;
    let broken = release.first_of("broken").await?;
    let node = broken
        .spec
        .and_then(|spec| spec.node_name)
        .context("no node")?;
    release
        .kubectl(&format!("taint node {node} reserved:NoSchedule"))
        .await?;
    // The built-in kind shows a taint that moves no Pod only at its next pass.
    eventually("the status", || release.another_pass())
        .satisfies(|status| status["desiredNumberScheduled"] == 3)
        .await?;
    release.gets_stuck().await
}
