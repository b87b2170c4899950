//! A rollout that was left half way by a release that stores no shares goes on with no extra restart.

use anyhow::{Context, Result};
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::Pod};
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{cases::Case, fewest_ready, lose, merged, release::Release, uids};
use crate::{
    keyed::{image, ready_count},
    support::History,
};

/// The fixture must never be edited: it stands for what is in users' clusters.
const FIXTURE: &str = include_str!("../../../fixtures/rollouts-without-shares.yaml");

/// How far the replacement of the second old Pod has come.
#[derive(Clone, Copy, PartialEq)]
enum Moment {
    VictimIsTerminating,
    VictimIsGone,
    SuccessorIsStarting,
}

/// Stores the fixture's objects. No controller runs, and a Pod that is made later does not get ready.
async fn half_way(case: Case, moment: Moment) -> Result<Release> {
    let release = Release::prepare(case).await?;
    let fixture: Value = serde_saphyr::from_str(&FIXTURE.replace("POOL", &release.namespace))?;
    let stored = &fixture[&release.case.kind];
    let mut manifest = release.manifest(&release.case.spec)?;
    let template = |index: usize| stored["revisions"][index]["data"]["template"].clone();
    manifest.data["spec"]["template"] = template(0);
    let owner = release.api.create(&Default::default(), &manifest).await?;
    release.edit(json!({ "template": template(1) })).await?;
    let status = Patch::Merge(json!({ "status": stored["status"] }));
    release
        .api
        .patch_status("web", &Default::default(), &status)
        .await?;
    let reference = json!({
        "apiVersion": "apps.example.com/v1", "kind": release.case.kind, "name": "web", "uid": owner.uid(),
        "controller": true, "blockOwnerDeletion": true,
    });
    let ownership = json!({ "metadata": { "ownerReferences": [reference] } });
    let owned = |part: &str| -> Result<Vec<Value>> {
        let objects = stored[part]
            .as_array()
            .context("the fixture lacks a part")?;
        let objects = objects.iter().cloned();
        Ok(objects.map(|object| merged(object, &ownership)).collect())
    };

    let revisions =
        Api::<ControllerRevision>::namespaced(release.client.clone(), &release.namespace);
    for revision in owned("revisions")? {
        let revision = serde_json::from_value(revision)?;
        revisions.create(&Default::default(), &revision).await?;
    }
    let nodes = release.cluster.nodes();
    nodes.set_namespace(&release.namespace, PodBehavior::Unready);
    for pod in owned("ready")? {
        let pod = release.create_pod(pod).await?;
        release.set_behavior(&pod, PodBehavior::Ready).await?;
    }
    for pod in owned("starting")? {
        release.create_pod(pod).await?;
    }
    if moment == Moment::SuccessorIsStarting {
        release.create_pod(owned("successor")?.remove(0)).await?;
    }
    if moment == Moment::VictimIsTerminating {
        let victim = release.create_pod(owned("victim")?.remove(0)).await?;
        let name = victim.name_any();
        let phase = format!("get pod {name} -o jsonpath={{.status.phase}}");
        release.shows(&phase, "Running").await?;
        release.set_behavior(&victim, PodBehavior::Manual).await?;
        release.pods.delete(&name, &Default::default()).await?;
    }
    let ready = || async {
        let pods = release.own_pods().await?.into_iter();
        anyhow::Ok(ready_count(&pods.map(Into::into).collect()))
    };
    eventually("the ready Pods", ready).is(3).await?;
    Ok(release)
}

/// The Pods once the rollout waits for its new ones to get ready.
fn waiting(case: &Case) -> &'static str {
    if case.is("Deployment") {
        "v1 v1 v2 v2? v2?"
    } else if case.is("StatefulSet") {
        "0:v1 1:v1 2:v2? 3:v2"
    } else {
        "v1 v1 v2 v2?"
    }
}

async fn goes_on_from(case: Case, moment: Moment) -> Result<()> {
    let mut release = half_way(case, moment).await?;
    let history = History::from_now(&release).await?;
    let before = release.own_pods().await?;
    release.start_controller();
    release.another_pass().await?;
    for pod in before
        .iter()
        .filter(|pod| pod.metadata.deletion_timestamp.is_some())
    {
        release.set_behavior(pod, PodBehavior::Ready).await?;
    }
    release.has(waiting(&release.case)).await?;
    let nodes = release.cluster.nodes();
    nodes.set_namespace(&release.namespace, PodBehavior::Ready);
    release.rolls_out("v2").await?;
    let status = release.complete().await?;
    assert_eq!(status["currentRevision"], status["updateRevision"]);

    let states = history.states(&release).await?;
    let ever = |wanted: &str| {
        let pods = states.iter().flatten().map(|pod| &**pod);
        let mut all = uids(pods.filter(|pod: &&Pod| image(pod) == wanted));
        all.dedup();
        all
    };
    assert_eq!(
        ever("v1"),
        uids(before.iter().filter(|pod| image(pod) == "v1"))
    );
    assert_eq!(ever("v2"), uids(&release.own_pods().await?));
    assert_eq!(fewest_ready(&states), 3);
    Ok(())
}

test_on!(goes_on_while_a_victim_is_terminating: my_deployment, my_ordered_set, my_daemon_set);
async fn goes_on_while_a_victim_is_terminating(case: Case) -> Result<()> {
    goes_on_from(case, Moment::VictimIsTerminating).await
}

test_on!(goes_on_when_a_victim_is_just_gone: my_deployment, my_ordered_set, my_daemon_set);
async fn goes_on_when_a_victim_is_just_gone(case: Case) -> Result<()> {
    goes_on_from(case, Moment::VictimIsGone).await
}

test_on!(goes_on_while_a_successor_is_starting: my_deployment, my_ordered_set, my_daemon_set);
async fn goes_on_while_a_successor_is_starting(case: Case) -> Result<()> {
    goes_on_from(case, Moment::SuccessorIsStarting).await
}

test_on!(old_pod_that_is_lost_afterwards_comes_back_as_it_was: my_deployment, my_ordered_set, my_daemon_set);
async fn old_pod_that_is_lost_afterwards_comes_back_as_it_was(case: Case) -> Result<()> {
    let mut release = half_way(case, Moment::SuccessorIsStarting).await?;
    release.start_controller();
    release.another_pass().await?;
    lose(&release, &release.first_of("v1").await?).await?;
    let old = || async { anyhow::Ok(release.pods_of("v1").await?.len()) };
    eventually("the old Pods", old).is(2).await?;
    Ok(())
}
