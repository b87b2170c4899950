//! `PodView` and `MetadataView` are read from protobuf, and must come out as they do from JSON.

use std::sync::{Arc, Mutex};

use anyhow::Result;
use fastrand::Rng;
use http::{Response, header::CONTENT_TYPE};
use k8s_openapi::api::core::v1::Pod;
use kube::{api::Patch, client::Body};
use serde_json::{Value, json};
use tower::util::MapResponseLayer;
use workload_sdk::{Action, Child, Controller, Error, Manager, MetadataView, PodView, View};
use workload_sdk_testkit::eventually;

use crate::support::{self, Cx, Scene, Set, parked_pod, parked_set};

fn pick(rng: &mut Rng, choices: Value) -> Value {
    rng.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn random_pod(rng: &mut Rng, name: &str, owner_uid: &str) -> Value {
    let mut pod = parked_pod(name, pick(rng, json!(["a", "b", ""])).as_str().unwrap());
    let cost = pick(rng, json!(["0", "7", "-2147483648"]));
    let annotations =
        json!([{}, { "note": "é" }, { "controller.kubernetes.io/pod-deletion-cost": cost }]);
    pod["metadata"]["annotations"] = pick(rng, annotations);
    pod["metadata"]["finalizers"] = json!(["example.com/stay"]);
    let owner = json!({
        "apiVersion": "apps.example.com/v1", "kind": "MyReplicaSet", "name": "web", "uid": owner_uid,
        "controller": pick(rng, json!([null, true, false])),
        "blockOwnerDeletion": pick(rng, json!([null, true, false])),
    });
    pod["metadata"]["ownerReferences"] = pick(rng, json!([[], [owner]]));
    pod["spec"]["nodeName"] = pick(rng, json!(["", "", "unattended"]));
    let operator = pick(rng, json!(["In", "NotIn"]));
    let field = json!({ "key": "metadata.name", "operator": operator, "values": ["pinned"] });
    let label = json!({ "key": "zone", "operator": "In", "values": ["a"] });
    let terms = json!([{ "matchExpressions": [label] }, { "matchFields": [field] }]);
    let required =
        json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
    pod["spec"]["affinity"] = pick(rng, json!([null, {}, { "nodeAffinity": required }]));
    let policy = pick(rng, json!([null, "Always"]));
    pod["spec"]["initContainers"] =
        json!([{ "name": "side", "image": "i", "restartPolicy": policy }]);
    pod
}

fn random_status(rng: &mut Rng) -> Value {
    let mut restarted = |name| json!([{ "name": name, "restartCount": rng.i32(0..300) }]);
    let (main, side) = (restarted("main"), restarted("side"));
    let ready = json!({
        "type": "Ready",
        "status": pick(rng, json!(["True", "True", "False", "Unknown"])),
        "lastTransitionTime": pick(rng, json!([null, "1970-01-01T00:00:00Z", "2026-03-04T05:06:07Z"])),
    });
    let other = json!({ "type": "PodScheduled", "status": "True" });
    json!({ "status": {
        "phase": pick(rng, json!(["Pending", "Running", "Unknown", "Succeeded", "Failed"])),
        "podIP": pick(rng, json!([null, "10.0.0.1", "fd00::7"])),
        "conditions": pick(rng, json!([[], [other, ready], [ready]])),
        "containerStatuses": main,
        "initContainerStatuses": side,
    } })
}

fn describe<V>(pod: &Child<V>, content: fn(&V) -> String) -> String {
    // A change that the view does not show wakes nobody, so the version may be an earlier one.
    let it = pod.identity();
    let identity = (
        it.namespace(),
        it.name(),
        it.uid(),
        it.created(),
        it.is_deleting(),
    );
    format!("{:?}", (identity, it.labels(), it.owners(), content(pod)))
}

#[tokio::test]
async fn listed_and_watched_pods_decode_as_their_json_does() -> Result<()> {
    decodes_as_json_does::<PodView>(|pod| format!("{pod:?}")).await
}

#[tokio::test]
async fn listed_and_watched_metadata_decodes_as_its_json_does() -> Result<()> {
    let content = |pod: &MetadataView<Pod>| format!("{:?}", (pod.annotations(), pod.generation()));
    decodes_as_json_does(content).await
}

async fn decodes_as_json_does<V: View<Resource = Pod>>(content: fn(&V) -> String) -> Result<()> {
    let (scene, mut rng) = (
        Scene::new("protobuf").await?,
        Rng::with_seed(support::seed()?),
    );
    let owner = scene.create_set(parked_set("web", 0)).await?.metadata.uid;
    let (seen, formats) = (
        Arc::new(Mutex::new(Vec::new())),
        Arc::new(Mutex::new(Vec::new())),
    );
    let mut running = None;
    for round in ["listed", "watched"] {
        for number in 0..support::cases(40)? {
            let name = format!("{round}-{number}");
            let pod = random_pod(&mut rng, &name, owner.as_deref().unwrap_or_default());
            scene.create_pod(pod).await?;
            let status = Patch::Merge(random_status(&mut rng));
            (scene.pods.patch_status(&name, &Default::default(), &status)).await?;
            if rng.u8(..4) == 0 {
                scene.pods.delete(&name, &Default::default()).await?;
            }
        }
        running.get_or_insert_with(|| {
            let (seen, formats) = (seen.clone(), formats.clone());
            let controller = Controller::new(move |_: Set, cx: Cx| {
                let pods = cx.list::<V>().unwrap_or_default();
                *seen.lock().unwrap() = pods.iter().map(|it| describe(it, content)).collect();
                async { Ok::<_, Error>(Action::await_change()) }
            });
            let note_format = MapResponseLayer::new(move |reply: Response<Body>| {
                (formats.lock().unwrap()).extend(reply.headers().get(CONTENT_TYPE).cloned());
                reply
            });
            let manager = Manager::new("protobuf").layer(note_format);
            scene.run(manager.controller(controller.watches::<V>(|_, _| true)))
        });
        let pods = scene.pods.list(&Default::default()).await?;
        let from_json = pods
            .iter()
            .map(|pod| Ok(describe(&Child::from_resource(pod)?, content)));
        let from_json = from_json.collect::<Result<Vec<_>>>()?;
        let differences = || async {
            let seen = seen.lock().unwrap();
            anyhow::Ok(Vec::from_iter(
                from_json.iter().filter(|it| !seen.contains(it)),
            ))
        };
        eventually(round, differences)
            .satisfies(Vec::is_empty)
            .await?;
    }
    let formats = formats.lock().unwrap();
    for suffix in ["", ";stream=watch"] {
        let wanted = format!("application/vnd.kubernetes.protobuf{suffix}");
        assert!(formats.iter().any(|it| *it == wanted), "{formats:?}");
    }
    Ok(())
}
