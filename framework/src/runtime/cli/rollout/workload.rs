//! The one object that a command is about: reading it and its revisions, and annotating it.

use std::{fmt, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde::Deserialize;
use serde_json::Value;

use super::kinds::Kind;
use crate::{
    BoxError, Child, Filter,
    api::{
        conditions::STALLED, object::check_dns_label, requests::Requests, status::RolloutStatus,
    },
    client::ApiError,
    informer::list_once,
    replicas::revisions::{StoredRevision, selector_for_name},
};

pub(super) const POLL: Duration = Duration::from_millis(250);

pub(super) struct Workload {
    pub kind: Kind,
    name: String,
    /// Empty for a cluster-scoped kind.
    namespace: String,
    client: Client,
    api: Api<DynamicObject>,
}

/// The object at one moment.
pub(super) struct Seen {
    pub object: DynamicObject,
    pub status: RolloutStatus,
    pub requests: Requests,
}

impl Seen {
    /// Whether the status answers the present spec and the last command.
    pub fn is_answered(&self) -> bool {
        Some(self.status.observed_generation) >= self.object.metadata.generation
            && self.status.observed_request == self.requests.requested_at
    }

    /// The message of `Stalled`. A controller that cannot read a spec sets only that, for the generation that it is about.
    pub fn failure(&self) -> Option<&str> {
        let stalled = self
            .status
            .conditions
            .get(STALLED)
            .filter(|stalled| stalled.is_true())?;
        let is_current =
            self.is_answered() || stalled.observed_generation() >= self.object.metadata.generation;
        is_current.then(|| stalled.message())
    }

    pub fn is_paused(&self) -> bool {
        self.requests.is_paused || self.object.data["spec"]["paused"] == true
    }

    /// The ID of the revision of the spec's template.
    pub fn revision_of_the_spec(&self) -> &str {
        let status = &self.status;
        let left = [&status.failed_revision, &status.undone_revision]
            .into_iter()
            .find(|id| !id.is_empty());
        left.unwrap_or(&status.update_revision)
    }
}

impl Workload {
    pub fn new(client: Client, kind: Kind, namespace: &str, name: String) -> Result<Self, String> {
        let (api, namespace) = if kind.is_namespaced {
            check_dns_label("namespace", namespace)?;
            (
                Api::namespaced_with(client.clone(), namespace, &kind.resource),
                namespace.into(),
            )
        } else {
            (Api::all_with(client.clone(), &kind.resource), String::new())
        };
        Ok(Self {
            kind,
            name,
            namespace,
            client,
            api,
        })
    }

    pub async fn read(&self) -> Result<Seen, ApiError> {
        let object = self.api.get(&self.name).await?;
        Ok(Seen {
            status: RolloutStatus::deserialize(&object.data["status"]).unwrap_or_default(),
            requests: Requests::in_annotations(object.annotations()),
            object,
        })
    }

    /// `action` reads as "cannot {action} KIND/NAME".
    pub fn explain(&self, action: &str, error: &ApiError) -> BoxError {
        let place = Some(&self.namespace)
            .filter(|name| !name.is_empty())
            .map(|name| format!(" in the namespace {name}"));
        format!(
            "cannot {action} {self}{}: {}",
            place.unwrap_or_default(),
            error.in_full()
        )
        .into()
    }

    /// The object once its controller has answered, or else as it is after the `limit`.
    pub async fn answered(&self, limit: Option<Duration>) -> Result<Seen, BoxError> {
        let began = tokio::time::Instant::now();
        loop {
            let seen = self
                .read()
                .await
                .map_err(|error| self.explain("read", &error))?;
            if seen.is_answered() || limit.is_some_and(|limit| began.elapsed() >= limit) {
                return Ok(seen);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    pub async fn patch(&self, patch: Value) -> Result<(), BoxError> {
        let patched = self
            .api
            .patch(&self.name, &PatchParams::default(), &Patch::Merge(patch))
            .await;
        patched
            .map(drop)
            .map_err(|error| self.explain("change", &error.into()))
    }

    /// The oldest first.
    pub async fn revisions(&self, owner: &Seen) -> Result<Vec<Child<StoredRevision>>, BoxError> {
        let resource = &self.kind.resource;
        let filter = Filter::default().labels(selector_for_name(
            &resource.group,
            &resource.kind,
            &self.name,
        )?);
        let listed = list_once::<StoredRevision>(&self.client, &self.namespace, filter).await;
        let listed = listed.map_err(|error| self.explain("list the revisions of", &error))?;
        let uid = owner.object.uid().unwrap_or_default();
        let own = listed
            .iter()
            .filter(|revision| revision.meta().is_controlled_by(&uid));
        let mut revisions = Vec::from_iter(own.filter_map(|revision| revision.child().cloned()));
        revisions.sort_by_key(|revision| revision.number);
        Ok(revisions)
    }

    /// `None` if it cannot be read.
    pub async fn pod(&self, name: &str) -> Option<Pod> {
        check_dns_label("namespace", &self.namespace).ok()?;
        Api::namespaced(self.client.clone(), &self.namespace)
            .get(name)
            .await
            .ok()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}/{}",
            self.kind.resource.kind.to_lowercase(),
            self.name
        )
    }
}
