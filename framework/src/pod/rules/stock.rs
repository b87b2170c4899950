//! The order in which the built-in ReplicaSet deletes Pods, one rule for each step.

use std::cmp::Reverse;

use k8s_openapi::jiff::Timestamp;

use crate::{
    Child,
    pod::{Phase, PodFacts},
    ranker::{Chain, Column, First, by_key, counted, dense_ranks},
};

/// Kubernetes' order for Pods: [`unscheduled`], [`phase`], [`unready`], [`deletion_cost`],
/// [`crowded_node`], [`recently_ready`], [`restarts`], [`recently_created`].
///
/// This follows Kubernetes' code, whose documentation leaves out readiness and restarts. Three things differ:
///
/// - [`crowded_node`] always applies, and counts again after each victim. The built-in controller counts once, and only
///   for a ReplicaSet that has a controller, such as a Deployment.
/// - If Pods tie on every rule, the smaller UID goes first. The built-in choice is arbitrary.
/// - Kubernetes' comparison can put A before B, B before C and C before A, and its choice is then arbitrary. Here the same
///   Pods always give the same choice, and a Pod that the comparison puts before all others always goes first.
pub fn stock<O, V: PodFacts>() -> Chain<O, V> {
    stock_with(Chain::new())
}

/// The [`stock`] order with `rules` after [`deletion_cost`] and before [`crowded_node`]: Pods that
/// serve nothing still go first, and an explicit cost still holds. For any other place, chain the
/// steps yourself.
pub fn stock_with<O, V: PodFacts>(rules: Chain<O, V>) -> Chain<O, V> {
    unscheduled()
        .then(phase())
        .then(unready())
        .then(deletion_cost())
        .then(rules)
        .then(crowded_node())
        .then(recently_ready())
        .then(restarts())
        .then(recently_created())
}

/// Rule `unscheduled`: a Pod without a node goes first.
pub fn unscheduled<O, V: PodFacts>() -> Chain<O, V> {
    by_key("unscheduled", |pod: &Child<V>| pod.node_name().is_some())
}

/// Rule `phase`: Pending goes before Unknown, and Unknown before Running.
pub fn phase<O, V: PodFacts>() -> Chain<O, V> {
    by_key("phase", |pod: &Child<V>| match pod.phase() {
        Phase::Pending | Phase::Succeeded | Phase::Failed => 0,
        Phase::Unknown => 1,
        Phase::Running => 2,
    })
}

/// Rule `unready`: a Pod that is not ready goes first.
pub fn unready<O, V: PodFacts>() -> Chain<O, V> {
    by_key("unready", |pod: &Child<V>| pod.is_ready())
}

/// Rule `deletion-cost`: the lower `controller.kubernetes.io/pod-deletion-cost` goes first.
pub fn deletion_cost<O, V: PodFacts>() -> Chain<O, V> {
    by_key("deletion-cost", |pod: &Child<V>| pod.deletion_cost())
}

/// Rule `crowded-node`: takes from the node with most of the owner's Pods, recounting after each
/// pick. Siblings count.
pub fn crowded_node<O, V: PodFacts>() -> Chain<O, V> {
    Chain::<O, V>::of("crowded-node", |request| {
        vec![counted(First::Largest, request, |pod| pod.node_name())]
    })
}

/// Rule `recently-ready`: the Pod that has been ready for the shorter time goes first.
///
/// Ages are compared by their power of two, and within one power the UID decides. Later rules are
/// reached only by Pods that became ready at the same moment, or are not ready.
pub fn recently_ready<O, V: PodFacts>() -> Chain<O, V> {
    youngest_roughly("recently-ready", |pod: &Child<V>| {
        pod.ready_since().filter(|_| pod.is_ready())
    })
}

/// Rule `restarts`: more restarts go first, of regular containers and then of sidecars.
pub fn restarts<O, V: PodFacts>() -> Chain<O, V> {
    by_key("restarts", |pod: &Child<V>| {
        Reverse((pod.restarts(), pod.sidecar_restarts()))
    })
}

/// Rule `recently-created`: the younger child goes first, with ages compared as in
/// [`recently_ready`]. For exact ages, use [`newest_first`](crate::ranking::newest_first).
pub fn recently_created<O, V>() -> Chain<O, V> {
    youngest_roughly("recently-created", |child: &Child<V>| child.created())
}

fn youngest_roughly<O, V>(
    name: &'static str,
    time: impl Fn(&Child<V>) -> Option<Timestamp> + Send + Sync + 'static,
) -> Chain<O, V> {
    Chain::of(name, move |request| {
        let times: Vec<_> = request.candidates().iter().map(&time).collect();
        // A missing time is lowest, then a time that is not in the past.
        let bucket = |time| {
            request
                .now()
                .duration_since(time)
                .as_nanos()
                .checked_ilog2()
        };
        let buckets = Column::ranks(times.iter().map(|time| time.map(bucket)));
        vec![buckets, Column::Draw(dense_ranks(times))]
    })
}
