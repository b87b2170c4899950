//! What a Pod shows of its update in place, and what has to be done next.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;

use super::{
    format::{GATE, MARK, ORDER, Order, Receipt},
    wire,
};
use crate::api::object::protobuf::{Protobuf, text};

/// Only a Pod that has the gate, or has ever been updated in place, has this. It does not depend on the view.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InPlace {
    pub has_gate: bool,
    pub is_gate_closed: bool,
    pub is_running: bool,
    /// The Pod is ready only a moment after its gate has opened.
    pub are_containers_ready: bool,
    /// Of the last order, finished or not.
    pub serial: u64,
    /// The order that is not finished, without the images that the Pod has already.
    pub pending: Option<Order>,
    pub next: Option<Next>,
    pub finished_at: Option<Timestamp>,
    /// How often the containers had restarted when the last order was finished.
    pub earlier_restarts: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Next {
    /// A new Pod is not ready until its gate has a condition.
    OpenGate,
    /// Close the gate.
    Withdraw {
        is_ready: bool,
    },
    AwaitWithdrawal,
    /// Send the order's resources and images, to these containers.
    Send(BTreeMap<String, Container>),
    AwaitKubelet,
    Finish(Receipt),
    /// The update cannot be finished, for this cause.
    Replace(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Container {
    /// `containers` or `initContainers`.
    pub list: &'static str,
    pub id: String,
    pub image: String,
    is_running: bool,
    is_ready: bool,
}

impl InPlace {
    pub(in crate::api::object) fn in_json(pod: &str) -> Option<Self> {
        memchr::memmem::find(pod.as_bytes(), MARK.as_bytes())?;
        Self::of(&serde_json::from_str(pod).ok()?)
    }

    pub(in crate::api::object) fn in_protobuf(pod: &Protobuf) -> Option<Self> {
        memchr::memmem::find(&pod.0, MARK.as_bytes())?;
        Self::of(&pod.decode().ok()?)
    }

    fn of(pod: &wire::Pod) -> Option<Self> {
        let has_gate = pod
            .spec
            .readiness_gates
            .iter()
            .any(|gate| gate.condition_type == GATE);
        let order = pod
            .metadata
            .annotations
            .iter()
            .find(|entry| entry.key == ORDER);
        let order: Option<Order> =
            order.and_then(|entry| serde_json::from_slice(&entry.value).ok());
        let gate = condition(pod, GATE);
        let receipt = gate.and_then(|gate| serde_json::from_slice::<Receipt>(&gate.message).ok());
        let finished = receipt.unwrap_or_default().finished_update;
        let mut state = Self {
            has_gate,
            is_gate_closed: gate.is_some_and(|gate| gate.status != "True"),
            is_running: pod.status.phase == "Running",
            are_containers_ready: holds(pod, "ContainersReady"),
            serial: order.as_ref().map_or(0, |order| order.serial).max(finished),
            pending: order.filter(|order| order.serial > finished),
            next: (has_gate && !holds(pod, GATE)).then_some(Next::OpenGate),
            finished_at: receipt.and_then(|_| gate?.last_transition_time.as_ref()?.timestamp()),
            earlier_restarts: receipt.unwrap_or_default().restart_count,
        };
        if let Some(order) = &mut state.pending {
            let containers = containers(pod);
            order.images.retain(|name, image| {
                containers
                    .get(name)
                    .is_some_and(|container| container.image != *image)
            });
            state.next = Some(next(pod, order, containers, state.is_gate_closed));
        }
        (has_gate || state.serial > 0).then_some(state)
    }
}

fn next(
    pod: &wire::Pod,
    order: &Order,
    containers: BTreeMap<String, Container>,
    is_gate_closed: bool,
) -> Next {
    let observed = pod.status.observed_generation;
    let is_seen_by_kubelet = observed == 0 || observed >= pod.metadata.generation;
    let resizing = condition(pod, "PodResizeInProgress").filter(|resize| resize.status == "True");
    let unfit = condition(pod, "PodResizePending").filter(|resize| resize.status == "True");
    let failure = unfit.or(resizing.filter(|resize| resize.reason == "Error"));
    if let Some(failure) = failure.filter(|_| order.is_resized && is_seen_by_kubelet) {
        return Next::Replace(format!(
            "its node cannot resize it: {}",
            text(&failure.message)
        ));
    }
    if observed == 0 && !order.resources.is_empty() {
        return Next::Replace("its kubelet does not report when it has seen a resize".into());
    }

    // The kubelet reports a new generation while the old container is still running, so only the ID tells.
    // Admission may have kept the image as it was, and then nothing restarts.
    let mut replaced = order.replaced.iter().filter_map(|(name, (id, image))| {
        let container = containers
            .get(name)
            .filter(|container| container.image != *image)?;
        Some((container, container.id == *id))
    });
    if !order.images.is_empty() || !order.resources.is_empty() {
        let is_ready = holds(pod, "Ready");
        return if order.restarts && !is_gate_closed {
            Next::Withdraw { is_ready }
        } else if order.restarts && is_ready {
            Next::AwaitWithdrawal
        } else if replaced.any(|(container, is_old)| is_old && container.is_running) {
            // If the image went back now, nothing would show whether the kubelet is stopping that container.
            Next::AwaitKubelet
        } else {
            Next::Send(containers)
        };
    }
    let has_sent = order.is_resized || !order.replaced.is_empty();
    let is_in_force = is_seen_by_kubelet
        && resizing.is_none()
        && replaced.all(|(container, is_old)| !is_old && container.is_ready)
        && (!order.restarts || holds(pod, "ContainersReady"));
    if has_sent && !is_in_force {
        return Next::AwaitKubelet;
    }
    let restarts = statuses(pod).filter_map(|status| u32::try_from(status.restart_count).ok());
    Next::Finish(Receipt {
        finished_update: order.serial,
        restart_count: restarts.fold(0, u32::saturating_add),
    })
}

fn condition<'a>(pod: &'a wire::Pod, kind: &str) -> Option<&'a wire::Condition> {
    pod.status
        .conditions
        .iter()
        .find(|condition| condition.kind == kind)
}

fn holds(pod: &wire::Pod, kind: &str) -> bool {
    condition(pod, kind).is_some_and(|condition| condition.status == "True")
}

fn statuses(pod: &wire::Pod) -> impl Iterator<Item = &wire::ContainerStatus> {
    pod.status
        .container_statuses
        .iter()
        .chain(&pod.status.init_container_statuses)
}

fn containers(pod: &wire::Pod) -> BTreeMap<String, Container> {
    let mut all = BTreeMap::new();
    for (list, containers) in [
        ("containers", &pod.spec.containers),
        ("initContainers", &pod.spec.init_containers),
    ] {
        for container in containers {
            let status = statuses(pod).find(|status| status.name == container.name);
            let facts = Container {
                list,
                id: status
                    .map(|status| text(&status.container_id).into())
                    .unwrap_or_default(),
                image: text(&container.image).into(),
                is_running: status.is_some_and(|status| status.state.running.is_some()),
                is_ready: status.is_some_and(|status| status.ready),
            };
            all.insert(text(&container.name).into(), facts);
        }
    }
    all
}
