//! Objects that an apply alone cannot set right, and those that hold data.

use anyhow::Result;
use serde_json::{Value, json};
use workload_sdk_testkit::proxy::Verb;

use super::{Yard, config_map, service};
use crate::support::parked_set;

const PORTS: &str = "get service web -o jsonpath={.spec.ports[*].port}";

#[tokio::test]
async fn edited_port_is_put_back_and_another_managers_port_stays() -> Result<()> {
    let yard = Yard::start().await?;
    let edit = |operation: Value| format!("patch service web --type=json -p [{operation}]");
    let renumber = edit(json!({ "op": "replace", "path": "/spec/ports/0/port", "value": 81 }));
    yard.declare(json!([service(json!({ "ports": [{ "port": 80 }] }))]))
        .await?;
    yard.kubectl(&renumber).await?;
    yard.shows(PORTS, "80").await?;

    let [http, admin] =
        [("http", 80), ("admin", 90)].map(|(name, port)| json!({ "name": name, "port": port }));
    yard.declare(json!([service(json!({ "ports": [http, admin] }))]))
        .await?;
    yard.kubectl(&edit(
        json!({ "op": "add", "path": "/spec/ports/-", "value": { "name": "theirs", "port": 99 } }),
    ))
    .await?;
    yard.kubectl(&renumber).await?;
    yard.shows(PORTS, "80 90 99").await?;
    yard.assert_settled().await?;

    // The repair must leave no claim of its own on the port.
    yard.declare(json!([service(json!({ "ports": [admin] }))]))
        .await?;
    yard.shows(PORTS, "90 99").await?;
    assert_eq!(yard.proxy.count(Verb::Delete, "services"), 0);
    Ok(())
}

#[tokio::test]
async fn field_that_the_schema_lacks_is_a_terminal_error_that_names_it() -> Result<()> {
    let yard = Yard::start().await?;
    let stalled =
        r#"get myreplicaset web -o jsonpath={.status.conditions[?(@.type=="Stalled")].reason}"#;
    let good = service(json!({ "clusterIP": "None" }));
    let bad = service(json!({ "clusterIP": "None", "colour": "red" }));
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "web" }, "colour": "red" });
    for (object, reason) in [
        (&bad, "FailedCreate"),
        (&bad, "FailedApply"),
        (&secret, "FailedCreate"),
    ] {
        let message = yard.declare_failing(json!([object]), reason).await?;
        assert!(message.contains(".colour"), "{message}");
        yard.shows(stalled, "TerminalError").await?;
        yard.declare(json!([good])).await?;
    }
    Ok(())
}

#[tokio::test]
async fn orphaned_object_is_taken_back_by_an_owner_of_the_same_name_alone() -> Result<()> {
    let yard = Yard::start().await?;
    let [current, earlier] =
        ["current", "earlier"].map(|name| config_map(name, json!({ "a": "1" })));
    yard.declare(json!([current, earlier])).await?;
    let uids = "get configmaps -o jsonpath={.items[*].metadata.uid}";
    let before = yard.kubectl(uids).await?;
    yard.kubectl("delete myreplicaset web --cascade=orphan")
        .await?;
    // Format 2 does not name the owner.
    yard.kubectl("annotate configmap earlier workload-sdk/made-for-")
        .await?;

    let mut rival = parked_set("rival", 0);
    rival["metadata"]["annotations"] = json!({ "dependents": json!([current]).to_string() });
    yard.create_set(rival).await?;
    yard.status("rival", |it| {
        crate::support::failure(it) == Some("NameTaken")
    })
    .await?;

    yard.create_set(parked_set("web", 0)).await?;
    yard.declare(json!([current, earlier])).await?;
    assert_eq!(
        yard.kubectl("get configmaps -o jsonpath={.items[*].metadata.ownerReferences[0].name}")
            .await?,
        "web web"
    );
    assert_eq!(yard.kubectl(uids).await?, before);
    Ok(())
}

#[tokio::test]
async fn volume_claim_is_never_replaced_and_is_released_in_place_of_being_pruned() -> Result<()> {
    let yard = Yard::start().await?;
    let claim = |mode: &str| {
        json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": { "name": "data" },
            "spec": { "accessModes": [mode], "resources": { "requests": { "storage": "1Gi" } } },
        })
    };
    let owner = "get pvc data -o jsonpath={.metadata.ownerReferences[*].name}";
    yard.declare(json!([["replace", claim("ReadWriteOnce")]]))
        .await?;
    let message = yard
        .declare_failing(json!([["replace", claim("ReadWriteMany")]]), "FailedApply")
        .await?;
    assert!(message.contains("its data would be lost"), "{message}");

    yard.declare(json!([])).await?;
    assert_eq!(yard.kubectl(owner).await?, "");
    yard.declare(json!([claim("ReadWriteOnce")])).await?;
    assert_eq!(yard.kubectl(owner).await?, "web");
    assert_eq!(yard.proxy.count(Verb::Delete, "persistentvolumeclaims"), 0);
    Ok(())
}
