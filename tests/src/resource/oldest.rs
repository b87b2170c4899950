//! The oldest Kubernetes that the SDK supports.

use anyhow::Result;

use super::{OLDEST, apply, example};
use crate::support::{Scene, set};

#[tokio::test]
async fn shipped_crds_install_and_the_walk_through_passes_on_kubernetes_1_32() -> Result<()> {
    let scene = Scene::on(OLDEST.get().await?, "oldest").await?;
    let version = scene.client.apiserver_version().await?;
    assert!(version.git_version.starts_with("v1.32."), "{version:?}");
    for name in [
        "modelserver",
        "pieces",
        "sessionpool",
        "volumepool",
        "workloads",
    ] {
        let crd = std::fs::read_to_string(example(name).join("deploy/crd.yaml"))?;
        apply(&scene, crd).await?;
    }

    // The rule on label keys is the one that an older API server cannot compile.
    let mut invalid = set("web", 1);
    invalid["spec"]["selector"]["matchLabels"]["a b"] = "web".into();
    let refusal = apply(&scene, invalid).await.unwrap_err().to_string();
    assert!(refusal.contains("each key must be"), "{refusal}");

    let controller = scene.start();
    xtask::walkthrough::play(scene.cluster, &scene.namespace, &mut Vec::new()).await?;
    controller.stop().await
}
