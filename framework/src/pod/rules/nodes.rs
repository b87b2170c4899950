//! Rules about where Pods run. Nodes are listed at scale-down and never watched, so a controller
//! that does not use them needs no cluster-wide rights.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use k8s_openapi::api::core::v1::Node;
use kube::Client;

use crate::{
    BoxError, Child, Filter, MetadataView, State,
    api::object::Entry,
    informer::list_once,
    manifests::Permission,
    pod::PodFacts,
    ranker::{Chain, Column, First, Request, counted},
};

/// What [`spread`] and [`cordoned_first`] need: `list` on Nodes.
pub fn node_permission() -> Permission {
    Permission::on::<Node>(&["list"])
}

/// Rule `spread`: takes from the value of `topology_key`, such as a zone, that has most of the
/// owner's Pods, recounting after each pick. Siblings count.
///
/// A Pod's value is its own label of that key, or else its Node's, which needs
/// [`node_permission`]. Pods with neither form one group.
///
/// Each ranking lists the metadata of all Nodes, 500 in a request, unless every scheduled Pod has the label itself. A
/// Node that does not exist has no labels.
pub fn spread<O: Sync, V: PodFacts>(
    client: Client,
    topology_key: impl Into<String>,
) -> Chain<O, V> {
    let key: Arc<str> = topology_key.into().into();
    Chain::<O, V>::of_async("spread", move |request| {
        let client = client.clone();
        let key = key.clone();
        Box::pin(async move {
            let mut pods = request.candidates().iter().chain(request.siblings());
            let mut nodes = Vec::new();
            if pods.any(|pod| pod.label(&key).is_none() && pod.node_name().is_some()) {
                nodes = list_nodes(&client, Filter::default()).await?;
            }
            let value_by_node: HashMap<_, _> = nodes
                .iter()
                .map(Entry::meta)
                .filter_map(|node| Some((node.name(), node.labels().get(&*key)?.as_str())))
                .collect();
            Ok(vec![counted(First::Largest, request, |pod| {
                pod.label(&key)
                    .or_else(|| value_by_node.get(pod.node_name()?).copied())
            })])
        })
    })
}

/// Rule `cordoned`: a Pod on a Node with `spec.unschedulable` goes first. Needs
/// [`node_permission`].
///
/// Each ranking lists the metadata of the cordoned Nodes. A Node that does not exist is not cordoned.
pub fn cordoned_first<O: Sync, V: PodFacts>(client: Client) -> Chain<O, V> {
    Chain::<O, V>::of_async("cordoned", move |request| {
        let client = client.clone();
        Box::pin(async move {
            let pods = request.candidates();
            let mut nodes = Vec::new();
            if pods.iter().any(|pod| pod.node_name().is_some()) {
                let filter = Filter::default().field("spec.unschedulable", "true");
                nodes = list_nodes(&client, filter).await?;
            }
            let cordoned: HashSet<_> = nodes.iter().map(|node| node.meta().name()).collect();
            let stays =
                |pod: &Child<V>| pod.node_name().is_none_or(|node| !cordoned.contains(node));
            Ok(vec![Column::ranks(pods.iter().map(stays))])
        })
    })
}

async fn list_nodes(
    client: &Client,
    filter: Filter,
) -> Result<Vec<Entry<MetadataView<Node>>>, BoxError> {
    match list_once(client, "", filter).await {
        Ok(nodes) => Ok(nodes),
        Err(error) if error.code() == Some(403) => {
            let fix = "give the controller the verb \"list\" on \"nodes\" in a ClusterRole";
            Err(format!("not allowed to read Nodes; {fix}").into())
        }
        Err(error) => Err(format!("cannot list Nodes: {error}").into()),
    }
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
        let candidates = request.candidates();
        let siblings = request.siblings();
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
