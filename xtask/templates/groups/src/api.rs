//! The custom resource. Its doc comments are what `kubectl explain` prints.

use serde::{Deserialize, Serialize};
use workload_sdk::k8s_openapi::api::core::v1::PodTemplateSpec;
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
#[schemars(transform = rules::name(
    "self.metadata.name.matches('^[a-z]([-a-z0-9]{0,48}[a-z0-9])?$')",
    "must suit host names: at most 50 lower-case letters, digits and '-', with a letter first"
))]
#[schemars(transform = rules::no_surge("updateStrategy"))]
#[serde(rename_all = "camelCase")]
pub struct RunnerPoolSpec {
    /// How many groups to keep.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    #[serde(flatten)]
    pub group: GroupTemplate,
    /// How groups are replaced. By default they go one at a time, from the highest number down.
    #[serde(default)]
    pub update_strategy: KeyedStrategy,
}

// All of this is the revision, so a change to any part replaces the groups.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub struct GroupTemplate {
    /// How many Pods each group has.
    #[schemars(range(min = 1, max = 500))]
    pub size: u16,
    /// What Pods are made from.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
}
