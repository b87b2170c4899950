//! The slim view of a Pod.

use std::net::IpAddr;

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use serde::Deserialize;

use super::{
    facts::{Phase, PodFacts, parse_deletion_cost},
    wire,
};
use crate::{
    State, View,
    api::object::{FromProtobuf, protobuf::text},
};

/// What counting and ranking read of a Pod, in under 100 bytes plus the node's name and how it has ended.
///
/// Name, labels and owners are on the [`Child`](crate::Child) that holds the view. A change to any
/// other field of the Pod wakes no reconciler. To read more, use [`Pod`] as the view, or implement
/// [`View`] and [`PodFacts`] for a type of your own.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "wire::Pod")]
pub struct PodView {
    /// The node that it is bound to, or else the one that it is pinned to.
    target_node: Option<Box<str>>,
    is_bound: bool,
    phase: Phase,
    ready: bool,
    /// When the `Ready` condition last changed, whether to true or from it.
    ready_changed: Option<Timestamp>,
    restarts: i32,
    sidecar_restarts: i32,
    deletion_cost: i32,
    ip: Option<IpAddr>,
    /// Of all containers together, unless the Pod is never to restart.
    restart_count: u32,
    /// Present once the Pod has ended, or while `run_to` waits for its result.
    ending: Option<Box<Ending>>,
}

/// How a Pod has ended, or how far it has got. The two lists are empty if it has succeeded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Ending {
    at: Option<Timestamp>,
    exit_codes: Vec<(Box<str>, i32)>,
    /// Each with its type and its status.
    conditions: Vec<(Box<str>, Box<str>)>,
}

impl Ending {
    fn of(status: &wire::Status, phase: Phase) -> Self {
        let containers = status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses);
        let may_count_as_failed = phase != Phase::Succeeded;
        let mut ending = Self::default();
        for (name, ended) in
            containers.filter_map(|container| Some((&container.name, container.terminated()?)))
        {
            ending.at = ending
                .at
                .max(ended.finished_at.as_ref().and_then(|time| time.timestamp()));
            let code = ended
                .exit_code
                .filter(|code| *code != 0 && may_count_as_failed);
            ending
                .exit_codes
                .extend(code.map(|code| (text(name).into(), code)));
        }
        let conditions = status.conditions.iter().filter(|_| may_count_as_failed);
        ending.conditions.extend(
            conditions
                .map(|condition| (text(&condition.kind).into(), text(&condition.status).into())),
        );
        ending
    }
}

impl PodView {
    /// `spec.nodeName`, once the Pod is scheduled.
    pub fn node_name(&self) -> Option<&str> {
        self.target_node().filter(|_| self.is_bound)
    }

    /// The node that the Pod is scheduled to, or else the one that it is
    /// [pinned](super::pin_to_node) to.
    pub fn target_node(&self) -> Option<&str> {
        self.target_node.as_deref()
    }

    /// `status.phase`.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// Whether the `Ready` condition is `True`.
    pub fn is_ready(&self) -> bool {
        self.ready
    }

    /// When the Pod became ready, by its node's clock. `None` while it is not ready.
    pub fn ready_since(&self) -> Option<Timestamp> {
        self.ready_changed.filter(|_| self.ready)
    }

    /// The highest restart count among the regular containers.
    pub fn restarts(&self) -> i32 {
        self.restarts
    }

    /// The highest restart count among the init containers with `restartPolicy: Always`.
    pub fn sidecar_restarts(&self) -> i32 {
        self.sidecar_restarts
    }

    /// The `controller.kubernetes.io/pod-deletion-cost` annotation; 0 if absent or invalid.
    pub fn deletion_cost(&self) -> i32 {
        self.deletion_cost
    }

    /// The name and the exit code of each container whose code is not 0.
    ///
    /// They are kept once the Pod has failed. For [`on_failure`](crate::rollout::Replicas::on_failure), they are also
    /// kept while a Pod of `run_to` has not ended, but a change to them then wakes no reconciler.
    pub fn exit_codes(&self) -> impl Iterator<Item = (&str, i32)> {
        let codes = self.ending.iter().flat_map(|ending| &ending.exit_codes);
        codes.map(|(container, code)| (&**container, *code))
    }

    /// The status of the Pod's condition of this type, such as `DisruptionTarget`. Conditions are kept whenever
    /// [exit codes](Self::exit_codes) are.
    pub fn last_condition(&self, type_: &str) -> Option<&str> {
        let mut conditions = self.ending.as_ref()?.conditions.iter();
        conditions
            .find(|(name, _)| **name == *type_)
            .map(|(_, status)| &**status)
    }

    /// `status.podIP`.
    pub fn ip(&self) -> Option<IpAddr> {
        self.ip
    }

    /// `None` until the Pod has ended. Before that, `ending` may still change and is only for `on_failure` to judge.
    fn final_ending(&self) -> Option<&Ending> {
        self.ending
            .as_deref()
            .filter(|_| self.phase.state().has_ended())
    }
}

impl From<wire::Pod> for PodView {
    fn from(pod: wire::Pod) -> Self {
        let deletion_cost = pod.deletion_cost().map(|it| parse_deletion_cost(&text(it)));
        let is_result_awaited = pod.is_result_awaited();
        let spec = pod.spec.unwrap_or_default();
        let status = pod.status.unwrap_or_default();
        let bound_to = Some(&spec.node_name).filter(|name| !name.is_empty());
        let ready = status.conditions.iter().find(|it| it.kind == "Ready");
        let init_statuses = status.init_container_statuses.iter();
        let phase = Phase::from_name(&text(&status.phase));
        let containers = status
            .container_statuses
            .iter()
            .chain(&status.init_container_statuses);
        let restarts =
            containers.filter_map(|container| u32::try_from(container.restart_count?).ok());
        Self {
            restart_count: restarts
                .filter(|_| spec.restart_policy != "Never")
                .fold(0, u32::saturating_add),
            ending: (phase.state().has_ended() || is_result_awaited)
                .then(|| Box::new(Ending::of(&status, phase))),
            is_bound: bound_to.is_some(),
            target_node: bound_to
                .or_else(|| spec.pinned_to())
                .map(|it| text(it).into()),
            phase,
            ready: ready.is_some_and(|it| it.status == "True"),
            ready_changed: ready.and_then(wire::Condition::changed),
            restarts: most_restarts(status.container_statuses.iter()),
            sidecar_restarts: most_restarts(init_statuses.filter(|it| spec.has_sidecar(&it.name))),
            deletion_cost: deletion_cost.unwrap_or(0),
            ip: text(&status.pod_ip).parse().ok(),
        }
    }
}

fn most_restarts<'a>(statuses: impl Iterator<Item = &'a wire::ContainerStatus>) -> i32 {
    statuses.filter_map(|it| it.restart_count).fold(0, i32::max)
}

impl View for PodView {
    type Resource = Pod;

    const FROM_PROTOBUF: FromProtobuf<Self> =
        Some(|message| message.decode::<wire::Pod>().map(Self::from));

    fn counts_as_ready(&self) -> bool {
        self.is_ready()
    }

    fn counts_as_ready_since(&self) -> Option<Timestamp> {
        self.ready_since()
    }

    fn counts_as_unready_since(&self) -> Option<Timestamp> {
        self.ready_changed.filter(|_| !self.ready)
    }

    fn ended_at(&self) -> Option<Timestamp> {
        self.final_ending()?.at.or(self.ready_changed)
    }

    fn restart_count(&self) -> u32 {
        self.restart_count
    }

    fn same_as(&self, earlier: &Self) -> bool {
        let Self {
            target_node,
            is_bound,
            phase,
            ready,
            ready_changed,
            restarts,
            sidecar_restarts,
            deletion_cost,
            ip,
            restart_count,
            ending: _,
        } = earlier;
        // A starting Pod that gets its `Ready` condition, as false, is no news to any reconciler.
        let is_starting = !self.ready && ready_changed.is_none();
        (is_starting || self.ready_changed == *ready_changed)
            && self.final_ending() == earlier.final_ending()
            && self.target_node == *target_node
            && self.is_bound == *is_bound
            && self.phase == *phase
            && self.ready == *ready
            && self.restarts == *restarts
            && self.sidecar_restarts == *sidecar_restarts
            && self.deletion_cost == *deletion_cost
            && self.ip == *ip
            && self.restart_count == *restart_count
    }

    fn state(&self) -> State {
        self.phase.state()
    }
}

impl PodFacts for PodView {
    fn node_name(&self) -> Option<&str> {
        self.node_name()
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn is_ready(&self) -> bool {
        self.ready
    }

    fn ready_since(&self) -> Option<Timestamp> {
        self.ready_since()
    }

    fn restarts(&self) -> i32 {
        self.restarts
    }

    fn sidecar_restarts(&self) -> i32 {
        self.sidecar_restarts
    }

    fn deletion_cost(&self) -> i32 {
        self.deletion_cost
    }
}
