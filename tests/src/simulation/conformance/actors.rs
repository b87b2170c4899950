//! The simulation's actors beside the real garbage collector, scheduler, namespace controller and
//! disruption controller. After each change, the real cluster must come to the state in which the
//! simulation settles.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};
use workload_sdk::Manager;
use workload_sdk_testkit::{
    Cluster, PodBehavior, SharedCluster, eventually, simulation::Simulation,
};

use super::{
    WIDGET_CRD,
    kinds::{NAMESPACE, named},
    pair::{Call, Pair, Side},
};

static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(serde_saphyr::from_str(&cluster_scoped_widget()).unwrap())
        .controllers(["garbagecollector", "namespace", "disruption"])
});

const HOLD: &str = "example.com/hold";
const BUDGET: &str = "PodDisruptionBudget";

fn cluster_scoped_widget() -> String {
    WIDGET_CRD.replace("scope: Namespaced", "scope: Cluster")
}

async fn start() -> Result<Pair> {
    Pair::new(CLUSTER.get().await?).await
}

/// Sends a request to both sides. Their actors may be at different points, so only the status codes
/// are compared.
async fn send(pair: &mut Pair, kind: &str, method: Method, rest: &str, body: Value) -> Result<u16> {
    let call = Call::new(method, rest, body);
    let (real, answer) = pair.send_to(Side::Real, named(kind), &call).await?;
    let (simulated, _) = pair.send_to(Side::Simulated, named(kind), &call).await?;
    assert_eq!(real, simulated, "{call:?}: {answer}");
    Ok(real)
}

/// Creates an object with these changes to its sample, and returns a reference to it.
async fn create(pair: &mut Pair, kind: &str, name: &str, changes: Value) -> Result<Value> {
    let mut object = named(kind).sample(name);
    json_patch::merge(&mut object, &changes);
    let created = pair.create(named(kind), object.clone()).await?;
    Ok(json!({
        "apiVersion": object["apiVersion"], "kind": kind, "name": name,
        "uid": created["metadata"]["uid"], "blockOwnerDeletion": true,
    }))
}

/// Waits until both sides have the same objects of this kind, and returns them by name.
async fn agree(pair: &mut Pair, kind: &str) -> Result<Value> {
    pair.run.settle()?;
    let (kind, list) = (named(kind), Call::new(Method::GET, "", Value::Null));
    let settled = summary(&pair.send_to(Side::Simulated, kind, &list).await?.1);
    let real = || async { anyhow::Ok(summary(&pair.ask_real(kind, &list).await?.1)) };
    eventually("the real cluster agrees", real)
        .is(settled.clone())
        .await?;
    Ok(settled)
}

fn summary(list: &Value) -> Value {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let summarise = |object: Value| {
        let (metadata, status) = (&object["metadata"], &object["status"]);
        let owners = items(&metadata["ownerReferences"]);
        let conditions = items(&status["conditions"]);
        let holds = |name| {
            conditions
                .iter()
                .find(|it| it["type"] == name)
                .map(|it| it["status"] == "True")
        };
        let verdict = conditions
            .iter()
            .find(|it| it["type"] == "DisruptionAllowed");
        let counts = [
            "expectedPods",
            "desiredHealthy",
            "currentHealthy",
            "disruptionsAllowed",
        ];
        let summary = json!({
            "owners": owners.iter().map(|it| &it["name"]).collect::<Vec<_>>(),
            "finalizers": metadata["finalizers"],
            "deleting": metadata["deletionTimestamp"].is_string(),
            "phase": status["phase"],
            "ready": holds("Ready") == Some(true),
            "scheduled": holds("PodScheduled"),
            "node": metadata["labels"]["pinned"].is_string().then_some(&object["spec"]["nodeName"]),
            "budget": counts.map(|name| &status[name]),
            "verdict": verdict.map(|it| [&it["reason"], &status["observedGeneration"]]),
        });
        (metadata["name"].as_str().unwrap().to_owned(), summary)
    };
    Value::Object(items(&list["items"]).into_iter().map(summarise).collect())
}

fn names(objects: &Value) -> Vec<&str> {
    objects
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}

#[tokio::test]
async fn garbage_collector_follows_each_propagation_policy() -> Result<()> {
    const MAP: &str = "ConfigMap";
    for (policy, while_held, at_the_end) in [
        (
            "Background",
            &["held", "other", "shared"][..],
            &["other", "shared"][..],
        ),
        (
            "Foreground",
            &["child", "held", "other", "owner", "shared"],
            &["other", "shared"],
        ),
        (
            "Orphan",
            &["child", "held", "other", "shared"],
            &["child", "held", "other", "shared"],
        ),
    ] {
        let pair = &mut start().await?;
        let owned = |by: &[&Value]| json!({ "metadata": { "ownerReferences": by } });
        let owner = create(pair, MAP, "owner", json!({})).await?;
        let other = create(pair, MAP, "other", json!({})).await?;
        let child = create(pair, MAP, "child", owned(&[&owner])).await?;
        create(pair, MAP, "shared", owned(&[&owner, &other])).await?;
        let mut held = owned(&[&child]);
        held["metadata"]["finalizers"] = json!([HOLD]);
        create(pair, MAP, "held", held).await?;

        send(
            pair,
            MAP,
            Method::DELETE,
            "/owner",
            json!({ "propagationPolicy": policy }),
        )
        .await?;
        assert_eq!(names(&agree(pair, MAP).await?), while_held, "{policy}");
        send(
            pair,
            MAP,
            Method::PATCH,
            "/held",
            json!({ "metadata": { "finalizers": null } }),
        )
        .await?;
        assert_eq!(names(&agree(pair, MAP).await?), at_the_end, "{policy}");
    }
    Ok(())
}

#[tokio::test]
async fn pods_are_scheduled_run_and_deleted_as_their_behavior_says() -> Result<()> {
    let pair = &mut start().await?;
    for behavior in [
        "ready",
        "unready",
        "pending",
        "failed",
        "succeeded",
        "manual",
    ] {
        let labels = json!({ PodBehavior::KEY: behavior });
        create(
            pair,
            "Pod",
            behavior,
            json!({ "metadata": { "labels": labels } }),
        )
        .await?;
    }
    let field = json!({ "key": "metadata.name", "operator": "In", "values": ["node-3"] });
    let terms = json!({ "nodeSelectorTerms": [{ "matchFields": [field] }] });
    let affinity =
        json!({ "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": terms } });
    for (name, spec) in [
        ("affine", json!({ "affinity": affinity })),
        (
            "selective",
            json!({ "nodeSelector": { "kubernetes.io/hostname": "node-2" } }),
        ),
        (
            "unfit",
            json!({ "nodeSelector": { "kubernetes.io/hostname": "none" } }),
        ),
    ] {
        let changes = json!({ "metadata": { "labels": { "pinned": "yes" } }, "spec": spec });
        create(pair, "Pod", name, changes).await?;
    }
    let pods = agree(pair, "Pod").await?;
    assert_eq!(pods["affine"]["node"], "node-3");
    assert_eq!(pods["unfit"]["scheduled"], false);

    for name in names(&pods) {
        send(
            pair,
            "Pod",
            Method::DELETE,
            &format!("/{name}"),
            Value::Null,
        )
        .await?;
    }
    assert_eq!(names(&agree(pair, "Pod").await?), ["manual"]);
    Ok(())
}

#[tokio::test]
async fn budget_allows_evictions_until_it_is_spent() -> Result<()> {
    for (spec, allowed) in [
        (json!({ "minAvailable": 3 }), 1),
        (json!({ "minAvailable": "30%" }), 2),
        (json!({ "minAvailable": null, "maxUnavailable": 2 }), 1),
    ] {
        let pair = &mut start().await?;
        let mut owner = create(
            pair,
            "ReplicaSet",
            "web",
            json!({ "spec": { "replicas": 5 } }),
        )
        .await?;
        owner["controller"] = json!(true);
        for name in ["a", "b", "c", "d"] {
            create(
                pair,
                "Pod",
                name,
                json!({ "metadata": { "ownerReferences": [owner] } }),
            )
            .await?;
        }
        create(pair, BUDGET, "web", json!({ "spec": spec })).await?;
        for (evicted, name) in ["a", "b", "c"].into_iter().enumerate() {
            agree(pair, "Pod").await?;
            agree(pair, BUDGET).await?;
            let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name } });
            let code = send(
                pair,
                "Pod",
                Method::POST,
                &format!("/{name}/eviction"),
                eviction,
            )
            .await?;
            assert_eq!(code, if evicted < allowed { 201 } else { 429 }, "{spec}");
        }
    }
    Ok(())
}

/// Gives each side an owner of this kind, and one Pod that it controls.
async fn create_pod_under(pair: &mut Pair, kind: &str, replicas: i32) -> Result<()> {
    let name = pair.namespace.clone();
    let mut owner = named(kind).sample(&name);
    if named(kind).has_scale() {
        owner["spec"]["replicas"] = json!(replicas);
    }
    if kind != "Widget" {
        owner["metadata"]["namespace"] = json!(name);
    }
    let create = "create -f - -o jsonpath={.metadata.uid}".split(' ');
    let create = CLUSTER.get().await?.kubectl(create);
    let real = create.stdin(owner.to_string()).await?;
    let simulated = pair.run.world().create(&owner)?;
    for (side, uid) in [(Side::Real, &*real), (Side::Simulated, simulated.uid())] {
        let mut pod = named("Pod").sample("a");
        pod["metadata"]["ownerReferences"] = json!([{
            "apiVersion": owner["apiVersion"], "kind": kind, "name": name, "uid": uid,
            "controller": true,
        }]);
        let call = Call::new(Method::POST, "", pod);
        assert_eq!(pair.send_to(side, named("Pod"), &call).await?.0, 201);
    }
    agree(pair, "Pod").await.map(drop)
}

#[tokio::test]
async fn budget_that_needs_the_owners_replicas_allows_nothing_without_them() -> Result<()> {
    let simulation = Simulation::new(|| Manager::new("idle")).apply(cluster_scoped_widget());
    let limits = [
        (json!({ "minAvailable": null, "maxUnavailable": 1 }), 429),
        (json!({ "minAvailable": "0%" }), 429),
        (json!({ "minAvailable": 0 }), 201),
    ];
    // They are cluster-scoped, without a scale subresource, and scaled to zero.
    for (kind, replicas) in [("Widget", 1), ("DaemonSet", 1), ("ReplicaSet", 0)] {
        for (index, (spec, expected)) in limits.iter().enumerate() {
            let pair = &mut start().await?;
            pair.run = simulation.start()?;
            pair.run.world().create(NAMESPACE.sample(&pair.namespace))?;
            // A budget that is older than the Pod has been counted once, and keeps those counts.
            if index == 0 {
                create(pair, BUDGET, "web", json!({ "spec": spec })).await?;
                agree(pair, BUDGET).await?;
                create_pod_under(pair, kind, replicas).await?;
            } else {
                create_pod_under(pair, kind, replicas).await?;
                create(pair, BUDGET, "web", json!({ "spec": spec })).await?;
            }
            agree(pair, BUDGET).await?;

            let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": "a" } });
            let call = Call::new(Method::POST, "/a/eviction", eviction);
            let mut causes = Vec::new();
            for side in [Side::Real, Side::Simulated] {
                let (code, answer) = pair.send_to(side, named("Pod"), &call).await?;
                assert_eq!(code, *expected, "{kind} {spec}: {answer}");
                let cause = answer["details"]["causes"][0]["message"].as_str();
                causes.push(cause.unwrap_or_default().to_owned());
            }
            // The SDK tells a broken budget from a spent one by these words.
            assert!(causes[1].ends_with(&causes[0]), "{causes:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn namespace_goes_once_its_contents_have() -> Result<()> {
    let pair = &mut start().await?;
    create(pair, "ConfigMap", "plain", json!({})).await?;
    create(
        pair,
        "ConfigMap",
        "held",
        json!({ "metadata": { "finalizers": [HOLD] } }),
    )
    .await?;
    let (delete, get) = (
        Method::DELETE,
        Call::new(Method::GET, "/#namespace", Value::Null),
    );
    pair.send(&NAMESPACE, Call::new(delete, "/#namespace", Value::Null))
        .await?;
    assert_eq!(names(&agree(pair, "ConfigMap").await?), ["held"]);
    assert_eq!(
        pair.send_to(Side::Simulated, &NAMESPACE, &get).await?.0,
        200
    );

    let release = json!({ "metadata": { "finalizers": null } });
    send(pair, "ConfigMap", Method::PATCH, "/held", release).await?;
    pair.run.settle()?;
    assert_eq!(
        pair.send_to(Side::Simulated, &NAMESPACE, &get).await?.0,
        404
    );
    pair.await_real_code(&NAMESPACE, &get, 404).await
}
