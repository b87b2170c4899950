//! The policy that says whether companions outlive their owner and their key.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What becomes of the objects that are kept beside each replica, such as its volume claims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct RetentionPolicy {
    /// What becomes of them when their owner is deleted. Defaults to Retain.
    #[schemars(with = "String", extend("enum" = ["Retain", "Delete", ""]))]
    pub when_deleted: Retention,
    /// What becomes of them when their replica is scaled away. Defaults to Retain.
    #[schemars(with = "String", extend("enum" = ["Retain", "Delete", ""]))]
    pub when_scaled: Retention,
}

impl RetentionPolicy {
    /// For a policy that is not read from a spec.
    pub fn new(when_deleted: Retention, when_scaled: Retention) -> Self {
        Self {
            when_deleted,
            when_scaled,
        }
    }
}

/// Whether an object stays or goes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Retention {
    /// It stays.
    #[default]
    #[serde(alias = "")]
    Retain,
    /// It is deleted.
    Delete,
}
