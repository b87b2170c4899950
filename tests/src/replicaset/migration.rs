//! Moving live Pods between a built-in ReplicaSet and a MyReplicaSet, as `docs/myreplicaset.md` says.

use anyhow::Result;
use workload_sdk_testkit::eventually;

use super::{creates_and_deletes, kubectl};
use crate::support::Scene;

const SAMPLE: &str = include_str!("../../../examples/myreplicaset/samples/frontend.yaml");

#[tokio::test]
async fn live_pods_move_over_from_a_replicaset_and_back_with_no_restart() -> Result<()> {
    let scene = Scene::new("migration").await?;
    let _controller = scene.start();
    let built_in = SAMPLE
        .replace("apps.example.com/v1", "apps/v1")
        .replace("MyReplicaSet", "ReplicaSet");
    let take_over = async |manifest: &str, kind: &str| -> Result<String> {
        let apply = ["apply", "-f", "-", "-n", &scene.namespace];
        scene.cluster.kubectl(apply).stdin(manifest).await?;
        let ready = format!("get {kind} frontend -o jsonpath={{.status.readyReplicas}}");
        eventually("three are ready", || kubectl(&scene, &ready))
            .is("3")
            .await?;
        let owners = "get pods -o jsonpath={.items[*].metadata.ownerReferences[*].kind}";
        assert_eq!(kubectl(&scene, owners).await?, [kind; 3].join(" "));
        scene.until_collector_knows_the_pods().await?;
        let lives = "get pods -o jsonpath={.items[*].metadata.uid}{.items[*].status}";
        kubectl(&scene, lives).await
    };
    let before = take_over(&built_in, "ReplicaSet").await?;

    kubectl(&scene, "delete replicaset frontend --cascade=orphan").await?;
    assert_eq!(take_over(SAMPLE, "MyReplicaSet").await?, before);

    kubectl(&scene, "delete myreplicaset frontend --cascade=orphan").await?;
    assert_eq!(take_over(&built_in, "ReplicaSet").await?, before);
    assert_eq!(creates_and_deletes(&scene), [0, 0]);
    Ok(())
}
