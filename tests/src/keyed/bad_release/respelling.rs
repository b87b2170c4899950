//! A template that is written differently, but means the same, restarts no Pod.

use anyhow::Result;
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{assert_no_pod_came_or_went, cases::Case, container, merged, release::Release, uids};
use crate::{rollouts::template, support::History};

/// A stateful set's container mounts its claim, so the template alone is no valid Pod.
fn spelling(case: &Case, cpu: &str, port: Value) -> Value {
    let mut fields = json!({ "resources": { "limits": { "cpu": cpu } }, "ports": [port] });
    if case.is("StatefulSet") {
        fields["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
    }
    container("v1", fields)
}

fn with_cpu(case: &Case, cpu: &str) -> Value {
    spelling(case, cpu, json!({ "containerPort": 80 }))
}

/// Our controller has only its generated roles.
async fn start(case: Case) -> Result<Release> {
    let first = with_cpu(&case, "1000m");
    let mut release = Release::start(case.with_claims().with(first)).await?;
    if release.case.is_ours() {
        release.restart_under_roles().await?;
    }
    Ok(release)
}

test_on!(other_unit_or_spelled_out_default_restarts_no_pod:
    deployment, ordered_set, daemon_set,
    my_deployment, my_recreating_deployment, my_ordered_set, my_daemon_set, my_surging_daemon_set);
async fn other_unit_or_spelled_out_default_restarts_no_pod(case: Case) -> Result<()> {
    let mut release = start(case).await?;
    let history = History::from_now(&release).await?;
    let tcp = json!({ "containerPort": 80, "protocol": "TCP" });
    let defaults = json!({ "dnsPolicy": "ClusterFirst", "terminationGracePeriodSeconds": 30 });
    for edit in [
        with_cpu(&release.case, "1"),
        spelling(&release.case, "1", tcp),
        json!({ "template": { "spec": defaults } }),
    ] {
        release.edit(edit).await?;
        release.rolls_out("v1").await?;
    }
    release.controller = None;
    release.start_controller();
    let status = release.another_pass().await?;
    assert_no_pod_came_or_went(history, &release).await?;
    assert_eq!(release.updated(&status), 4);
    Ok(())
}

test_on!(other_value_with_the_same_image_replaces_every_pod: my_deployment, my_ordered_set, my_daemon_set);
async fn other_value_with_the_same_image_replaces_every_pod(case: Case) -> Result<()> {
    let release = start(case).await?;
    let annotation =
        json!({ "template": { "metadata": { "annotations": { "restartedAt": "noon" } } } });
    for edit in [with_cpu(&release.case, "1001m"), annotation] {
        let old = uids(&release.own_pods().await?);
        release.edit(edit).await?;
        eventually("no old Pod is left", || release.own_pods())
            .satisfies(|pods| !uids(pods).iter().any(|uid| old.contains(uid)))
            .await?;
        release.rolls_out("v1").await?;
    }
    Ok(())
}

test_on!(going_back_in_another_spelling_keeps_every_old_pod: deployment, my_deployment, my_ordered_set, my_daemon_set);
async fn going_back_in_another_spelling_keeps_every_old_pod(case: Case) -> Result<()> {
    let release = start(case).await?;
    release.set_image("broken").await?;
    release.gets_stuck().await?;
    let old = uids(&release.pods_of("v1").await?);
    let first = json!({ "template": template("v1") });
    let respelled = merged(first, &with_cpu(&release.case, "1"));
    release.edit(respelled).await?;
    release.rolls_out("v1").await?;
    let after = uids(&release.own_pods().await?);
    assert!(old.iter().all(|uid| after.contains(uid)), "{old:?}");
    Ok(())
}
