//! Going from `scale_to` to `roll_to` keeps the children, and so does respelling a template that is
//! not a Pod's.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimTemplate};
use kube::{ResourceExt, api::Patch};
use serde_json::{Value, json};
use workload_sdk::{
    Action, Context, Controller, Error, Manager, PodView, Selector, ranking, rollout::Revision,
};
use workload_sdk_testkit::eventually;
use workloads::MyDeployment;

use super::{assert_no_pod_came_or_went, cases, release::Release, uids};
use crate::{keyed::workload::Workload, rollouts::flexible, support::History};

/// The Pods of `v1` that `scale_to` has made. No controller runs.
async fn scaled_pods() -> Result<Release> {
    async fn reconcile(
        owner: Arc<MyDeployment>,
        cx: Context<MyDeployment>,
    ) -> Result<Action, Error> {
        let spec = &owner.spec;
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(spec.replicas, &spec.template, &ranking::stock())
            .await?;
        Ok(Action::await_change())
    }
    let controller = Controller::new(reconcile);
    let controller = controller.claims::<PodView>(|owner| Selector::try_from(&owner.spec.selector));
    let release = Release::prepare(cases::my_deployment()).await?;
    let running = release.run(Manager::new("scaling").controller(controller));
    release.create(release.case.spec.clone()).await?;
    release.has("v1 v1 v1 v1").await?;
    running.stop().await?;
    Ok(release)
}

#[tokio::test]
async fn roll_to_keeps_the_pods_that_scale_to_made() -> Result<()> {
    let release = scaled_pods().await?;
    let history = History::from_now(&release).await?;
    let _running = release
        .run_with_roles(flexible(), release.options())
        .await?;
    release.rolls_out("v1").await?;
    release.complete().await?;
    assert_no_pod_came_or_went(history, &release).await?;
    release.set_image("v2").await?;
    release.rolls_out("v2").await.map(drop)
}

#[tokio::test]
async fn roll_to_replaces_the_pods_that_scale_to_made_from_another_template() -> Result<()> {
    let release = scaled_pods().await?;
    release.set_image("v2").await?;
    let _running = release.run(flexible());
    release.rolls_out("v2").await.map(drop)
}

#[derive(Clone, Copy, PartialEq)]
enum Call {
    ScaleTo,
    RollTo,
}

/// Keeps a claim for each replica. Their size is the annotation `size` of the owner's template.
fn claim_pool(call: Call) -> Manager {
    let reconcile = move |owner: Arc<MyDeployment>, cx: Context<MyDeployment>| async move {
        let size = json!(owner.spec.template)["metadata"]["annotations"]["size"].take();
        let spec = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": size } } });
        let template: PersistentVolumeClaimTemplate =
            serde_json::from_value(json!({ "spec": spec })).map_err(Error::other)?;
        let replicas = owner.spec.replicas;
        let ranker = ranking::oldest_first();
        let mut claims = cx.claim::<PersistentVolumeClaim>().await?;
        if call == Call::ScaleTo {
            claims.scale_to(replicas, &template, &ranker).await?;
            return Ok(Action::await_change());
        }
        let rollout = claims.roll_to(replicas, Revision::of(&template), &ranker);
        let rolled = rollout.await;
        cx.set_status(&rolled.status(owner.status.as_ref())).await?;
        rolled.into_result().map(|_| Action::await_change())
    };
    let controller = Controller::new(reconcile).owns::<PersistentVolumeClaim>();
    Manager::new("claim-pool").controller(controller.stores_revisions())
}

fn sized(size: &str) -> Value {
    json!({ "replicas": 2, "template": { "metadata": { "annotations": { "size": size } } } })
}

/// Waits until there are just two claims, both of this size. Returns them.
async fn two_claims(owner: &Workload, size: &str) -> Result<Vec<PersistentVolumeClaim>> {
    let claims = || async { anyhow::Ok(owner.claims.list(&Default::default()).await?.items) };
    let has_size = |claim: &PersistentVolumeClaim| {
        json!(claim.spec)["resources"]["requests"]["storage"] == size
    };
    let are_two = |claims: &Vec<_>| claims.len() == 2 && claims.iter().all(has_size);
    Ok(eventually("the claims", claims).satisfies(are_two).await?)
}

async fn pool_made_by(call: Call) -> Result<Workload> {
    let mut owner = Workload::without_controller("MyDeployment").await?;
    let running = owner.run_with_roles(claim_pool(call), owner.options());
    owner.controller = Some(running.await?);
    owner.create(sized("1Gi")).await?;
    two_claims(&owner, "1Gi").await?;
    Ok(owner)
}

async fn assert_keeps(owner: &Workload, claims: &[PersistentVolumeClaim]) -> Result<()> {
    assert_eq!(owner.complete().await?["updatedReplicas"], 2);
    assert_eq!(uids(&two_claims(owner, "1Gi").await?), uids(claims));
    Ok(())
}

#[tokio::test]
async fn size_in_another_unit_replaces_no_claim_and_another_size_replaces_all() -> Result<()> {
    let owner = pool_made_by(Call::RollTo).await?;
    let claims = two_claims(&owner, "1Gi").await?;
    owner.edit(sized("1024Mi")).await?;
    assert_keeps(&owner, &claims).await?;
    owner.edit(sized("1025Mi")).await?;
    two_claims(&owner, "1025Mi").await.map(drop)
}

#[tokio::test]
async fn roll_to_keeps_the_claims_that_scale_to_made_even_once_they_are_bound() -> Result<()> {
    let mut owner = pool_made_by(Call::ScaleTo).await?;
    let claims = two_claims(&owner, "1Gi").await?;
    // This is what the volume controller writes.
    let binding = Patch::Merge(json!({
        "metadata": { "annotations": { "pv.kubernetes.io/bind-completed": "yes" } },
        "spec": { "volumeName": "volume-1" },
    }));
    let name = claims[0].name_any();
    owner
        .claims
        .patch(&name, &Default::default(), &binding)
        .await?;

    owner.controller = None;
    let running = owner.run_with_roles(claim_pool(Call::RollTo), owner.options());
    let _running = running.await?;
    assert_keeps(&owner, &claims).await
}

#[tokio::test]
async fn roll_to_replaces_the_claims_that_scale_to_made_in_another_size() -> Result<()> {
    let mut owner = pool_made_by(Call::ScaleTo).await?;
    owner.controller = None;
    owner.edit(sized("2Gi")).await?;
    let _running = owner.run(claim_pool(Call::RollTo));
    two_claims(&owner, "2Gi").await.map(drop)
}
