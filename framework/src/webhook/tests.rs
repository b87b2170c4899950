//! Reviews as an API server sends them, and as nobody should.

use http::{Response, StatusCode};
use k8s_openapi::api::core::v1::Pod;
use kube::{Client, CustomResource, ResourceExt, client::Body};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Conversion, Panicked, Review, Webhook, Webhooks, cause_of_stand_in};
use crate::Error;

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Pool",
    root = "Old",
    namespaced
)]
struct OldSpec {
    size: u8,
    legacy: Option<String>,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v2",
    kind = "Pool",
    root = "Next",
    namespaced
)]
struct NextSpec {
    replicas: u32,
    zone: Option<String>,
}

impl From<Old> for Next {
    fn from(old: Old) -> Self {
        Self::new(
            "",
            NextSpec {
                replicas: old.spec.size.into(),
                zone: None,
            },
        )
    }
}

impl From<Next> for Old {
    fn from(new: Next) -> Self {
        Self::new(
            "",
            OldSpec {
                size: new.spec.replicas.min(255) as u8,
                legacy: None,
            },
        )
    }
}

async fn label(mut pod: Pod, _: Review<Pod>) -> Result<Pod, Error> {
    pod.labels_mut().insert("seen".into(), "yes".into());
    Ok(pod)
}

async fn post(path: &str, body: &[u8]) -> Response<String> {
    let mut webhooks = Webhooks::default();
    webhooks.add(Webhook::mutating(label));
    webhooks.add_conversion(Conversion::between::<Old, Next>());
    let nowhere = tower::service_fn(|_| std::future::pending::<Result<Response<Body>, Error>>());
    webhooks
        .answer(path, body, Client::new(nowhere, "default"))
        .await
}

fn pool(version: &str, spec: Value) -> Value {
    json!({ "apiVersion": format!("example.com/{version}"), "kind": "Pool", "metadata": { "name": "a", "labels": { "a": "b" } }, "spec": spec })
}

fn conversion(objects: Value, version: &str) -> Value {
    let request = json!({ "uid": "1", "desiredAPIVersion": format!("example.com/{version}"), "objects": objects });
    json!({ "apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview", "request": request })
}

fn admission(object: Value) -> Value {
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1", "operation": "UPDATE", "userInfo": { "username": "a" },
        "kind": { "group": "", "version": "v1", "kind": "Pod" }, "resource": { "group": "", "version": "v1", "resource": "pods" },
        "object": object, "oldObject": { "metadata": { "name": "a" }, "spec": { "containers": [{ "name": "a" }] } },
    } })
}

async fn convert(object: Value, version: &str) -> Value {
    let answer = post(
        "/convert",
        conversion(json!([object]), version).to_string().as_bytes(),
    )
    .await;
    serde_json::from_str::<Value>(answer.body()).unwrap()["response"]["convertedObjects"][0].clone()
}

#[tokio::test]
async fn an_edit_in_another_version_loses_only_what_it_replaces() {
    let stored = pool(
        "v2",
        json!({ "replicas": 300, "zone": "east", "unknown": [1] }),
    );
    let mut old = convert(stored.clone(), "v1").await;
    assert_eq!(convert(old.clone(), "v2").await["spec"], stored["spec"]);

    old["spec"] = json!({ "size": 3, "legacy": "yes" });
    let edited = convert(old, "v2").await;
    assert_eq!(
        edited["spec"],
        json!({ "replicas": 3, "zone": "east", "unknown": [1] })
    );
    assert_eq!(edited["metadata"]["labels"], stored["metadata"]["labels"]);
    assert_eq!(
        convert(edited, "v1").await["spec"],
        json!({ "size": 3, "legacy": "yes" })
    );
}

#[tokio::test]
async fn a_version_of_a_later_release_fails_the_review_and_gets_no_stand_in() {
    assert!(
        convert(pool("v2", json!({ "replicas": 1 })), "v3")
            .await
            .is_null()
    );
}

#[tokio::test]
async fn a_stand_in_gives_its_original_back() {
    let broken = pool("v1", json!({ "size": -1 }));
    let stand_in = convert(broken.clone(), "v2").await;
    assert!(cause_of_stand_in(&stand_in).unwrap().contains("spec.size"));
    assert_eq!(convert(stand_in, "v1").await["spec"], broken["spec"]);
}

#[tokio::test]
async fn an_object_that_is_too_large_or_too_deep_fails_no_other() {
    let large = pool("v2", json!({ "replicas": 1, "zone": "x".repeat(300_000) }));
    let objects = json!([
        large,
        pool("v2", json!("DEEP")),
        pool("v2", json!({ "replicas": 2 }))
    ]);
    let body = conversion(objects, "v1")
        .to_string()
        .replace("\"DEEP\"", &("[".repeat(500) + &"]".repeat(500)));
    let answer = post("/convert", body.as_bytes()).await.into_body();
    assert!(answer.len() < 2000);
    let converted =
        &serde_json::from_str::<Value>(&answer).unwrap()["response"]["convertedObjects"];
    assert!(
        cause_of_stand_in(&converted[0]).is_some() && cause_of_stand_in(&converted[1]).is_some()
    );
    assert_eq!(converted[2]["spec"]["size"], 2);
}

/// Replaces or removes one value somewhere inside.
fn damage(value: &mut Value, rng: &mut fastrand::Rng) {
    let odd = [
        json!(null),
        json!(-1),
        json!(1e300),
        json!(""),
        json!("{"),
        json!([]),
        json!([[null]]),
        json!({}),
        json!({ "a": { "b": 1 } }),
        json!(true),
    ];
    let is_the_place = rng.u8(..5) == 0;
    match value {
        Value::Object(fields) if !fields.is_empty() && !is_the_place => {
            let key = rng.choice(Vec::from_iter(fields.keys().cloned())).unwrap();
            if rng.u8(..8) == 0 {
                drop(fields.remove(&key))
            } else {
                damage(&mut fields[&key], rng)
            }
        }
        Value::Array(elements) if !elements.is_empty() && !is_the_place => {
            damage(rng.choice(elements.iter_mut()).unwrap(), rng)
        }
        Value::String(text) if text.starts_with("{\"") && !is_the_place => {
            let mut inner = serde_json::from_str(text).unwrap();
            damage(&mut inner, rng);
            *text = inner.to_string();
        }
        _ => *value = rng.choice(odd).unwrap(),
    }
}

#[tokio::test]
async fn malformed_reviews_never_panic() {
    let with_leftovers =
        convert(pool("v2", json!({ "replicas": 300, "zone": "east" })), "v1").await;
    let stand_in = convert(pool("v1", json!({ "size": -1 })), "v2").await;
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "labels": { "a": "b" } }, "spec": { "containers": [{ "name": "a" }] } });
    let reviews = [
        ("/convert", conversion(json!([with_leftovers]), "v2")),
        ("/convert", conversion(json!([stand_in]), "v1")),
        ("/mutate--v1-pod", admission(pod)),
        ("/validate-convertible", admission(with_leftovers)),
        ("/validate-convertible", admission(stand_in)),
    ];
    let mut answered = 0;
    for seed in 0..10_000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (path, mut review) = rng.choice(&reviews).cloned().unwrap();
        for _ in 0..rng.u8(1..4) {
            let place = rng.choice([
                "",
                "/request/object",
                "/request/objects/0",
                "/request/objects/0/metadata/annotations",
                "/request/object/metadata/annotations",
            ]);
            if let Some(part) = review.pointer_mut(place.unwrap()) {
                damage(part, &mut rng);
            }
        }
        let mut body = review.to_string().into_bytes();
        match (rng.u8(..10), rng.usize(..body.len())) {
            (0, at) => body.truncate(at),
            (1, at) => body[at] = rng.u8(..),
            _ => {}
        }
        let response = post(path, &body).await;
        assert!(
            response.extensions().get::<Panicked>().is_none(),
            "seed {seed}"
        );
        assert!(
            [StatusCode::OK, StatusCode::BAD_REQUEST].contains(&response.status()),
            "seed {seed}"
        );
        answered += usize::from(response.status() == StatusCode::OK);
    }
    assert!(answered > 1000, "only {answered} have reached a function");
}
