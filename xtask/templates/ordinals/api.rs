//! The custom resource. Its doc comments are what `kubectl explain` prints.

use serde::{Deserialize, Serialize};
use workload_sdk::k8s_openapi::{
    api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use workload_sdk::rollout::{KeyedStrategy, RolloutStatus};
use workload_sdk::{kube::CustomResource, manifests::rules, schemars};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "ci.example.com", version = "v1", kind = "RunnerPool")]
#[kube(namespaced, status = "RolloutStatus")]
#[kube(crates(kube_core = "workload_sdk::kube::core", schemars = "schemars"))]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(
    printcolumn = r#"{"name":"Desired", "type":"integer", "jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Ready", "type":"integer", "jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Age", "type":"date", "jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
#[schemars(transform = rules::no_surge("updateStrategy"))]
#[serde(rename_all = "camelCase")]
pub struct RunnerPoolSpec {
    /// How many Pods to keep.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// Which Pods belong to it. It must match the template's labels, and cannot be changed.
    pub selector: LabelSelector,
    /// What Pods are made from. A change replaces them.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
    /// How Pods are replaced. By default they go one at a time, from the highest number down.
    #[serde(default)]
    pub update_strategy: KeyedStrategy,
}
