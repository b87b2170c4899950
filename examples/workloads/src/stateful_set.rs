//! `MyStatefulSet`: Pods with stable names, host names and volume claims.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::{
    api::core::v1::{
        PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, PodTemplateSpec, Volume,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use workload_sdk::{
    Action, Context, Controller, Error, PodView, Selector,
    manifests::rules,
    rollout::{KeyedStrategy, Keys, RetentionPolicy, Revision, RolloutStatus},
};

use crate::number;

/// The numbered Pods that should exist, their volume claims, and how the Pods are replaced.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "apps.example.com", version = "v1", kind = "MyStatefulSet")]
#[kube(namespaced, shortname = "mysts", status = "MyStatefulSetStatus")]
#[kube(
    doc = "MyStatefulSet keeps Pods running that each have a stable name and their own storage."
)]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(
    printcolumn = r#"{"name":"Desired", "type":"integer", "jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Ready", "type":"integer", "jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Age", "type":"date", "jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
#[schemars(transform = rules::immutable("serviceName"))]
#[schemars(transform = rules::name(
    "self.metadata.name.matches('^[-a-z0-9]{1,61}$')",
    "must suit the Pods' host names: at most 61 lower-case letters, digits and '-'"
))]
#[schemars(transform = rules::require(
    "podManagementPolicy",
    "(self.podManagementPolicy == 'Parallel') == (oldSelf.podManagementPolicy == 'Parallel')",
    "field is immutable"
))]
#[schemars(transform = rules::require(
    "updateStrategy",
    "self.updateStrategy.type != 'Recreate' && (!has(self.updateStrategy.rollingUpdate) \
        || self.updateStrategy.type != 'OnDelete' && !has(self.updateStrategy.rollingUpdate.maxSurge) \
        && type(self.updateStrategy.rollingUpdate.?partition.orValue(0)) == int)",
    "must be OnDelete alone, or RollingUpdate with no maxSurge and with a number as any partition"
))]
#[serde(rename_all = "camelCase")]
pub struct MyStatefulSetSpec {
    /// How many Pods to keep. Defaults to 1.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// Which Pods belong to it. It must match the template's labels, and cannot be changed.
    pub selector: LabelSelector,
    /// What Pods are made from. A change replaces them.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
    /// Each Pod gets a claim made from each of these, as the volume of that name. Only their size can change, and only grow.
    #[serde(default)]
    #[schemars(transform = rules::growing_claims)]
    pub volume_claim_templates: Vec<PersistentVolumeClaim>,
    /// Whether the claims outlive this set, and a scale-down. By default they do.
    #[serde(default)]
    pub persistent_volume_claim_retention_policy: RetentionPolicy,
    /// The headless Service under which each Pod has its host name.
    #[serde(default)]
    #[schemars(length(max = 63), pattern("^([a-z0-9]([-a-z0-9]*[a-z0-9])?)?$"))]
    pub service_name: String,
    /// Whether Pods come and go one at a time, which is the default, or all at once.
    #[serde(default)]
    #[schemars(with = "String", length(max = 16), extend("enum" = ["OrderedReady", "Parallel", ""]))]
    pub pod_management_policy: PodManagementPolicy,
    /// How Pods are replaced. The highest ordinal goes first.
    #[serde(default)]
    pub update_strategy: KeyedStrategy,
    /// How the Pods are numbered.
    #[serde(default)]
    pub ordinals: Ordinals,
    /// How many seconds a Pod must have been ready to count as available. Defaults to 0.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub min_ready_seconds: i32,
    /// How many earlier templates are kept. Defaults to 10.
    #[serde(default = "number::<10>")]
    pub revision_history_limit: i32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PodManagementPolicy {
    #[default]
    #[serde(alias = "")]
    OrderedReady,
    Parallel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ordinals {
    /// The number of the first Pod. Defaults to 0.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub start: i32,
}

/// The Pods that the controller last saw, and how far their rollout has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MyStatefulSetStatus {
    #[serde(flatten)]
    pub rollout: RolloutStatus,
    /// Replicas of the current revision.
    pub current_replicas: i32,
}

pub fn controller() -> Controller<MyStatefulSet> {
    Controller::new(reconcile)
        .claims_ordinals::<PodView>(|set| Selector::try_from(&set.spec.selector))
        .owns::<PersistentVolumeClaim>()
        .stores_revisions()
}

async fn reconcile(set: Arc<MyStatefulSet>, cx: Context<MyStatefulSet>) -> Result<Action, Error> {
    let spec = &set.spec;
    let ordinals = Keys::ordinals(spec.ordinals.start, spec.replicas);
    let retention = spec.persistent_volume_claim_retention_policy;
    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .keep_each(ordinals, Revision::of(&spec.template))
        .ordered(spec.pod_management_policy == PodManagementPolicy::OrderedReady)
        .adapt(|ordinal, pod| give_identity(&set, ordinal, pod))
        .companions::<PersistentVolumeClaim>(retention, |ordinal| claims(&set, ordinal))
        .strategy(&spec.update_strategy)
        .min_ready_seconds(spec.min_ready_seconds)
        .history_limit(spec.revision_history_limit)
        .await;

    let mut rollout = rolled.status(set.status.as_ref().map(|it| &it.rollout));
    // A StatefulSet counts failed Pods too, and among its replicas also terminating ones.
    let all = pods.all();
    let count = |pods: usize| i32::try_from(pods).unwrap_or(i32::MAX);
    let of_revision = |id: &str| {
        let staying = all.iter().filter(|pod| !pod.is_deleting());
        count(
            staying
                .filter(|pod| pod.label("controller-revision-hash") == Some(id))
                .count(),
        )
    };
    rollout.replicas = count(all.len());
    rollout.updated_replicas = of_revision(&rollout.update_revision);
    let status = MyStatefulSetStatus {
        current_replicas: of_revision(&rollout.current_revision),
        rollout,
    };
    cx.set_status(&status).await?;

    // Services select a single Pod by these labels.
    for pod in pods.active() {
        let identity = identity_labels(pod.name());
        if identity
            .iter()
            .any(|(key, value)| pod.label(key) != Some(*value))
        {
            pods.patch(
                &pod,
                json!({ "metadata": { "labels": BTreeMap::from(identity) } }),
            )
            .await?;
        }
    }
    rolled.into_result().map(|_| Action::await_change())
}

fn claims(set: &MyStatefulSet, ordinal: &str) -> Vec<PersistentVolumeClaim> {
    let mut claims = set.spec.volume_claim_templates.clone();
    for claim in &mut claims {
        claim.metadata.name = Some(format!("{}-{}-{ordinal}", claim.name_any(), set.name_any()));
        // An exported or restored template may have these.
        (claim.metadata.namespace, claim.metadata.owner_references) = (None, None);
        let selected = set.spec.selector.match_labels.clone();
        claim.labels_mut().extend(selected.unwrap_or_default());
    }
    claims
}

fn identity_labels(pod: &str) -> [(&str, &str); 2] {
    let ordinal = pod.rsplit('-').next().unwrap_or_default();
    [
        ("statefulset.kubernetes.io/pod-name", pod),
        ("apps.kubernetes.io/pod-index", ordinal),
    ]
}

fn give_identity(set: &MyStatefulSet, ordinal: &str, pod: &mut Pod) {
    let name = format!("{}-{ordinal}", set.name_any());
    let identity = identity_labels(&name).map(|(key, value)| (key.into(), value.into()));
    pod.labels_mut().extend(identity);
    let spec = pod.spec.get_or_insert_default();
    spec.hostname = Some(name);
    spec.subdomain = Some(set.spec.service_name.clone());

    let templates = set.spec.volume_claim_templates.iter();
    let claimed = templates.zip(claims(set, ordinal));
    let claimed = claimed.map(|(template, claim)| Volume {
        name: template.name_any(),
        persistent_volume_claim: Some(PersistentVolumeClaimVolumeSource {
            claim_name: claim.name_any(),
            read_only: None,
        }),
        ..Volume::default()
    });
    let claimed: Vec<_> = claimed.collect();
    let others = spec.volumes.get_or_insert_default();
    others.retain(|other| claimed.iter().all(|it| it.name != other.name));
    others.splice(..0, claimed);
}
