//! A test's instructions for the Pods on simulated nodes.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::PodBehavior;

pub(super) const POD_IP_KEY: &str = "workload-sdk-testkit/pod-ip";

/// A Pod's namespace and name.
pub(super) type Key = (String, String);

#[derive(Debug, Default)]
pub(super) struct Orders {
    pub nodes: HashSet<String>,
    pub namespaces: HashMap<String, PodBehavior>,
    pub pods: HashMap<Key, PodBehavior>,
    pub addresses: HashMap<Key, IpAddr>,
    /// Namespaces, each with a node that leaves its Pods alone.
    pub lost: HashSet<(String, String)>,
}

#[derive(Debug, Default)]
pub(super) struct Shared {
    pub orders: Mutex<Orders>,
    pub changed: Notify,
}
