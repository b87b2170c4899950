//! Which Pods a set adopts, keeps, releases and leaves alone.

use anyhow::{Context, Result};
use kube::ResourceExt;
use myreplicaset::MyReplicaSet;
use serde_json::{Value, json};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{creates_and_deletes, kubectl};
use crate::support::{Scene, pod, set};

fn mention(set: &MyReplicaSet) -> Value {
    json!({
        "apiVersion": "apps.example.com/v1",
        "kind": "MyReplicaSet",
        "name": set.name_any(),
        "uid": set.uid(),
    })
}

fn control(set: &MyReplicaSet) -> Value {
    let mut reference = mention(set);
    reference["controller"] = json!(true);
    reference["blockOwnerDeletion"] = json!(true);
    reference
}

/// It is real, since the garbage collector removes references to owners that are not.
async fn foreign_owner(scene: &Scene, controller: bool) -> Result<Value> {
    let uid = kubectl(scene, "create configmap other -o jsonpath={.metadata.uid}").await?;
    Ok(json!({
        "apiVersion": "v1", "kind": "ConfigMap", "name": "other", "uid": uid,
        "controller": controller,
    }))
}

async fn create_owned(scene: &Scene, name: &str, owners: Value) -> Result<()> {
    let mut pod = pod(name, "web");
    pod["metadata"]["ownerReferences"] = owners;
    scene.create_pod(pod).await.map(drop)
}

async fn owners(scene: &Scene, pod: &str) -> Result<Value> {
    Ok(json!(scene.pods.get(pod).await?.owner_references()))
}

async fn relabel(scene: &Scene, pod: &str, app: &str) -> Result<()> {
    let patch = json!({ "metadata": { "labels": { "app": app } } });
    scene.patch_pod(pod, patch).await.map(drop)
}

// Upstream: TestAdoption.
#[tokio::test]
async fn matching_pod_is_adopted_unless_another_owner_controls_it() -> Result<()> {
    let scene = Scene::new("adoption").await?;
    let web = scene.create_set(set("web", 3)).await?;
    let foreign = foreign_owner(&scene, true).await?;
    create_owned(&scene, "bare", json!([])).await?;
    create_owned(&scene, "mentions", json!([mention(&web)])).await?;
    create_owned(&scene, "ours", json!([control(&web)])).await?;
    create_owned(&scene, "theirs", json!([foreign])).await?;

    let _controller = scene.start();
    assert_eq!(scene.ready("web", 3).await?, ["bare", "mentions", "ours"]);
    for pod in ["bare", "mentions", "ours"] {
        assert_eq!(owners(&scene, pod).await?, json!([control(&web)]), "{pod}");
    }
    assert_eq!(owners(&scene, "theirs").await?, json!([foreign]));
    assert_eq!(creates_and_deletes(&scene), [0, 0]);
    Ok(())
}

// Upstream: TestGeneralPodAdoption.
#[tokio::test]
async fn other_owners_survive_adoption_and_release() -> Result<()> {
    let scene = Scene::new("other-owners").await?;
    let web = scene.create_set(set("web", 1)).await?;
    let foreign = foreign_owner(&scene, false).await?;
    create_owned(&scene, "shared", json!([foreign])).await?;
    let _controller = scene.start();
    let shared = || owners(&scene, "shared");
    let both = json!([foreign, control(&web)]);
    eventually("it is adopted", shared).is(both.clone()).await?;

    let demoted = json!({ "metadata": { "ownerReferences": [foreign, mention(&web)] } });
    scene.patch_pod("shared", demoted).await?;
    eventually("the reference controls again", shared)
        .is(both)
        .await?;

    relabel(&scene, "shared", "debug").await?;
    eventually("it is released", shared)
        .is(json!([foreign]))
        .await?;
    Ok(())
}

// Upstream: TestPodOrphaningAndAdoptionWhenLabelsChange, and the e2e test "should adopt matching
// pods on creation and release no longer matching pods".
#[tokio::test]
async fn relabelled_pod_is_released_and_adopted_again_when_it_matches() -> Result<()> {
    let scene = Scene::new("relabel").await?;
    scene.create_pod(pod("bare", "web")).await?;
    let _controller = scene.start();
    let web = scene.create_set(set("web", 1)).await?;
    assert_eq!(scene.ready("web", 1).await?, ["bare"]);

    relabel(&scene, "bare", "debug").await?;
    let replaced = |pods: &Vec<String>| matches!(&pods[..], [pod] if pod != "bare");
    let active = || scene.active("web");
    let replacement = eventually("it is replaced", active)
        .satisfies(replaced)
        .await?;
    assert_eq!(owners(&scene, "bare").await?, json!([]));

    // Either could go once there are two, so the replacement is named.
    let policy = json!({ "spec": { "scaleDownPolicy": { "deleteFirst": replacement } } });
    scene.patch_set("web", policy).await?;
    scene.ready("web", 1).await?;
    relabel(&scene, "bare", "web").await?;
    eventually("it is back", active).is(["bare"]).await?;
    assert_eq!(owners(&scene, "bare").await?, json!([control(&web)]));
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}

// Upstream: TestExtraPodsAdoptionAndDeletion.
#[tokio::test]
async fn orphans_beyond_the_count_are_adopted_and_deleted() -> Result<()> {
    let scene = Scene::new("extra").await?;
    for name in ["a", "b", "c"] {
        scene.create_pod(pod(name, "web")).await?;
    }
    let _controller = scene.start();
    scene.create_set(set("web", 2)).await?;
    let kept = scene.ready("web", 2).await?;
    let all = || async {
        let pods = scene.pods.list(&Default::default()).await?;
        anyhow::Ok(pods.iter().map(ResourceExt::name_any).collect::<Vec<_>>())
    };
    eventually("the third has gone", all).is(kept).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

// Upstream: TestOverlappingRSs.
#[tokio::test]
async fn sets_with_one_selector_each_keep_their_own_pods() -> Result<()> {
    let scene = Scene::new("overlap").await?;
    let _controller = scene.start();
    let mut twin = set("web", 2);
    twin["metadata"]["name"] = json!("twin");
    scene.create_set(set("web", 1)).await?;
    scene.create_set(twin).await?;
    scene.ready("web", 1).await?;
    scene.ready("twin", 2).await?;
    assert_eq!(creates_and_deletes(&scene), [3, 0]);
    assert_eq!(scene.proxy.count(Verb::Patch, "pods"), 0);
    Ok(())
}

// Upstream: TestReplicaSetsAppsV1DefaultGCPolicy.
#[tokio::test]
async fn default_deletion_adds_no_finalizer_and_collects_the_pods() -> Result<()> {
    let scene = Scene::new("collect").await?;
    let _controller = scene.start();
    let mut held = set("web", 2);
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    scene.create_set(held).await?;
    scene.ready("web", 2).await?;

    let deleted = scene.sets.delete("web", &Default::default()).await?;
    let deleted = deleted
        .left()
        .context("the finalizer did not hold the set")?;
    assert_eq!(deleted.finalizers(), ["example.com/hold"]);

    let unheld = json!({ "metadata": { "finalizers": null } });
    scene.patch_set("web", unheld).await?;
    eventually("the Pods are collected", || scene.active("web"))
        .satisfies(Vec::is_empty)
        .await?;
    Ok(())
}

#[tokio::test]
async fn set_that_is_being_deleted_only_reports() -> Result<()> {
    let scene = Scene::new("deleting").await?;
    let mut held = set("web", 3);
    held["metadata"]["finalizers"] = json!(["example.com/hold"]);
    let web = scene.create_set(held).await?;
    create_owned(&scene, "ours", json!([control(&web)])).await?;
    create_owned(&scene, "relabelled", json!([control(&web)])).await?;
    relabel(&scene, "relabelled", "debug").await?;
    create_owned(&scene, "bare", json!([])).await?;
    scene.sets.delete("web", &Default::default()).await?;

    let _controller = scene.start();
    let status = scene.status("web", |it| it.ready_replicas == 1).await?;
    assert_eq!(status.replicas, 1);
    assert_eq!(creates_and_deletes(&scene), [0, 0]);
    assert_eq!(scene.proxy.count(Verb::Patch, "pods"), 0);
    Ok(())
}
