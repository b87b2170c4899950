//! Rules about where Pods run. Nodes are fetched at scale-down and never watched, so a controller
//! that does not use them needs no cluster-wide rights.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::core::v1::Node;
use kube::Client;

use super::fetched_nodes::FetchedNodes;
use crate::{
    Child, State,
    manifests::Permission,
    pod::PodFacts,
    ranker::{Chain, Column, First, Request, counted},
};

/// What [`spread`] and [`cordoned_first`] need: `get` and `list` on Nodes.
///
/// They list when the Pods are on more than 100 Nodes. With `get` alone they read each of those, which
/// takes a second for every 100 at the default rate limit.
pub fn node_permission() -> Permission {
    Permission::on::<Node>(&["get", "list"])
}

/// Rule `spread`: takes from the value of `topology_key`, such as a zone, that has most of the
/// owner's Pods, recounting after each pick. Siblings count.
///
/// A Pod's value is its own label of that key, or else its Node's, which needs
/// [`node_permission`]. Pods with neither form one group.
pub fn spread<O: Sync, V: PodFacts>(
    client: Client,
    topology_key: impl Into<String>,
) -> Chain<O, V> {
    let key: Arc<str> = topology_key.into().into();
    Chain::<O, V>::of_async("spread", move |request| {
        let (client, key) = (client.clone(), key.clone());
        let pods = request.candidates().iter().chain(request.siblings());
        let unlabelled = pods.filter(|pod| pod.label(&key).is_none());
        let names = unlabelled.filter_map(|pod| pod.node_name()).collect();
        Box::pin(async move {
            let nodes = request.shared::<FetchedNodes>().get(&client, names).await?;
            Ok(vec![counted(First::Largest, request, |pod| {
                pod.label(&key).or_else(|| {
                    let labels = nodes.get(pod.node_name()?)?.labels.as_ref()?;
                    labels.get(&*key).map(String::as_str)
                })
            })])
        })
    })
}

/// Rule `cordoned`: a Pod on a Node with `spec.unschedulable` goes first. Needs
/// [`node_permission`].
pub fn cordoned_first<O: Sync, V: PodFacts>(client: Client) -> Chain<O, V> {
    Chain::<O, V>::of_async("cordoned", move |request| {
        let client = client.clone();
        let pods = request.candidates();
        let names = pods.iter().filter_map(|pod| pod.node_name()).collect();
        Box::pin(async move {
            let nodes = request.shared::<FetchedNodes>().get(&client, names).await?;
            let cordoned = |pod: &Child<V>| nodes.get(pod.node_name()?)?.unschedulable;
            let keys = pods.iter().map(|pod| cordoned(pod) != Some(true));
            Ok(vec![Column::ranks(keys)])
        })
    })
}

/// Rule `pack-nodes`: takes from the node with fewest of the owner's Pods, so that an autoscaler
/// can remove it. Siblings count.
pub fn pack_nodes<O, V: PodFacts>() -> Chain<O, V> {
    Chain::<O, V>::of("pack-nodes", |request| {
        vec![counted(First::Smallest, request, |pod| pod.node_name())]
    })
}

/// Rule `pack-nodes`, counting every active Pod in [`Request::cached`] too, whoever owns it.
///
/// A DaemonSet's Pods and static Pods are left out, since they keep no node from being removed.
pub fn pack_nodes_with_other_pods<O, V: PodFacts>() -> Chain<O, V> {
    Chain::<O, V>::of("pack-nodes", |request: &Request<'_, O, V>| {
        let (candidates, siblings) = (request.candidates(), request.siblings());
        let ours: HashSet<_> = candidates.iter().chain(siblings).map(Child::uid).collect();
        let cached = request.cached();
        let others = cached
            .iter()
            .filter(|pod| !ours.contains(pod.uid()) && holds_its_node(pod));
        vec![Column::counted(
            First::Smallest,
            candidates.iter().map(|pod| pod.node_name()),
            siblings.iter().chain(others).map(|pod| pod.node_name()),
        )]
    })
}

fn holds_its_node<V: PodFacts>(pod: &Child<V>) -> bool {
    let kind = pod.identity().controller().map(|owner| &*owner.kind);
    pod.state() == State::Active && !matches!(kind, Some("DaemonSet" | "Node"))
}
