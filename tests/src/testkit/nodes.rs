//! What simulated nodes do with Pods.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::Patch;
use serde_json::json;
use workload_sdk_testkit::{Nodes, PodBehavior, eventually};

use super::{ZONE, create, create_from, reaches, setup, state};

/// Nodes take Pods in order, so once a later Pod is ready they have seen the earlier ones.
async fn nodes_catch_up(pods: &Api<Pod>) -> Result<()> {
    let metadata = json!({"generateName": "marker-", "labels": {PodBehavior::KEY: "ready"}});
    let marker = create_from(pods, json!({"metadata": metadata})).await?;
    reaches(pods, &marker.metadata.name.unwrap(), "Running, ready").await
}

#[tokio::test]
async fn pod_is_scheduled_runs_and_is_removed() -> Result<()> {
    let (_, _, pods) = setup().await?;
    create_from(
        &pods,
        json!({"metadata": {"name": "web"}, "spec": {"nodeSelector": {ZONE: "a"}}}),
    )
    .await?;
    reaches(&pods, "web", "Running, ready").await?;
    let pod = serde_json::to_value(pods.get("web").await?)?;
    assert_eq!(pod["spec"]["nodeName"], "zoned");
    assert!(
        pod["status"]["podIP"]
            .as_str()
            .unwrap()
            .starts_with("127.128.")
    );
    assert_eq!(pod["status"]["containerStatuses"][0]["ready"], true);

    pods.delete("web", &Default::default()).await?;
    reaches(&pods, "web", "gone").await
}

#[tokio::test]
async fn name_outranks_annotation_which_outranks_namespace() -> Result<()> {
    let (cluster, namespace, pods) = setup().await?;
    let nodes = cluster.nodes();
    nodes.set_namespace(&namespace, PodBehavior::Unready);
    nodes.set_pod(&namespace, "named", PodBehavior::Succeeded);
    create(&pods, "plain").await?;
    for name in ["named", "annotated"] {
        create_from(
            &pods,
            json!({"metadata": {"name": name, "annotations": {PodBehavior::KEY: "failed"}}}),
        )
        .await?;
    }
    reaches(&pods, "plain", "Running").await?;
    reaches(&pods, "named", "Succeeded").await?;
    reaches(&pods, "annotated", "Failed").await?;

    nodes.set_pod(&namespace, "annotated", PodBehavior::Ready);
    nodes.set_namespace(&namespace, PodBehavior::Ready);
    reaches(&pods, "plain", "Running, ready").await?;
    nodes.set_pod(&namespace, "plain", PodBehavior::Unready);
    reaches(&pods, "plain", "Running").await?;
    assert_eq!(state(&pods, "annotated").await?, "Failed");
    nodes.set_pod(&namespace, "plain", PodBehavior::Failed);
    reaches(&pods, "plain", "Failed").await
}

#[tokio::test]
async fn pending_and_manual_pods_wait_until_told_otherwise() -> Result<()> {
    let (cluster, namespace, pods) = setup().await?;
    cluster
        .nodes()
        .set_pod(&namespace, "pending", PodBehavior::Pending);
    cluster
        .nodes()
        .set_pod(&namespace, "manual", PodBehavior::Manual);
    for name in ["pending", "manual"] {
        create_from(
            &pods,
            json!({"metadata": {"name": name}, "spec": {"nodeName": "node-1"}}),
        )
        .await?;
    }
    let running = Patch::Merge(json!({"status": {"phase": "Running"}}));
    pods.patch_status("manual", &Default::default(), &running)
        .await?;
    nodes_catch_up(&pods).await?;
    assert_eq!(state(&pods, "pending").await?, "Pending");
    assert_eq!(state(&pods, "manual").await?, "Running");

    pods.delete("manual", &Default::default()).await?;
    nodes_catch_up(&pods).await?;
    assert_eq!(state(&pods, "manual").await?, "terminating");

    cluster
        .nodes()
        .set_pod(&namespace, "pending", PodBehavior::Ready);
    cluster
        .nodes()
        .set_pod(&namespace, "manual", PodBehavior::Ready);
    reaches(&pods, "pending", "Running, ready").await?;
    reaches(&pods, "manual", "gone").await
}

#[tokio::test]
async fn pod_ip_can_be_chosen_and_changed() -> Result<()> {
    let (cluster, namespace, pods) = setup().await?;
    create_from(
        &pods,
        json!({"metadata": {"name": "web", "annotations": {Nodes::POD_IP_KEY: "127.0.0.2"}}}),
    )
    .await?;
    let address = || async {
        pods.get("web")
            .await
            .map(|pod| pod.status.unwrap().pod_ip.unwrap_or_default())
    };
    eventually("web has its address", address)
        .is("127.0.0.2")
        .await?;
    cluster
        .nodes()
        .set_pod_ip(&namespace, "web", [127, 0, 0, 3].into());
    eventually("web has its new address", address)
        .is("127.0.0.3")
        .await?;
    Ok(())
}

#[tokio::test]
async fn mistyped_behavior_is_explained_on_the_pod() -> Result<()> {
    let (_, _, pods) = setup().await?;
    create_from(
        &pods,
        json!({"metadata": {"name": "web", "labels": {PodBehavior::KEY: "redy"}}}),
    )
    .await?;
    let message = || async {
        pods.get("web")
            .await
            .map(|pod| pod.status.unwrap().message.unwrap_or_default())
    };
    eventually("web says why", message)
        .satisfies(|it| it.contains(r#""redy", but must be one of: ready,"#))
        .await?;
    assert_eq!(state(&pods, "web").await?, "Pending");
    Ok(())
}

#[tokio::test]
async fn node_added_later_takes_the_pod_that_waited_for_it() -> Result<()> {
    let (cluster, namespace, pods) = setup().await?;
    let selector = json!({"kubernetes.io/hostname": namespace, ZONE: "late"});
    create_from(
        &pods,
        json!({"metadata": {"name": "web"}, "spec": {"nodeSelector": selector}}),
    )
    .await?;
    cluster.nodes().add(&namespace, [(ZONE, "late")]).await?;
    reaches(&pods, "web", "Running, ready").await
}
