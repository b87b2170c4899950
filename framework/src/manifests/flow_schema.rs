//! The FlowSchema that keeps Lease renewals out of the API server's queue for other requests.
//!
//! API Priority and Fairness gives its `leader-election` level only to the control plane and to
//! service accounts in `kube-system`. Any other account's renewals wait with its creates.

use serde_json::{Value, json};

/// After the control plane's own elections (100), and before the schemas for other work.
const PRECEDENCE: u32 = 200;

/// Sends the Lease requests of the service account `name` to the `leader-election` level.
pub(super) fn lease_flow_schema(name: &str, namespace: &str) -> Value {
    json!({
        "apiVersion": "flowcontrol.apiserver.k8s.io/v1",
        "kind": "FlowSchema",
        "metadata": { "name": format!("{name}-leader-election.{namespace}") },
        "spec": {
            "priorityLevelConfiguration": { "name": "leader-election" },
            "matchingPrecedence": PRECEDENCE,
            "distinguisherMethod": { "type": "ByUser" },
            "rules": [{
                "subjects": [{
                    "kind": "ServiceAccount",
                    "serviceAccount": { "name": name, "namespace": namespace },
                }],
                "resourceRules": [{
                    "apiGroups": ["coordination.k8s.io"],
                    "resources": ["leases"],
                    "verbs": ["create", "get", "update"],
                    // A flag of `run` can move the Lease to any namespace.
                    "namespaces": ["*"],
                }],
            }],
        },
    })
}
