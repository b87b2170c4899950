//! Validating and mutating functions, as the real API server calls them.

use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, Resource, ResourceExt, api::ObjectMeta};
use myreplicaset::MyReplicaSet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tracing_subscriber::fmt::format::FmtSpan;
use workload_sdk::{
    Error, Manager,
    webhook::{Operation, Review, Webhook},
};
use workload_sdk_testkit::eventually;

use super::{https, laptop::assert_refused};
use crate::support::{Scene, parked_pod, parked_set};

const VALIDATE_MAP: &str = "/validate--v1-configmap";

fn map(name: &str, data: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name }, "data": data })
}

/// Each key of the data is an order.
async fn obey(map: ConfigMap, review: Review<ConfigMap>) -> Result<(), Error> {
    for (order, text) in map.data.iter().flatten() {
        match &**order {
            "refuse" | "refuse-too" => review.refuse(format!("data[{order}]"), text),
            "warn" => review.warn(text),
            "tell" => {
                let old = review.old().map(|old| json!(old.data));
                review.refuse(
                    "data",
                    format!(
                        "{:?} by {} of {old:?}, dry {}",
                        review.operation(),
                        json!(review.user().username),
                        review.is_dry_run()
                    ),
                );
            }
            "panic" => panic!("on request"),
            "hang" => std::future::pending().await,
            "write" => drop(
                Api::namespaced(review.client(), &map.namespace().unwrap_or_default())
                    .create(&Default::default(), &map)
                    .await?,
            ),
            _ => {}
        }
    }
    Ok(())
}

async fn obeying(name: &str, webhook: Webhook) -> Result<(Scene, super::laptop::Laptop)> {
    let scene = Scene::new(name).await?;
    let laptop = scene
        .serve(
            Manager::new("maps").webhook(webhook.fails_open(false)),
            VALIDATE_MAP,
            &map("probe", json!({})),
        )
        .await?;
    Ok((scene, laptop))
}

#[tokio::test]
async fn refusal_names_each_field_and_a_warning_reaches_the_user() -> Result<()> {
    let (scene, laptop) = obeying("refusals", Webhook::validating(obey)).await?;
    let maps = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    let bad = serde_json::from_value(map(
        "a",
        json!({ "refuse": "is bad", "refuse-too": "is worse" }),
    ))?;
    let Err(kube::Error::Api(status)) = maps.create(&Default::default(), &bad).await else {
        panic!("it was not refused")
    };
    assert_eq!((status.code, &*status.reason), (422, "Invalid"));
    let fields = status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .map(|cause| &*cause.field);
    assert_eq!(Vec::from_iter(fields), ["data[refuse]", "data[refuse-too]"]);
    assert_refused(
        scene
            .send("create", &map("a", json!({ "refuse": "is bad" })))
            .await,
        r#"ConfigMap "a" is invalid: data[refuse]: is bad"#,
    );
    assert_refused(
        scene
            .send(
                "create --warnings-as-errors",
                &map("a", json!({ "warn": "mind\nthis" })),
            )
            .await,
        "Warning: mind this",
    );

    let tell = map("a", json!({ "tell": "" }));
    assert_refused(
        scene
            .send(
                "replace --dry-run=server --as=alice --as-group=system:masters",
                &tell,
            )
            .await,
        r#"Update by "alice" of Some(Object {"warn": String("mind\nthis")}), dry true"#,
    );

    laptop.running.stop().await?;
    assert!(
        !scene
            .kubectl("get validatingwebhookconfigurations -o name")
            .await?
            .contains(&scene.namespace)
    );
    eventually("nothing is asked", || scene.send("replace", &tell))
        .satisfies(|_| true)
        .await?;
    Ok(())
}

#[tokio::test]
async fn generated_roles_let_a_manager_with_a_url_register_and_unregister() -> Result<()> {
    let scene = Scene::new("url-roles").await?;
    let manager = Manager::new("url-roles").webhook(Webhook::validating(obey));
    let options = scene
        .options()
        .webhook_url(super::laptop::URL)
        .leader_elect(false);
    let running = scene.run_with_roles(manager, options).await?;
    let bad = map("a", json!({ "refuse": "is bad" }));
    let answer = || async {
        anyhow::Ok(format!(
            "{:?}",
            scene.send("create --dry-run=server", &bad).await
        ))
    };
    eventually("the map is refused", answer)
        .satisfies(|answer| answer.contains("is bad"))
        .await?;
    running.stop().await?;
    let left = scene
        .kubectl("get validatingwebhookconfigurations -o name")
        .await?;
    assert!(!left.contains("/url-roles"), "{left}");
    Ok(())
}

#[tokio::test]
async fn panic_hang_or_blocked_thread_refuses_only_its_own_request() -> Result<()> {
    let (_never, blocked) = mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    let check = move |map: ConfigMap, review| {
        if map.name_any() == "blocks" {
            drop(blocked.lock().map(|blocked| blocked.recv()));
        }
        obey(map, review)
    };
    let (scene, laptop) = obeying("troubles", Webhook::validating(check)).await?;
    let create = async |name: &str, order: &str| {
        scene.send("create", &map(name, json!({ order: "" }))).await
    };
    let meanwhile = async {
        let in_flight = || async {
            let families = laptop.running.registry.gather();
            let family = families
                .iter()
                .find(|family| family.name() == "controller_runtime_webhook_requests_in_flight");
            anyhow::Ok(family.map(|family| family.get_metric()[0].get_gauge().get_value()))
        };
        eventually("both are under way", in_flight)
            .is(Some(2.0))
            .await?;
        assert_refused(create("a", "panic").await, "the function has panicked");
        create("fine", "nothing").await
    };
    let (hung, blocked, fine) = tokio::join!(
        create("hangs", "hang"),
        create("blocks", "nothing"),
        meanwhile
    );
    assert_refused(hung, "has not answered within 8s");
    assert_refused(blocked, "failed calling webhook");
    fine?;
    assert_refused(create("a", "write").await, "a webhook must not write");
    assert_eq!(
        laptop
            .running
            .counter("controller_runtime_webhook_panics_total", &[]),
        1
    );

    let too_large = format!(
        "POST {VALIDATE_MAP} HTTP/1.1\r\nContent-Length: {}",
        (7 << 20) + 1
    );
    assert_eq!(https::status(laptop.address, &too_large).await?, 413);
    assert_eq!(
        https::status(laptop.address, &format!("POST {VALIDATE_MAP} HTTP/1.1")).await?,
        400
    );
    assert_eq!(
        https::status(laptop.address, "POST /other HTTP/1.1").await?,
        404
    );
    assert_eq!(
        laptop.running.counter(
            "controller_runtime_webhook_requests_total",
            &[("code", "413")]
        ),
        1
    );
    Ok(())
}

#[tokio::test]
async fn request_has_a_span_that_names_its_webhook() -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let subscriber = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_span_events(FmtSpan::NEW)
        .with_writer(log.reopen()?);
    let _on_this_thread = tracing::subscriber::set_default(subscriber.finish());
    let (scene, _laptop) = obeying("span", Webhook::validating(obey)).await?;
    let logged = || async {
        // A test on another thread, which has no subscriber, may have been the first to reach the span.
        tracing::callsite::rebuild_interest_cache();
        scene
            .send("create --dry-run=server", &map("a", json!({})))
            .await?;
        anyhow::Ok(std::fs::read_to_string(log.path())?)
    };
    let span = format!(r#"webhook{{otel.kind="server" webhook="{VALIDATE_MAP}"}}"#);
    eventually("the span", logged)
        .satisfies(|log| log.contains(&span))
        .await?;
    Ok(())
}

#[tokio::test]
async fn object_that_a_new_rule_refuses_can_still_lose_its_finalizer() -> Result<()> {
    let scene = Scene::new("finalizer").await?;
    let mut old = map("old", json!({ "refuse": "is bad" }));
    old["metadata"]["finalizers"] = json!(["example.com/hold"]);
    scene.send("create", &old).await?;
    let _laptop = scene
        .serve(
            Manager::new("maps").webhook(Webhook::validating(obey)),
            VALIDATE_MAP,
            &map("probe", json!({})),
        )
        .await?;
    assert_refused(scene.kubectl("label configmap old a=b").await, "is bad");
    scene.kubectl("delete configmap old --wait=false").await?;
    scene
        .kubectl(r#"patch configmap old --type=merge -p {"metadata":{"finalizers":null}}"#)
        .await?;
    assert_refused(scene.read("configmap old").await, "not found");
    Ok(())
}

#[tokio::test]
async fn only_the_selected_objects_and_operations_are_asked_about() -> Result<()> {
    let scene = Scene::new("selected").await?;
    let guard = Webhook::validating(obey)
        .on([Operation::Delete])
        .selecting("guarded");
    let manager = Manager::new("maps")
        .webhook(guard)
        .webhook(Webhook::validating(async |_: ConfigMap, _| {
            Ok::<_, Error>(())
        }));
    let _laptop = scene
        .serve(
            manager,
            "/validate--v1-configmap-2",
            &map("probe", json!({})),
        )
        .await?;
    for name in ["a", "b"] {
        scene
            .send("create", &map(name, json!({ "refuse": "is needed" })))
            .await?;
    }
    scene.kubectl("label configmap a guarded=yes").await?;
    assert_refused(scene.kubectl("delete configmap a").await, "is needed");
    scene.kubectl("delete configmap b").await.map(drop)
}

/// A Pod as a program knows it that is far behind the cluster.
#[derive(Clone, Serialize, Deserialize, Resource)]
#[resource(inherit = Pod)]
struct EarlyPod {
    metadata: ObjectMeta,
    spec: EarlySpec,
}

#[derive(Clone, Serialize, Deserialize)]
struct EarlySpec {
    containers: Vec<EarlyContainer>,
}

#[derive(Clone, Serialize, Deserialize)]
struct EarlyContainer {
    name: String,
    image: String,
}

#[tokio::test]
async fn change_keeps_the_fields_that_the_type_does_not_know() -> Result<()> {
    let add_proxy = async |mut pod: EarlyPod, _| {
        pod.spec.containers[0].image.insert_str(0, "mirror/");
        pod.spec.containers.insert(
            0,
            EarlyContainer {
                name: "proxy".into(),
                image: "proxy".into(),
            },
        );
        Ok::<_, Error>(pod)
    };
    let (scene, mut pod) = (Scene::new("unknown-fields").await?, parked_pod("a", "a"));
    pod["spec"]["containers"] = json!([{ "name": "main", "image": "a", "args": ["kept"] }]);
    let _laptop = scene
        .serve(
            Manager::new("pods").webhook(Webhook::mutating(add_proxy)),
            "/mutate--v1-pod",
            &pod,
        )
        .await?;
    let spec = scene.send("create", &pod).await?["spec"].take();
    assert_eq!(spec["schedulerName"], "nobody");
    let containers = spec["containers"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|container| json!([container["image"], container["args"]]));
    assert_eq!(
        Value::from_iter(containers),
        json!([["proxy", null], ["mirror/a", ["kept"]]])
    );
    // The function would add a second proxy to an update, which no Pod can take.
    scene.kubectl("label pod a more=yes").await.map(drop)
}

#[tokio::test]
async fn new_default_changes_no_template_that_the_user_has_left_alone() -> Result<()> {
    let default = Arc::new(Mutex::new("first"));
    let read = default.clone();
    let fill_in = move |mut set: MyReplicaSet, _| {
        // A field beside the template can be a part of the revision too.
        if *read.lock().unwrap() == "second" {
            set.spec.scale_down_policy =
                serde_json::from_value(json!({ "deleteFirst": ["a"] })).unwrap();
        }
        let pod = set.spec.template.spec.get_or_insert_default();
        pod.hostname = Some((*read.lock().unwrap()).into());
        pod.subdomain = set
            .metadata
            .labels
            .as_ref()
            .and_then(|labels| labels.get("subdomain"))
            .cloned();
        std::future::ready(Ok::<_, Error>(set))
    };
    let (scene, set) = (Scene::new("defaults").await?, parked_set("web", 0));
    let _laptop = scene
        .serve(
            Manager::new("sets").webhook(Webhook::mutating(fill_in)),
            "/mutate-apps-example-com-v1-myreplicaset",
            &set,
        )
        .await?;
    scene.send("create", &set).await?;
    *default.lock().unwrap() = "second";
    let after = async |patch| {
        let spec = scene.patch_set("web", patch).await?.spec;
        let pod = spec.template.spec.unwrap_or_default();
        anyhow::Ok(json!([
            pod.hostname,
            pod.subdomain,
            !spec.scale_down_policy.is_empty()
        ]))
    };
    assert_eq!(
        after(json!({ "spec": { "replicas": 1 } })).await?,
        json!(["first", null, false])
    );
    assert_eq!(
        after(json!({ "metadata": { "labels": { "subdomain": "a" } } })).await?,
        json!(["second", "a", false])
    );
    assert_eq!(
        after(json!({ "spec": { "template": { "spec": { "hostname": "mine" } } } })).await?,
        json!(["second", "a", true])
    );
    Ok(())
}
