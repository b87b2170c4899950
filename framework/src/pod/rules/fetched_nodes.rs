//! Reads the Nodes that one ranking needs: one by one if they are few, and by a list if they are many.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{Client, Resource, api::GetParams};
use parking_lot::Mutex;
use prost::Message;
use serde::Deserialize;

use crate::{
    Filter, View,
    api::object::{Entry, FromProtobuf},
    informer::list_once,
};

const CONCURRENT_LOOKUPS: usize = 16;
/// A list reads every Node of the cluster, so it pays only for more than this.
const MOST_READ_ONE_BY_ONE: usize = 100;

/// The default stands for a Node that does not exist.
#[derive(Default)]
pub(super) struct SlimNode {
    pub labels: Option<Arc<BTreeMap<String, String>>>,
    pub unschedulable: Option<bool>,
}

#[derive(Deserialize)]
struct NodeJson {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize)]
struct Metadata {
    labels: Option<Arc<BTreeMap<String, String>>>,
}

/// In a list, the labels come with the object's identity.
#[derive(Deserialize, Message)]
struct ListedNode {
    #[prost(message, required, tag = "2")]
    #[serde(default)]
    spec: Spec,
}

#[derive(Deserialize, Message)]
struct Spec {
    #[prost(bool, optional, tag = "4")]
    unschedulable: Option<bool>,
}

impl View for ListedNode {
    type Resource = Node;

    const FROM_PROTOBUF: FromProtobuf<Self> = Some(|message| message.decode());
}

#[derive(Debug, thiserror::Error)]
pub(super) enum LookupError {
    /// Names no Node, so that a condition that shows it stays the same from one try to the next.
    #[error(
        "not allowed to read Nodes; give the controller the verb \"get\" on \"nodes\" in a ClusterRole"
    )]
    Forbidden(#[source] kube::Error),
    #[error("cannot read Node {0:?}: {1}")]
    Failed(String, #[source] kube::Error),
}

/// The Nodes that one ranking has fetched, shared by its rules.
#[derive(Default)]
pub(super) struct FetchedNodes {
    by_name: Mutex<HashMap<String, Arc<SlimNode>>>,
    /// A list that fails or takes too long is not tried again.
    has_tried_list: AtomicBool,
}

impl FetchedNodes {
    pub async fn get<'a>(
        &self,
        client: &Client,
        names: BTreeSet<&'a str>,
    ) -> Result<HashMap<&'a str, Arc<SlimNode>>, LookupError> {
        let is_unknown = |name: &&&str| !self.by_name.lock().contains_key(**name);
        if names.iter().filter(is_unknown).count() > MOST_READ_ONE_BY_ONE
            && !self.has_tried_list.swap(true, Relaxed)
        {
            self.list(client, &names).await;
        }
        let lookups: Vec<_> = (names.into_iter())
            .map(|name| self.get_one(client, name))
            .collect();
        stream::iter(lookups)
            .buffer_unordered(CONCURRENT_LOOKUPS)
            .try_collect()
            .await
    }

    /// Does nothing if the list fails, as it does under a role that allows only `get`.
    async fn list(&self, client: &Client, names: &BTreeSet<&str>) {
        let listed = match list_once::<ListedNode>(client, "", Filter::default()).await {
            Ok(listed) => listed,
            Err(error) => {
                return tracing::warn!(
                    %error,
                    nodes = names.len(),
                    "reading Nodes one by one, which is slow; check that the controller has the verb \"list\" on \"nodes\""
                );
            }
        };
        let mut known = self.by_name.lock();
        known.extend(names.iter().map(|name| (name.to_string(), Arc::default())));
        for node in listed.iter().filter_map(Entry::child) {
            let slim = SlimNode {
                labels: Some(node.identity().labels.clone()),
                unschedulable: node.spec.unschedulable,
            };
            known.insert(node.name().to_owned(), Arc::new(slim));
        }
    }

    async fn get_one<'a>(
        &self,
        client: &Client,
        name: &'a str,
    ) -> Result<(&'a str, Arc<SlimNode>), LookupError> {
        if let Some(node) = self.by_name.lock().get(name) {
            return Ok((name, node.clone()));
        }
        let node = Arc::new(fetch(client, name).await?);
        self.by_name.lock().insert(name.to_owned(), node.clone());
        Ok((name, node))
    }
}

async fn fetch(client: &Client, name: &str) -> Result<SlimNode, LookupError> {
    // kube escapes the name, and refuses one that no object can have, such as `..` or `a/b`.
    let nodes = kube::core::Request::new(Node::url_path(&(), None));
    let Ok(request) = nodes.get(name, &GetParams::default()) else {
        return Ok(SlimNode::default());
    };
    match client.request(request).await {
        Ok(NodeJson { metadata, spec }) => Ok(SlimNode {
            labels: metadata.labels,
            unschedulable: spec.unschedulable,
        }),
        Err(error) => match &error {
            kube::Error::Api(status) if status.is_not_found() => Ok(SlimNode::default()),
            kube::Error::Api(status) if status.is_forbidden() => Err(LookupError::Forbidden(error)),
            _ => Err(LookupError::Failed(name.to_owned(), error)),
        },
    }
}
