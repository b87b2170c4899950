//! Whether two new Pods differ only in what a running one can take, and how.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::change::Change;
use crate::{
    api::object::in_place::{Order, Resources},
    replicas::revisions::normalise,
};

/// Whoever changes this one is asking for new Pods.
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// `None` if a Pod that was made as `old` must be replaced to be as `new`. Both are a Pod's JSON.
pub(super) fn between(mut old: Value, mut new: Value) -> Option<Change> {
    normalise(&mut old);
    normalise(&mut new);
    let [labels, annotations] = ["labels", "annotations"].map(|map| {
        let [old, new] = [&mut old, &mut new].map(|pod| take(&mut pod["metadata"], map));
        differing_entries(&old, &new)
    });
    if annotations.contains_key(RESTARTED_AT) {
        return None;
    }
    let mut order = Order::default();
    // A variable is read only when its container starts.
    let mut variables = Vec::new();
    for list in ["containers", "initContainers"] {
        let [old, new] = [&mut old, &mut new].map(|pod| pod["spec"][list].as_array_mut());
        for (old, new) in old.into_iter().flatten().zip(new.into_iter().flatten()) {
            variables.extend(
                new["env"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(|variable| variable["valueFrom"].clone()),
            );
            // An init container that is no sidecar has run once and for all.
            if list == "containers" || new["restartPolicy"] == "Always" {
                take_difference(old, new, &mut order)?;
            }
        }
    }
    let is_outdated = |source: &Value| {
        let path = source["fieldRef"]["fieldPath"].as_str().unwrap_or_default();
        let reads = |map: &str, changed: &Map<String, Value>| {
            let key = path
                .strip_prefix(map)
                .and_then(|rest| rest.strip_suffix("']"));
            key.is_some_and(|key| changed.contains_key(key))
        };
        reads("metadata.labels['", &labels)
            || reads("metadata.annotations['", &annotations)
            || (source["resourceFieldRef"].is_object() && !order.resources.is_empty())
    };
    let [old, new] = [old, new].map(|mut pod| {
        normalise(&mut pod);
        pod
    });
    (old == new && !variables.iter().any(is_outdated)).then(|| Change {
        patch: Map::from_iter([(
            "metadata".into(),
            json!({ "labels": labels, "annotations": annotations }),
        )]),
        order: Some(order),
    })
}

/// Moves the image and the resources from two versions of a container into `order`, as far as they differ.
fn take_difference(old: &mut Value, new: &mut Value, order: &mut Order) -> Option<()> {
    let name = new["name"].as_str()?.to_owned();
    let [old_image, new_image] = [&mut *old, &mut *new].map(|container| take(container, "image"));
    let (old_image, new_image) = (old_image.as_str()?, new_image.as_str()?);
    if old_image != new_image {
        // The default of `imagePullPolicy` follows from the tag, and cannot be changed afterwards.
        if new["imagePullPolicy"].is_null() && is_latest(old_image) != is_latest(new_image) {
            return None;
        }
        order.images.insert(name.clone(), new_image.into());
        order.restarts = true;
    }

    let [old_resources, new_resources] = [old, &mut *new].map(take_resources);
    let mut changed = BTreeSet::new();
    for list in ["limits", "requests"] {
        for (resource, amount) in differing_entries(&old_resources[list], &new_resources[list]) {
            if amount.is_null() || !["cpu", "memory"].contains(&&*resource) {
                return None;
            }
            changed.insert(resource);
        }
    }
    if !changed.is_empty() {
        order.restarts |= new["resizePolicy"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|policy| {
                policy["restartPolicy"] == "RestartContainer"
                    && changed
                        .iter()
                        .any(|resource| policy["resourceName"] == **resource)
            });
        order.resources.insert(name, new_resources);
    }
    Some(())
}

/// As in a Pod, a limit stands in for a request that is left out.
fn take_resources(container: &mut Value) -> Resources {
    let [limits, given] = ["limits", "requests"].map(|list| {
        let amounts = container
            .get_mut("resources")
            .map(|resources| take(resources, list));
        amounts
            .and_then(|amounts| amounts.as_object().cloned())
            .unwrap_or_default()
    });
    let mut requests = limits.clone();
    requests.extend(given);
    json!({ "limits": limits, "requests": requests })
}

fn is_latest(image: &str) -> bool {
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let last_part = name.rsplit('/').next().unwrap_or_default();
    last_part
        .split_once(':')
        .map_or(digest.is_empty(), |(_, tag)| tag == "latest")
}

fn take(object: &mut Value, field: &str) -> Value {
    object
        .as_object_mut()
        .and_then(|fields| fields.remove(field))
        .unwrap_or_default()
}

/// The merge patch from one flat map to another.
fn differing_entries(old: &Value, new: &Value) -> Map<String, Value> {
    let keys = [old, new]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(Map::keys);
    keys.filter(|key| old[key] != new[key])
        .map(|key| (key.clone(), new[key].clone()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What becomes of a Pod whose container has the fields `common`, and gets the `change`.
    fn outcome(common: Value, change: Value) -> &'static str {
        let pod = |more: &Value| {
            let mut container = json!({ "name": "a", "image": "a:1" });
            for (field, value) in [&common, more]
                .into_iter()
                .filter_map(Value::as_object)
                .flatten()
            {
                container[field] = value.clone();
            }
            let metadata = take(&mut container, "metadata");
            json!({ "metadata": metadata, "spec": { "containers": [container] } })
        };
        match between(pod(&Value::Null), pod(&change)) {
            None => "replaced",
            Some(change) if change.restarts() => "restarted",
            Some(_) => "kept",
        }
    }

    #[test]
    fn only_what_a_running_pod_can_take_is_changed_in_place() {
        let limit = |resource: &str, amount: &str| json!({ "resources": { "limits": { resource: amount } } });
        let label = json!({ "metadata": { "labels": { "x": "1" } } });
        let variable = |source| json!({ "env": [{ "name": "X", "valueFrom": source }] });
        let restart_for_memory = json!({ "resizePolicy": [{ "resourceName": "memory", "restartPolicy": "RestartContainer" }] });
        for (common, change, expected) in [
            (json!({}), json!({ "image": "a:2" }), "restarted"),
            (json!({}), json!({ "image": "host:5000/a" }), "replaced"),
            (
                json!({ "imagePullPolicy": "Always" }),
                json!({ "image": "a:latest" }),
                "restarted",
            ),
            (
                json!({}),
                json!({ "image": "a:2", "args": ["x"] }),
                "replaced",
            ),
            (json!({}), label.clone(), "kept"),
            (
                variable(json!({ "fieldRef": { "fieldPath": "metadata.labels['x']" } })),
                label.clone(),
                "replaced",
            ),
            (
                variable(json!({ "fieldRef": { "fieldPath": "metadata.labels['y']" } })),
                label,
                "kept",
            ),
            (
                json!({}),
                json!({ "metadata": { "annotations": { RESTARTED_AT: "now" } } }),
                "replaced",
            ),
            (limit("cpu", "1"), limit("cpu", "2"), "kept"),
            (limit("cpu", "1"), limit("memory", "1Gi"), "replaced"),
            (json!({}), limit("example.com/gpu", "1"), "replaced"),
            (
                restart_for_memory.clone(),
                limit("memory", "1Gi"),
                "restarted",
            ),
            (restart_for_memory, limit("cpu", "1"), "kept"),
            (
                variable(json!({ "resourceFieldRef": { "resource": "limits.cpu" } })),
                limit("cpu", "1"),
                "replaced",
            ),
        ] {
            assert_eq!(
                outcome(common.clone(), change.clone()),
                expected,
                "{common} and {change}"
            );
        }
    }

    #[test]
    fn only_a_sidecar_among_the_init_containers_takes_a_new_image() {
        let pod = |image, policy| json!({ "metadata": {}, "spec": { "initContainers": [{ "name": "a", "image": image, "restartPolicy": policy }] } });
        assert!(between(pod("a:1", Some("Always")), pod("a:2", Some("Always"))).is_some());
        assert!(between(pod("a:1", None), pod("a:2", None)).is_none());
    }
}
