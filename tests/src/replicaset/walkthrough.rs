//! The walk-through that `cargo xtask demo` shows.

use anyhow::Result;
use serde_json::json;
use xtask::walkthrough;

use crate::support::{Scene, pod};

#[tokio::test]
async fn walkthrough_goes_as_described() -> Result<()> {
    let scene = Scene::new("walkthrough").await?;
    let controller = scene.start();
    let mut shown = Vec::new();
    let played = walkthrough::play(scene.cluster, &scene.namespace, &mut shown).await;
    println!("{}", String::from_utf8(shown)?);
    played?;

    let count = |what| controller.counter(&format!("workload_children_{what}_total"), &[]);
    assert_eq!(["adopted", "released", "deleted"].map(count), [8, 2, 4]);
    // More if the collector takes a deleted set's Pod before the controller hears of the deletion.
    assert!(count("created") >= 7);
    controller.stop().await
}

#[tokio::test]
async fn walkthrough_stops_at_a_step_that_goes_otherwise() -> Result<()> {
    let scene = Scene::new("walkthrough-wrong").await?;
    let mut stray = pod("a-stray", "web");
    stray["metadata"]["labels"] = json!({ "tier": "frontend" });
    scene.create_pod(stray).await?;
    let _controller = scene.start();
    let played = walkthrough::play(scene.cluster, &scene.namespace, &mut Vec::new()).await;
    assert_eq!(
        format!("{:#}", played.unwrap_err()),
        "step 1 of the walk-through went wrong: the set did not create a-stray"
    );
    Ok(())
}
