//! The slim view of a Pod.

use std::net::IpAddr;

use k8s_openapi::jiff::Timestamp;

use super::{Phase, PodFacts};

/// What counting and ranking read of a Pod, in under 100 bytes plus the node's name.
///
/// Name, labels and owners are on the [`Child`](crate::Child) that holds the view. A change to any
/// other field of the Pod wakes no reconciler. To read more, use [`Pod`](k8s_openapi::api::core::v1::Pod) as the view, or implement
/// [`View`](crate::View) and [`PodFacts`] for a type of your own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodView {
    /// The node that it is bound to, or else the one that it is pinned to.
    pub(super) target_node: Option<Box<str>>,
    pub(super) is_bound: bool,
    pub(super) phase: Phase,
    pub(super) ready: bool,
    /// When the `Ready` condition last changed, whether to true or from it.
    pub(super) ready_changed: Option<Timestamp>,
    pub(super) restarts: i32,
    pub(super) sidecar_restarts: i32,
    pub(super) deletion_cost: i32,
    pub(super) ip: Option<IpAddr>,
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

    /// `status.podIP`.
    pub fn ip(&self) -> Option<IpAddr> {
        self.ip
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
