//! Objects for unit tests: the owner `web`, which selects `app=web`, and Pods around it.

use k8s_openapi::api::apps::v1::ReplicaSet;
use serde_json::{Value, json};

use crate::{
    PodView,
    api::object::{Decoder, Entry},
    ownership::Claimant,
};

pub const OWNER_UID: &str = "ours";

pub fn owner() -> Claimant {
    let set = json!({ "metadata": { "namespace": "ns", "name": "web", "uid": OWNER_UID } });
    let set: ReplicaSet = serde_json::from_value(set).unwrap();
    Claimant::new(&set, "app=web".parse().unwrap()).unwrap()
}

/// A child of the owner, whose UID is its name.
pub fn pod(name: &str, version: u64, edit: impl FnOnce(&mut Value)) -> Entry<PodView> {
    let mut pod = json!({ "metadata": {
        "namespace": "ns", "name": name, "uid": name, "resourceVersion": version.to_string(),
        "labels": { "app": "web" }, "ownerReferences": [owner().reference()],
    } });
    edit(&mut pod);
    Decoder::default().entry(&pod.to_string()).unwrap()
}

pub fn child(name: &str, version: u64) -> Entry<PodView> {
    pod(name, version, |_| {})
}

pub fn orphan(name: &str, app: &str, version: u64) -> Entry<PodView> {
    pod(name, version, |pod| {
        pod["metadata"]["labels"] = json!({ "app": app, "shared": "yes" });
        pod["metadata"]["ownerReferences"] = Value::Null;
    })
}
