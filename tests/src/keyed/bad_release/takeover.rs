//! Our kinds take over the Pods that a built-in kind has orphaned, if they are what the template makes.

use anyhow::Result;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{
    admission::fill_quota,
    cases::{self, Case},
    container, fewest_ready, merged,
    release::Release,
    uids,
};
use crate::{rollouts::template, support::History};

fn with_variables(case: &Case, names: &[&str]) -> Value {
    let variable = |name| json!({ "name": name, "value": "on" });
    let mut fields = json!({
        "env": names.iter().map(variable).collect::<Vec<_>>(),
        "resources": { "limits": { "cpu": "1000m" } },
    });
    if case.is("StatefulSet") {
        fields["volumeMounts"] = json!([{ "name": "data", "mountPath": "/data" }]);
    }
    container("v1", fields)
}

/// Runs the built-in kind, and deletes it with `--cascade=orphan`.
async fn orphaned(case: Case) -> Result<Release> {
    // Admission gives each Pod a volume with a random name for the token.
    let token = json!({ "template": { "spec": { "automountServiceAccountToken": true } } });
    let spec = merged(with_variables(&case, &["CACHE", "DEBUG"]), &token);
    let release = Release::start(case.with_claims().with(spec)).await?;
    release.until_collector_knows_the_pods().await?;
    release.api.delete("web", &DeleteParams::orphan()).await?;
    let owner = eventually("the owner goes", || release.api.get_opt("web"));
    owner.satisfies(Option::is_none).await?;
    Ok(release)
}

/// Applies the manifest as our kind with this `change`. The controller has only its generated roles.
async fn apply_as_ours(release: &mut Release, change: Value) -> Result<()> {
    let mut manifest = release.manifest(&merged(release.case.spec.clone(), &change))?;
    release.case = release.case.clone().ours();
    let kind = GroupVersionKind::gvk("apps.example.com", "v1", &release.case.kind);
    let resource = ApiResource::from_gvk(&kind);
    manifest.types = DynamicObject::new("web", &resource).types;
    release.api = Api::namespaced_with(release.client.clone(), &release.namespace, &resource);
    release.restart_under_roles().await?;
    release.api.create(&Default::default(), &manifest).await?;
    Ok(())
}

/// No Pod or claim may come or go, even after a restart. From then on the Pods must be ours in full.
async fn takes_over(mut release: Release) -> Result<()> {
    let pods = release.pods.list(&Default::default()).await?;
    let claims = release.claims.list(&Default::default()).await?;
    apply_as_ours(&mut release, json!({})).await?;
    release.rolls_out("v1").await?;
    release.complete().await?;
    release.restart_under_roles().await?;
    let status = release.another_pass().await?;
    let pods_after = release.pods.list(&Default::default()).await?;
    assert_eq!(uids(&pods_after), uids(&pods));
    let writes = [Verb::Create, Verb::Delete].map(|verb| release.proxy.count(verb, "pods"));
    assert_eq!(writes, [0, 0]);
    assert_eq!(release.updated(&status), 4);
    assert_eq!(status["currentRevision"], status["updateRevision"]);
    let owner = release.api.get("web").await?.uid();
    for pod in pods_after {
        let owners = pod.owner_references().iter();
        let owners: Vec<_> = owners.map(|reference| Some(&reference.uid)).collect();
        assert_eq!(owners, [owner.as_ref()]);
    }

    release.heals(&release.first_of("v1").await?).await?;
    release.kubectl("delete quota --all").await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await?;
    let claims_after = release.claims.list(&Default::default()).await?;
    assert_eq!(uids(&claims_after), uids(&claims));
    Ok(())
}

test_on!(same_manifest_restarts_no_pod: deployment, recreating_deployment, ordered_set, daemon_set, surging_daemon_set);
async fn same_manifest_restarts_no_pod(case: Case) -> Result<()> {
    takes_over(orphaned(case).await?).await
}

#[tokio::test]
async fn same_manifest_restarts_no_pod_when_the_replica_set_is_orphaned_too() -> Result<()> {
    let release = orphaned(cases::deployment()).await?;
    let delete = "delete replicasets --all --cascade=orphan";
    release.kubectl(delete).await?;
    takes_over(release).await
}

test_on!(same_manifest_restarts_no_pod_under_a_full_quota: deployment, ordered_set, daemon_set);
async fn same_manifest_restarts_no_pod_under_a_full_quota(case: Case) -> Result<()> {
    let release = orphaned(case).await?;
    fill_quota(&release, "pods", 4).await?;
    takes_over(release).await
}

/// Every Pod must be replaced by one with just these variables, within the limits.
async fn replaces_with(case: Case, variables: &[&str]) -> Result<()> {
    let mut release = orphaned(case).await?;
    let history = History::from_now(&release).await?;
    let change = with_variables(&release.case, variables);
    let wanted = change["template"]["spec"]["containers"][0]["env"].clone();
    apply_as_ours(&mut release, change).await?;
    let variables_of_all = || async {
        let pods = release.pods.list(&Default::default()).await?;
        let each = pods.iter();
        let each = each.map(|pod| json!(pod.spec)["containers"][0]["env"].take());
        anyhow::Ok(each.collect::<Vec<_>>())
    };
    let replaced = eventually("the Pods' variables", variables_of_all);
    replaced.is(vec![wanted; 4]).await?;
    release.rolls_out("v1").await?;
    assert!(fewest_ready(&history.states(&release).await?) >= 3);
    Ok(())
}

test_on!(template_that_lacks_a_variable_replaces_every_pod: deployment, ordered_set, daemon_set);
async fn template_that_lacks_a_variable_replaces_every_pod(case: Case) -> Result<()> {
    replaces_with(case, &["CACHE"]).await
}

test_on!(template_with_one_more_variable_replaces_every_pod: deployment, ordered_set, daemon_set);
async fn template_with_one_more_variable_replaces_every_pod(case: Case) -> Result<()> {
    replaces_with(case, &["CACHE", "DEBUG", "TRACE"]).await
}

test_on!(template_that_lacks_a_variable_is_not_taken_for_the_same_under_a_full_quota: ordered_set);
async fn template_that_lacks_a_variable_is_not_taken_for_the_same_under_a_full_quota(
    case: Case,
) -> Result<()> {
    let mut release = orphaned(case).await?;
    let old = uids(&release.pods.list(&Default::default()).await?);
    fill_quota(&release, "pods", 4).await?;
    let change = with_variables(&release.case, &["CACHE"]);
    apply_as_ours(&mut release, change).await?;
    release.rolls_out("v1").await?;
    let after = uids(&release.own_pods().await?);
    assert!(!old.iter().any(|uid| after.contains(uid)), "{old:?}");
    Ok(())
}

test_on!(broken_template_keeps_the_orphans_that_work: deployment, ordered_set, daemon_set);
async fn broken_template_keeps_the_orphans_that_work(case: Case) -> Result<()> {
    let mut release = orphaned(case).await?;
    apply_as_ours(&mut release, json!({ "template": template("broken") })).await?;
    release.gets_stuck().await?;
    let status = release.reports(|status| release.ready(status) == 3).await?;
    assert_eq!(status["currentRevision"].as_str().unwrap_or_default(), "");
    Ok(())
}
