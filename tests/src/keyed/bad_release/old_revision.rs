//! A lost Pod comes back in its old revision only where that can run, and for as long as it is the better one.

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::PodBehavior;

use super::{
    admission::{DENIED, fill_quota, require, until_denied},
    assert_no_pod_came_or_went,
    cases::{self, Case},
    container, lose, most_of,
    release::Release,
};
use crate::{
    keyed::{NodePool, daemon_set::on, workload::Workload},
    rollouts::{rolling, template},
    support::History,
};

test_on!(correction_goes_through_when_admission_has_begun_to_deny_the_old_revision:
    my_deployment, my_ordered_set, my_surging_daemon_set);
async fn correction_goes_through_when_admission_has_begun_to_deny_the_old_revision(
    case: Case,
) -> Result<()> {
    let release = Release::start(case).await?;
    require(&release, "pods", "object.spec.containers[0].image != 'v1'").await?;
    until_denied(&release, "Pod", &template("v1")["spec"], DENIED).await?;
    lose(&release, &release.first_of("v1").await?).await?;
    release.fails_with("FailedCreate").await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await.map(drop)
}

#[tokio::test]
async fn nodes_that_only_the_new_template_allows_get_no_old_pod() -> Result<()> {
    let set = Workload::new("MyDaemonSet").await?;
    let pool = NodePool::new(&set, 4).await?;
    for node in [1, 2] {
        pool.taint(node, Some("NoSchedule")).await?;
    }
    set.create(on(&pool)).await?;
    set.runs("0:v1 3:v1").await?;
    set.complete().await?;

    // Node 2 joins later, and lies between two that the stuck rollout has not reached.
    let history = History::from_now(&set).await?;
    let mut tolerant = template("broken");
    tolerant["spec"]["tolerations"] = json!([{ "key": "reserved", "operator": "Exists" }]);
    pool.patch(2, json!({ "metadata": { "labels": { "pool": null } } }))
        .await?;
    set.edit(json!({ "template": tolerant })).await?;
    set.reports(|status| status["desiredNumberScheduled"] == 3)
        .await?;
    set.runs("0:v1 1:broken? 3:v1").await?;
    pool.patch(
        2,
        json!({ "metadata": { "labels": { "pool": pool.name } } }),
    )
    .await?;
    set.runs("0:v1 1:broken? 2:broken? 3:v1").await?;
    assert_eq!(most_of("v1", &history.states(&set).await?), 2);
    Ok(())
}

test_on!(rollback_to_a_revision_that_no_longer_works_keeps_the_pods_that_do: deployment, my_deployment);
async fn rollback_to_a_revision_that_no_longer_works_keeps_the_pods_that_do(
    case: Case,
) -> Result<()> {
    // Without the annotation, the namespace says what becomes of a Pod of `v1`.
    let mut release = Release::prepare(case.with(json!({ "strategy": rolling(1, 0) }))).await?;
    release.start_controller();
    let mut manifest = release.manifest(&release.case.spec)?;
    manifest.data["spec"]["template"]["metadata"]["annotations"].take();
    release.api.create(&Default::default(), &manifest).await?;
    release.rolls_out("v1").await?;

    // The new Pods never count as available, so their revision does not complete.
    let recreate = json!({ "type": "Recreate", "rollingUpdate": null });
    let second =
        json!({ "template": template("v2"), "minReadySeconds": 500, "strategy": recreate });
    release.edit(second).await?;
    release.has("v2 v2 v2 v2").await?;
    let nodes = release.cluster.nodes();
    nodes.set_namespace(&release.namespace, PodBehavior::Unready);
    let mut back = json!({ "template": template("v1"), "strategy": rolling(1, 0) });
    back["template"]["metadata"]["annotations"].take();
    back["strategy"]["type"] = "RollingUpdate".into();
    release.edit(back).await?;
    release.has("v1? v2 v2 v2 v2").await?;
    release.heals(&release.first_of("v2").await?).await
}

#[tokio::test]
async fn volume_that_a_first_template_forgot_is_no_respelling() -> Result<()> {
    let mount = json!({ "volumeMounts": [{ "name": "data", "mountPath": "/data" }] });
    let set = Workload::new("MyDeployment").await?;
    set.create(container("v1", mount)).await?;
    set.fails_with("FailedCreate").await?;
    let volume = json!({ "name": "data", "persistentVolumeClaim": { "claimName": "data" } });
    set.edit(json!({ "template": { "spec": { "volumes": [volume] } } }))
        .await?;
    set.reports(|status| status["updatedReplicas"] == 1)
        .await
        .map(drop)
}

#[tokio::test]
async fn respelling_outlasts_a_restart_at_which_the_server_compares_nothing() -> Result<()> {
    let with_cpu = |cpu| container("v1", json!({ "resources": { "limits": { "cpu": cpu } } }));
    let case = cases::my_recreating_deployment().with(with_cpu("1000m"));
    let mut release = Release::start(case).await?;
    let history = History::from_now(&release).await?;
    release.edit(with_cpu("1")).await?;
    release.rolls_out("v1").await?;

    release.controller = None;
    fill_quota(&release, "count/podtemplates", 0).await?;
    release.kubectl("create quota pods --hard=pods=4").await?;
    let usage = "get quota pods -o jsonpath={.status.used.pods}";
    release.shows(usage, "4").await?;
    release.start_controller();
    assert_eq!(release.updated(&release.another_pass().await?), 4);
    release.kubectl("delete quota pods").await?;
    assert_no_pod_came_or_went(history, &release).await
}
