//! An object's JSON without what the cluster gives to each one, so that two can be compared.

use super::{in_place::GATE, spreading};
use serde_json::{Value, json};

/// The fields of a spec that are set or cleared while an object lives, whatever it was made from.
const SET_LATER: [&str; 4] = [
    "ephemeralContainers",
    "nodeName",
    "schedulingGates",
    "volumeName",
];
/// The service account's token is mounted from a volume whose name is this and a random suffix.
const TOKEN_VOLUME: &str = "kube-api-access-";

/// All but the metadata and the status, and without the volume that admission names at random.
pub(crate) fn body_of(mut object: Value) -> Value {
    remove_fields(&mut object, &["apiVersion", "kind", "metadata", "status"]);
    if let Some(spec) = object.get_mut("spec") {
        let is_token = |item: &Value| {
            let name = item["name"].as_str();
            name.is_some_and(|name| name.starts_with(TOKEN_VOLUME))
        };
        remove_items(spec, "volumes", is_token);
        for container in containers_of(spec) {
            remove_items(container, "volumeMounts", is_token);
        }
    }
    object
}

/// Changes a `live` object to what it was when it was new, as far as that takes no guess. `like` is the
/// new object that it is to be compared with.
pub(crate) fn as_when_new(live: &mut Value, like: &Value) {
    let Some(spec) = live.get_mut("spec").filter(|spec| spec.is_object()) else {
        return;
    };
    spreading::remove_from(spec, &like["spec"]);
    remove_items(spec, "readinessGates", |gate| gate["conditionType"] == GATE);
    for field in SET_LATER {
        match like["spec"].get(field) {
            None => remove_fields(spec, &[field]),
            Some(gates) if field == "schedulingGates" => spec[field] = gates.clone(),
            Some(_) => {}
        }
    }
    // A StatefulSet puts the volumes of its claims in an order of chance.
    let order = like["spec"]["volumes"].as_array();
    let position = |volume: &Value| order?.iter().position(|it| it["name"] == volume["name"]);
    if let Some(volumes) = spec.get_mut("volumes").and_then(Value::as_array_mut) {
        volumes.sort_by_key(position);
    }
}

/// Takes out of a Pod's spec what the API server adds to every Pod, but not to a template.
pub(crate) fn without_pod_defaults(spec: &mut Value) {
    remove_fields(spec, &["preemptionPolicy", "priority"]);
    for (field, default) in [
        ("enableServiceLinks", json!(true)),
        ("serviceAccount", json!("default")),
        ("serviceAccountName", json!("default")),
    ] {
        if spec[field] == default {
            remove_fields(spec, &[field]);
        }
    }
    remove_items(spec, "tolerations", |toleration| {
        let added = [
            "node.kubernetes.io/not-ready",
            "node.kubernetes.io/unreachable",
        ];
        toleration["tolerationSeconds"] == 300 && added.iter().any(|key| toleration["key"] == *key)
    });
    for container in containers_of(spec) {
        let Some(resources) = container
            .get_mut("resources")
            .and_then(Value::as_object_mut)
        else {
            continue;
        };
        // A limit stands in for a request that is left out.
        let given = ["limits", "requests"].map(|list| resources.get(list)?.as_object().cloned());
        let requests = Value::from_iter(given.into_iter().flatten().flatten());
        resources.insert("requests".into(), requests);
    }
}

/// Gives a Pod's spec a stand-in for each volume that it mounts and lacks, such as those of claim templates.
pub(crate) fn add_missing_volumes(spec: &mut Value) {
    let mut used = Vec::new();
    for container in containers_of(spec) {
        let lists = ["volumeMounts", "volumeDevices"].map(|list| container[list].as_array());
        let names = lists.into_iter().flatten().flatten();
        used.extend(names.map(|mount| mount["name"].clone()));
    }
    let mut volumes = spec["volumes"].as_array().cloned().unwrap_or_default();
    for name in used {
        if volumes.iter().all(|volume| volume["name"] != name) {
            let claim = json!({ "claimName": "workload-sdk-stand-in" });
            volumes.push(json!({ "name": name, "persistentVolumeClaim": claim }));
        }
    }
    if let Some(spec) = spec.as_object_mut() {
        spec.insert("volumes".into(), volumes.into());
    }
}

fn containers_of(spec: &mut Value) -> impl Iterator<Item = &mut Value> {
    let fields = spec.as_object_mut().into_iter().flatten();
    let lists =
        fields.filter(|(name, _)| ["containers", "initContainers"].contains(&name.as_str()));
    let items = lists.filter_map(|(_, list)| list.as_array_mut()).flatten();
    items.filter(|container| container.is_object())
}

fn remove_fields(object: &mut Value, fields: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|name, _| !fields.contains(&name.as_str()));
    }
}

/// A list that is left empty goes too.
fn remove_items(object: &mut Value, list: &str, is_unwanted: impl Fn(&Value) -> bool) {
    if let Some(items) = object.get_mut(list).and_then(Value::as_array_mut) {
        items.retain(|item| !is_unwanted(item));
        if items.is_empty() {
            remove_fields(object, &[list]);
        }
    }
}
