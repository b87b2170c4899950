//! Work that runs to completion: how much there is, and the status that counts its results.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    conditions::{Condition, Conditions},
    indexes::Indexes,
};

/// The label and the annotation in which each child of [indexed](Work::indexed) work has its index.
pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";

/// What follows the owner's kind and group in the finalizer of a child whose result is not counted yet.
pub(crate) const RESULT_FINALIZER_SUFFIX: &str = "/uncounted-result";

pub(crate) const COMPLETE: &str = "Complete";
pub(crate) const FAILED: &str = "Failed";

/// How much [`run_to`](crate::Children::run_to) has to get done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Work(
    /// `None` after a negative count.
    pub(crate) Option<Completions>,
);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Completions {
    Count(u32),
    Indexed(u32),
    Queue,
}

impl Work {
    /// Any so many children must succeed.
    pub fn count(completions: impl TryInto<u32>) -> Self {
        Self(completions.try_into().ok().map(Completions::Count))
    }

    /// One child must succeed for each index below `completions`, which may change while the work runs.
    pub fn indexed(completions: impl TryInto<u32>) -> Self {
        Self(completions.try_into().ok().map(Completions::Indexed))
    }

    /// The children share a queue. Once one has succeeded no more are started, and the work ends with the last.
    pub fn queue() -> Self {
        Self(Some(Completions::Queue))
    }
}

/// What the failure of one child means for its work.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnFailure {
    /// It counts against the back-off limits, and is tried again.
    #[default]
    Count,
    /// It is tried again, and does not count.
    Ignore,
    /// Its index is not tried again. Without a limit for each index, this is the same as `Count`.
    FailIndex,
    /// The whole work fails, with this message.
    FailWork(String),
}

/// The results so far, and the children that the controller last saw.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct WorkStatus {
    /// The metadata.generation that this status answers.
    pub observed_generation: i64,
    /// Children that have not finished and are not being deleted.
    pub active: i32,
    /// Active children that are ready.
    pub ready: i32,
    /// Children that are being deleted and have not finished.
    pub terminating: i32,
    /// Children that have succeeded, or for indexed work the indexes that have.
    pub succeeded: i32,
    /// Children that have failed.
    pub failed: i32,
    /// The indexes that have succeeded, such as 1,3-5.
    #[serde(skip_serializing_if = "Indexes::is_empty")]
    pub completed_indexes: Indexes,
    /// The indexes that are not tried again. Present only with a limit for each index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_indexes: Option<Indexes>,
    /// The UIDs of finished children. Each becomes a part of succeeded or failed once it has lost its finalizer.
    #[serde(rename = "uncountedTerminatedPods")]
    pub(crate) uncounted: Uncounted,
    /// What the pause before the next child follows from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) backoff: Option<Streak>,
    /// When the work started, or was last resumed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_time: Option<Time>,
    /// When the work became complete.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completion_time: Option<Time>,
    /// SuccessCriteriaMet or FailureTarget says how the work ends, and Complete or Failed that its last child has
    /// stopped. Suspended and ReplicaFailure say why no child is started.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Uncounted {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub succeeded: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failed: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Streak {
    /// How many children have failed since one last succeeded.
    pub failures: u32,
    /// When the last of all those children finished.
    pub last_finish_time: Time,
}

impl WorkStatus {
    /// The condition `Complete` or `Failed`, once the work has ended.
    pub fn ending(&self) -> Option<&Condition> {
        self.holding(COMPLETE).or_else(|| self.holding(FAILED))
    }

    pub(crate) fn holding(&self, type_: &str) -> Option<&Condition> {
        self.conditions
            .get(type_)
            .filter(|condition| condition.is_true())
    }
}

/// For a status of your own that has this one flattened into it, implement this too.
impl AsRef<Self> for WorkStatus {
    fn as_ref(&self) -> &Self {
        self
    }
}
