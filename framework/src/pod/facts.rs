//! The questions that counting and ranking ask of a Pod, and the full `Pod` type's answers.

use k8s_openapi::{
    api::core::v1::{Pod, PodCondition},
    jiff::Timestamp,
};

use crate::{State, View};

pub(super) const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";

/// A Pod's `status.phase`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Not started yet. Also stands for an absent or unrecognised phase.
    #[default]
    Pending,
    /// Its node stopped reporting.
    Unknown,
    /// Started on a node.
    Running,
    /// Every container ended well.
    Succeeded,
    /// Ended, and at least one container failed.
    Failed,
}

impl Phase {
    /// The phase that `status.phase` names.
    pub fn from_name(name: &str) -> Self {
        match name {
            "Unknown" => Self::Unknown,
            "Running" => Self::Running,
            "Succeeded" => Self::Succeeded,
            "Failed" => Self::Failed,
            _ => Self::Pending,
        }
    }

    /// Kubernetes' rule: a Pod is active until it has succeeded or failed.
    pub fn state(self) -> State {
        match self {
            Self::Succeeded => State::Succeeded,
            Self::Failed => State::Failed,
            Self::Pending | Self::Unknown | Self::Running => State::Active,
        }
    }
}

/// A view of a Pod that the stock rules and [`ReplicaCounts`](super::ReplicaCounts) can read.
///
/// [`PodView`](super::PodView) and [`Pod`] implement it. In a view of your own, a method left at
/// its default makes the matching rule a tie. Return [`Phase::state`] from its [`View::state`]. For a
/// rollout, also give it [`View::counts_as_ready`] and [`View::counts_as_ready_since`].
pub trait PodFacts: View<Resource = Pod> {
    /// `spec.nodeName`, unless absent or empty.
    fn node_name(&self) -> Option<&str>;

    /// `status.phase`.
    fn phase(&self) -> Phase;

    /// Whether the `Ready` condition is `True`.
    fn is_ready(&self) -> bool;

    /// The `Ready` condition's `lastTransitionTime`, while the Pod is ready.
    fn ready_since(&self) -> Option<Timestamp>;

    /// The highest restart count among the regular containers.
    fn restarts(&self) -> i32 {
        0
    }

    /// The highest restart count among the init containers with `restartPolicy: Always`.
    fn sidecar_restarts(&self) -> i32 {
        0
    }

    /// The `controller.kubernetes.io/pod-deletion-cost` annotation; 0 if absent or invalid.
    fn deletion_cost(&self) -> i32 {
        0
    }
}

/// Kubernetes refuses a plus sign and leading zeros, except after a minus sign.
pub(super) fn parse_deletion_cost(text: &str) -> i32 {
    match text.as_bytes().first() {
        Some(b'-' | b'1'..=b'9') => text.parse().unwrap_or(0),
        _ => 0,
    }
}

pub(super) fn ready_condition(pod: &Pod) -> Option<&PodCondition> {
    let conditions = pod.status.as_ref()?.conditions.as_ref()?;
    conditions.iter().find(|found| found.type_ == "Ready")
}

fn true_ready_condition(pod: &Pod) -> Option<&PodCondition> {
    ready_condition(pod).filter(|ready| ready.status == "True")
}

impl PodFacts for Pod {
    fn node_name(&self) -> Option<&str> {
        let name = self.spec.as_ref()?.node_name.as_deref();
        name.filter(|name| !name.is_empty())
    }

    fn phase(&self) -> Phase {
        let name = self.status.as_ref().and_then(|s| s.phase.as_deref());
        name.map(Phase::from_name).unwrap_or_default()
    }

    fn is_ready(&self) -> bool {
        true_ready_condition(self).is_some()
    }

    fn ready_since(&self) -> Option<Timestamp> {
        Some(true_ready_condition(self)?.last_transition_time.as_ref()?.0)
    }

    fn restarts(&self) -> i32 {
        self.status
            .iter()
            .flat_map(|status| status.container_statuses.iter().flatten())
            .fold(0, |most, status| most.max(status.restart_count))
    }

    fn sidecar_restarts(&self) -> i32 {
        let is_sidecar = |name: &str| {
            self.spec
                .iter()
                .flat_map(|spec| spec.init_containers.iter().flatten())
                .any(|init| init.name == name && init.restart_policy.as_deref() == Some("Always"))
        };
        self.status
            .iter()
            .flat_map(|status| status.init_container_statuses.iter().flatten())
            .filter(|status| is_sidecar(&status.name))
            .fold(0, |most, status| most.max(status.restart_count))
    }

    fn deletion_cost(&self) -> i32 {
        let annotations = self.metadata.annotations.as_ref();
        let cost = annotations.and_then(|all| all.get(DELETION_COST));
        cost.map_or(0, |text| parse_deletion_cost(text))
    }
}
