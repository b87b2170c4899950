//! The test kit itself, on the real servers. Tests that leave the cluster whole share one.

mod cluster;
mod nodes;
mod process;
mod rules;
mod watches;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use workload_sdk_testkit::proxy::Proxy;
use workload_sdk_testkit::{Cluster, SharedCluster, eventually};

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "testkit.example.com",
    version = "v1",
    kind = "Widget",
    namespaced
)]
struct WidgetSpec {}

const ZONE: &str = "topology.kubernetes.io/zone";

static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(Widget::crd())
        .controllers(["garbagecollector", "replicaset"])
        .node("zoned", [(ZONE, "a")])
        .api_server_arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement")
});

/// The shared cluster, a new namespace, and the Pods in it.
async fn setup() -> Result<(&'static Cluster, String, Api<Pod>)> {
    let cluster = CLUSTER.get().await?;
    let namespace = cluster.namespace("kit").await?;
    let pods = Api::namespaced(cluster.client()?, &namespace);
    Ok((cluster, namespace, pods))
}

/// Creates a Pod with one container, adding it to whatever `pod` holds.
async fn create_from(pods: &Api<Pod>, mut pod: Value) -> kube::Result<Pod> {
    pod["spec"]["containers"] = json!([{"name": "main", "image": "nginx"}]);
    pods.create(
        &Default::default(),
        &serde_json::from_value(pod).expect("a Pod"),
    )
    .await
}

async fn create(pods: &Api<Pod>, name: &str) -> kube::Result<Pod> {
    create_from(pods, json!({"metadata": {"name": name}})).await
}

/// A Pod's state in a word or two, such as "Running, ready".
async fn state(pods: &Api<Pod>, name: &str) -> kube::Result<String> {
    let Some(pod) = pods.get_opt(name).await? else {
        return Ok("gone".into());
    };
    if pod.metadata.deletion_timestamp.is_some() {
        return Ok("terminating".into());
    }
    let status = pod.status.unwrap_or_default();
    let ready = status
        .conditions
        .iter()
        .flatten()
        .any(|it| it.type_ == "Ready" && it.status == "True");
    Ok(status.phase.unwrap_or_default() + if ready { ", ready" } else { "" })
}

async fn reaches(pods: &Api<Pod>, name: &str, expected: &str) -> Result<()> {
    eventually(format!("Pod {name} settles"), || state(pods, name))
        .is(expected)
        .await?;
    Ok(())
}

/// The namespace's Pods as seen through the proxy, by a client that does not retry.
fn through(proxy: &Proxy, namespace: &str) -> Result<Api<Pod>> {
    let mut config = proxy.config();
    config.default_retry = false;
    config
        .headers
        .push(("user-agent".parse()?, "kit-test".parse()?));
    Ok(Api::namespaced(config.try_into()?, namespace))
}
