//! What an update in place stores on its Pod. Every later release must read this.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What both of the following names start with.
pub(super) const MARK: &str = "workload-sdk/in-place";
/// The type of the readiness gate, and of its condition.
pub(crate) const GATE: &str = "workload-sdk/in-place-ready";
/// The annotation that holds an [`Order`] as JSON.
pub(crate) const ORDER: &str = "workload-sdk/in-place-update";

/// A container's `requests` and `limits`.
pub(crate) type Resources = Value;

/// One update of a Pod. Its maps go by the containers' names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Order {
    /// Counts the Pod's updates.
    pub serial: u64,
    /// The ID of the revision that the Pod had before.
    pub from: String,
    /// These two are yet to be sent.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub images: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub resources: BTreeMap<String, Resources>,
    /// Whether any container has to restart.
    pub restarts: bool,
    /// The ID and the image that each container had when it was sent another image.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub replaced: BTreeMap<String, (String, String)>,
    /// Whether resources have been sent.
    pub is_resized: bool,
}

/// The message of the gate's condition, as JSON.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Receipt {
    /// The serial of the last order that is finished.
    pub finished_update: u64,
    /// How often the containers had restarted by then.
    pub restart_count: u32,
}
