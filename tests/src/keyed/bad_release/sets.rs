//! A stateful set's ordinals in trouble: their claims, their labels, and their turn.

use anyhow::Result;
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{
    admission::{DENIED, require, until_denied},
    assert_no_pod_came_or_went,
    cases::Case,
    count,
    release::Release,
    uids,
};
use crate::{keyed::story, support::History};

test_on!(deleted_claim_of_a_pending_ordinal_is_made_again:
    ordered_set, parallel_set, my_ordered_set, my_parallel_set);
async fn deleted_claim_of_a_pending_ordinal_is_made_again(case: Case) -> Result<()> {
    let mut release = Release::prepare(case.with_claims()).await?;
    release.start_controller();
    let mut spec = release.case.spec.clone();
    // Nothing protects the claim of a Pod that has no node.
    spec["template"]["spec"]["schedulerName"] = "nobody".into();
    release.create(spec).await?;
    release
        .reports(|status| count(status, "replicas") > 0)
        .await?;
    let pod = release.pod_of(0).await?;
    let old = release.claims.get("data-web-0").await?;
    release
        .claims
        .delete("data-web-0", &Default::default())
        .await?;

    let claim = || async {
        // The built-in kind does not watch claims.
        if !release.case.is_ours() {
            release.another_pass().await?;
        }
        anyhow::Ok(release.claims.get("data-web-0").await?.uid())
    };
    let made_again = eventually("the claim is made again", claim);
    made_again.satisfies(|uid| *uid != old.uid()).await?;
    assert_eq!(release.pod_of(0).await?.uid(), pod.uid());
    Ok(())
}

test_on!(lost_ordinal_does_not_wait_behind_new_ones_whose_claims_are_refused: parallel_set, my_parallel_set);
async fn lost_ordinal_does_not_wait_behind_new_ones_whose_claims_are_refused(
    case: Case,
) -> Result<()> {
    let release = Release::start(case.with_claims()).await?;
    // A full quota would not do, because a lost Pod ends the back-off that it causes.
    require(&release, "persistentvolumeclaims", "false").await?;
    let claim = &release.case.spec["volumeClaimTemplates"][0]["spec"];
    until_denied(&release, "PersistentVolumeClaim", claim, DENIED).await?;
    release.edit(json!({ "replicas": 14 })).await?;
    release.reports(|_| true).await?;
    // The built-in kind does not go through the proxy, so for it this stays at zero.
    let attempts = || release.proxy.count(Verb::Create, "persistentvolumeclaims");
    if release.case.is_ours() {
        let refused = || async { anyhow::Ok(attempts()) };
        let all_back_off = eventually("ten claims are refused", refused);
        all_back_off.satisfies(|count| *count >= 4 + 10).await?;
    }

    // A Pod that waited for their back-off would come back together with their next attempt.
    let attempts_while_healing = || async {
        let before = attempts();
        release.heals(&release.pod_of(0).await?).await?;
        anyhow::Ok(attempts() - before)
    };
    let healed = eventually(
        "ordinal 0 comes back within a pause",
        attempts_while_healing,
    );
    healed.is(0).await?;
    Ok(())
}

test_on!(identity_labels_are_repaired_in_place: ordered_set, my_ordered_set);
async fn identity_labels_are_repaired_in_place(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let history = History::from_now(&release).await?;
    let pod = release.pod_of(1).await?;
    for labels in [
        json!({ "statefulset.kubernetes.io/pod-name": null, "apps.kubernetes.io/pod-index": null }),
        json!({ "statefulset.kubernetes.io/pod-name": "web-0", "apps.kubernetes.io/pod-index": "0" }),
    ] {
        let patch = json!({ "metadata": { "labels": labels } });
        release.patch_pod("web-1", patch).await?;
        let labels = || async { anyhow::Ok(release.pod_of(1).await?.labels().clone()) };
        let repaired = eventually("the labels", labels);
        repaired.is(pod.labels().clone()).await?;
    }
    assert_no_pod_came_or_went(history, &release).await
}

/// Has the Pod fail its probe, and dates that back by `seconds`.
async fn make_unready_since(release: &Release, pod: &Pod, seconds: i64) -> Result<()> {
    let name = pod.name_any();
    release.set_behavior(pod, PodBehavior::Unready).await?;
    let ready = r#"{.status.conditions[?(@.type=="Ready")].status}"#;
    let get = format!("get pod {name} -o jsonpath={ready}");
    release.shows(&get, "False").await?;
    let since = Timestamp::now() - SignedDuration::from_secs(seconds);
    let condition = json!({ "type": "Ready", "lastTransitionTime": format!("{since:.0}") });
    let patch = Patch::Strategic(json!({ "status": { "conditions": [condition] } }));
    release
        .pods
        .patch_status(&name, &Default::default(), &patch)
        .await?;
    // No kubelet changes that time alone, so it wakes no controller. A label does.
    let label = json!({ "metadata": { "labels": { "unready-for": seconds.to_string() } } });
    release.patch_pod(&name, label).await.map(drop)
}

test_on!(ordinal_that_a_first_revision_got_past_keeps_its_pod_while_it_fails_its_probe: my_ordered_set);
async fn ordinal_that_a_first_revision_got_past_keeps_its_pod_while_it_fails_its_probe(
    case: Case,
) -> Result<()> {
    let mut release = Release::prepare(case).await?;
    let creates = release.proxy.on(Verb::Create, "pods");
    let refusing = creates
        .when(|request| request.json()["metadata"]["name"] == "web-3")
        .answer(403);
    release.start_controller();
    release.create(release.case.spec.clone()).await?;
    refusing.fired().await?;
    let first = release.pod_of(0).await?;
    make_unready_since(&release, &first, 10).await?;
    release.reports(|status| release.ready(status) == 2).await?;
    drop(refusing);

    release.set_image("broken").await?;
    release.another_pass().await?;
    release.has("0:v1? 1:v1 2:v1").await?;
    release.set_behavior(&first, PodBehavior::Ready).await?;
    release.gets_stuck().await
}

test_on!(unready_ordinal_goes_out_of_turn_only_after_five_minutes: my_ordered_set);
async fn unready_ordinal_goes_out_of_turn_only_after_five_minutes(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let unready = release.pod_of(1).await?;
    make_unready_since(&release, &unready, 120).await?;
    release.reports(|status| release.ready(status) == 3).await?;
    let history = History::from_now(&release).await?;
    release.set_image("v2").await?;
    release.reports(|_| true).await?;
    release.another_pass().await?;
    release.has("0:v1 1:v1? 2:v1 3:v1").await?;

    // Nothing but a timer tells the controller when the last seconds have passed.
    make_unready_since(&release, &unready, 295).await?;
    release.rolls_out("v2").await?;
    let states = history.states(&release).await?;
    assert_eq!(story(&states), "-1 +1 1 -3 +3 3 -2 +2 2 -0 +0 0");
    Ok(())
}

test_on!(long_unready_ordinal_is_not_given_to_a_revision_that_is_stuck:
    ordered_set, parallel_set, my_ordered_set, my_parallel_set);
async fn long_unready_ordinal_is_not_given_to_a_revision_that_is_stuck(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let old = release.pods_of("v1").await?;
    make_unready_since(&release, &old[0], 3600).await?;
    // The status shows a later change of a Pod, so the controller has seen that one too.
    release.set_behavior(&old[1], PodBehavior::Unready).await?;
    release.reports(|status| release.ready(status) == 1).await?;
    release.another_pass().await?;
    release.has("0:v1? 1:v1? 2:v1 3:broken?").await?;
    assert_eq!(uids(&release.pods_of("v1").await?), uids(&old));
    Ok(())
}

/// Ordinals 2 and 3 are unready, and stay terminating once they are deleted.
async fn with_two_unready(case: Case) -> Result<(Release, [Pod; 2])> {
    let release = Release::start(case).await?;
    let pods = [release.pod_of(2).await?, release.pod_of(3).await?];
    for pod in &pods {
        release.set_behavior(pod, PodBehavior::Unready).await?;
    }
    release.reports(|status| release.ready(status) == 2).await?;
    for pod in &pods {
        release.set_behavior(pod, PodBehavior::Manual).await?;
    }
    Ok((release, pods))
}

test_on!(two_unready_surplus_pods_block_the_built_in_kind: ordered_set);
async fn two_unready_surplus_pods_block_the_built_in_kind(case: Case) -> Result<()> {
    let (release, _) = with_two_unready(case).await?;
    release.edit(json!({ "replicas": 2 })).await?;
    release.another_pass().await?;
    release.has("0:v1 1:v1 2:v1? 3:v1?").await
}

test_on!(two_unready_surplus_pods_go_one_at_a_time: my_ordered_set);
async fn two_unready_surplus_pods_go_one_at_a_time(case: Case) -> Result<()> {
    let (release, [_, last]) = with_two_unready(case).await?;
    release.edit(json!({ "replicas": 2 })).await?;
    release.has("0:v1 1:v1 2:v1? 3:v1-").await?;
    release.another_pass().await?;
    release.has("0:v1 1:v1 2:v1? 3:v1-").await?;
    release.set_behavior(&last, PodBehavior::Unready).await?;
    release.has("0:v1 1:v1 2:v1-").await
}

test_on!(unready_surplus_pod_waits_for_a_lower_one_that_is_terminating: ordered_set, my_ordered_set);
async fn unready_surplus_pod_waits_for_a_lower_one_that_is_terminating(case: Case) -> Result<()> {
    let (release, [lower, _]) = with_two_unready(case).await?;
    release.pods.delete("web-2", &Default::default()).await?;
    let is_seen = |status: &_| count(status, "currentReplicas") == 3;
    release.reports(is_seen).await?;
    release.edit(json!({ "replicas": 2 })).await?;
    release.another_pass().await?;
    assert_eq!(release.layout().await?, "0:v1 1:v1 2:v1- 3:v1?");
    release.set_behavior(&lower, PodBehavior::Unready).await?;
    release.has("0:v1 1:v1 3:v1-").await
}

#[tokio::test]
async fn unready_pod_whose_revision_label_was_altered_waits_for_its_turn() -> Result<()> {
    let set = crate::keyed::stateful_set::started(json!({ "replicas": 3 })).await?;
    let partition =
        |count| json!({ "updateStrategy": { "rollingUpdate": { "partition": count } } });
    set.edit(partition(3)).await?;
    set.set_image("broken").await?;
    set.another_pass().await?;
    set.set_behavior(&set.pod_of(0).await?, PodBehavior::Unready)
        .await?;
    set.patch_pod(
        "web-0",
        json!({ "metadata": { "labels": { "controller-revision-hash": "altered" } } }),
    )
    .await?;
    set.reports(|status| {
        count(status, "readyReplicas") == 2 && count(status, "currentReplicas") == 2
    })
    .await?;
    let history = History::from_now(&set).await?;
    set.edit(partition(0)).await?;
    set.another_pass().await?;
    set.another_pass().await?;
    assert_no_pod_came_or_went(history, &set).await
}

#[tokio::test]
async fn lost_ordinal_keeps_its_revision_through_a_passing_refusal_and_a_refused_claim()
-> Result<()> {
    for (verb, resource, times) in [
        (Verb::Create, "pods", 2),
        (Verb::Get, "persistentvolumeclaims", 6),
    ] {
        let claims = crate::keyed::workload::claim_templates();
        let mut set = crate::keyed::stateful_set::started(
            json!({ "replicas": 3, "volumeClaimTemplates": claims }),
        )
        .await?;
        set.controller = None;
        super::lose(&set, &set.pod_of(0).await?).await?;
        set.set_image("broken").await?;
        let refusal = set.proxy.on(verb, resource).times(times).answer(403);
        set.controller = Some(set.run(workloads::manager()));
        refusal.fired_times(times).await?;
        set.runs("0:v1 1:v1 2:broken?").await?;
    }
    Ok(())
}
