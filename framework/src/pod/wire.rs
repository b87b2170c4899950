//! The fields of a Pod that [`PodView`](super::PodView) reads, declared once for both protobuf and JSON.
//!
//! Text is bytes, which protobuf's decoder does not copy. In JSON, any field may be absent or null.

use bytes::Bytes;
use k8s_openapi::jiff::Timestamp;
use prost::Message;
use serde::{Deserialize, Deserializer};

use super::facts::DELETION_COST;
use crate::api::{
    object::protobuf::{MapEntry, Time, json_text, list},
    work::RESULT_FINALIZER_SUFFIX,
};

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    #[prost(message, optional, tag = "1")]
    metadata: Option<Metadata>,
    #[prost(message, optional, tag = "2")]
    pub spec: Option<Spec>,
    #[prost(message, optional, tag = "3")]
    pub status: Option<Status>,
}

impl Pod {
    pub fn deletion_cost(&self) -> Option<&Bytes> {
        let mut annotations = self.metadata.as_ref()?.annotations.iter();
        Some(&annotations.find(|it| it.key == DELETION_COST)?.value)
    }

    /// Whether `run_to`, for an owner of any kind, has yet to count this Pod.
    pub fn is_result_awaited(&self) -> bool {
        let mut finalizers = self.metadata.iter().flat_map(|it| &it.finalizers);
        finalizers.any(|it| it.ends_with(RESULT_FINALIZER_SUFFIX.as_bytes()))
    }
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct Metadata {
    #[prost(message, repeated, tag = "12")]
    #[serde(deserialize_with = "only_deletion_cost")]
    annotations: Vec<MapEntry>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    #[serde(deserialize_with = "texts")]
    finalizers: Vec<Bytes>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    #[prost(bytes = "bytes", tag = "3")]
    #[serde(deserialize_with = "json_text")]
    pub restart_policy: Bytes,
    #[prost(bytes = "bytes", tag = "10")]
    #[serde(deserialize_with = "json_text")]
    pub node_name: Bytes,
    #[prost(message, optional, tag = "18")]
    affinity: Option<Affinity>,
    #[prost(message, repeated, tag = "20")]
    #[serde(deserialize_with = "list")]
    init_containers: Vec<Container>,
}

impl Spec {
    /// The API server allows no field here but the node's name, and only one value for it.
    pub fn pinned_to(&self) -> Option<&Bytes> {
        let node_affinity = self.affinity.as_ref()?.node_affinity.as_ref()?;
        let terms = &node_affinity.required.as_ref()?.node_selector_terms;
        let mut fields = terms.iter().flat_map(|term| &term.match_fields);
        fields.find(|it| it.operator == "In")?.values.last()
    }

    pub fn has_sidecar(&self, name: &Bytes) -> bool {
        let mut containers = self.init_containers.iter();
        containers.any(|it| it.name == name && it.restart_policy == "Always")
    }
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "json_text")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "24")]
    #[serde(deserialize_with = "json_text")]
    restart_policy: Bytes,
}

#[derive(Message, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Affinity {
    #[prost(message, optional, tag = "1")]
    node_affinity: Option<NodeAffinity>,
}

#[derive(Message, Deserialize)]
struct NodeAffinity {
    #[prost(message, optional, tag = "1")]
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    #[serde(deserialize_with = "list")]
    node_selector_terms: Vec<NodeSelectorTerm>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeSelectorTerm {
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "list")]
    match_fields: Vec<FieldRequirement>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
struct FieldRequirement {
    #[prost(bytes = "bytes", tag = "2")]
    #[serde(deserialize_with = "json_text")]
    operator: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    #[serde(deserialize_with = "texts")]
    values: Vec<Bytes>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "json_text")]
    pub phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "list")]
    pub conditions: Vec<Condition>,
    #[prost(bytes = "bytes", tag = "6")]
    #[serde(rename = "podIP", deserialize_with = "json_text")]
    pub pod_ip: Bytes,
    #[prost(message, repeated, tag = "8")]
    #[serde(deserialize_with = "list")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    #[serde(deserialize_with = "list")]
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(rename = "type", deserialize_with = "json_text")]
    pub kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    #[serde(deserialize_with = "json_text")]
    pub status: Bytes,
    #[prost(message, optional, tag = "4")]
    last_transition_time: Option<Time>,
}

impl Condition {
    pub fn changed(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref()?.timestamp()
    }
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "json_text")]
    pub name: Bytes,
    #[prost(message, optional, tag = "2")]
    state: Option<ContainerState>,
    #[prost(int32, optional, tag = "5")]
    pub restart_count: Option<i32>,
}

impl ContainerStatus {
    pub fn terminated(&self) -> Option<&Terminated> {
        self.state.as_ref()?.terminated.as_ref()
    }
}

#[derive(Message, Deserialize)]
struct ContainerState {
    #[prost(message, optional, tag = "3")]
    terminated: Option<Terminated>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Terminated {
    #[prost(int32, optional, tag = "1")]
    pub exit_code: Option<i32>,
    #[prost(message, optional, tag = "6")]
    pub finished_at: Option<Time>,
}

fn texts<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<Bytes>, D::Error> {
    let texts: Vec<String> = list(json)?;
    Ok(texts.into_iter().map(Bytes::from).collect())
}

/// The other annotations can be large, so they are skipped.
fn only_deletion_cost<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<MapEntry>, D::Error> {
    #[derive(Deserialize)]
    struct Annotations {
        #[serde(rename = "controller.kubernetes.io/pod-deletion-cost")]
        cost: Option<String>,
    }
    let cost = Option::<Annotations>::deserialize(json)?.and_then(|all| all.cost);
    Ok(Vec::from_iter(cost.map(|cost| MapEntry {
        key: DELETION_COST.into(),
        value: cost.into(),
    })))
}
