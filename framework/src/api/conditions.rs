//! `status.conditions`: a list that a controller shares with whoever else reports on the object.

use std::borrow::Cow;

use k8s_openapi::jiff::Timestamp;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, clock};

/// Enough for any cause that a person will read; a webhook's refusal can be far longer.
const MAX_MESSAGE_BYTES: usize = 4096;

// Helm, Flux and other tools that follow the kstatus conventions read these two.
pub(crate) const RECONCILING: &str = "Reconciling";
pub(crate) const STALLED: &str = "Stalled";

const OBSERVED_GENERATION: &str = "observedGeneration";
const LAST_UPDATE_TIME: &str = "lastUpdateTime";

/// One observation about an object. Only its type and status are required, and whatever else
/// another writer put in it is written back unchanged.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    // Text, so that another writer's offset and precision survive.
    #[serde(skip_serializing_if = "Option::is_none")]
    last_transition_time: Option<String>,
    #[serde(flatten)]
    other: Map<String, Value>,
}

impl Condition {
    /// A condition for [`Conditions::insert`]. The status is `true`, `false` or, for `Unknown`, `None`. The
    /// message is cut to 4,096 bytes.
    pub fn new(
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) -> Self {
        let status = match status.into() {
            Some(true) => "True",
            Some(false) => "False",
            None => "Unknown",
        };
        Self {
            type_: type_.to_owned(),
            status: status.to_owned(),
            reason: Some(reason.to_owned()),
            message: Some(shorten(message.into(), MAX_MESSAGE_BYTES)),
            last_transition_time: None,
            other: Map::new(),
        }
    }

    /// The same condition, as the answer to this `metadata.generation`.
    #[must_use]
    pub fn with_observed_generation(mut self, generation: i64) -> Self {
        self.other
            .insert(OBSERVED_GENERATION.into(), generation.into());
        self
    }

    /// The same condition with a `lastUpdateTime`, from which a rollout's deadline runs.
    pub(crate) fn with_last_update_time(mut self, time: Timestamp) -> Self {
        self.other
            .insert(LAST_UPDATE_TIME.into(), format!("{time:.0}").into());
        self
    }

    /// What the condition is about, such as `ReplicaFailure`.
    pub fn type_(&self) -> &str {
        &self.type_
    }

    /// `True`, `False` or `Unknown`.
    pub fn status(&self) -> &str {
        &self.status
    }

    /// Whether the status is `True`.
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }

    /// The cause as one CamelCase word, or `""`.
    pub fn reason(&self) -> &str {
        self.reason.as_deref().unwrap_or_default()
    }

    /// The cause for a person to read, or `""`.
    pub fn message(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    /// The `metadata.generation` that the condition answers, if its writer said so.
    pub fn observed_generation(&self) -> Option<i64> {
        self.other.get(OBSERVED_GENERATION)?.as_i64()
    }

    pub(crate) fn last_update_time(&self) -> Option<Timestamp> {
        self.other.get(LAST_UPDATE_TIME)?.as_str()?.parse().ok()
    }

    /// When the status last changed.
    pub fn last_transition_time(&self) -> Option<Timestamp> {
        self.last_transition_time.as_ref()?.parse().ok()
    }
}

/// The conditions of one object, at most one of each type.
///
/// Start from the object's current conditions, so that other writers' entries and the transition
/// times are kept:
///
/// ```
/// # let mut conditions = workload_sdk::Conditions::default();
/// conditions.set("Ready", false, "Starting", "2 of 3 Pods are ready");
/// let before = conditions.clone();
/// conditions.set("Ready", false, "Starting", "2 of 3 Pods are ready");
/// assert_eq!(conditions, before);
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    /// Whether there is no condition.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The condition of this type.
    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.iter().find(|condition| condition.type_ == type_)
    }

    /// Every condition, in stored order.
    pub fn iter(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter()
    }

    /// Short for [inserting](Self::insert) a [new](Condition::new) condition.
    pub fn set(
        &mut self,
        type_: &str,
        status: impl Into<Option<bool>>,
        reason: &str,
        message: impl Into<String>,
    ) {
        self.insert(Condition::new(type_, status, reason, message));
    }

    /// Adds the condition, or replaces the one of its type. The transition time moves only when the
    /// status changes.
    ///
    /// ```
    /// # use workload_sdk::{Condition, Conditions};
    /// # let (mut conditions, generation) = (Conditions::default(), 3);
    /// let licensed = Condition::new("Licensed", None, "NotChecked", "the server is down");
    /// conditions.insert(licensed.with_observed_generation(generation));
    /// assert_eq!(conditions.get("Licensed").map(Condition::status), Some("Unknown"));
    /// ```
    pub fn insert(&mut self, mut new: Condition) {
        let unchanged = self.get(&new.type_).filter(|old| old.status == new.status);
        let since = unchanged.and_then(|old| old.last_transition_time.clone());
        new.last_transition_time = Some(since.unwrap_or_else(|| format!("{:.0}", clock::now())));
        let position = |type_: &str| self.iter().position(|old| old.type_ == type_);
        match (position(&new.type_), position(RECONCILING)) {
            (Some(old), _) => self.0[old] = new,
            // kstatus goes by whichever of the two comes first, and a stall is the newer fact.
            (None, Some(reconciling)) if new.type_ == STALLED => self.0.insert(reconciling, new),
            (None, _) => self.0.push(new),
        }
    }

    /// Shows `error` as a true condition of the given type, or removes that condition.
    ///
    /// A [conflict](Error::is_conflict) says nothing either way and leaves it as it is.
    pub fn report(&mut self, type_: &str, error: Option<&Error>) {
        match error {
            Some(error) if error.is_conflict() => {}
            Some(error) => self.set(type_, true, error.reason(), error.message()),
            None => self.remove(type_),
        }
    }

    /// Shows the condition `Reconciling` until there are exactly `wanted` replicas and all are
    /// available, and then removes it. `helm install --wait` and Flux wait while it is there.
    ///
    /// They also compare `status.observedGeneration`, so report that too. The condition changes only
    /// with the three counts, so it causes no extra write of a status that holds them.
    ///
    /// ```
    /// # let mut conditions = workload_sdk::Conditions::default();
    /// let (wanted, replicas) = (3, 3);
    /// conditions.report_progress(wanted, replicas, 2);
    /// let message = conditions.get("Reconciling").map(|it| it.message());
    /// assert_eq!(message, Some("2 of 3 replicas are available"));
    /// conditions.report_progress(wanted, replicas, 3);
    /// assert!(conditions.is_empty());
    /// ```
    pub fn report_progress(
        &mut self,
        wanted: impl TryInto<usize>,
        replicas: impl TryInto<usize>,
        available: impl TryInto<usize>,
    ) {
        let wanted = wanted.try_into().unwrap_or(0);
        let replicas = replicas.try_into().unwrap_or(0);
        let available = available.try_into().unwrap_or(0);
        let (reason, message) = if replicas < wanted {
            (
                "ScalingUp",
                format!("{replicas} of {wanted} replicas exist"),
            )
        } else if replicas > wanted {
            let message = format!("scaling down from {replicas} to {wanted} replicas");
            ("ScalingDown", message)
        } else if available < wanted {
            let message = format!("{available} of {wanted} replicas are available");
            ("ReplicasUnavailable", message)
        } else {
            return self.remove(RECONCILING);
        };
        self.set(RECONCILING, true, reason, message);
    }

    /// Removes the condition of this type, if there is one.
    pub fn remove(&mut self, type_: &str) {
        self.0.retain(|condition| condition.type_ != type_);
    }
}

impl JsonSchema for Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let text = |description| json_schema!({ "type": "string", "description": description });
        json_schema!({
            "type": "array",
            "x-kubernetes-list-type": "map",
            "x-kubernetes-list-map-keys": ["type"],
            "items": {
                "type": "object",
                "required": ["status", "type"],
                "x-kubernetes-preserve-unknown-fields": true,
                "properties": {
                    "type": text("What the condition is about."),
                    "status": text("True, False or Unknown."),
                    "reason": text("The cause, as one CamelCase word."),
                    "message": text("The cause, for a person to read."),
                    "lastTransitionTime": {
                        "type": "string",
                        "format": "date-time",
                        "description": "When the status last changed.",
                    },
                },
            },
        })
    }
}

/// Cuts a longer text to at most so many `bytes`, with dots at its end.
pub(crate) fn shorten(text: String, bytes: usize) -> String {
    if text.len() <= bytes {
        return text;
    }
    format!("{}...", &text[..text.floor_char_boundary(bytes - 3)])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn foreign_conditions_round_trip_whole() {
        let stored = json!([
            { "type": "Bare", "status": "Unknown" },
            { "type": "Rich", "status": "True", "observedGeneration": 3, "severity": "Info",
              "lastTransitionTime": "2024-05-01T10:00:00.50+02:00" },
        ]);
        let mut conditions: Conditions = serde_json::from_value(stored.clone()).unwrap();
        conditions.set("Ours", true, "Because", "");
        assert_eq!(conditions.iter().count(), 3);
        conditions.remove("Ours");
        assert_eq!(json!(conditions), stored);
    }

    #[test]
    fn transition_time_moves_only_with_the_status() {
        let then = "2020-01-01T00:00:00Z";
        let stored = json!([{ "type": "Ready", "status": "True", "lastTransitionTime": then }]);
        let mut conditions: Conditions = serde_json::from_value(stored).unwrap();

        conditions.set("Ready", true, "New", "new cause");
        let ready = conditions.get("Ready").unwrap();
        assert_eq!((ready.reason(), ready.message()), ("New", "new cause"));
        assert_eq!(ready.last_transition_time(), then.parse().ok());

        conditions.set("Ready", false, "New", "new cause");
        let moved = conditions.get("Ready").unwrap().last_transition_time();
        assert!(moved > then.parse().ok());
        assert_eq!(moved.unwrap().subsec_nanosecond(), 0);
    }

    #[test]
    fn reconciling_lasts_until_exactly_the_wanted_replicas_are_available() {
        let mut conditions = Conditions::default();
        for (wanted, replicas, available, reason) in [
            (2, 1, 1, Some("ScalingUp")),
            (2, 2, 1, Some("ReplicasUnavailable")),
            (2, 2, 2, None),
            (1, 2, 2, Some("ScalingDown")),
            (0, 0, 0, None),
        ] {
            conditions.report_progress(wanted, replicas, available);
            assert_eq!(conditions.get(RECONCILING).map(Condition::reason), reason);
        }
    }

    #[test]
    fn stalled_comes_before_reconciling() {
        let mut conditions = Conditions::default();
        conditions.report_progress(1, 0, 0);
        conditions.set(STALLED, true, "Undecodable", "");
        let types: Vec<_> = conditions.iter().map(Condition::type_).collect();
        assert_eq!(types, [STALLED, RECONCILING]);
    }

    #[test]
    fn long_message_is_cut_between_characters() {
        let mut conditions = Conditions::default();
        conditions.set("Ready", false, "Refused", "é".repeat(5000));
        let message = conditions.get("Ready").unwrap().message();
        assert_eq!(message, "é".repeat(2046) + "...");
    }
}
