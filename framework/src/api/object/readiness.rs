//! Whether an object of any kind is ready, as far as the conventional fields of its status tell.

use serde::Deserialize;
use serde_json::Value;

/// `None` if the object's JSON says nothing either way, as for a ConfigMap, or before any status is written.
pub(super) fn reported_in(json: &str) -> Option<bool> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Metadata,
        spec: Option<Spec>,
        status: Value,
    }
    #[derive(Deserialize)]
    struct Metadata {
        generation: Option<i64>,
    }
    #[derive(Deserialize)]
    struct Spec {
        replicas: Option<Value>,
    }
    let Object {
        metadata,
        spec,
        status,
    } = serde_json::from_str(json).ok()?;
    let condition = |type_: &str| {
        let mut all = status["conditions"].as_array()?.iter();
        Some(all.find(|it| it["type"] == type_)?["status"] == "True")
    };
    let observed = status["observedGeneration"].as_i64();
    let is_behind = observed.is_some_and(|it| Some(it) < metadata.generation);
    if is_behind
        || ["Reconciling", "Stalled", "Failed"]
            .map(condition)
            .contains(&Some(true))
    {
        return Some(false);
    }
    let reaches = |ready: &str, wanted: i64| status[ready].as_i64().unwrap_or(0) >= wanted;
    let by_replicas = || {
        // Not every kind with replicas counts those that are ready, and the built-in ones leave a zero out.
        let counts = observed.is_some() && status["replicas"].is_i64();
        let wanted = spec?.replicas?.as_i64().filter(|_| counts)?;
        Some(reaches("readyReplicas", wanted) || reaches("availableReplicas", wanted))
    };
    let by_nodes = || {
        Some(reaches(
            "numberReady",
            status["desiredNumberScheduled"].as_i64()?,
        ))
    };
    let by_field = || {
        status["ready"]
            .as_bool()
            .or(status["ready"].as_i64().map(|pods| pods > 0))
    };
    // A claim can be Pending for good reason, until it is first used. So that phase says nothing.
    let by_phase = || match status["phase"].as_str()? {
        "Active" | "Bound" | "Ready" | "Running" => Some(true),
        "Failed" | "Lost" => Some(false),
        _ => None,
    };
    condition("Ready")
        .or_else(|| condition("Complete").filter(|is_complete| *is_complete))
        .or_else(by_replicas)
        .or_else(|| condition("Available"))
        .or_else(by_nodes)
        .or_else(by_field)
        .or_else(by_phase)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_convention_is_read() {
        let has = |type_, status| json!({ "conditions": [{ "type": type_, "status": status }] });
        for (status, expected) in [
            (json!({}), None),
            (json!({ "loadBalancer": {} }), None),
            (json!({ "phase": "Pending" }), None),
            (json!({ "phase": "Bound" }), Some(true)),
            (
                json!({ "observedGeneration": 1, "replicas": 2, "readyReplicas": 2 }),
                Some(false),
            ),
            (
                json!({ "observedGeneration": 2, "replicas": 2, "readyReplicas": 2 }),
                Some(true),
            ),
            (
                json!({ "observedGeneration": 2, "replicas": 2 }),
                Some(false),
            ),
            (
                json!({ "desiredNumberScheduled": 3, "numberReady": 2 }),
                Some(false),
            ),
            (json!({ "ready": 0 }), Some(false)),
            (has("Ready", "Unknown"), Some(false)),
            (has("Available", "True"), Some(true)),
            (has("Complete", "True"), Some(true)),
            (has("Reconciling", "True"), Some(false)),
        ] {
            let object = json!({ "metadata": { "generation": 2 }, "spec": { "replicas": 2 }, "status": status });
            assert_eq!(reported_in(&object.to_string()), expected, "{status}");
        }
    }
}
