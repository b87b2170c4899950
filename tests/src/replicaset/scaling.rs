//! How many Pods a set keeps.

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, eventually};

use super::{creates_and_deletes, kubectl};
use crate::support::{Scene, set};

// Upstream: TestSpecReplicasChange.
#[tokio::test]
async fn pods_follow_the_replica_count_but_not_the_template() -> Result<()> {
    let scene = Scene::new("replicas").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 2)).await?;
    let mut pods = scene.ready("web", 2).await?;
    for replicas in [3, 0, 2] {
        scene.scale("web", replicas).await?;
        pods = scene.ready("web", replicas).await?;
    }

    let template = json!({ "metadata": { "annotations": { "revision": "2" } } });
    scene
        .patch_set("web", json!({ "spec": { "template": template } }))
        .await?;
    scene
        .status("web", |it| it.observed_generation == 5)
        .await?;
    assert_eq!(scene.active("web").await?, pods);
    assert_eq!(creates_and_deletes(&scene), [5, 3]);
    Ok(())
}

// Upstream: TestDeletingAndFailedPods.
#[tokio::test]
async fn terminating_and_finished_pods_are_replaced_and_left_in_place() -> Result<()> {
    let scene = Scene::new("inactive").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 3)).await?;
    let first = scene.ready("web", 3).await?;

    let hold = json!({ "metadata": { "finalizers": ["example.com/hold"] } });
    scene.patch_pod(&first[0], hold).await?;
    scene.pods.delete(&first[0], &Default::default()).await?;
    let nodes = scene.cluster.nodes();
    nodes.set_pod(&scene.namespace, &first[1], PodBehavior::Failed);
    nodes.set_pod(&scene.namespace, &first[2], PodBehavior::Succeeded);

    let all_new = |pods: &Vec<_>| pods.len() == 3 && pods.iter().all(|it| !first.contains(it));
    eventually("all are replaced", || scene.active("web"))
        .satisfies(all_new)
        .await?;
    scene.ready("web", 3).await?;
    assert_eq!(scene.pods.list(&Default::default()).await?.items.len(), 6);
    assert_eq!(creates_and_deletes(&scene), [6, 0]);
    Ok(())
}

#[tokio::test]
async fn deleted_pod_is_replaced() -> Result<()> {
    let scene = Scene::new("replace").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 1)).await?;
    let first = scene.ready("web", 1).await?;
    kubectl(&scene, &format!("delete pod {}", first[0])).await?;
    assert_ne!(scene.ready("web", 1).await?, first);
    assert_eq!(creates_and_deletes(&scene), [2, 0]);
    Ok(())
}
