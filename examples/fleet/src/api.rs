//! The resource. Doc comments are what `kubectl explain` prints.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::PodTemplateSpec;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use workload_sdk::{
    manifests::rules,
    rollout::{RolloutStatus, Strategy},
};

/// The game servers that should run, and the objects around them.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "games.example.com", version = "v1", kind = "Fleet")]
#[kube(namespaced, status = "RolloutStatus")]
#[kube(doc = "Fleet runs game servers, and never removes one that is allocated to players.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(
    printcolumn = r#"{"name":"Desired", "type":"integer", "jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Ready", "type":"integer", "jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Up-to-date", "type":"integer", "jsonPath":".status.updatedReplicas"}"#
)]
#[schemars(transform = rules::named_as_a_service)]
#[serde(rename_all = "camelCase")]
pub struct FleetSpec {
    /// How many servers to keep, the allocated ones included.
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// What servers are made from. A change replaces those that are not allocated.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
    /// How servers are replaced.
    #[serde(default)]
    pub strategy: Strategy,
    /// While this is set, no server is replaced.
    #[serde(default)]
    pub paused: bool,
    /// The data of the ConfigMap that has the fleet's name.
    #[serde(default)]
    pub settings: BTreeMap<String, String>,
    /// A Secret in the fleet's namespace. A change of its data replaces the servers. While it is missing, the fleet is paused.
    pub secret_name: Option<String>,
    /// If set, a PodDisruptionBudget lets only this many servers be evicted at a time.
    pub max_disrupted: Option<u16>,
}
