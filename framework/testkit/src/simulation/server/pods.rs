//! What the API server does for Pods and Pod templates alone.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};

use super::{object::Draft, object::Object, quantity, validation::Invalid};

const DEFAULT_GRACE_SECONDS: i64 = 30;

/// Fills in the few defaults that controllers and the simulated nodes read.
pub fn set_defaults(pod: &mut Value) {
    let Some(spec) = pod.get_mut("spec").and_then(Value::as_object_mut) else {
        return;
    };
    spec.retain(|_, field| *field != "");
    for (field, default) in [
        ("restartPolicy", json!("Always")),
        ("schedulerName", json!("default-scheduler")),
        (
            "terminationGracePeriodSeconds",
            json!(DEFAULT_GRACE_SECONDS),
        ),
    ] {
        spec.entry(field).or_insert(default);
    }
}

pub fn check(pod: &Value) -> Result<(), Invalid> {
    let containers = pod["spec"]["containers"].as_array();
    let containers = containers.filter(|containers| !containers.is_empty());
    let containers = containers.ok_or(("spec.containers", "Required value"))?;
    let has = |field| containers.iter().all(|it| it[field].as_str() > Some(""));
    if !has("name") || !has("image") {
        return Err((
            "spec.containers",
            "each container needs a name and an image",
        ));
    }
    let init_containers = pod["spec"]["initContainers"].as_array();
    let mut all = containers
        .iter()
        .chain(init_containers.into_iter().flatten());
    if all.any(requests_more_than_its_limit) {
        let why = "must be less than or equal to the limit";
        return Err(("spec.containers.resources.requests", why));
    }
    Ok(())
}

pub fn is_valid_pod(pod: &Value) -> bool {
    check(pod).is_ok()
}

fn requests_more_than_its_limit(container: &Value) -> bool {
    ["cpu", "memory"].into_iter().any(|resource| {
        let amount = |list| quantity::parse(&container["resources"][list][resource]);
        amount("limits").is_some_and(|limit| amount("requests") > Some(limit))
    })
}

pub fn check_update(old: &Object, new: &Value) -> Result<(), Invalid> {
    if old["spec"] != new["spec"] && fixed_part(&old["spec"]) != fixed_part(&new["spec"]) {
        let why = "pod updates may not change fields other than images, activeDeadlineSeconds, \
                   tolerations and schedulingGates";
        return Err(("spec", why));
    }
    check(new)
}

/// What a write to the `resize` subresource changes.
pub fn with_new_resources(old: &Object, new: &Value) -> Draft {
    let mut resized = old.draft();
    for list in ["containers", "initContainers"] {
        let containers = resized.body["spec"]
            .get_mut(list)
            .and_then(Value::as_array_mut);
        for (position, container) in containers.into_iter().flatten().enumerate() {
            if let Some(resources) = new["spec"][list][position].get("resources") {
                container["resources"] = resources.clone();
            }
        }
    }
    resized
}

/// Of the changes to a Pod's class of service, only the one from `BestEffort` is modelled.
pub fn check_resize(old: &Object, new: &Value) -> Result<(), Invalid> {
    let has_resources = |spec: &Value| {
        let mut containers = spec["containers"].as_array().into_iter().flatten();
        containers.any(|container| {
            ["requests", "limits"].iter().any(|list| {
                container["resources"][list]
                    .as_object()
                    .is_some_and(|amounts| !amounts.is_empty())
            })
        })
    };
    if has_resources(&old["spec"]) == has_resources(&new["spec"]) {
        Ok(())
    } else {
        Err((
            "spec",
            "Pod QOS Class may not change as a result of resizing",
        ))
    }
}

fn fixed_part(spec: &Value) -> Value {
    let mut spec = spec.clone();
    let mutable =
        json!({ "activeDeadlineSeconds": null, "tolerations": null, "schedulingGates": null });
    json_patch::merge(&mut spec, &mutable);
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut);
        for container in containers.into_iter().flatten() {
            json_patch::merge(container, &json!({ "image": null }));
        }
    }
    spec
}

/// A Pod that no node runs has nothing to wait for.
pub fn grace_seconds(pod: &Object, asked: Option<i64>) -> i64 {
    if pod["spec"]["nodeName"].is_null() || pod.is_finished() {
        return 0;
    }
    let own = pod["spec"]["terminationGracePeriodSeconds"].as_i64();
    asked.or(own).unwrap_or(DEFAULT_GRACE_SECONDS)
}

/// Sets a condition in the body of an object, unless it has that status already.
pub fn set_condition(body: &mut Value, name: &str, holds: bool, reason: Option<&str>, now: &Time) {
    let status = if holds { "True" } else { "False" };
    let conditions = body["status"]["conditions"].as_array();
    let mut conditions = conditions.cloned().unwrap_or_default();
    let mut condition = json!({ "type": name, "status": status, "lastTransitionTime": now });
    if let Some(reason) = reason {
        condition["reason"] = json!(reason);
    }
    match conditions.iter_mut().find(|it| it["type"] == name) {
        Some(existing) if existing["status"] == status => return,
        Some(existing) => *existing = condition,
        None => conditions.push(condition),
    }
    json_patch::merge(body, &json!({ "status": { "conditions": conditions } }));
}
