//! One test's namespace, with a fault proxy before its controller and direct access for itself.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, ListParams, Patch},
};
use myreplicaset::{MyReplicaSet, MyReplicaSetStatus};
use serde_json::{Value, json};
use workload_sdk::{Manager, Options};
use workload_sdk_testkit::{Cluster, eventually, proxy::Proxy};

use super::{Running, cluster};

/// A set whose selector and template have the one label `app: NAME`.
pub fn set(name: &str, replicas: i32) -> Value {
    json!({
        "apiVersion": "apps.example.com/v1",
        "kind": "MyReplicaSet",
        "metadata": { "name": name },
        "spec": {
            "replicas": replicas,
            "selector": { "matchLabels": { "app": name } },
            "template": {
                "metadata": { "labels": { "app": name } },
                "spec": { "containers": [{ "name": "main", "image": "nginx:1.14.2" }] },
            },
        },
    })
}

/// A bare Pod that the set named `app` would adopt.
pub fn pod(name: &str, app: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": { "name": name, "labels": { "app": app } },
        "spec": { "containers": [{ "name": "main", "image": "busybox" }] },
    })
}

/// A set whose Pods no scheduler takes. Only the test changes them, and a delete is immediate.
pub fn parked_set(name: &str, replicas: i32) -> Value {
    let mut set = set(name, replicas);
    set["spec"]["template"]["spec"]["schedulerName"] = "nobody".into();
    set
}

pub fn parked_pod(name: &str, app: &str) -> Value {
    let mut pod = pod(name, app);
    pod["spec"]["schedulerName"] = "nobody".into();
    pod
}

/// The reason of the `ReplicaFailure` condition.
pub fn failure(status: &MyReplicaSetStatus) -> Option<&str> {
    Some(status.conditions.get("ReplicaFailure")?.reason())
}

pub struct Scene {
    pub cluster: &'static Cluster,
    pub namespace: String,
    /// Between the controller and the API server. The clients below go round it.
    pub proxy: Proxy,
    pub client: Client,
    pub sets: Api<MyReplicaSet>,
    pub pods: Api<Pod>,
}

impl Scene {
    /// On the shared cluster, with no controller yet.
    pub async fn new(name: &str) -> Result<Self> {
        Self::on(cluster().await?, name).await
    }

    pub async fn on(cluster: &'static Cluster, name: &str) -> Result<Self> {
        let (namespace, client) = (cluster.namespace(name).await?, cluster.client()?);
        Ok(Self {
            cluster,
            proxy: cluster.proxy().await?,
            sets: Api::namespaced(client.clone(), &namespace),
            pods: Api::namespaced(client.clone(), &namespace),
            namespace,
            client,
        })
    }

    /// This namespace alone, with no rate limit and no election.
    pub fn options(&self) -> Options {
        Options::default()
            .namespace(&self.namespace)
            .kube_api_qps(0.0)
            .leader_elect(false)
    }

    /// Runs `manager` through the proxy.
    pub fn run(&self, manager: Manager) -> Running {
        Running::start(manager, self.proxy.config(), self.options())
    }

    /// Runs the MyReplicaSet controller through the proxy.
    pub fn start(&self) -> Running {
        self.run(myreplicaset::manager())
    }

    pub async fn create_set(&self, set: Value) -> Result<MyReplicaSet> {
        Ok(self
            .sets
            .create(&Default::default(), &serde_json::from_value(set)?)
            .await?)
    }

    pub async fn create_pod(&self, pod: Value) -> Result<Pod> {
        Ok(self
            .pods
            .create(&Default::default(), &serde_json::from_value(pod)?)
            .await?)
    }

    /// Waits until the garbage collector knows of every write to a Pod so far. It orphans, and waits for, only
    /// the Pods that it knows of when it sees their owner's deletion.
    pub async fn until_collector_knows_the_pods(&self) -> Result<()> {
        // The collector has one ordered watch of all Pods, and deletes this one as soon as it gets there.
        let mut marker = parked_pod("marker", "marker");
        marker["metadata"]["ownerReferences"] =
            json!([{ "apiVersion": "v1", "kind": "Pod", "name": "gone", "uid": "gone" }]);
        let namespace = self.cluster.namespace("marker").await?;
        let pods = Api::<Pod>::namespaced(self.client.clone(), &namespace);
        pods.create(&Default::default(), &serde_json::from_value(marker)?)
            .await?;
        eventually("the marker is collected", || pods.get_opt("marker"))
            .satisfies(Option::is_none)
            .await?;
        Ok(())
    }

    /// Deletes the set and orphans all of its Pods.
    pub async fn orphan_pods_of(&self, name: &str) -> Result<()> {
        self.until_collector_knows_the_pods().await?;
        self.sets.delete(name, &DeleteParams::orphan()).await?;
        Ok(())
    }

    pub async fn patch_set(&self, name: &str, patch: Value) -> Result<MyReplicaSet> {
        Ok(self
            .sets
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await?)
    }

    pub async fn patch_pod(&self, name: &str, patch: Value) -> Result<Pod> {
        Ok(self
            .pods
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await?)
    }

    pub async fn set_deletion_cost(&self, pod: &str, cost: &str) -> Result<()> {
        let annotations = json!({ "controller.kubernetes.io/pod-deletion-cost": cost });
        let patch = json!({ "metadata": { "annotations": annotations } });
        self.patch_pod(pod, patch).await.map(drop)
    }

    pub async fn scale(&self, name: &str, replicas: i32) -> Result<MyReplicaSet> {
        self.patch_set(name, json!({ "spec": { "replicas": replicas } }))
            .await
    }

    /// The names of the active Pods that the owner of this name controls, in order.
    pub async fn active(&self, owner: &str) -> Result<Vec<String>> {
        let pods = self
            .pods
            .list(&ListParams::default())
            .await?
            .into_iter()
            .filter(|pod| {
                let phase = pod
                    .status
                    .as_ref()
                    .and_then(|status| status.phase.as_deref());
                let mut owners = pod.owner_references().iter();
                owners.any(|it| it.controller == Some(true) && it.name == owner)
                    && pod.metadata.deletion_timestamp.is_none()
                    && !matches!(phase, Some("Failed" | "Succeeded"))
            });
        Ok(pods.map(|pod| pod.name_any()).collect())
    }

    /// Waits for a status that answers the set's current spec and meets `expected`.
    pub async fn status(
        &self,
        name: &str,
        expected: impl Fn(&MyReplicaSetStatus) -> bool,
    ) -> Result<MyReplicaSetStatus> {
        let generation = self
            .sets
            .get(name)
            .await?
            .metadata
            .generation
            .context("no generation")?;
        let status = || async {
            self.sets
                .get(name)
                .await
                .map(|set| set.status.unwrap_or_default())
        };
        let what = format!("the status of {name} at generation {generation}");
        let reached =
            |it: &MyReplicaSetStatus| it.observed_generation >= generation && expected(it);
        Ok(eventually(&what, status).satisfies(reached).await?)
    }

    /// Waits until the set `web` reports a `ReplicaFailure` with this reason.
    pub async fn failing(&self, reason: &str) -> Result<MyReplicaSetStatus> {
        self.status("web", |it| failure(it) == Some(reason)).await
    }

    /// Likewise, and returns the failure's message.
    pub async fn failure_message(&self, reason: &str) -> Result<String> {
        let status = self.failing(reason).await?;
        let failure = status
            .conditions
            .get("ReplicaFailure")
            .context("no failure")?;
        Ok(failure.message().to_owned())
    }

    /// Waits until the set has `count` active Pods and reports them ready. Returns their names.
    pub async fn ready(&self, name: &str, count: i32) -> Result<Vec<String>> {
        self.status(name, |it| {
            (it.replicas, it.ready_replicas) == (count, count)
        })
        .await?;
        let has_all = |names: &Vec<String>| names.len() == count as usize;
        Ok(eventually("the active Pods", || self.active(name))
            .satisfies(has_all)
            .await?)
    }

    /// The messages of the events with this reason on the object of this name, in order.
    pub async fn events(&self, name: &str, reason: &str) -> Result<Vec<String>> {
        let params =
            ListParams::default().fields(&format!("involvedObject.name={name},reason={reason}"));
        let events = Api::<Event>::namespaced(self.client.clone(), &self.namespace)
            .list(&params)
            .await?;
        let mut messages: Vec<_> = events
            .into_iter()
            .filter_map(|event| event.message)
            .collect();
        messages.sort();
        Ok(messages)
    }
}
