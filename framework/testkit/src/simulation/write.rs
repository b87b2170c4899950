//! The record of one write that the controller sent.

use std::{fmt, sync::Arc};

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::server::{Object, Request};

/// The annotation that the first write of an update in place sets.
pub(super) const IN_PLACE_UPDATE: &str = "workload-sdk/in-place-update";

/// A write that the controller sent, and what storage has made of it so far.
///
/// Writes of Events and Leases are not recorded. Read those objects from the world instead.
/// Dry runs are not recorded either.
#[derive(Clone, Debug)]
pub struct Write {
    request: Arc<Request>,
    resource: String,
    sent_at: Timestamp,
    applied: bool,
    before: Option<Object>,
    after: Option<Object>,
}

impl Write {
    pub(super) fn new(request: Arc<Request>, sent_at: Timestamp) -> Self {
        Self {
            resource: request.resource(),
            request,
            sent_at,
            applied: false,
            before: None,
            after: None,
        }
    }

    pub(super) fn set_applied(&mut self, before: Option<Object>, after: Option<Object>) {
        (self.applied, self.before, self.after) = (true, before, after);
    }

    /// Whether both have the same body, or take the same version of an object out of service.
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        if self.request.key != earlier.request.key {
            return false;
        }
        if let Some(updated) = earlier.version_updated_in_place() {
            let removed = self.preconditions().map(|own| &own["resourceVersion"]);
            return removed.or(self.version_updated_in_place()) == Some(updated);
        }
        match (self.preconditions(), earlier.preconditions()) {
            (None, None) => self.verb() == earlier.verb() && self.body() == earlier.body(),
            (own, other) => own == other,
        }
    }

    fn version_updated_in_place(&self) -> Option<&Value> {
        let metadata = &self.body()["metadata"];
        metadata["annotations"].get(IN_PLACE_UPDATE)?;
        metadata.get("resourceVersion")
    }

    fn preconditions(&self) -> Option<&Value> {
        let options = self.body().get("deleteOptions").unwrap_or(self.body());
        options.get("preconditions")
    }

    /// `create`, `update`, `patch` or `delete`.
    pub fn verb(&self) -> &str {
        self.request.verb.as_str()
    }

    /// The resource as RBAC names it, without the group: `pods`, `pods/status`, `pods/eviction`.
    pub fn resource(&self) -> &str {
        &self.resource
    }

    /// The object's namespace, which is empty for a cluster-scoped one.
    pub fn namespace(&self) -> &str {
        &self.request.key.namespace
    }

    /// The object's name. A create that leaves it to the server has none until it is applied.
    pub fn name(&self) -> &str {
        self.after().map_or(&self.request.key.name, Object::name)
    }

    /// The request's body as it was sent, before admission.
    pub fn body(&self) -> &Value {
        &self.request.body
    }

    /// When it was sent, by the simulated clock.
    pub fn sent_at(&self) -> Timestamp {
        self.sent_at
    }

    /// Whether storage has accepted it, whatever the controller was told. If not, it was refused
    /// or lost, or it is still on its way.
    pub fn is_applied(&self) -> bool {
        self.applied
    }

    /// The object that an applied write landed on. There is none for the create of an object.
    pub fn before(&self) -> Option<&Object> {
        self.before.as_ref()
    }

    /// The object that an applied write left. There is none if the write removed it.
    pub fn after(&self) -> Option<&Object> {
        self.after.as_ref()
    }
}

/// As in `delete pods web-x7k2p`.
impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.request.fmt(f)
    }
}
