//! The fields of a Pod that an update in place reads, for both protobuf and JSON.

use bytes::Bytes;
use prost::Message;
use serde::{Deserialize, Deserializer};

use super::format::ORDER;
use crate::api::object::protobuf::{MapEntry, Time, json_text, list};

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Pod {
    #[prost(message, required, tag = "1")]
    pub metadata: Metadata,
    #[prost(message, required, tag = "2")]
    pub spec: Spec,
    #[prost(message, required, tag = "3")]
    pub status: Status,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Metadata {
    #[prost(int64, tag = "7")]
    pub generation: i64,
    #[prost(message, repeated, tag = "12")]
    #[serde(deserialize_with = "only_the_order")]
    pub annotations: Vec<MapEntry>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    #[prost(message, repeated, tag = "2")]
    #[serde(deserialize_with = "list")]
    pub containers: Vec<Container>,
    #[prost(message, repeated, tag = "20")]
    #[serde(deserialize_with = "list")]
    pub init_containers: Vec<Container>,
    #[prost(message, repeated, tag = "28")]
    #[serde(deserialize_with = "list")]
    pub readiness_gates: Vec<Gate>,
}

#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "json_text")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    #[serde(deserialize_with = "json_text")]
    pub image: Bytes,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Gate {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "json_text")]
    pub condition_type: Bytes,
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
    #[prost(message, repeated, tag = "8")]
    #[serde(deserialize_with = "list")]
    pub container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    #[serde(deserialize_with = "list")]
    pub init_container_statuses: Vec<ContainerStatus>,
    /// Zero before Kubernetes 1.34.
    #[prost(int64, tag = "17")]
    pub observed_generation: i64,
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
    pub last_transition_time: Option<Time>,
    #[prost(bytes = "bytes", tag = "5")]
    #[serde(deserialize_with = "json_text")]
    pub reason: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    #[serde(deserialize_with = "json_text")]
    pub message: Bytes,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    #[serde(deserialize_with = "json_text")]
    pub name: Bytes,
    #[prost(message, required, tag = "2")]
    pub state: ContainerState,
    #[prost(bool, tag = "4")]
    pub ready: bool,
    #[prost(int32, tag = "5")]
    pub restart_count: i32,
    #[prost(bytes = "bytes", tag = "8")]
    #[serde(rename = "containerID", deserialize_with = "json_text")]
    pub container_id: Bytes,
}

#[derive(Message, Deserialize)]
pub(super) struct ContainerState {
    #[prost(message, optional, tag = "2")]
    pub running: Option<Running>,
}

#[derive(Message, Deserialize)]
pub(super) struct Running {}

fn only_the_order<'de, D: Deserializer<'de>>(json: D) -> Result<Vec<MapEntry>, D::Error> {
    #[derive(Deserialize)]
    struct Annotations {
        #[serde(rename = "workload-sdk/in-place-update")]
        order: Option<String>,
    }
    let order = Option::<Annotations>::deserialize(json)?.and_then(|all| all.order);
    Ok(Vec::from_iter(order.map(|order| MapEntry {
        key: ORDER.into(),
        value: order.into(),
    })))
}
