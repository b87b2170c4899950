//! A Pod's protobuf to [`PodView`]. It must give what the JSON decoder gives for the same Pod.

use bytes::Bytes;
use prost::Message;

use super::{
    Phase, PodView,
    facts::{DELETION_COST, parse_deletion_cost},
};
use crate::{
    DecodeError,
    api::object::protobuf::{MapEntry, Protobuf, Time, text},
};

pub(super) fn decode(message: &Protobuf) -> Result<PodView, DecodeError> {
    let Pod {
        metadata,
        spec,
        status,
    } = message.decode()?;
    let bound_to = Some(&spec.node_name).filter(|name| !name.is_empty());
    let ready = status.conditions.iter().find(|it| it.kind == "Ready");
    let is_sidecar = |status: &&ContainerStatus| {
        let mut containers = spec.init_containers.iter();
        containers.any(|it| it.name == status.name && it.restart_policy == "Always")
    };
    let cost = (metadata.annotations.iter()).find(|it| it.key == DELETION_COST);
    Ok(PodView {
        is_bound: bound_to.is_some(),
        target_node: (bound_to.or_else(|| spec.affinity.pinned_to())).map(|it| text(it).into()),
        phase: Phase::from_name(&text(&status.phase)),
        ready: ready.is_some_and(|it| it.status == "True"),
        ready_changed: ready.and_then(|it| it.last_transition_time.timestamp()),
        restarts: most_restarts(status.container_statuses.iter()),
        sidecar_restarts: most_restarts(status.init_container_statuses.iter().filter(is_sidecar)),
        deletion_cost: cost.map_or(0, |it| parse_deletion_cost(&text(&it.value))),
        ip: text(&status.pod_ip).parse().ok(),
    })
}

fn most_restarts<'a>(statuses: impl Iterator<Item = &'a ContainerStatus>) -> i32 {
    statuses.fold(0, |most, status| most.max(status.restart_count))
}

#[derive(Message)]
struct Pod {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: Status,
}

#[derive(Message)]
struct Metadata {
    #[prost(message, repeated, tag = "12")]
    annotations: Vec<MapEntry>,
}

#[derive(Message)]
struct Spec {
    #[prost(bytes = "bytes", tag = "10")]
    node_name: Bytes,
    #[prost(message, required, tag = "18")]
    affinity: Affinity,
    #[prost(message, repeated, tag = "20")]
    init_containers: Vec<Container>,
}

#[derive(Message)]
struct Container {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "24")]
    restart_policy: Bytes,
}

#[derive(Message)]
struct Affinity {
    #[prost(message, required, tag = "1")]
    node_affinity: NodeAffinity,
}

impl Affinity {
    /// The API server allows no field here but the node's name, and only one value for it.
    fn pinned_to(&self) -> Option<&Bytes> {
        let terms = &self.node_affinity.required.terms;
        let mut fields = terms.iter().flat_map(|term| &term.match_fields);
        fields.find(|it| it.operator == "In")?.values.last()
    }
}

#[derive(Message)]
struct NodeAffinity {
    #[prost(message, required, tag = "1")]
    required: NodeSelector,
}

#[derive(Message)]
struct NodeSelector {
    #[prost(message, repeated, tag = "1")]
    terms: Vec<NodeSelectorTerm>,
}

#[derive(Message)]
struct NodeSelectorTerm {
    #[prost(message, repeated, tag = "2")]
    match_fields: Vec<FieldRequirement>,
}

#[derive(Message)]
struct FieldRequirement {
    #[prost(bytes = "bytes", tag = "2")]
    operator: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "3")]
    values: Vec<Bytes>,
}

#[derive(Message)]
struct Status {
    #[prost(bytes = "bytes", tag = "1")]
    phase: Bytes,
    #[prost(message, repeated, tag = "2")]
    conditions: Vec<Condition>,
    #[prost(bytes = "bytes", tag = "6")]
    pod_ip: Bytes,
    #[prost(message, repeated, tag = "8")]
    container_statuses: Vec<ContainerStatus>,
    #[prost(message, repeated, tag = "10")]
    init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Message)]
struct Condition {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    status: Bytes,
    #[prost(message, required, tag = "4")]
    last_transition_time: Time,
}

#[derive(Message)]
struct ContainerStatus {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(int32, tag = "5")]
    restart_count: i32,
}
