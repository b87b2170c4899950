//! The custom resource. Its doc comments are what `kubectl explain` prints.

use serde::{Deserialize, Serialize};
use workload_sdk::k8s_openapi::api::core::v1::PodTemplateSpec;
use workload_sdk::{kube::CustomResource, manifests::rules, schemars, work::WorkStatus};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "ci.example.com", version = "v1", kind = "RunnerPool")]
#[kube(namespaced, status = "WorkStatus")]
#[kube(crates(kube_core = "workload_sdk::kube::core", schemars = "schemars"))]
#[kube(
    printcolumn = r#"{"name":"Succeeded", "type":"integer", "jsonPath":".status.succeeded"}"#,
    printcolumn = r#"{"name":"Failed", "type":"integer", "jsonPath":".status.failed"}"#,
    printcolumn = r#"{"name":"Age", "type":"date", "jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(transform = rules::work)]
#[schemars(transform = rules::name(
    "self.metadata.name.matches('^[-a-z0-9]{1,52}$')",
    "must suit the Pods' host names: at most 52 lower-case letters, digits and '-'"
))]
#[serde(rename_all = "camelCase")]
pub struct RunnerPoolSpec {
    /// How many indexes must each succeed once.
    pub completions: i32,
    /// How many Pods may run at once. Defaults to 1.
    pub parallelism: Option<i32>,
    /// How many failures are tried again. Defaults to 6.
    pub backoff_limit: Option<i32>,
    /// What Pods are made from.
    pub template: PodTemplateSpec,
}
