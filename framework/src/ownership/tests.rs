use k8s_openapi::api::{apps::v1::ReplicaSet, core::v1::Pod};
use serde_json::{Value, json};

use super::{Decision::*, *};
use crate::{Child, Selector};

const NOW: &str = "2025-01-01T00:00:00Z";

fn owner(deleting: bool) -> ReplicaSet {
    let metadata = json!({
        "namespace": "ns", "name": "web", "uid": "ours", "deletionTimestamp": deleting.then_some(NOW),
    });
    serde_json::from_value(json!({ "metadata": metadata })).unwrap()
}

fn claimant(deleting: bool) -> Claimant {
    Claimant::new(&owner(deleting), "app=web".parse().unwrap()).unwrap()
}

fn pod(controller: Option<&str>, app: &str, edit: impl Fn(&mut Value)) -> Child<Pod> {
    let reference = |uid| json!({ "apiVersion": "v1", "kind": "K", "name": "web", "uid": uid, "controller": true });
    let mut pod = json!({ "metadata": {
        "namespace": "ns", "name": "p", "labels": { "app": app },
        "ownerReferences": controller.map(reference).as_slice(),
    } });
    edit(&mut pod);
    Child::from_resource(&serde_json::from_value(pod).unwrap()).unwrap()
}

#[test]
fn decision_follows_the_built_in_table() {
    for (controller, app, alive, deleting) in [
        (Some("theirs"), "web", Ignore, Ignore),
        (Some("theirs"), "other", Ignore, Ignore),
        (Some("ours"), "web", Keep, Keep),
        (Some("ours"), "other", Release, Ignore),
        (None, "web", Adopt, Ignore),
        (None, "other", Ignore, Ignore),
    ] {
        let pod = pod(controller, app, |_| {});
        let decisions = [false, true].map(|deleting| claimant(deleting).decide(&pod));
        assert_eq!(decisions, [alive, deleting], "{controller:?} {app}");
    }
}

#[test]
fn inactive_pod_is_kept_but_never_adopted_or_released() {
    let edits: [fn(&mut Value); 3] = [
        |pod| pod["status"] = json!({ "phase": "Failed" }),
        |pod| pod["status"] = json!({ "phase": "Succeeded" }),
        |pod| pod["metadata"]["deletionTimestamp"] = NOW.into(),
    ];
    for edit in edits {
        let pods = [
            (Some("ours"), "web"),
            (Some("ours"), "other"),
            (None, "web"),
        ];
        let decisions = pods.map(|(uid, app)| claimant(false).decide(&pod(uid, app, edit)));
        assert_eq!(decisions, [Keep, Ignore, Ignore]);
    }
}

#[test]
fn pod_of_another_namespace_is_ignored() {
    let elsewhere = pod(None, "web", |pod| {
        pod["metadata"]["namespace"] = "other".into()
    });
    assert_eq!(claimant(false).decide(&elsewhere), Ignore);
}

#[test]
fn empty_selector_and_unstored_owner_are_refused() {
    let reason = |owner, selector| Claimant::new(&owner, selector).unwrap_err().reason();
    assert_eq!(
        reason(owner(false), Selector::everything()),
        "InvalidSelector"
    );
    assert_eq!(
        reason(ReplicaSet::default(), "a=b".parse().unwrap()),
        "InvalidOwner"
    );
}

#[test]
fn body_keeps_the_authors_text_and_drops_the_servers_metadata() {
    let text = "\"}, \\ \n";
    let prototype: Pod = serde_json::from_value(json!({
        "metadata": { "name": "x", "namespace": "ns", "uid": "u", "resourceVersion": "7", "annotations": { "a": text } },
        "spec": { "containers": [], "hostname": text },
    }))
    .unwrap();
    let body = Draft::new(&prototype, &claimant(false))
        .unwrap()
        .body("web-bcdfg", Some("web-"));
    let reference = json!({
        "apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "ours",
        "controller": true, "blockOwnerDeletion": true,
    });
    let expected = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": "web-bcdfg", "generateName": "web-", "namespace": "ns",
            "annotations": { "a": text, "workload-sdk/selected-by": "app=web" }, "ownerReferences": [reference],
        },
        "spec": { "containers": [], "hostname": text },
    });
    assert_eq!(serde_json::from_slice::<Value>(&body).unwrap(), expected);
}
