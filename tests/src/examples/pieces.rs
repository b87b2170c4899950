//! The adopt/orphan helper with none of the SDK's runtime: in the example, and call by call.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Resource, ResourceExt};
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::{
    Child,
    ownership::{Claimant, Claimed},
};
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{install, kubectl};
use crate::support::{Scene, pod, set};

#[tokio::test]
async fn plain_controller_adopts_ranks_and_releases_under_the_generated_rbac() -> Result<()> {
    let scene = Scene::new("pieces").await?;
    scene.create_pod(pod("a-bare", "builders")).await?;
    let account = install(&scene, "pieces", "builders").await?;
    tokio::spawn(pieces::run(account.try_into()?));
    let crew = || scene.active("builders");
    let first = eventually("three Pods", crew)
        .satisfies(|it| it.len() == 3)
        .await?;
    assert_eq!(first[0], "a-bare");

    kubectl(
        &scene,
        "wait --for=condition=Ready --timeout=120s pods --all",
    )
    .await?;
    scene
        .cluster
        .nodes()
        .set_pod(&scene.namespace, "late", PodBehavior::Pending);
    scene.create_pod(pod("late", "builders")).await?;
    let late = || async { scene.pods.get_opt("late").await.map(|it| it.is_some()) };
    eventually("the Pending Pod is adopted and deleted", late)
        .is(false)
        .await?;
    assert_eq!(crew().await?, first);

    kubectl(&scene, "label pod a-bare app=debug --overwrite").await?;
    let replaced = |it: &Vec<String>| it.len() == 3 && it[0] != "a-bare";
    eventually("its replacement", crew)
        .satisfies(replaced)
        .await?;
    assert_eq!(scene.pods.get("a-bare").await?.owner_references(), []);
    Ok(())
}

/// A claimant for a new set `web`. Nothing else writes to the scene's Pods, since no scheduler
/// knows them.
async fn claimant(scene: &Scene) -> Result<Claimant> {
    Ok(Claimant::new(
        &scene.create_set(set("web", 1)).await?,
        "app=web".parse()?,
    )?)
}

async fn idle_pod(scene: &Scene, name: &str, owner: Option<(&MyReplicaSet, bool)>) -> Result<Pod> {
    let mut pod = pod(name, "web");
    pod["spec"]["schedulerName"] = json!("none");
    if let Some((owner, controls)) = owner {
        let reference = if controls {
            owner.controller_owner_ref(&())
        } else {
            owner.owner_ref(&())
        };
        pod["metadata"]["ownerReferences"] = json!([reference]);
    }
    scene.create_pod(pod).await
}

async fn claim(scene: &Scene, claimant: &Claimant) -> Result<Claimed<Pod>> {
    let pods = scene.pods.list(&Default::default()).await?;
    Ok(claimant.claim(&scene.client, &pods).await)
}

async fn owners(scene: &Scene, name: &str) -> Result<Vec<String>> {
    let pod = scene.pods.get(name).await?;
    Ok(pod
        .owner_references()
        .iter()
        .map(|it| it.name.clone())
        .collect())
}

async fn relabel(scene: &Scene, name: &str) -> Result<Pod> {
    scene
        .patch_pod(
            name,
            json!({ "metadata": { "labels": { "app": "debug" } } }),
        )
        .await
}

#[tokio::test]
async fn claimant_adopts_and_releases_and_leaves_other_owners_alone() -> Result<()> {
    let scene = Scene::new("claimant").await?;
    let (claimant, other) = (
        claimant(&scene).await?,
        scene.create_set(set("other", 1)).await?,
    );
    idle_pod(&scene, "bare", None).await?;
    idle_pod(&scene, "shared", Some((&other, false))).await?;
    let foreign = idle_pod(&scene, "foreign", Some((&other, true))).await?;

    let children = claim(&scene, &claimant).await?.into_result()?;
    assert_eq!(
        children.iter().map(Child::name).collect::<Vec<_>>(),
        ["bare", "shared"]
    );
    assert_eq!(owners(&scene, "shared").await?, ["other", "web"]);

    claimant.orphan(&scene.client, &children[0]).await?;
    assert_eq!(owners(&scene, "bare").await?, [""; 0]);
    relabel(&scene, "shared").await?;
    assert_eq!(claim(&scene, &claimant).await?.into_result()?.len(), 1);
    assert_eq!(owners(&scene, "bare").await?, ["web"]);
    assert_eq!(owners(&scene, "shared").await?, ["other"]);

    let not_ours = Child::<Pod>::from_resource(&foreign)?;
    claimant.orphan(&scene.client, &not_ours).await?;
    let refused = claimant.delete(&scene.client, &not_ours).await.unwrap_err();
    assert!(refused.message().contains("is not a child"), "{refused}");
    assert_eq!(scene.pods.get("foreign").await?, foreign);
    Ok(())
}

#[tokio::test]
async fn claimant_does_not_adopt_on_a_stale_read_of_the_pod_or_the_owner() -> Result<()> {
    let scene = Scene::new("stale-claim").await?;
    let claimant = claimant(&scene).await?;
    let stale = idle_pod(&scene, "moved", None).await?;
    relabel(&scene, "moved").await?;
    assert!(
        claimant
            .claim(&scene.client, [&stale])
            .await
            .into_result()?
            .is_empty()
    );
    assert_eq!(owners(&scene, "moved").await?, [""; 0]);

    let orphan = idle_pod(&scene, "orphan", None).await?;
    scene.sets.delete("web", &Default::default()).await?;
    for recreated in [false, true] {
        if recreated {
            scene.create_set(set("web", 1)).await?;
        }
        let failure = claim(&scene, &claimant).await?.into_result().unwrap_err();
        assert!(failure.is_conflict(), "{failure}");
        assert!(failure.message().contains("web is deleted"), "{failure}");
        assert_eq!(scene.pods.get("orphan").await?, orphan);
    }
    Ok(())
}

#[tokio::test]
async fn claimant_deletes_only_the_version_that_was_read() -> Result<()> {
    let scene = Scene::new("stale-delete").await?;
    let claimant = claimant(&scene).await?;
    idle_pod(&scene, "goes", None).await?;
    idle_pod(&scene, "stays", None).await?;
    let children = claim(&scene, &claimant).await?.into_result()?;
    let relabelled = relabel(&scene, "stays").await?;

    claimant.delete(&scene.client, &children[0]).await?;
    assert!(
        claimant
            .delete(&scene.client, &children[1])
            .await
            .unwrap_err()
            .is_conflict()
    );
    assert_eq!(
        scene.pods.list(&Default::default()).await?.items,
        [relabelled]
    );
    Ok(())
}
