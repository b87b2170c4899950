//! The resource as clients use it: scale, status, replace, patch, list and tables.

use anyhow::{Context, Result};
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::{
    ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{kubectl, pod_on};
use crate::support::{Scene, set};

fn refusal<T>(outcome: kube::Result<T>) -> Result<(u16, String)> {
    match outcome.err().context("the request was accepted")? {
        kube::Error::Api(status) => Ok((status.code, status.message)),
        other => Err(other.into()),
    }
}

// Upstream: TestRSSelectorImmutability.
#[tokio::test]
async fn selector_cannot_be_changed() -> Result<()> {
    let scene = Scene::new("immutable").await?;
    scene.create_set(set("web", 1)).await?;
    let changed = Patch::Merge(json!({ "spec": set("other", 1)["spec"] }));
    let (code, message) = refusal(scene.sets.patch("web", &Default::default(), &changed).await)?;
    assert_eq!(code, 422);
    assert!(
        message.contains("spec.selector") && message.contains("immutable"),
        "{message}"
    );
    Ok(())
}

// Upstream: TestRSScaleSubresource, and the e2e test "should have a working scale subresource".
#[tokio::test]
async fn scale_subresource_reads_and_sets_the_count() -> Result<()> {
    let scene = Scene::new("scale").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await?;
    let scale = json!(scene.sets.get_scale("web").await?);
    assert_eq!(scale["spec"], json!({ "replicas": 1 }));
    assert_eq!(
        scale["status"],
        json!({ "replicas": 1, "selector": "app=web" })
    );

    let unconditional: Scale = serde_json::from_value(json!({
        "metadata": { "name": "web", "namespace": scene.namespace },
        "spec": { "replicas": 3 },
    }))?;
    scene
        .sets
        .replace_scale("web", &Default::default(), &unconditional)
        .await?;
    scene.ready("web", 3).await?;

    // Upstream patches strategically, which no custom resource allows.
    let (params, zero) = (Default::default(), json!({ "spec": { "replicas": 0 } }));
    let strategic = scene
        .sets
        .patch_scale("web", &params, &Patch::Strategic(&zero))
        .await;
    assert_eq!(refusal(strategic)?.0, 415);
    scene
        .sets
        .patch_scale("web", &params, &Patch::Merge(&zero))
        .await?;
    scene.ready("web", 0).await.map(drop)
}

#[tokio::test]
async fn scale_gives_a_selector_that_lists_the_pods() -> Result<()> {
    let scene = Scene::new("scale-selector").await?;
    let _controller = scene.start();
    let mut web = set("web", 2);
    web["spec"]["selector"]["matchExpressions"] = json!([
        { "key": "track", "operator": "NotIn", "values": ["canary", "beta"] },
        { "key": "retired", "operator": "DoesNotExist" },
    ]);
    scene.create_set(web).await?;
    kubectl(
        &scene,
        "run canary --image=nginx --labels=app=web,track=canary",
    )
    .await?;
    let pods = scene.ready("web", 2).await?;

    let status = scene.sets.get_scale("web").await?.status;
    let selector = status.and_then(|it| it.selector).context("no selector")?;
    assert_eq!(selector, "app=web,!retired,track notin (beta,canary)");
    let listed = scene
        .pods
        .list(&ListParams::default().labels(&selector))
        .await?;
    assert_eq!(
        listed.iter().map(ResourceExt::name_any).collect::<Vec<_>>(),
        pods
    );
    Ok(())
}

// Upstream: the e2e test "Replace and Patch tests".
#[tokio::test]
async fn set_can_be_replaced_and_patched() -> Result<()> {
    let scene = Scene::new("replace-patch").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await?;
    let replace = || async {
        let mut web = scene.sets.get("web").await?;
        web.spec.replicas = 2;
        scene
            .sets
            .replace("web", &Default::default(), &web)
            .await
            .map(drop)
    };
    eventually("it is replaced without a conflict", replace)
        .is(())
        .await?;
    scene.ready("web", 2).await?;

    let containers = json!([{ "name": "main", "image": "httpd:2.4" }]);
    let spec = json!({ "replicas": 3, "template": { "spec": { "containers": containers } } });
    scene.patch_set("web", json!({ "spec": spec })).await?;
    scene.ready("web", 3).await?;
    let images = kubectl(
        &scene,
        "get pods -o jsonpath={.items[*].spec.containers[*].image}",
    )
    .await?;
    let mut images: Vec<_> = images.split(' ').collect();
    images.sort_unstable();
    assert_eq!(images, ["httpd:2.4", "nginx:1.14.2", "nginx:1.14.2"]);
    Ok(())
}

// Upstream: the e2e test "should list and delete a collection of ReplicaSets".
#[tokio::test]
async fn sets_are_listed_and_deleted_by_label() -> Result<()> {
    let scene = Scene::new("collection").await?;
    let _controller = scene.start();
    for (name, team) in [("a", "red"), ("b", "red"), ("c", "blue")] {
        let mut set = set(name, 1);
        set["metadata"]["labels"] = json!({ "team": team });
        scene.create_set(set).await?;
        scene.ready(name, 1).await?;
    }
    let names = "get mrs -o jsonpath={.items[*].metadata.name}";
    assert_eq!(
        kubectl(&scene, &format!("{names} -l team=red")).await?,
        "a b"
    );

    let red = ListParams::default().labels("team=red");
    scene
        .sets
        .delete_collection(&Default::default(), &red)
        .await?;
    assert_eq!(kubectl(&scene, names).await?, "c");
    for name in ["a", "b"] {
        eventually("its Pod is collected", || scene.active(name))
            .satisfies(Vec::is_empty)
            .await?;
    }
    assert_eq!(scene.active("c").await?.len(), 1);
    Ok(())
}

// Upstream: the e2e test "should validate Replicaset Status endpoints".
#[tokio::test]
async fn conditions_that_others_write_to_the_status_are_kept() -> Result<()> {
    let scene = Scene::new("foreign-status").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await?;
    let conditions_at = async |replicas| -> Result<Value> {
        scene.scale("web", replicas).await?;
        let status = scene
            .status("web", |it| it.ready_replicas == replicas)
            .await?;
        Ok(json!(status.conditions))
    };

    let updated =
        json!([{ "type": "Updated", "status": "True", "reason": "E2E", "message": "Set" }]);
    let update = || async {
        let mut web = scene.sets.get_status("web").await?;
        web.status.get_or_insert_default().conditions = serde_json::from_value(updated.clone())?;
        scene
            .sets
            .replace_status("web", &Default::default(), &web)
            .await?;
        anyhow::Ok(())
    };
    eventually("it is updated without a conflict", update)
        .is(())
        .await?;
    assert_eq!(conditions_at(2).await?, updated);

    let patched = json!([{ "type": "Patched", "status": "True" }]);
    let patch = Patch::Merge(json!({ "status": { "conditions": patched } }));
    scene
        .sets
        .patch_status("web", &Default::default(), &patch)
        .await?;
    assert_eq!(conditions_at(3).await?, patched);
    Ok(())
}

#[tokio::test]
async fn table_has_the_columns_of_a_replicaset() -> Result<()> {
    let scene = Scene::new("columns").await?;
    scene.create_pod(pod_on("nowhere", "pending")).await?;
    let controller = scene.start();
    scene.create_set(set("web", 2)).await?;
    scene
        .status("web", |it| (it.replicas, it.ready_replicas) == (2, 1))
        .await?;
    // With no controller, the three counts can all differ.
    controller.stop().await?;
    scene.scale("web", 3).await?;

    let without_age = async |command| -> Result<Vec<String>> {
        let table = kubectl(&scene, command).await?;
        let rows = table.lines().enumerate().map(|(row, line)| {
            let mut cells: Vec<_> = line.split_whitespace().collect();
            if row > 0 {
                cells[4] = "_";
            }
            cells.join(" ")
        });
        Ok(rows.collect())
    };
    assert_eq!(
        without_age("get mrs").await?,
        ["NAME DESIRED CURRENT READY AGE", "web 3 2 1 _"]
    );
    assert_eq!(
        without_age("get myreplicasets -o wide").await?,
        [
            "NAME DESIRED CURRENT READY AGE CONTAINERS IMAGES SELECTOR",
            "web 3 2 1 _ main nginx:1.14.2 app=web"
        ]
    );
    Ok(())
}
