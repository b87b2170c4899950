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
    /// How often a group has been made again for having lost a member. Present only where each replica is a group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_restarts: Option<i64>,
    /// The selector in string form, which a HorizontalPodAutoscaler reads.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub selector: String,
    /// Available, Progressing and ReplicaFailure mean what they do for a Deployment. Reconciling is
    /// present until the rollout is complete, and Stalled once it has missed its deadline.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
