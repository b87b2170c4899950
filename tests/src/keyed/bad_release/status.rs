//! The status of a bad release means what the built-in kinds' does, to people and to Helm.

use anyhow::{Context, Result};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{cases::Case, count, merged, release::Release};
use crate::{keyed::workload::condition, rollouts::template};

/// Waits until the status has the `expected` counts, and the `expected` conditions as `STATUS REASON`.
async fn shows(release: &Release, expected: Value) -> Result<()> {
    let summary = || async {
        let status = release.reports(|_| true).await?;
        let mut summary = expected.clone();
        for (name, value) in summary.as_object_mut().into_iter().flatten() {
            *value = if value.is_number() {
                count(&status, name).into()
            } else {
                let found = condition(&status, name);
                let words = ["status", "reason"].map(|field| found[field].as_str().unwrap_or("-"));
                // Which of these two the built-in kind ends on depends on a race with its ReplicaSet.
                words
                    .join(" ")
                    .replace("NewReplicaSetCreated", "ReplicaSetUpdated")
                    .into()
            };
        }
        anyhow::Ok(summary)
    };
    let wait = eventually("the status", summary);
    wait.is(expected.clone()).await?;
    Ok(())
}

test_on!(no_pod_is_updated_when_the_image_changes_while_paused: deployment, my_deployment);
async fn no_pod_is_updated_when_the_image_changes_while_paused(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let edit = json!({ "paused": true, "template": template("v2") });
    release.edit(edit).await?;
    let expected = json!({
        "replicas": 4, "updatedReplicas": 0, "readyReplicas": 4, "availableReplicas": 4, "unavailableReplicas": 0,
        "Available": "True MinimumReplicasAvailable", "Progressing": "Unknown DeploymentPaused", "ReplicaFailure": "- -",
    });
    shows(&release, expected.clone()).await?;
    release.set_image("v1").await?;
    shows(&release, merged(expected, &json!({ "updatedReplicas": 4 }))).await
}

test_on!(each_broken_pod_is_unavailable_even_if_it_is_a_surge:
    deployment, surging_deployment, my_deployment, my_surging_deployment);
async fn each_broken_pod_is_unavailable_even_if_it_is_a_surge(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let broken = release.pods_of("broken").await?.len();
    let good = 5 - broken;
    let expected = json!({
        "replicas": 5, "updatedReplicas": broken, "readyReplicas": good, "availableReplicas": good, "unavailableReplicas": broken,
        "Available": "True MinimumReplicasAvailable", "Progressing": "True ReplicaSetUpdated", "ReplicaFailure": "- -",
    });
    shows(&release, expected).await
}

test_on!(stuck_set_counts_both_revisions_and_a_terminating_pod:
    ordered_set, parallel_set, my_ordered_set, my_parallel_set);
async fn stuck_set_counts_both_revisions_and_a_terminating_pod(case: Case) -> Result<()> {
    let release = Release::stuck(case).await?;
    let expected = json!({
        "replicas": 4, "currentReplicas": 3, "updatedReplicas": 1, "readyReplicas": 3, "availableReplicas": 3,
    });
    shows(&release, expected.clone()).await?;

    let broken = release.first_of("broken").await?;
    release.set_behavior(&broken, PodBehavior::Manual).await?;
    release.pods.delete("web-3", &Default::default()).await?;
    shows(&release, merged(expected, &json!({ "updatedReplicas": 0 }))).await
}

test_on!(stuck_daemon_set_counts_each_node_by_its_oldest_pod:
    daemon_set, surging_daemon_set, my_daemon_set, my_surging_daemon_set);
async fn stuck_daemon_set_counts_each_node_by_its_oldest_pod(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    // The built-in kind tells the older of a node's Pods by times in whole seconds.
    let newest = release.own_pods().await?.into_iter();
    let newest = newest
        .filter_map(|pod| pod.metadata.creation_timestamp)
        .max();
    let second = || async { anyhow::Ok(Timestamp::now().as_second()) };
    let is_later = |now: &i64| newest.iter().all(|time| *now > time.0.as_second());
    eventually("the next second", second)
        .satisfies(is_later)
        .await?;

    release.set_image("broken").await?;
    release.gets_stuck().await?;
    let good = release.pods_of("v1").await?.len();
    let expected = json!({
        "desiredNumberScheduled": 4, "currentNumberScheduled": 4, "numberMisscheduled": 0,
        "updatedNumberScheduled": 4 - good, "numberReady": good, "numberAvailable": good, "numberUnavailable": 4 - good,
    });
    shows(&release, expected).await
}

test_on!(helm_fails_at_the_progress_deadline_and_then_installs_a_correction: deployment, my_deployment);
async fn helm_fails_at_the_progress_deadline_and_then_installs_a_correction(
    case: Case,
) -> Result<()> {
    let mut release = Release::prepare(case).await?;
    release.start_controller();
    for (image, deadline, succeeds) in [("v1", 600, true), ("broken", 2, false), ("v2", 600, true)]
    {
        let spec = json!({ "replicas": 4, "template": template(image), "progressDeadlineSeconds": deadline });
        let helm = release
            .helm_upgrade("web", &release.manifest(&spec)?)
            .await?;
        let exit = helm.wait().await.context(image)?;
        assert_eq!(exit.success(), succeeds, "{image}: {}", helm.stderr());
        let is_late = |status: &Value| {
            condition(status, "Progressing")["reason"] == "ProgressDeadlineExceeded"
        };
        release
            .reports(|status| is_late(status) != succeeds)
            .await?;
    }
    Ok(())
}
