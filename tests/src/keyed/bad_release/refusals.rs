//! A template that the API server refuses costs no Pod, and the old revision goes on healing.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    admission::{DENIED, fill_quota, require, until_denied},
    assert_no_pod_came_or_went,
    cases::{self, Case},
    container, merged,
    release::Release,
};
use crate::{keyed::workload::condition, rollouts::rolling, support::History};

const ABOVE_LIMIT: &str = "must be less than or equal to cpu limit";

fn request_above_limit() -> Value {
    let resources = json!({ "requests": { "cpu": "2" }, "limits": { "cpu": "1" } });
    container("v2", json!({ "resources": resources }))
}

/// Makes an edit that no Pod can be made from. The status must give `cause`, no Pod may go, and a
/// lost one must come back.
async fn withstands(release: &Release, edit: Value, cause: &str) -> Result<()> {
    let history = History::from_now(release).await?;
    release.edit(edit).await?;
    let failure = |status: &Value| condition(status, "ReplicaFailure").to_string();
    let has_cause = |status: &Value| failure(status).contains(cause);
    release.reports(has_cause).await?;
    let status = release.another_pass().await?;
    assert_no_pod_came_or_went(history, release).await?;
    assert!(has_cause(&status), "{status}");
    assert_eq!((release.ready(&status), release.updated(&status)), (4, 0));
    assert_eq!(condition(&status, "Reconciling")["status"], "True");
    release.heals(&release.first_of("v1").await?).await
}

test_on!(built_in_kind_refuses_a_request_above_its_limit: deployment, daemon_set);
async fn built_in_kind_refuses_a_request_above_its_limit(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let refusal = release.edit(request_above_limit()).await.unwrap_err();
    assert!(refusal.to_string().contains(ABOVE_LIMIT), "{refusal}");
    Ok(())
}

test_on!(request_above_its_limit_costs_no_pod:
    my_deployment, my_recreating_deployment, my_ordered_set, my_parallel_set, my_daemon_set, my_surging_daemon_set);
async fn request_above_its_limit_costs_no_pod(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    withstands(&release, request_above_limit(), ABOVE_LIMIT).await?;
    release.fails_with("FailedCreate").await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await?;
    let status = release.complete().await?;
    assert!(condition(&status, "ReplicaFailure").is_null(), "{status}");
    Ok(())
}

test_on!(refused_template_leaves_scaling_to_the_old_revision:
    my_deployment, my_recreating_deployment, my_ordered_set);
async fn refused_template_leaves_scaling_to_the_old_revision(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    release.edit(request_above_limit()).await?;
    for replicas in [6, 2] {
        release.edit(json!({ "replicas": replicas })).await?;
        let is_scaled =
            |status: &Value| status["replicas"] == replicas && status["readyReplicas"] == replicas;
        release.reports(is_scaled).await?;
    }
    release.fails_with("FailedCreate").await.map(drop)
}

test_on!(pod_that_pod_security_denies_costs_no_pod:
    my_deployment, my_recreating_deployment, my_ordered_set, my_daemon_set);
async fn pod_that_pod_security_denies_costs_no_pod(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let enforce = "pod-security.kubernetes.io/enforce=baseline";
    let label = format!("label namespace {} {enforce}", release.namespace);
    release.kubectl(&label).await?;
    let edit = container("v1", json!({}));
    let edit = merged(
        edit,
        &json!({ "template": { "spec": { "hostPID": true } } }),
    );
    until_denied(
        &release,
        "Pod",
        &edit["template"]["spec"],
        "violates PodSecurity",
    )
    .await?;
    withstands(&release, edit, "violates PodSecurity").await
}

test_on!(pod_that_a_policy_denies_costs_no_pod_and_is_rolled_out_once_it_is_allowed:
    my_deployment, my_recreating_deployment, my_parallel_set, my_surging_daemon_set);
async fn pod_that_a_policy_denies_costs_no_pod_and_is_rolled_out_once_it_is_allowed(
    case: Case,
) -> Result<()> {
    let release = Release::start(case).await?;
    require(&release, "pods", "object.spec.containers[0].image != 'v2'").await?;
    let edit = container("v2", json!({}));
    until_denied(&release, "Pod", &edit["template"]["spec"], DENIED).await?;
    withstands(&release, edit, DENIED).await?;

    let lift = format!(
        "delete validatingadmissionpolicybinding {}",
        release.namespace
    );
    release.kubectl(&lift).await?;
    release.rolls_out("v2").await.map(drop)
}

test_on!(full_quota_hides_no_invalid_template_and_stops_no_valid_one:
    my_recreating_deployment, my_ordered_set, my_daemon_set);
async fn full_quota_hides_no_invalid_template_and_stops_no_valid_one(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    fill_quota(&release, "pods", 4).await?;
    release.edit(request_above_limit()).await?;
    let message = release.fails_with("FailedCreate").await?;
    assert!(message.contains(ABOVE_LIMIT), "{message}");
    assert_eq!(release.pods_of("v1").await?.len(), 4);
    release.set_image("v2").await?;
    release.rolls_out("v2").await.map(drop)
}

#[tokio::test]
async fn full_quota_stops_no_rolling_update_that_needs_no_surge() -> Result<()> {
    let case = cases::my_deployment().with(json!({ "strategy": rolling(0, 1) }));
    let release = Release::start(case).await?;
    fill_quota(&release, "pods", 4).await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await.map(drop)
}

test_on!(quota_that_refuses_the_new_revision_stops_no_healing:
    deployment, my_deployment, my_recreating_deployment, my_ordered_set, my_parallel_set, my_daemon_set);
async fn quota_that_refuses_the_new_revision_stops_no_healing(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let edit = container("v2", json!({}));
    if release.case.is_ours() {
        fill_quota(&release, "count/controllerrevisions.apps", 1).await?;
        withstands(&release, edit, "exceeded quota").await?;
    } else {
        fill_quota(&release, "count/replicasets.apps", 1).await?;
        release.edit(edit).await?;
        let reason = r#"{.status.conditions[?(@.type=="Progressing")].reason}"#;
        let get = format!("get deployment web -o jsonpath={reason}");
        release.shows(&get, "ReplicaSetCreateError").await?;
        release.heals(&release.first_of("v1").await?).await?;
    }
    release.kubectl("delete quota full").await?;
    release.rolls_out("v2").await.map(drop)
}

test_on!(daemons_stay_and_heal_on_nodes_that_a_refused_template_leaves_out:
    my_daemon_set, my_surging_daemon_set);
async fn daemons_stay_and_heal_on_nodes_that_a_refused_template_leaves_out(
    case: Case,
) -> Result<()> {
    let release = Release::start(case).await?;
    let last_node = json!({ "template": { "spec": { "nodeSelector": { "number": "3" } } } });
    let edit = merged(request_above_limit(), &last_node);
    withstands(&release, edit, ABOVE_LIMIT).await?;
    release.set_image("v2").await?;
    release.runs("3:v2").await
}

test_on!(daemons_stay_and_heal_when_the_placement_is_invalid: my_daemon_set, my_surging_daemon_set);
async fn daemons_stay_and_heal_when_the_placement_is_invalid(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let history = History::from_now(&release).await?;
    let term =
        json!({ "matchExpressions": [{ "key": "number", "operator": "in", "values": ["0"] }] });
    let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [term] } });
    let mistyped = json!({ "template": { "spec": { "affinity": { "nodeAffinity": required } } } });
    release.edit(mistyped).await?;
    let has_cause = |status: &Value| {
        let conditions = status["conditions"].to_string();
        conditions.to_lowercase().contains("affinity")
    };
    let status = release.reports(has_cause).await?;
    assert_no_pod_came_or_went(history, &release).await?;
    release.heals(&release.first_of("v1").await?).await?;
    assert_eq!(release.updated(&status), 0);
    Ok(())
}
