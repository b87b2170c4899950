//! One of the two sets under comparison, in a namespace of its own, and what a user sees of it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, Patch},
};
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use crate::{
    generated::{
        SET, controller_of, foreign_owner, is_active, is_member, is_selected, is_unsettled, phase,
        pod_spec,
    },
    support::{Scene, pod, set},
};

/// A set of no replicas, whose deletion of a Pod shows how far the controller's Pod cache is.
const PROBE: &str = "probe";

pub struct Side {
    pub scene: Scene,
    sets: Api<DynamicObject>,
    resource: ApiResource,
    pub rival: Value,
    pub sponsor: Value,
    /// Every Pod so far. The Pods at one position on both sides are twins.
    pub names: Vec<String>,
}

/// What must be the same for twins.
#[derive(Debug, PartialEq)]
pub struct Sight {
    pub active: bool,
    pub member: bool,
    pub deleting: bool,
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    /// Name, `controller` and `blockOwnerDeletion`.
    owners: Vec<(String, Option<bool>, Option<bool>)>,
    node: Option<String>,
    image: Option<String>,
}

impl Side {
    pub async fn new<K: Resource<DynamicType = ()>>(replicas: i32) -> Result<Self> {
        let (scene, resource) = (Scene::new("twin").await?, ApiResource::erase::<K>(&()));
        let side = Self {
            sets: Api::namespaced_with(scene.client.clone(), &scene.namespace, &resource),
            rival: foreign_owner(&scene, true).await?,
            sponsor: foreign_owner(&scene, false).await?,
            names: Vec::new(),
            resource,
            scene,
        };
        for (name, replicas) in [(SET, replicas), (PROBE, 0)] {
            let mut set = set(name, replicas);
            set["apiVersion"] = json!(side.resource.api_version);
            set["kind"] = json!(side.resource.kind);
            set["spec"]["template"]["spec"] = pod_spec(true, "nginx");
            let set = serde_json::from_value(set)?;
            side.sets.create(&Default::default(), &set).await?;
        }
        Ok(side)
    }

    pub async fn patch_spec(&self, spec: &Value) -> Result<()> {
        let patch = Patch::Merge(json!({ "spec": spec }));
        self.sets.patch(SET, &Default::default(), &patch).await?;
        Ok(())
    }

    /// Sets and Pods come by different watches, so a new spec could overtake a change to a Pod.
    pub async fn catch_up(&self) -> Result<()> {
        let mut probe = pod(PROBE, PROBE);
        probe["spec"] = pod_spec(false, "busybox");
        self.scene.create_pod(probe).await?;
        let gone = eventually("the probe is deleted", || self.scene.pods.get_opt(PROBE));
        gone.satisfies(Option::is_none).await?;
        Ok(())
    }

    pub async fn remove_sets(&self) -> Result<()> {
        let (params, all) = Default::default();
        self.sets.delete_collection(&params, &all).await?;
        Ok(())
    }

    /// Waits until the set has nothing left to do and its status is true to its Pods. Returns the
    /// status and each Pod so far, new ones last.
    pub async fn settled(&mut self) -> Result<(Value, Vec<Option<Sight>>)> {
        let look = || async {
            let set = self.sets.get(SET).await?;
            let pods = self.scene.pods.list(&Default::default()).await?.items;
            anyhow::Ok(Look { set, pods })
        };
        let settled = eventually(format!("the {} settles", self.resource.kind), look);
        let look = settled.satisfies(Look::is_settled).await?;
        for name in look.pods.iter().map(Pod::name_any) {
            if !self.names.contains(&name) {
                self.names.push(name);
            }
        }
        let owner = look.set.uid().context("no UID")?;
        let sights = self.names.iter().map(|name| {
            let pod = look.pods.iter().find(|pod| pod.name_any() == *name)?;
            let owners = pod.owner_references().iter();
            let owners = owners.map(|it| (it.name.clone(), it.controller, it.block_owner_deletion));
            let mut owners: Vec<_> = owners.collect();
            owners.sort();
            Some(Sight {
                active: is_active(pod),
                member: is_member(pod, &owner),
                deleting: pod.metadata.deletion_timestamp.is_some(),
                labels: pod.labels().clone(),
                annotations: pod
                    .annotations()
                    .clone()
                    .into_iter()
                    .filter(|(key, _)| key != "workload-sdk/selected-by")
                    .collect(),
                owners,
                node: pod.spec.as_ref()?.node_name.clone(),
                image: pod.spec.as_ref()?.containers[0].image.clone(),
            })
        });
        Ok((look.reported(), sights.collect()))
    }
}

struct Look {
    set: DynamicObject,
    pods: Vec<Pod>,
}

impl Look {
    fn is_settled(&self) -> bool {
        // Even an immediate delete first marks the Pod, and removes it in a second write.
        let half_deleted = |pod: &Pod| pod.metadata.deletion_grace_period_seconds == Some(0);
        if self.pods.iter().any(half_deleted) {
            return false;
        }
        let (owner, counted) = (self.set.uid().unwrap_or_default(), self.counted());
        // Before 1.35 the built-in does not report this.
        let terminating = &self.set.data["status"]["terminatingReplicas"];
        let exempt =
            terminating.is_null() && self.set.types.iter().any(|it| it.kind == "ReplicaSet");
        counted["replicas"] == self.set.data["spec"]["replicas"]
            && counted == self.reported()
            && (exempt || *terminating == self.terminating())
            && !self.pods.iter().any(|pod| is_unsettled(pod, &owner))
    }

    fn reported(&self) -> Value {
        let status = &self.set.data["status"];
        let count = |field: &str| status[field].as_i64().unwrap_or(0);
        // Only ours slows the replacement of Pods that keep failing, and says so.
        let conditions = status["conditions"].as_array().into_iter().flatten();
        let conditions = conditions.filter(|it| it["reason"] != "RepeatedFailure");
        // Only ours needs a condition for tools to see its progress.
        let conditions = conditions.filter(|it| it["type"] != "Reconciling");
        json!({
            "observedGeneration": count("observedGeneration"),
            "replicas": count("replicas"),
            "fullyLabeledReplicas": count("fullyLabeledReplicas"),
            "readyReplicas": count("readyReplicas"),
            "availableReplicas": count("availableReplicas"),
            "conditions": conditions.collect::<Vec<_>>(),
        })
    }

    /// The status that the Pods call for. The built-in is held to it too, which checks the sums.
    fn counted(&self) -> Value {
        let (owner, spec) = (self.set.uid().unwrap_or_default(), &self.set.data["spec"]);
        let members = || self.pods.iter().filter(|pod| is_member(pod, &owner));
        let labels = spec["template"]["metadata"]["labels"].as_object();
        let fully_labeled = members().filter(|pod| {
            let mut labels = labels.into_iter().flatten();
            labels.all(|(key, value)| pod.labels().get(key).is_some_and(|it| value == it))
        });
        let ready_since = members().filter_map(|pod| {
            let mut conditions = pod.status.as_ref()?.conditions.iter().flatten();
            let ready = conditions.find(|it| it.type_ == "Ready" && it.status == "True")?;
            Some(ready.last_transition_time.as_ref()?.0)
        });
        let wait = SignedDuration::from_secs(spec["minReadySeconds"].as_i64().unwrap_or(0));
        let available = (ready_since.clone()).filter(|since| *since + wait <= Timestamp::now());
        json!({
            "observedGeneration": self.set.metadata.generation,
            "replicas": members().count(),
            "fullyLabeledReplicas": fully_labeled.count(),
            "readyReplicas": ready_since.count(),
            "availableReplicas": available.count(),
            "conditions": [],
        })
    }

    fn terminating(&self) -> usize {
        let terminating = self.pods.iter().filter(|pod| {
            pod.metadata.deletion_timestamp.is_some()
                && phase(pod) != Some("Failed")
                && is_selected(pod)
                && controller_of(pod) == self.set.metadata.uid.as_deref()
        });
        terminating.count()
    }
}

impl std::fmt::Debug for Look {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (wanted, status) = (&self.set.data["spec"]["replicas"], &self.set.data["status"]);
        let (counted, terminating) = (self.counted(), self.terminating());
        write!(
            f,
            "{wanted} wanted and status {status}, for {counted} and {terminating} terminating"
        )
    }
}
