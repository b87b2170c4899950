//! What the `rollout` commands ask of a controller. They write annotations on the owner, so that the spec stays as its
//! manifest has it. This is a stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// With a controller's name after it, an annotation that names the installation which reconciles the owner.
pub(crate) const RECONCILED_BY: &str = "reconciled-by.workload-sdk/";

/// What each of the commands' annotations starts with.
pub(crate) const PREFIX: &str = "rollout.workload-sdk/";
/// `true` pauses the rollout.
pub(crate) const PAUSED: &str = "rollout.workload-sdk/paused";
/// A new value makes a new revision of the same template.
pub(crate) const RESTARTED_AT: &str = "rollout.workload-sdk/restarted-at";
/// Holds a [`Request`] as JSON.
pub(crate) const REQUEST: &str = "rollout.workload-sdk/request";
/// Each command changes it, and the status repeats it, because annotations do not move the generation.
pub(crate) const REQUESTED_AT: &str = "rollout.workload-sdk/requested-at";

/// It is carried out once, and only for the rollout that it was meant for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Request {
    /// Tells it from other requests.
    pub at: String,
    /// The ID of the spec's revision, and the highest number of any revision, when it was made.
    pub revision: String,
    pub highest_number: i64,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub(crate) enum Action {
    /// Go back to the revision of this ID.
    Undo { to: String },
    /// Count so many steps as done.
    Promote { steps: usize },
    /// Try the spec's revision again, after a failure or an undo.
    Retry,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Requests {
    pub is_paused: bool,
    pub restarted_at: Option<String>,
    pub request: Option<Request>,
    pub requested_at: String,
}

impl Requests {
    pub fn in_annotations(annotations: &BTreeMap<String, String>) -> Self {
        let get = |key| annotations.get(key).filter(|value| !value.is_empty());
        Self {
            is_paused: get(PAUSED).is_some_and(|value| value == "true"),
            restarted_at: get(RESTARTED_AT).cloned(),
            request: get(REQUEST).and_then(|json| serde_json::from_str(json).ok()),
            requested_at: get(REQUESTED_AT).cloned().unwrap_or_default(),
        }
    }
}
