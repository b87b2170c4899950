//! `MyDeployment`: a Deployment that owns its Pods directly, with no ReplicaSets in between.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::{
    api::{apps::v1::ReplicaSet, core::v1::PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::{
    Api, CustomResource, ResourceExt,
    api::{DeleteParams, Preconditions},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use workload_sdk::{
    Action, Context, Controller, Error, PodView, Selector, SelectorError,
    manifests::rules,
    ranking,
    rollout::{Revision, RolloutStatus, Strategy},
};

use crate::number;

const REVISION_LABEL: &str = "pod-template-hash";

/// The Pods that should exist, and how they are replaced when the template changes.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "apps.example.com", version = "v1", kind = "MyDeployment")]
#[kube(namespaced, shortname = "mydeploy", status = "RolloutStatus")]
#[kube(doc = "MyDeployment keeps identical Pods running, and rolls out changes to them.")]
#[kube(scale(
    spec_replicas_path = ".spec.replicas",
    status_replicas_path = ".status.replicas",
    label_selector_path = ".status.selector"
))]
#[kube(
    printcolumn = r#"{"name":"Desired", "type":"integer", "jsonPath":".spec.replicas"}"#,
    printcolumn = r#"{"name":"Ready", "type":"integer", "jsonPath":".status.readyReplicas"}"#,
    printcolumn = r#"{"name":"Up-to-date", "type":"integer", "jsonPath":".status.updatedReplicas"}"#,
    printcolumn = r#"{"name":"Available", "type":"integer", "jsonPath":".status.availableReplicas"}"#,
    printcolumn = r#"{"name":"Age", "type":"date", "jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
#[schemars(transform = rules::require(
    "progressDeadlineSeconds",
    "self.progressDeadlineSeconds > self.minReadySeconds",
    "must be greater than minReadySeconds"
))]
#[serde(rename_all = "camelCase")]
pub struct MyDeploymentSpec {
    /// How many Pods to keep. Defaults to 1.
    #[serde(default = "number::<1>")]
    #[schemars(range(min = 0))]
    pub replicas: i32,
    /// Which Pods belong to it. It must match the template's labels, and cannot be changed.
    pub selector: LabelSelector,
    /// What Pods are made from. A change replaces them.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
    /// How Pods are replaced.
    #[serde(default)]
    pub strategy: Strategy,
    /// How many seconds a Pod must have been ready to count as available. Defaults to 0.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub min_ready_seconds: i32,
    /// How many earlier templates are kept. Defaults to 10.
    #[serde(default = "number::<10>")]
    #[schemars(range(min = 0))]
    pub revision_history_limit: i32,
    /// After how many seconds without progress the Progressing condition turns false. Defaults to 600.
    #[serde(default = "number::<600>")]
    #[schemars(range(min = 1))]
    pub progress_deadline_seconds: i32,
    /// While this is set, a change of the template replaces no Pod.
    #[serde(default)]
    pub paused: bool,
}

pub fn controller() -> Controller<MyDeployment> {
    Controller::new(reconcile)
        .claims::<PodView>(own_pods)
        .stores_revisions()
}

/// A Pod without the revision's label is left alone, so taking that label off quarantines one.
fn own_pods(deployment: &MyDeployment) -> Result<Selector, SelectorError> {
    Ok(Selector::try_from(&deployment.spec.selector)?.and(&REVISION_LABEL.parse()?))
}

async fn reconcile(
    deployment: Arc<MyDeployment>,
    cx: Context<MyDeployment>,
) -> Result<Action, Error> {
    let (spec, ranker) = (&deployment.spec, ranking::stock());
    let status = deployment.status.as_ref();
    let is_new = status.is_none_or(|status| status.update_revision.is_empty());
    if is_new && inherit_pods(&cx, &own_pods(&deployment)?).await? {
        return Ok(Action::requeue(Duration::from_secs(1)));
    }
    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .roll_to(spec.replicas, Revision::of(&spec.template), &ranker)
        .strategy(&spec.strategy)
        .paused(spec.paused)
        .min_ready_seconds(spec.min_ready_seconds)
        .progress_deadline_seconds(spec.progress_deadline_seconds)
        .history_limit(spec.revision_history_limit)
        .revision_label(REVISION_LABEL)
        .await;
    let mut status = rolled.status(status);
    status.selector = Selector::try_from(&spec.selector)?.to_string();
    cx.set_status(&status).await?;
    rolled.into_result().map(|_| Action::await_change())
}

/// A Deployment that is deleted with `--cascade=orphan` leaves its Pods to its ReplicaSets. This deletes
/// those in the same way, so that the Pods can be adopted. Returns whether any Pod is still to be let go.
async fn inherit_pods(cx: &Context<MyDeployment>, selector: &Selector) -> Result<bool, Error> {
    let mut pods = cx.list::<PodView>()?;
    pods.retain(|pod| selector.matches(pod.labels()) && !pod.is_deleting());
    let sets = pods.iter().filter_map(|pod| {
        let owner = pod.identity().controller()?;
        let is_replica_set = owner.api_version == "apps/v1" && owner.kind == "ReplicaSet";
        is_replica_set.then_some((pod.identity().namespace(), &owner.name))
    });
    let mut is_waiting = false;
    for (namespace, name) in sets.collect::<BTreeSet<_>>() {
        let api = Api::<ReplicaSet>::namespaced(cx.client(), namespace);
        match api.get_metadata_opt(name).await? {
            // The cache has yet to show what has become of its Pods.
            None => is_waiting = true,
            Some(set) if set.owner_references().is_empty() => {
                let as_read = Preconditions {
                    uid: set.uid(),
                    resource_version: set.resource_version(),
                };
                if set.metadata.deletion_timestamp.is_none() {
                    api.delete(name, &DeleteParams::orphan().preconditions(as_read))
                        .await?;
                }
                is_waiting = true;
            }
            Some(_) => {}
        }
    }
    Ok(is_waiting)
}
