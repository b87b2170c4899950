//! Creating, repairing and pruning.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use anyhow::Result;
use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use workload_sdk::{Action, Controller, Error, Manager};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{Yard, config_map, manager, service};
use crate::{
    connection::webhook,
    support::{Cx, Log, Set, parked_set},
};

#[tokio::test]
async fn objects_of_any_kind_are_created_and_then_cost_nothing() -> Result<()> {
    let yard = Yard::start().await?;
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": { "name": "web" },
        "spec": { "minAvailable": 1, "maxUnavailable": null, "selector": {} },
    });
    let mut crew = parked_set("web", 0);
    let example = <pieces::Crew as kube::Resource>::api_version(&());
    (crew["apiVersion"], crew["kind"]) = (json!(example), json!("Crew"));
    // The server fills in the Service's address, type and protocol.
    let service = service(json!({ "ports": [{ "port": 80 }] }));
    yard.declare(json!([
        config_map("web", json!({ "a": "1" })),
        service,
        budget,
        crew
    ]))
    .await?;
    let uid = yard.get("myreplicaset/web").await?["metadata"]["uid"].take();
    for name in ["configmap/web", "service/web", "pdb/web", "crew/web"] {
        let metadata = &yard.get(name).await?["metadata"];
        let owner = &metadata["ownerReferences"][0];
        assert_eq!((&owner["uid"], &owner["controller"]), (&uid, &json!(true)));
        assert_eq!(
            metadata["labels"]["workload-sdk/managed-by"],
            "keeper.myreplicaset"
        );
    }
    yard.kubectl(
        r#"patch pdb web --subresource=status --type=merge -p {"status":{"expectedPods":3}}"#,
    )
    .await?;
    yard.assert_settled().await?;
    assert_eq!(
        yard.controller
            .counter("workload_children_created_total", &[]),
        4
    );
    let events = eventually("the events", || yard.events("web", "SuccessfulCreate"));
    events.satisfies(|it| it.len() == 4).await?;
    Ok(())
}

#[tokio::test]
async fn drift_is_repaired_and_other_managers_fields_stay() -> Result<()> {
    let yard = Yard::start().await?;
    yard.declare(json!([config_map("web", json!({ "a": "1", "b": "2" }))]))
        .await?;
    yard.kubectl(r#"patch configmap web -p {"data":{"a":"drift","theirs":"3"}}"#)
        .await?;
    yard.has_data("web", r#"{"a":"1","b":"2","theirs":"3"}"#)
        .await?;
    let events = eventually("the event", || yard.events("web", "SuccessfulUpdate"));
    events.is(["Updated configmap: web"]).await?;

    yard.declare(json!([config_map("web", json!({ "a": "1" }))]))
        .await?;
    yard.has_data("web", r#"{"a":"1","theirs":"3"}"#).await?;

    // Without its label it leaves the cache, and must not be taken for deleted.
    let uid = yard.get("configmap/web").await?["metadata"]["uid"].take();
    yard.kubectl("label configmap web workload-sdk/managed-by-")
        .await?;
    let labelled = "get configmap -l workload-sdk/managed-by -o jsonpath={.items[*].metadata.uid}";
    yard.shows(labelled, uid.as_str().unwrap()).await?;

    yard.kubectl("delete configmap web").await?;
    yard.has_data("web", r#"{"a":"1"}"#).await?;
    yard.assert_settled().await
}

/// The API server reads the JSON of a server-side apply as YAML.
#[tokio::test]
async fn characters_that_yaml_treats_specially_arrive_unchanged() -> Result<()> {
    let yard = Yard::start().await?;
    for text in [
        "a\u{85}b \u{2028} c \u{2029} 🦀",
        "\u{7f}\u{9f}\u{feff}\u{fffe}\u{ffff}",
    ] {
        yard.declare(json!([config_map("web", json!({ "a": text }))]))
            .await?;
        assert_eq!(yard.get("configmap/web").await?["data"]["a"], text);
    }
    yard.assert_settled().await
}

#[tokio::test]
async fn key_that_is_dropped_from_string_data_goes() -> Result<()> {
    let yard = Yard::start().await?;
    let secret = |data| json!([{ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "web" }, "stringData": data }]);
    yard.declare(secret(json!({ "a": "é", "b": "2" }))).await?;
    yard.declare(secret(json!({ "a": "é" }))).await?;
    assert_eq!(
        yard.get("secret/web").await?["data"],
        json!({ "a": "w6k=" })
    );
    yard.assert_settled().await
}

#[tokio::test]
async fn webhook_that_changes_every_write_causes_no_loop() -> Result<()> {
    static CALLS: AtomicUsize = AtomicUsize::new(0);
    let yard = Yard::start().await?;
    let rules = json!({ "rules": [{
        "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["CREATE", "UPDATE"],
    }] });
    webhook::serve(&yard, "Mutating", rules, async |_| {
        let call = CALLS.fetch_add(1, Relaxed).to_string();
        let patch = json!([{ "op": "add", "path": "/data", "value": { "a": "rewritten", "call": call } }]);
        json!({ "allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string()) })
    })
    .await?;
    yard.shows(
        "create configmap probe --dry-run=server -o jsonpath={.data.a}",
        "rewritten",
    )
    .await?;
    for value in ["1", "2"] {
        yard.declare(json!([config_map("web", json!({ "a": value }))]))
            .await?;
        assert_eq!(yard.get("configmap/web").await?["data"]["a"], "rewritten");
        yard.assert_settled().await?;
    }
    Ok(())
}

#[tokio::test]
async fn only_a_complete_pass_prunes_and_only_what_it_kept() -> Result<()> {
    let yard = Yard::start().await?;
    let [first, second] = ["first", "second"].map(|name| config_map(name, json!({ "a": "1" })));
    yard.declare(json!([first, second])).await?;
    // One has our label and no reference, and the other our reference and no label.
    let mut copied = config_map("copied", json!({}));
    let mut owned = config_map("owned", json!({}));
    let ours = yard.get("configmap/first").await?;
    copied["metadata"]["labels"] = ours["metadata"]["labels"].clone();
    owned["metadata"]["ownerReferences"] = ours["metadata"]["ownerReferences"].clone();
    let create = yard
        .cluster
        .kubectl(["create", "-f", "-", "-n", &yard.namespace]);
    create.stdin(format!("{copied}\n{owned}")).await?;

    yard.declare(json!([first, "return"])).await?;
    yard.declare_failing(json!([first, config_map("copied", json!({}))]), "NameTaken")
        .await?;
    assert_eq!(yard.proxy.count(Verb::Delete, "configmaps"), 0);

    yard.declare(json!([first])).await?;
    let names = "get configmaps -o jsonpath={.items[*].metadata.name}";
    assert_eq!(yard.kubectl(names).await?, "copied first owned");
    let pruned = [("kind", "ConfigMap"), ("rule", "undeclared")];
    assert_eq!(
        yard.controller
            .counter("workload_children_deleted_total", &pruned),
        1
    );
    Ok(())
}

#[tokio::test]
async fn new_process_applies_once_and_prunes_what_was_dropped_meanwhile() -> Result<()> {
    let mut yard = Yard::start().await?;
    let [first, second] = ["first", "second"].map(|name| config_map(name, json!({ "a": "1" })));
    yard.declare(json!([first, second])).await?;
    let before = yard.get("configmap/first").await?;
    let idle = yard.run(Manager::new("idle"));
    std::mem::replace(&mut yard.controller, idle).stop().await?;
    let annotations = json!({ "dependents": json!([first]).to_string() });
    yard.patch_set("web", json!({ "metadata": { "annotations": annotations } }))
        .await?;

    yard.proxy.clear_requests();
    yard.controller = yard.run_with_roles(manager(), yard.options()).await?;
    yard.another_pass().await?;
    yard.has_data("second", "").await?;
    assert_eq!(yard.proxy.count(Verb::Patch, "configmaps"), 1);
    assert_eq!(yard.get("configmap/first").await?, before);
    Ok(())
}

#[tokio::test]
async fn dependent_is_no_child_and_no_other_controller_prunes_it() -> Result<()> {
    static SEEN: Log<(i32, usize)> = Log::new();
    let yard = Yard::start().await?;
    yard.declare(json!([config_map("first", json!({}))]))
        .await?;
    let other = Controller::new(async |set: Set, cx: Cx| {
        cx.dependents()
            .keep(config_map("second", json!({})))
            .await?;
        let children = cx.claim::<ConfigMap>().await?;
        SEEN.push((set.spec.replicas, children.count()));
        Ok::<_, Error>(Action::await_change())
    });
    let other = other
        .keeps::<ConfigMap>()
        .claims::<ConfigMap>(|_| "pool=yes".parse());
    let _other = yard
        .run_with_roles(Manager::new("other").controller(other), yard.options())
        .await?;
    let owners = "get configmaps -o jsonpath={.items[*].metadata.ownerReferences[0].name}";
    yard.shows(owners, "web web").await?;
    yard.scale("web", 1).await?;
    SEEN.until("a pass of the other", |all| all.contains(&(1, 0)))
        .await?;
    yard.another_pass().await?;
    assert_eq!(yard.kubectl(owners).await?, "web web");
    assert_eq!(yard.proxy.count(Verb::Delete, "configmaps"), 0);
    Ok(())
}
