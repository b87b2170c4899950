//! The decision, without I/O: the one write that brings a Pod into line with its orders.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::orders::{Key, Orders, POD_IP_KEY};
use crate::PodBehavior;

/// The few fields that a node reads.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Pod)]
pub(super) struct BoundPod {
    metadata: ObjectMeta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    restart_policy: String,
    containers: Vec<Container>,
    readiness_gates: Vec<Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    image: String,
    resources: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    image: String,
    restart_count: u32,
    #[serde(rename = "containerID")]
    container_id: String,
    resources: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    message: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
    start_time: Option<String>,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
    observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

pub(super) enum Write {
    Status(Value),
    FinishDeletion,
}

/// Hands out loopback addresses from 127.128.0.1 up.
#[derive(Default)]
pub(super) struct Addresses(u32);

impl Addresses {
    fn next(&mut self) -> IpAddr {
        self.0 = self.0 % 0x7f_fffe + 1;
        Ipv4Addr::from_bits(0x7f80_0000 | self.0).into()
    }
}

impl BoundPod {
    pub fn key(&self) -> Key {
        (self.namespace().unwrap_or_default(), self.name_any())
    }

    /// When time alone will have the Pod end.
    pub fn ends_in(&self, key: &Key, orders: &Orders) -> Option<Duration> {
        self.time_left(self.behavior(key, orders).ok()?).ok()?
    }

    fn time_left(&self, behavior: PodBehavior) -> Result<Option<Duration>, String> {
        let now = Timestamp::now();
        let started = self
            .status
            .start_time
            .as_ref()
            .and_then(|time| time.parse().ok());
        behavior.time_left(
            self.metadata.annotations.as_ref(),
            started.unwrap_or(now),
            now,
        )
    }

    pub fn next_write(
        &self,
        key: &Key,
        orders: &Orders,
        addresses: &mut Addresses,
    ) -> Option<Write> {
        let behavior = self.behavior(key, orders);
        if !orders.nodes.contains(&self.spec.node_name) || behavior == Ok(PodBehavior::Manual) {
            return None;
        }
        let place = (key.0.clone(), self.spec.node_name.clone());
        if orders.lost.contains(&place) {
            return None;
        }
        let has_ended = matches!(&*self.status.phase, "Failed" | "Succeeded");
        let is_deleting = self.metadata.deletion_timestamp.is_some();
        // Whoever has put a finalizer on a Pod that runs to completion is waiting for its last phase.
        let is_being_killed = is_deleting
            && !has_ended
            && self.spec.restart_policy != "Always"
            && !self.finalizers().is_empty();
        if is_deleting && !is_being_killed {
            // With no grace period left, only finalizers should hold the Pod. But the API server marks
            // an ended Pod and then removes it, and stops in between if its client hangs up.
            let is_left_over = has_ended && self.finalizers().is_empty();
            let has_grace = self.metadata.deletion_grace_period_seconds != Some(0);
            return (has_grace || is_left_over).then_some(Write::FinishDeletion);
        }
        if has_ended {
            return None;
        }
        let behavior = behavior.and_then(|behavior| {
            Ok(match self.time_left(behavior)? {
                _ if is_being_killed => PodBehavior::Failed,
                Some(_) => PodBehavior::Ready,
                None => behavior,
            })
        });
        let status = match behavior.and_then(|behavior| Ok((behavior, self.address(key, orders)?)))
        {
            Ok((behavior, address)) => self.status_for(behavior, address, addresses)?,
            // A mistyped instruction shows on the Pod, which is where the failing test will look.
            Err(message) if message != self.status.message => json!({"message": message}),
            Err(_) => return None,
        };
        // The version makes a write based on an old look fail, so it cannot undo a test's own.
        let metadata = json!({"resourceVersion": self.metadata.resource_version});
        Some(Write::Status(
            json!({"metadata": metadata, "status": status}),
        ))
    }

    fn behavior(&self, key: &Key, orders: &Orders) -> Result<PodBehavior, String> {
        if let Some(behavior) = orders.pods.get(key) {
            return Ok(*behavior);
        }
        let Some(value) = self
            .annotations()
            .get(PodBehavior::KEY)
            .or(self.labels().get(PodBehavior::KEY))
        else {
            return Ok(orders.namespaces.get(&key.0).copied().unwrap_or_default());
        };
        PodBehavior::parse(value)
    }

    fn address(&self, key: &Key, orders: &Orders) -> Result<Option<IpAddr>, String> {
        if let Some(address) = orders.addresses.get(key) {
            return Ok(Some(*address));
        }
        let parse = |value: &String| {
            value
                .parse()
                .map_err(|_| format!("{} is {value:?}, which is not an IP address", POD_IP_KEY))
        };
        self.annotations().get(POD_IP_KEY).map(parse).transpose()
    }

    fn holds(&self, condition: &str) -> bool {
        self.status
            .conditions
            .iter()
            .any(|it| it.r#type == condition && it.status == "True")
    }

    /// A strategic merge patch for the status, unless it is right already.
    fn status_for(
        &self,
        behavior: PodBehavior,
        chosen: Option<IpAddr>,
        addresses: &mut Addresses,
    ) -> Option<Value> {
        let phase = match behavior {
            PodBehavior::Ready | PodBehavior::Unready => "Running",
            PodBehavior::Pending => "Pending",
            PodBehavior::Failed => "Failed",
            PodBehavior::Succeeded => "Succeeded",
            PodBehavior::Manual => return None,
        };
        let containers_are_ready = behavior == PodBehavior::Ready;
        let mut gates = self.spec.readiness_gates.iter();
        let ready = containers_are_ready
            && gates.all(|gate| self.holds(gate["conditionType"].as_str().unwrap_or_default()));
        let has_gates = !self.spec.readiness_gates.is_empty();
        let has_new_spec = self
            .status
            .observed_generation
            .is_some_and(|seen| Some(seen) < self.metadata.generation)
            || self
                .status
                .container_statuses
                .iter()
                .zip(&self.spec.containers)
                .any(|(running, wanted)| {
                    running.container_id.starts_with("simulated:")
                        && running.name == wanted.name
                        && running.image != wanted.image
                });
        let is_reported = self.holds("Ready") == ready
            && (!has_gates || self.holds("ContainersReady") == containers_are_ready)
            && !has_new_spec;
        let current = self.status.pod_ip.parse().ok();
        let address_is_right =
            phase == "Pending" || (current.is_some() && chosen.or(current) == current);
        if self.status.phase == phase && is_reported && address_is_right {
            return None;
        }

        let now = format!("{:.0}", Timestamp::now());
        let started = self.status.start_time.as_ref().unwrap_or(&now);
        let ended = |code, reason| json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}});
        let state = match phase {
            "Pending" => json!({"waiting": {"reason": "ContainerCreating"}}),
            "Failed" => ended(1, "Error"),
            "Succeeded" => ended(0, "Completed"),
            _ => json!({"running": {"startedAt": started}}),
        };
        let has_no_room = self.annotations().contains_key(PodBehavior::NO_ROOM_KEY);
        let mut is_resize_pending = false;
        let container = |Container {
                             name,
                             image,
                             resources,
                         }: &Container| {
            // A status that a test has written says nothing about the container.
            let mut earlier = self.status.container_statuses.iter();
            let earlier = earlier.find(|earlier| {
                earlier.name == *name && earlier.container_id.starts_with("simulated:")
            });
            let restarts = earlier.map_or(0, |earlier| {
                earlier.restart_count + u32::from(earlier.image != *image)
            });
            let given = earlier
                .filter(|_| has_no_room)
                .map_or(resources, |earlier| &earlier.resources);
            is_resize_pending |= given != resources;
            json!({
                "name": name, "image": image, "imageID": "", "containerID": format!("simulated://{restarts}"), "restartCount": restarts,
                "ready": containers_are_ready, "started": phase == "Running", "state": state, "resources": given,
            })
        };
        let containers: Vec<_> = self.spec.containers.iter().map(container).collect();
        // Conditions merge by type, so one that is left out keeps its transition time.
        let conditions: Vec<_> = [
            ("Initialized", true),
            ("ContainersReady", containers_are_ready),
            ("Ready", ready),
        ]
        .into_iter()
        .chain(is_resize_pending.then_some(("PodResizePending", true)))
        .map(|(kind, holds)| (kind, if holds { "True" } else { "False" }))
        .filter(|(kind, status)| {
            !self
                .status
                .conditions
                .iter()
                .any(|it| it.r#type == *kind && it.status == *status)
        })
        .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now}))
        .collect();
        let mut status = json!({
            "phase": phase, "message": null, "startTime": started,
            "conditions": conditions, "containerStatuses": containers,
            "observedGeneration": self.metadata.generation,
        });
        if !address_is_right {
            let address = chosen.unwrap_or_else(|| addresses.next());
            status["podIP"] = json!(address);
            status["podIPs"] = json!([{"ip": address}, {"$patch": "replace"}]);
        }
        Some(status)
    }
}
