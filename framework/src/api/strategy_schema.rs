//! The schema and the validation of a strategy field.

use schemars::{Schema, json_schema};

pub(super) fn strategy_schema(is_keyed: bool) -> Schema {
    let amount = |description: &str, pattern: &str, most: &str| {
        serde_json::json!({
            "description": description,
            "x-kubernetes-int-or-string": true,
            "maxLength": 10,
            "x-kubernetes-validations": [{
                "rule": format!(
                    "type(self) == int ? self >= 0 && self <= 2147483647 : self.matches('^({pattern})%$')"
                ),
                "message": format!("must be a number from 0, or a percentage{most} such as 25%"),
            }],
        })
    };
    let up_to_all = |description: &str| amount(description, "[0-9]{1,2}|100", " up to 100%,");
    let is_zero = |field| {
        format!(
            "has(self.rollingUpdate.{field}) && self.rollingUpdate.{field} in [dyn(0), dyn('0%'), dyn('00%')]"
        )
    };
    let (surge_default, unavailable_default, has_no_surge) = if is_keyed {
        (
            "0",
            "1, or to 0 if there is a surge",
            format!(
                "(!has(self.rollingUpdate.maxSurge) || {})",
                is_zero("maxSurge")
            ),
        )
    } else {
        ("25%, rounded up", "25%, rounded down", is_zero("maxSurge"))
    };
    let surge = format!("How many may exist beyond the replicas. Defaults to {surge_default}.");
    let unavailable =
        format!("How many of the replicas may be unavailable. Defaults to {unavailable_default}.");
    json_schema!({
        "type": "object",
        "properties": {
            "type": {
                "description": "RollingUpdate replaces a few at a time. Recreate removes all outdated ones first. OnDelete replaces only those that are deleted.",
                "type": "string",
                "enum": ["RollingUpdate", "Recreate", "OnDelete", ""],
                "default": "RollingUpdate",
            },
            "rollingUpdate": {
                "description": "How a rolling update goes. Each limit is a number or a percentage of the replicas.",
                "type": "object",
                "properties": {
                    "maxSurge": amount(&surge, "[0-9]{1,9}", ""),
                    "maxUnavailable": up_to_all(&unavailable),
                    "partition": up_to_all("How many stay on the earlier revision. Defaults to 0."),
                    "podUpdatePolicy": {
                        "description": "InPlaceIfPossible keeps a Pod if only its images, resources, labels or annotations change. Defaults to Recreate.",
                        "type": "string",
                        "enum": ["Recreate", "InPlaceIfPossible"],
                    },
                    "steps": steps_schema(),
                    "rollbackOnFailure": {
                        "description": "Whether a missed deadline or a failed check returns every replica to currentRevision. The spec is not edited.",
                        "type": "boolean",
                    },
                    "progressDeadlineSeconds": seconds(1, "After how many seconds without progress the rollout has failed, in place of any other deadline. With rollbackOnFailure there is always one, by default of 600."),
                },
            },
        },
        "x-kubernetes-validations": [{
            "rule": "!has(self.rollingUpdate) || self.type != 'Recreate'",
            "fieldPath": ".rollingUpdate",
            "message": "may not be given when the type is Recreate",
        }, {
            "rule": format!(
                "!has(self.rollingUpdate) || self.type == 'OnDelete' || !({has_no_surge} && {})",
                is_zero("maxUnavailable"),
            ),
            "fieldPath": ".rollingUpdate.maxUnavailable",
            "message": "may not be 0 when maxSurge is 0",
        }],
    })
}

fn seconds(least: u32, description: &str) -> serde_json::Value {
    serde_json::json!({ "description": description, "type": "integer", "minimum": least, "maximum": i32::MAX })
}

/// A CEL rule for each of a hundred steps would cost more than Kubernetes 1.32 allows, so this has none.
fn steps_schema() -> serde_json::Value {
    serde_json::json!({
        "description": "Where the rollout stops on its way. A new template starts from the first step, and a return to currentRevision skips them all.",
        "type": "array",
        "maxItems": 100,
        "items": {
            "type": "object",
            "required": ["replicas"],
            "properties": {
                "replicas": {
                    "description": "How many have the new revision by the end of this step, as a number or a percentage. It is never fewer than at an earlier step.",
                    "x-kubernetes-int-or-string": true,
                    "minimum": 0,
                    "maximum": i32::MAX,
                    "pattern": "^([0-9]{1,2}|100)%$",
                },
                "pauseSeconds": seconds(0, "How long to wait once they are available. Without this, the step waits for `rollout promote`."),
            },
        },
    })
}
