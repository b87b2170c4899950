//! The custom resource. Its doc comments are what `kubectl explain` prints.

use serde::{Deserialize, Serialize};
use workload_sdk::k8s_openapi::{
    api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use workload_sdk::rollout::{RolloutStatus, Strategy};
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
#[schemars(transform = rules::selector_and_template("selector", "template"))]
#[schemars(transform = rules::named_as_a_service)]
#[schemars(transform = rules::require("port", "self.port >= 1024", "must be 1024 or more"))]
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
    /// How many Pods are replaced at once. It has the fields and defaults of a Deployment's.
    #[serde(default)]
    pub strategy: Strategy,
    /// The port of the pool's Service. Defaults to 8080.
    #[serde(default = "default_port")]
    pub port: u16,
}

fn default_port() -> u16 {
    8080
}
