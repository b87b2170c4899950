//! Strangers, immutable fields and mistakes in the declaration.

use anyhow::Result;
use serde_json::{Value, json};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{Yard, config_map, service};
use crate::{connection::webhook, support::parked_set};

const STALLED: &str =
    r#"get myreplicaset web -o jsonpath={.status.conditions[?(@.type=="Stalled")].status}"#;

#[tokio::test]
async fn stranger_is_left_alone_and_reported_until_it_goes() -> Result<()> {
    let yard = Yard::start().await?;
    yard.kubectl("create configmap web --from-literal=theirs=1")
        .await?;
    let before = yard.get("configmap/web").await?;
    let declared = ["web", "other"].map(|name| config_map(name, json!({ "a": "1" })));
    let message = yard.declare_failing(json!(declared), "NameTaken").await?;
    assert_eq!(
        message,
        "configmap web exists and has no controller, and is left alone"
    );
    eventually("the event", || yard.events("web", "NameTaken"))
        .is([message])
        .await?;
    yard.has_data("other", r#"{"a":"1"}"#).await?;
    assert_eq!(yard.get("configmap/web").await?, before);

    yard.kubectl("delete configmap web").await?;
    yard.has_data("web", r#"{"a":"1"}"#).await
}

#[tokio::test]
async fn adoption_takes_a_replaced_or_orphaned_object_but_not_anothers() -> Result<()> {
    let yard = Yard::start().await?;
    let settings = config_map("web", json!({ "a": "1" }));
    yard.declare(json!([settings])).await?;
    let replace = async |object: &Value| {
        let replace = yard
            .cluster
            .kubectl(["replace", "-f", "-", "-n", &yard.namespace]);
        replace.stdin(object.to_string()).await
    };
    replace(&config_map("web", json!({ "a": "by hand" }))).await?;
    yard.failing("NameTaken").await?;
    yard.declare(json!([["adopt", settings]])).await?;
    yard.has_data("web", r#"{"a":"1"}"#).await?;
    let uid = yard.get("configmap/web").await?["metadata"]["uid"].take();

    yard.kubectl("delete myreplicaset web --cascade=orphan")
        .await?;
    let successor = yard.create_set(parked_set("web", 0)).await?;
    yard.declare(json!([["adopt", settings]])).await?;
    let metadata = yard.get("configmap/web").await?["metadata"].take();
    assert_eq!(
        metadata["ownerReferences"][0]["uid"],
        json!(successor.metadata.uid)
    );
    assert_eq!(metadata["uid"], uid);

    let rival = yard.create_set(parked_set("rival", 0)).await?;
    let mut taken = config_map("web", json!({ "a": "the rival's" }));
    taken["metadata"]["ownerReferences"] = metadata["ownerReferences"].clone();
    let reference = json!({ "name": "rival", "uid": rival.metadata.uid });
    json_patch::merge(&mut taken["metadata"]["ownerReferences"][0], &reference);
    replace(&taken).await?;
    let message = yard.failure_message("NameTaken").await?;
    assert!(
        message.contains("belongs to MyReplicaSet rival"),
        "{message}"
    );

    // The rival never kept this object, so it does not prune what `web` has come across.
    yard.scale("rival", 1).await?;
    yard.status("rival", |_| true).await?;
    assert_eq!(yard.proxy.count(Verb::Delete, "configmaps"), 0);
    yard.has_data("web", r#"{"a":"the rival's"}"#).await
}

#[tokio::test]
async fn immutable_field_is_a_terminal_error_or_on_request_a_replacement() -> Result<()> {
    let yard = Yard::start().await?;
    yard.declare(json!([service(json!({ "ports": [{ "port": 80 }] }))]))
        .await?;
    let headless = service(json!({ "clusterIP": "None" }));
    let message = yard
        .declare_failing(json!([headless]), "FailedApply")
        .await?;
    assert!(
        message.contains("spec.clusterIP") && message.contains("delete the object"),
        "{message}"
    );
    yard.shows(STALLED, "True").await?;

    // The new object would be refused too, so the old one must stay.
    let invalid = service(json!({ "clusterIP": "None", "ports": [{ "port": 0 }] }));
    yard.declare_failing(json!([["replace", invalid]]), "FailedApply")
        .await?;
    assert_eq!(yard.proxy.count(Verb::Delete, "services"), 0);

    yard.declare(json!([["replace", headless]])).await?;
    assert_eq!(yard.get("service/web").await?["spec"]["clusterIP"], "None");
    yard.shows(STALLED, "").await?;
    yard.assert_settled().await
}

#[tokio::test]
async fn mistake_in_the_declaration_is_named_and_nothing_is_written() -> Result<()> {
    let yard = Yard::start().await?;
    let good = config_map("web", json!({}));
    let mut elsewhere = config_map("other", json!({}));
    elsewhere["metadata"]["namespace"] = json!("default");
    let account =
        json!({ "apiVersion": "v1", "kind": "ServiceAccount", "metadata": { "name": "web" } });
    for (bad, reason, words) in [
        (good.clone(), "InvalidDependent", "declared twice"),
        (
            config_map("../secrets/web", json!({})),
            "InvalidDependent",
            "metadata.name",
        ),
        (
            json!({ "metadata": { "name": "a" } }),
            "InvalidDependent",
            "apiVersion",
        ),
        (json!("again"), "InvalidDependent", "in one call"),
        (account, "UnregisteredView", "`keeps`"),
    ] {
        let message = yard.declare_failing(json!([good, bad]), reason).await?;
        assert!(message.contains(words), "{message}");
    }
    assert!(yard.requests().is_empty());

    // A wrong namespace may come from a spec, so it fails only that object.
    let message = yard
        .declare_failing(json!([elsewhere, good]), "InvalidNamespace")
        .await?;
    assert!(message.contains("none in \"default\""), "{message}");
    assert!(yard.get("configmap/web").await?.is_object());
    Ok(())
}

#[tokio::test]
async fn object_that_admission_made_otherwise_is_not_replaced_again_and_again() -> Result<()> {
    let yard = Yard::start().await?;
    let on_create = yard
        .proxy
        .on(Verb::Patch, "configmaps")
        .when(|it| it.json()["metadata"]["uid"].is_null());
    let _admission = on_create.alter(|object| object["data"]["a"] = json!("rewritten"));
    let mut frozen = config_map("web", json!({ "a": "1" }));
    frozen["immutable"] = json!(true);
    yard.declare(json!([["replace", frozen]])).await?;
    yard.kubectl("annotate configmap web note=drift").await?;
    yard.failing("FailedApply").await?;
    assert_eq!(yard.proxy.count(Verb::Delete, "configmaps"), 0);
    Ok(())
}

#[tokio::test]
async fn port_that_is_taken_is_tried_again() -> Result<()> {
    let yard = Yard::start().await?;
    yard.kubectl("create service nodeport holder --tcp=80")
        .await?;
    let port = yard.get("service/holder").await?["spec"]["ports"][0]["nodePort"].take();
    let wanted =
        service(json!({ "type": "NodePort", "ports": [{ "port": 80, "nodePort": port }] }));
    yard.declare_failing(json!([wanted]), "FailedCreate")
        .await?;
    yard.kubectl("delete service holder").await?;
    yard.shows("get services -o name", "service/web\n").await
}

#[tokio::test]
async fn address_that_is_taken_is_tried_again() -> Result<()> {
    let yard = Yard::start().await?;
    yard.kubectl("create service clusterip holder --tcp=80")
        .await?;
    let address = yard.get("service/holder").await?["spec"]["clusterIP"].take();
    let wanted = service(json!({ "clusterIP": address, "ports": [{ "port": 80 }] }));
    yard.declare_failing(json!([wanted]), "FailedCreate")
        .await?;
    yard.kubectl("delete service holder").await?;
    yard.shows("get services -o name", "service/web\n").await
}

#[tokio::test]
async fn update_that_admission_calls_invalid_replaces_nothing_and_is_tried_again() -> Result<()> {
    for kind in [
        "ValidatingAdmissionPolicyBinding",
        "ValidatingWebhookConfiguration",
    ] {
        let yard = Yard::start().await?;
        let settings = |value| json!([["replace", config_map("web", json!({ "a": value }))]]);
        yard.declare(settings("1")).await?;
        if kind == "ValidatingAdmissionPolicyBinding" {
            let never = json!({ "expression": "false" });
            yard.add_policy("configmaps", &["UPDATE"], never, "Deny")
                .await?;
        } else {
            let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "resources": ["configmaps"], "operations": ["UPDATE"] });
            let cause = json!({ "reason": "FieldValueInvalid", "field": "data" });
            let status =
                json!({ "code": 422, "reason": "Invalid", "details": { "causes": [cause] } });
            let deny = move |_| std::future::ready(json!({ "allowed": false, "status": status }));
            webhook::serve(&yard, "Validating", json!({ "rules": [rule] }), deny).await?;
        }
        let probe = "annotate configmap web a=b --dry-run=server";
        let is_denied = || async { anyhow::Ok(yard.kubectl(probe).await.is_err()) };
        eventually("updates are denied", is_denied).is(true).await?;

        yard.declare_failing(settings("2"), "FailedApply").await?;
        yard.kubectl(&format!("delete {kind} {}", yard.namespace))
            .await?;
        yard.has_data("web", r#"{"a":"2"}"#).await?;
        assert_eq!(yard.proxy.count(Verb::Delete, "configmaps"), 0);
    }
    Ok(())
}

#[tokio::test]
async fn refusal_of_a_secret_does_not_quote_it() -> Result<()> {
    let yard = Yard::start().await?;
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "web" }, "stringData": { "pin": 123456 } });
    let message = yard
        .declare_failing(json!([secret]), "FailedCreate")
        .await?;
    assert!(
        message.contains("cannot create secret web") && !message.contains("123456"),
        "{message}"
    );
    Ok(())
}
