//! The kinds and modes that a test can run on. Those that start with `my_` are the example's.

use serde_json::{Value, json};

use super::merged;
use crate::{keyed::workload::claim_templates, rollouts::rolling};

#[derive(Clone)]
pub struct Case {
    pub kind: String,
    /// What its spec has besides the defaults.
    pub spec: Value,
    /// Its Pods once a rollout from `v1` to `broken` has come as far as it can.
    pub stuck: &'static str,
}

impl Case {
    fn new(kind: &str, stuck: &'static str) -> Self {
        Self {
            kind: kind.into(),
            spec: json!({}),
            stuck,
        }
    }

    pub fn with(mut self, spec: Value) -> Self {
        self.spec = merged(self.spec, &spec);
        self
    }

    /// Gives a stateful set the claim template `data`, and changes no other kind.
    pub fn with_claims(self) -> Self {
        if self.is("StatefulSet") {
            return self.with(json!({ "volumeClaimTemplates": claim_templates() }));
        }
        self
    }

    /// The example's counterpart of this built-in kind.
    pub fn ours(mut self) -> Self {
        self.kind.insert_str(0, "My");
        self
    }

    pub fn is_ours(&self) -> bool {
        self.kind.starts_with("My")
    }

    /// Whether it is this built-in kind, or its counterpart.
    pub fn is(&self, kind: &str) -> bool {
        self.kind.ends_with(kind)
    }
}

pub fn deployment() -> Case {
    Case::new("Deployment", "broken? broken? v1 v1 v1")
}

pub fn surging_deployment() -> Case {
    Case::new("Deployment", "broken? v1 v1 v1 v1").with(json!({ "strategy": rolling(1, 0) }))
}

pub fn recreating_deployment() -> Case {
    let case = Case::new("Deployment", "broken? broken? broken? broken?");
    case.with(json!({ "strategy": { "type": "Recreate" } }))
}

pub fn ordered_set() -> Case {
    Case::new("StatefulSet", "0:v1 1:v1 2:v1 3:broken?")
}

pub fn parallel_set() -> Case {
    ordered_set().with(json!({ "podManagementPolicy": "Parallel" }))
}

/// Only without `rollingUpdate` does the built-in kind bring an ordinal back in its old revision.
pub fn set_without_rolling_update() -> Case {
    ordered_set().with(json!({ "updateStrategy": { "type": "RollingUpdate" } }))
}

pub fn daemon_set() -> Case {
    Case::new("DaemonSet", "broken? v1 v1 v1")
}

pub fn surging_daemon_set() -> Case {
    Case::new("DaemonSet", "broken? v1 v1 v1 v1").with(json!({ "updateStrategy": rolling(1, 0) }))
}

pub fn my_deployment() -> Case {
    deployment().ours()
}

pub fn my_surging_deployment() -> Case {
    surging_deployment().ours()
}

pub fn my_recreating_deployment() -> Case {
    recreating_deployment().ours()
}

pub fn my_ordered_set() -> Case {
    ordered_set().ours()
}

pub fn my_parallel_set() -> Case {
    parallel_set().ours()
}

pub fn my_set_without_rolling_update() -> Case {
    set_without_rolling_update().ours()
}

pub fn my_daemon_set() -> Case {
    daemon_set().ours()
}

pub fn my_surging_daemon_set() -> Case {
    surging_daemon_set().ours()
}
