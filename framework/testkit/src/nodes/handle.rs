//! Adding nodes, and giving them instructions.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use parking_lot::Mutex;
use serde_json::json;

use super::orders::{Orders, POD_IP_KEY, Shared};
use super::{kubelet, volumes};
use crate::error::{Context, Result};
use crate::worker::Worker;
use crate::{Access, PodBehavior};

/// A cluster's simulated nodes. They run no containers: they write the status that a kubelet would,
/// and finish deletions. A Pod bound to any other node is left alone.
///
/// They also bind each pending volume claim that an unscheduled Pod uses, to a volume made for it.
/// A deleted claim disappears only if the cluster runs the controller `pvc-protection`.
///
/// A Pod is ready only while its readiness gates are. A new image restarts its container, and a resize
/// is granted unless the Pod has the annotation [`PodBehavior::NO_ROOM_KEY`]. A Pod that has a finalizer
/// and is not always restarted fails when it is deleted, as on a real node. If a Pod names an unknown
/// behaviour, its `status.message` says so. Init containers and probes are not simulated.
///
/// Instructions may be given before a Pod exists, and changed afterwards.
#[derive(Debug)]
pub struct Nodes {
    /// Started with the first node, so that a cluster without nodes has no extra Pod watch.
    kubelet: Mutex<Option<Worker>>,
    shared: Arc<Shared>,
    admin: Access,
}

impl Nodes {
    /// The annotation that chooses a Pod's IP address.
    pub const POD_IP_KEY: &str = POD_IP_KEY;

    pub(crate) fn new(admin: Access) -> Self {
        Self {
            kubelet: Mutex::default(),
            shared: Arc::default(),
            admin,
        }
    }

    /// Adds a ready node with room for any test's Pods. It has the usual hostname and OS labels,
    /// and these.
    pub async fn add<'a>(
        &self,
        name: &str,
        labels: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<()> {
        let mut all = BTreeMap::from([
            ("kubernetes.io/hostname", name),
            ("kubernetes.io/os", "linux"),
        ]);
        for (key, value) in labels {
            all.insert(key, value);
        }
        let room = json!({"pods": "1000000", "cpu": "1000000", "memory": "1Pi", "ephemeral-storage": "1Pi"});
        let now = format!("{:.0}", Timestamp::now());
        let ready = json!({"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now});
        let node = json!({
            "metadata": {"name": name, "labels": all},
            "status": {"capacity": room, "allocatable": room, "conditions": [ready]},
        });
        let action = format!("add the node {name:?}");
        let node: Node = serde_json::from_value(node).cannot(&action)?;
        Api::all(self.admin.client()?)
            .create(&Default::default(), &node)
            .await
            .cannot(&action)?;
        self.order(|orders| orders.nodes.insert(name.to_owned()));

        self.ensure_running()
    }

    /// Has the nodes list their Pods again, since a watch does not notice a storage restore.
    pub(crate) fn restart(&self) -> Result<()> {
        let stopped = self.kubelet.lock().take().map(drop);
        stopped.map_or(Ok(()), |()| self.ensure_running())
    }

    fn ensure_running(&self) -> Result<()> {
        let mut running = self.kubelet.lock();
        if running.is_none() {
            let (admin, shared) = (self.admin.clone(), self.shared.clone());
            *running = Some(Worker::spawn("simulated nodes", move || {
                let client = admin.client()?;
                let both = futures::future::join(
                    volumes::run(client.clone()),
                    kubelet::run(client, shared),
                );
                Ok(async { both.await.0 })
            })?);
        }
        Ok(())
    }

    /// Sets the behaviour of every Pod in a namespace that has none of its own.
    pub fn set_namespace(&self, namespace: &str, behavior: PodBehavior) {
        self.order(|orders| orders.namespaces.insert(namespace.to_owned(), behavior));
    }

    /// Sets the behaviour of any Pod with this name, whatever its annotations and labels say.
    pub fn set_pod(&self, namespace: &str, name: &str, behavior: PodBehavior) {
        self.order(|orders| {
            orders
                .pods
                .insert((namespace.to_owned(), name.to_owned()), behavior)
        });
    }

    /// Has a node leave the Pods of one namespace alone, as a lost node would: none starts, and none
    /// finishes its deletion. The Node object and the Pods of other namespaces are not affected.
    pub fn lose(&self, namespace: &str, node: &str) {
        self.order(|orders| orders.lost.insert((namespace.to_owned(), node.to_owned())));
    }

    /// Undoes [`lose`](Self::lose) for every node that this namespace has lost.
    pub fn recover(&self, namespace: &str) {
        self.order(|orders| orders.lost.retain(|(loser, _)| loser != namespace));
    }

    /// Sets the IP address of any Pod with this name, say to 127.0.0.2 where the test listens.
    /// By default a Pod gets an address of its own in 127.128.0.0/9, so calls to it stay on loopback.
    pub fn set_pod_ip(&self, namespace: &str, name: &str, address: IpAddr) {
        self.order(|orders| {
            orders
                .addresses
                .insert((namespace.to_owned(), name.to_owned()), address)
        });
    }

    fn order<T>(&self, change: impl FnOnce(&mut Orders) -> T) {
        change(&mut self.shared.orders.lock());
        self.shared.changed.notify_one();
    }
}
