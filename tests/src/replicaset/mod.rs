//! MyReplicaSet behaves as the built-in ReplicaSet does.

mod walkthrough;

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::eventually;

use crate::support::{Scene, pod, set};

#[tokio::test]
async fn set_adopts_creates_releases_and_deletes() -> Result<()> {
    let scene = Scene::new("lifecycle").await?;
    scene.create_pod(pod("bare", "web")).await?;
    let controller = scene.start();
    scene.create_set(set("web", 3)).await?;
    assert_eq!(scene.ready("web", 3).await?[0], "bare");

    scene
        .patch_pod(
            "bare",
            json!({ "metadata": { "labels": { "app": "debug" } } }),
        )
        .await?;
    eventually("the release", || scene.events("web", "Released"))
        .is(vec!["Released pod: bare".to_owned()])
        .await?;
    scene.ready("web", 3).await?;
    scene.scale("web", 1).await?;
    scene.ready("web", 1).await?;

    let count = |what| controller.counter(&format!("workload_children_{what}_total"), &[]);
    assert_eq!(
        ["created", "adopted", "released", "deleted"].map(count),
        [3, 1, 1, 2]
    );
    controller.stop().await
}
