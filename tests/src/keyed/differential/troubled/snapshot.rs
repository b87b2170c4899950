//! One side's object and Pods at one moment.

use std::{collections::BTreeSet, fmt, sync::Arc};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;
use workload_sdk::pod::PodFacts;
use workload_sdk_testkit::PodBehavior;

use super::Kind;
use crate::keyed::{image, key, workload::describe};

/// What the test needs to know of a Pod.
#[derive(Clone, Debug)]
pub struct PodState {
    pub name: String,
    pub uid: String,
    pub version: String,
    pub created: Option<Time>,
    /// Its ordinal, or the number of its node. A Deployment's Pod has none.
    pub key: Option<usize>,
    /// Each template has an image of its own.
    pub image: String,
    pub revision: Option<String>,
    pub is_ready: bool,
    pub is_terminating: bool,
    pub has_failed: bool,
    /// Whether its node has stopped answering.
    pub is_lost: bool,
    is_bound: bool,
    is_running: bool,
    behavior: String,
    description: String,
}

impl PodState {
    pub fn of(kind: Kind, pod: &Pod) -> Self {
        let phase = pod
            .status
            .as_ref()
            .and_then(|status| status.phase.as_deref());
        let behavior = pod.annotations().get(PodBehavior::KEY).cloned();
        let behavior = behavior.unwrap_or_default();
        let key = (kind != Kind::Deployment).then(|| key(pod));
        Self {
            name: pod.name_any(),
            uid: pod.uid().unwrap_or_default(),
            version: pod.resource_version().unwrap_or_default(),
            created: pod.creation_timestamp(),
            key: key.and_then(|key| key.parse().ok()),
            image: image(pod).to_owned(),
            revision: pod.labels().get("controller-revision-hash").cloned(),
            is_ready: pod.is_ready(),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            has_failed: phase == Some("Failed"),
            is_lost: behavior == PodBehavior::Manual.as_str(),
            is_bound: pod
                .spec
                .as_ref()
                .is_some_and(|spec| spec.node_name.is_some()),
            is_running: phase == Some("Running"),
            behavior,
            description: describe(pod),
        }
    }

    pub fn is_active(&self) -> bool {
        !self.is_terminating && !self.has_failed
    }

    pub fn is_working(&self) -> bool {
        self.is_active() && self.is_ready
    }

    pub fn behaves(&self, behavior: PodBehavior) -> bool {
        self.behavior == behavior.as_str()
    }

    /// Whether the scheduler and the node have done all that they will.
    pub fn is_settled(&self) -> bool {
        if self.is_lost {
            self.is_bound && !self.is_ready
        } else if self.is_terminating {
            false
        } else if self.behaves(PodBehavior::Failed) {
            self.has_failed
        } else {
            self.is_running && self.is_ready == self.behaves(PodBehavior::Ready)
        }
    }

    /// As `Workload::runs` words a Pod, and then whether it has failed or is lost.
    pub fn word(&self) -> String {
        let key = self.key.map(|key| format!("{key}:")).unwrap_or_default();
        let failed = if self.has_failed { "(failed)" } else { "" };
        let lost = if self.is_lost { "(lost)" } else { "" };
        format!("{key}{}{failed}{lost}", self.description)
    }
}

/// The nodes of a pair of DaemonSets, by number.
#[derive(Clone, Default)]
pub struct NodeSets {
    pub wanted: BTreeSet<usize>,
    pub lost: BTreeSet<usize>,
}

/// The object's generation, and the resource version of each Pod.
pub type Version = (Option<i64>, BTreeSet<String>);

#[derive(Clone, Debug)]
pub struct Snapshot {
    pub kind: Kind,
    pub object: Arc<DynamicObject>,
    /// In the order of their words.
    pub pods: Vec<PodState>,
    pub wanted_nodes: BTreeSet<usize>,
}

impl Snapshot {
    pub fn spec(&self) -> &Value {
        &self.object.data["spec"]
    }

    pub fn status(&self) -> &Value {
        &self.object.data["status"]
    }

    pub fn is_ours(&self) -> bool {
        let types = self.object.types.as_ref();
        types.is_some_and(|types| types.kind.starts_with("My"))
    }

    pub fn version(&self) -> Version {
        let pods = self.pods.iter().map(|pod| pod.version.clone());
        (self.object.metadata.generation, pods.collect())
    }

    pub fn is_updated(&self, pod: &PodState) -> bool {
        self.spec()["template"]["spec"]["containers"][0]["image"] == pod.image
    }

    pub fn count(&self, counts: impl Fn(&PodState) -> bool) -> usize {
        self.pods.iter().filter(|pod| counts(pod)).count()
    }

    pub fn working(&self) -> usize {
        self.count(PodState::is_working)
    }

    pub fn is_in_mid_rollout(&self) -> bool {
        self.count(|pod| pod.is_active() && !self.is_updated(pod)) > 0
    }

    /// Whether it has just the Pods that it should have, all working and of its template.
    pub fn is_complete(&self) -> bool {
        let is_right = |pod: &PodState| pod.is_working() && self.is_updated(pod);
        let keys: Vec<_> = self.pods.iter().filter_map(|pod| pod.key).collect();
        let has_its_number = match self.kind {
            Kind::Deployment => self.spec()["replicas"] == self.words().len(),
            Kind::StatefulSet => {
                self.spec()["replicas"] == keys.len() && keys.iter().copied().eq(0..keys.len())
            }
            Kind::DaemonSet => keys.iter().eq(&self.wanted_nodes),
        };
        has_its_number && self.count(is_right) == self.words().len()
    }

    /// Without the failed Pods of a Deployment, which count for nothing.
    pub fn words(&self) -> Vec<String> {
        let matters = |pod: &&PodState| self.kind != Kind::Deployment || !pod.has_failed;
        self.pods
            .iter()
            .filter(matters)
            .map(PodState::word)
            .collect()
    }

    pub fn words_at(&self, key: usize) -> Vec<String> {
        let pods = self.pods.iter().filter(|pod| pod.key == Some(key));
        pods.map(PodState::word).collect()
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "[{}]", self.words().join(" "))
    }
}
