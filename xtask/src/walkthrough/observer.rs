//! The part of the walk-through that a reader does not see: waiting for each step's result.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use myreplicaset::MyReplicaSet;
use workload_sdk_testkit::eventually;

const SET: &str = "frontend";

pub(super) type Names = BTreeSet<String>;

/// Every Pod of the namespace, by name.
#[derive(Debug, Default)]
struct Pods {
    /// Running, and controlled by the set.
    owned: Names,
    /// Running, with no owner.
    bare: Names,
    /// Starting, terminating or someone else's.
    other: Names,
}

pub(super) struct Observer {
    sets: Api<MyReplicaSet>,
    pods: Api<Pod>,
    events: Api<Event>,
}

impl Observer {
    pub fn new(client: Client, namespace: &str) -> Self {
        Self {
            sets: Api::namespaced(client.clone(), namespace),
            pods: Api::namespaced(client.clone(), namespace),
            events: Api::namespaced(client, namespace),
        }
    }

    /// Waits until the only Pods are `count` of the set's and those in `bare`, all running, and the
    /// set reports as much. Returns the set's.
    pub async fn settled(&self, count: usize, bare: &[&str]) -> Result<Names> {
        if count > 0 {
            self.reports(count, count).await?;
        }
        let what = format!("the set has {count} running Pods, and the only others are {bare:?}");
        let reached = |pods: &Pods| {
            pods.owned.len() == count && pods.bare.iter().eq(bare) && pods.other.is_empty()
        };
        let pods = eventually(what, || self.pods()).satisfies(reached).await?;
        if count > 0 {
            self.reports(count, count).await?;
        }
        Ok(pods.owned)
    }

    /// Waits for a status that answers the current spec with these counts.
    async fn reports(&self, replicas: usize, ready: usize) -> Result<()> {
        let counts = || async {
            let set = self.sets.get(SET).await?;
            let current = set
                .status
                .filter(|status| Some(status.observed_generation) == set.metadata.generation);
            anyhow::Ok(current.map(|it| (it.replicas as usize, it.ready_replicas as usize)))
        };
        eventually("the status has its replicas and ready replicas", counts)
            .is(Some((replicas, ready)))
            .await?;
        Ok(())
    }

    /// Waits for an event on the set whose message starts with `start`, and returns the message.
    pub async fn event(&self, reason: &str, start: &str) -> Result<String> {
        let wanted = |message: &String| message.starts_with(start);
        let messages = eventually(format!("an event says {start:?}"), || self.events(reason))
            .satisfies(|messages| messages.iter().any(wanted))
            .await?;
        messages.into_iter().find(wanted).context("no such event")
    }

    /// The messages with this reason on the present set, not on an earlier one of its name.
    pub async fn events(&self, reason: &str) -> Result<Vec<String>> {
        let uid = self.sets.get(SET).await?.uid().unwrap_or_default();
        let fields = format!("involvedObject.uid={uid},reason={reason}");
        let params = ListParams::default().fields(&fields);
        let events = self.events.list(&params).await?.into_iter();
        Ok(events.filter_map(|event| event.message).collect())
    }

    async fn pods(&self) -> Result<Pods> {
        let set = self.sets.get_opt(SET).await?.and_then(|set| set.uid());
        let mut pods = Pods::default();
        for pod in self.pods.list(&ListParams::default()).await? {
            let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
            let group = match pod.owner_references() {
                _ if phase != Some("Running") => &mut pods.other,
                _ if pod.metadata.deletion_timestamp.is_some() => &mut pods.other,
                [] => &mut pods.bare,
                [owner] if owner.controller == Some(true) && Some(&owner.uid) == set.as_ref() => {
                    &mut pods.owned
                }
                _ => &mut pods.other,
            };
            group.insert(pod.name_any());
        }
        Ok(pods)
    }
}
