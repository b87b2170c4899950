//! The resource. Doc comments are what `kubectl explain` prints.

use serde::{Deserialize, Serialize};
use workload_sdk::k8s_openapi::{
    api::core::v1::PodTemplateSpec, apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use workload_sdk::{Conditions, kube::CustomResource, manifests::rules, schemars};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "ci.example.com", version = "v1", kind = "RunnerPool")]
#[kube(namespaced, status = "RunnerPoolStatus")]
#[kube(crates(kube_core = "workload_sdk::kube::core", schemars = "schemars"))]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
pub struct RunnerPoolSpec {
    /// How many runners to keep.
    pub replicas: u16,
    /// Which Pods belong to the pool.
    pub selector: LabelSelector,
    /// What new runners are made from.
    pub template: PodTemplateSpec,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct RunnerPoolStatus {
    /// Runners that have not finished and are not being deleted.
    pub replicas: usize,
    /// ReplicaFailure is present while runners cannot be created or deleted.
    pub conditions: Conditions,
}
