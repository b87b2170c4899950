//! The custom resource. Its doc comments are what `kubectl explain` prints.

use serde::{Deserialize, Serialize};
use workload_sdk::k8s_openapi::{
    api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use workload_sdk::{Conditions, kube::CustomResource, manifests::rules, schemars};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "ci.example.com", version = "v1", kind = "RunnerPool")]
#[kube(namespaced, status = "RunnerPoolStatus")]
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
#[serde(rename_all = "camelCase")]
pub struct RunnerPoolSpec {
    /// How many Pods to keep.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// Which Pods belong to it. It must match the template's labels, and cannot be changed.
    pub selector: LabelSelector,
    /// What Pods are made from. A change leaves running Pods as they are.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
}

/// What the controller last saw.
#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct RunnerPoolStatus {
    /// The metadata.generation that this status answers.
    pub observed_generation: i64,
    /// Pods that have not finished and are not being deleted.
    pub replicas: i32,
    /// Replicas that are ready.
    pub ready_replicas: i32,
    /// The selector in string form, which a HorizontalPodAutoscaler reads.
    pub selector: String,
    /// ReplicaFailure is present while Pods cannot be created or deleted.
    pub conditions: Conditions,
}
