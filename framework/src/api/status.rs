//! The stock status of a workload that rolls out.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Conditions;

/// The children that the controller last saw, and how far their rollout has come.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RolloutStatus {
    /// The metadata.generation that this status answers.
    pub observed_generation: i64,
    /// Children that have not finished and are not being deleted, of any revision.
    pub replicas: i32,
    /// Replicas of the update revision.
    pub updated_replicas: i32,
    /// Replicas that are ready.
    pub ready_replicas: i32,
    /// Replicas that have been ready for minReadySeconds.
    pub available_replicas: i32,
    /// How many more must be available for there to be as many as are wanted, with any surge.
    pub unavailable_replicas: i32,
    /// Children that are being deleted and have not finished.
    pub terminating_replicas: i32,
    /// The ID of the last revision whose rollout has completed, or else of the first that had an available replica.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub current_revision: String,
    /// The ID of the revision that is being rolled out.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub update_revision: String,
    /// The ID of the spec's revision, if it has failed. The condition Stalled says why.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub failed_revision: String,
    /// The ID of the spec's revision, if an undo has put the update revision in its place until the template changes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub undone_revision: String,
    /// The step that the rollout is at, counted from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<i32>,
    /// The replicas of each revision, while any is outdated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<RevisionStatus>,
    /// One child that is not available, as KIND/NAME.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub waiting_for: String,
    /// The first 20 of the volume claims that are smaller than their template asks for.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub growing_claims: Vec<String>,
    /// The time of the last `rollout` command that this status answers.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub observed_request: String,
    /// How often a group has been made again for having lost a member. Present only where each replica is a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_restarts: Option<i64>,
    /// The selector in string form, which a HorizontalPodAutoscaler reads.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub selector: String,
    /// RolledOut is true once this generation is fully out. Available, Progressing and ReplicaFailure mean what they
    /// do for a Deployment. Reconciling is present until the rollout is complete, and Stalled once it has failed.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// The replicas of one revision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RevisionStatus {
    /// Its ID.
    pub revision: String,
    /// Its children that have not finished and are not being deleted.
    pub replicas: i32,
    /// Those of them that are available.
    pub available_replicas: i32,
}

/// The condition that says whether a generation is fully out.
pub(crate) const ROLLED_OUT: &str = "RolledOut";
/// Its reason if all that the strategy allows is done, and some replicas are still outdated.
pub(crate) const HELD_BACK: &str = "HeldBack";
