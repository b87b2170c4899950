//! `MyDaemonSet`: one Pod on each node that its template allows.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::{
    api::core::v1::{PodSpec, PodTemplateSpec, Toleration},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use workload_sdk::{
    Action, Child, Context, Controller, Error, PodView, Selector,
    manifests::rules,
    pod::{self, Fit, NodeView, Placement},
    rollout::{KeyedStrategy, Keys, Revision, RolloutStatus},
};

use crate::number;

/// The Pod that each node should run, and how it is replaced when the template changes.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "apps.example.com", version = "v1", kind = "MyDaemonSet")]
#[kube(namespaced, shortname = "myds", status = "MyDaemonSetStatus")]
#[kube(doc = "MyDaemonSet keeps one Pod running on each node that its template allows.")]
#[kube(
    printcolumn = r#"{"name":"Desired", "type":"integer", "jsonPath":".status.desiredNumberScheduled"}"#,
    printcolumn = r#"{"name":"Current", "type":"integer", "jsonPath":".status.currentNumberScheduled"}"#,
    printcolumn = r#"{"name":"Ready", "type":"integer", "jsonPath":".status.numberReady"}"#,
    printcolumn = r#"{"name":"Up-to-date", "type":"integer", "jsonPath":".status.updatedNumberScheduled"}"#,
    printcolumn = r#"{"name":"Available", "type":"integer", "jsonPath":".status.numberAvailable"}"#,
    printcolumn = r#"{"name":"Age", "type":"date", "jsonPath":".metadata.creationTimestamp"}"#
)]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
#[schemars(transform = rules::require(
    "updateStrategy",
    "self.updateStrategy.type != 'Recreate' && !self.updateStrategy.?rollingUpdate.?partition.hasValue()",
    "must be OnDelete, or RollingUpdate without a partition"
))]
#[schemars(transform = rules::require(
    "updateStrategy.rollingUpdate.maxSurge",
    "self.updateStrategy.type == 'OnDelete' \
        || self.updateStrategy.?rollingUpdate.?maxSurge.orValue(0) in [dyn(0), dyn('0%')] \
     || self.updateStrategy.?rollingUpdate.?maxUnavailable.orValue(1) in [dyn(0), dyn('0%')]",
    "may be given only when maxUnavailable is 0"
))]
#[schemars(transform = rules::require(
    "updateStrategy.rollingUpdate.maxSurge",
    "self.updateStrategy.type == 'OnDelete' \
        || type(self.updateStrategy.?rollingUpdate.?maxSurge.orValue(0)) == int \
        || self.updateStrategy.rollingUpdate.maxSurge.matches('^0*([0-9]{1,2}|100)%$')",
    "must not be greater than 100%"
))]
#[serde(rename_all = "camelCase")]
pub struct MyDaemonSetSpec {
    /// Which Pods belong to it. It must match the template's labels, and cannot be changed.
    pub selector: LabelSelector,
    /// What Pods are made from. Its node selector, affinity and tolerations choose the nodes.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
    /// How Pods are replaced.
    #[serde(default)]
    pub update_strategy: KeyedStrategy,
    /// How many seconds a Pod must have been ready to count as available. Defaults to 0.
    #[serde(default)]
    #[schemars(range(min = 0))]
    pub min_ready_seconds: i32,
    /// How many earlier templates are kept. Defaults to 10.
    #[serde(default = "number::<10>")]
    #[schemars(range(min = 0))]
    pub revision_history_limit: i32,
}

/// The nodes and Pods that the controller last saw, and how far the rollout has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct MyDaemonSetStatus {
    #[serde(flatten)]
    pub rollout: RolloutStatus,
    /// Nodes that should run the Pod.
    pub desired_number_scheduled: i32,
    /// Those of them that have a Pod.
    pub current_number_scheduled: i32,
    /// Those of them that have a Pod of the update revision.
    pub updated_number_scheduled: i32,
    /// Those of them that have a ready Pod.
    pub number_ready: i32,
    /// Those of them that have an available Pod.
    pub number_available: i32,
    /// Those of them that have no available Pod.
    pub number_unavailable: i32,
    /// Other nodes that have a Pod.
    pub number_misscheduled: i32,
}

pub fn controller() -> Controller<MyDaemonSet> {
    Controller::new(reconcile)
        .claims::<PodView>(|set| Selector::try_from(&set.spec.selector))
        .watches::<NodeView>(|_, _| true)
        .stores_revisions()
}

async fn reconcile(set: Arc<MyDaemonSet>, cx: Context<MyDaemonSet>) -> Result<Action, Error> {
    let (spec, nodes) = (&set.spec, cx.list::<NodeView>()?);
    let mut pods = cx.claim::<PodView>().await?;

    // A node that has been deleted may register again, so its Pod is left to the Pod garbage collector.
    let (known, all): (HashSet<_>, _) = (nodes.iter().map(|it| it.name()).collect(), pods.all());
    let bound_to = all.iter().filter_map(|pod| pod.node_name());
    let deleted: Vec<_> = bound_to.filter(|node| !known.contains(node)).collect();
    let keys = Keys::of_template(move |template| nodes_for(template, &nodes)).tolerating(deleted);
    let rolled = pods
        .keep_each(keys, Revision::of(&spec.template))
        .adapt(|node, pod| {
            tolerate_node_trouble(pod.spec.get_or_insert_default());
            pod::pin_to_node(pod, node);
        })
        .strategy(&spec.update_strategy)
        .min_ready_seconds(spec.min_ready_seconds)
        .history_limit(spec.revision_history_limit)
        .await;

    let counts = rolled.key_counts();
    let status = MyDaemonSetStatus {
        rollout: rolled.status(set.status.as_ref().map(|it| &it.rollout)),
        desired_number_scheduled: counts.wanted,
        current_number_scheduled: counts.filled,
        updated_number_scheduled: counts.updated,
        number_ready: counts.ready,
        number_available: counts.available,
        number_unavailable: counts.wanted - counts.available,
        number_misscheduled: counts.unwanted,
    };
    cx.set_status(&status).await?;
    rolled.into_result().map(|_| Action::await_change())
}

fn nodes_for(
    template: &PodTemplateSpec,
    nodes: &[Child<NodeView>],
) -> Result<Keys<PodView>, Error> {
    let mut pod_spec = template.spec.clone().unwrap_or_default();
    tolerate_node_trouble(&mut pod_spec);
    let placement = &Placement::of(&pod_spec)?;
    let nodes_that = |fit| {
        let fitting = nodes.iter().filter(move |node| placement.fit(node) == fit);
        fitting.map(|node| node.name())
    };
    let keys = Keys::<PodView>::read_by(|pod| pod.target_node(), nodes_that(Fit::Schedulable));
    Ok(keys.tolerating(nodes_that(Fit::MayStay)))
}

/// A daemon stays on a node that is in trouble, since it may be what the node needs to recover.
fn tolerate_node_trouble(pod: &mut PodSpec) {
    let needs_no_network = pod.host_network == Some(true);
    let taints = [
        ("not-ready", "NoExecute"),
        ("unreachable", "NoExecute"),
        ("disk-pressure", "NoSchedule"),
        ("memory-pressure", "NoSchedule"),
        ("pid-pressure", "NoSchedule"),
        ("unschedulable", "NoSchedule"),
    ];
    let network = needs_no_network.then_some(("network-unavailable", "NoSchedule"));
    let tolerations = pod.tolerations.get_or_insert_default();
    for (taint, effect) in taints.into_iter().chain(network) {
        let ours = Toleration {
            key: Some(format!("node.kubernetes.io/{taint}")),
            operator: Some("Exists".into()),
            effect: Some(effect.into()),
            ..Toleration::default()
        };
        // This replaces one that differs only in having a time limit.
        let is_like_ours = |it: &&mut Toleration| {
            (&it.key, &it.operator, &it.effect) == (&ours.key, &ours.operator, &ours.effect)
        };
        match tolerations.iter_mut().find(is_like_ours) {
            Some(given) => *given = ours,
            None => tolerations.push(ours),
        }
    }
}
