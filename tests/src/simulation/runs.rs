//! Runs without faults, which a test directs.

use std::time::Duration;

use anyhow::Result;
use kube::api::DeleteParams;
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::{Manager, Options};
use workload_sdk_testkit::simulation::{Run, Simulation, Write};

use crate::support::{pod, set};

fn idle() -> Simulation {
    Simulation::new(|| Manager::new("idle"))
}

fn pod_writes(run: &mut Run) -> Vec<String> {
    let writes = run
        .world()
        .writes()
        .iter()
        .filter(|it| it.resource() == "pods");
    writes.map(Write::verb).map(str::to_owned).collect()
}

#[test]
fn pod_on_a_cordoned_node_goes_first() -> Result<()> {
    let mut web = set("web", 6);
    web["spec"]["scaleDownPolicy"] = json!({ "rules": [{ "type": "CordonedFirst" }] });
    let mut run = Simulation::new(myreplicaset::manager)
        .apply(web.to_string())
        .start()?;
    let nodes_of_pods = |run: &mut Run| -> Vec<String> {
        let pods = run.world().pods();
        let nodes = pods
            .iter()
            .filter_map(|pod| pod["spec"]["nodeName"].as_str());
        nodes.map(str::to_owned).collect()
    };
    run.settle()?;
    let mut expected = nodes_of_pods(&mut run);
    let cordoned = expected[0].clone();
    expected.retain(|node| *node != cordoned);
    assert!(!expected.is_empty());

    let cordon = json!({ "spec": { "unschedulable": true } });
    run.world().patch("Node", &cordoned, cordon)?;
    let scale_down = json!({ "spec": { "replicas": expected.len() } });
    run.world().patch("MyReplicaSet", "web", scale_down)?;
    run.settle()?;
    assert_eq!(nodes_of_pods(&mut run), expected);
    Ok(())
}

#[tokio::test]
async fn reconciler_is_unit_tested_from_within_another_runtime() -> Result<()> {
    let mut web = set("web", 2);
    web["spec"]["minReadySeconds"] = json!(3600);
    let mut run = Simulation::new(myreplicaset::manager)
        .options(Options::default().leader_elect(true))
        .apply(web.to_string())
        .apply(pod("bare", "web").to_string())
        .start()?;
    let counts = |run: &mut Run| {
        let set: MyReplicaSet = run.world().get("MyReplicaSet", "web").unwrap().parse()?;
        let status = set.status.unwrap();
        anyhow::Ok((status.ready_replicas, status.available_replicas))
    };
    run.settle()?;
    assert_eq!(pod_writes(&mut run), ["patch", "create"]);
    assert_eq!(counts(&mut run)?, (2, 0));

    run.advance(Duration::from_secs(3600))?;
    assert_eq!(counts(&mut run)?, (2, 2));

    run.restart()?;
    run.world()
        .patch("MyReplicaSet", "web", json!({ "spec": { "replicas": 1 } }))?;
    run.settle()?;
    assert_eq!(pod_writes(&mut run), ["patch", "create", "delete"]);

    run.world()
        .delete("MyReplicaSet", "web", &DeleteParams::foreground())?;
    run.settle()?;
    assert!(run.world().pods().is_empty() && run.world().list("MyReplicaSet").is_empty());
    Ok(())
}

#[test]
fn controller_converges_within_45_s_of_the_return_from_a_restore() -> Result<()> {
    let simulation = Simulation::new(myreplicaset::manager).apply(set("web", 2).to_string());
    let scale = |run: &mut Run, replicas| {
        let patch = json!({ "spec": { "replicas": replicas } });
        run.world().patch("MyReplicaSet", "web", patch)
    };
    // Each outage ends at another point in the controller's longest pause between attempts.
    for (outage, overtakes) in (600..640).step_by(5).zip([false, true].into_iter().cycle()) {
        let (mut run, outage) = (simulation.start()?, Duration::from_secs(outage));
        run.settle()?;
        let snapshot = run.world().now();
        run.advance(Duration::from_secs(1))?;
        scale(&mut run, 6)?;
        run.settle()?;

        run.restore_storage(snapshot, outage);
        assert_eq!(run.world().pods().len(), 2);
        for replicas in (0..if overtakes { 100 } else { 0 }).chain([4]) {
            scale(&mut run, replicas)?;
        }
        let earlier = pod_writes(&mut run).len();
        run.advance(outage + Duration::from_secs(45))?;
        let set = run.world().get("MyReplicaSet", "web").unwrap();
        assert_eq!(set["status"]["readyReplicas"], 4, "{}", run.timeline());
        run.settle()?;
        assert_eq!(pod_writes(&mut run)[earlier..], ["create", "create"]);
    }
    Ok(())
}

#[test]
fn world_keeps_the_versions_since_the_controller_settled() -> Result<()> {
    let map = |value| {
        json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "map" }, "data": { "key": value } }).to_string()
    };
    let mut run = idle().apply(map("1")).apply(map("2")).start()?;
    run.settle()?;
    let world = run.world();
    world.apply(&map("3"))?;
    let map = world.get("ConfigMap", "default/map").unwrap();
    world.delete("ConfigMap", "map", &DeleteParams::default())?;
    let recent = world.versions_since_settled(&map).iter();
    let recent: Vec<_> = recent
        .map(|it| (it["data"]["key"].as_str().unwrap(), it.is_gone()))
        .collect();
    assert_eq!(recent, [("2", false), ("3", false), ("3", true)]);
    assert_eq!(world.history(&map).len(), 4);
    Ok(())
}

#[test]
fn scheduler_avoids_cordoned_and_tainted_nodes_unless_they_are_tolerated() -> Result<()> {
    let mut run = idle().start()?;
    let (world, taint) = (run.world(), json!({ "key": "gpu", "effect": "NoSchedule" }));
    for node in ["node-1", "node-2"] {
        world.patch("Node", node, json!({ "spec": { "unschedulable": true } }))?;
    }
    world.patch("Node", "node-3", json!({ "spec": { "taints": [taint] } }))?;
    let mut tolerant = pod("tolerant", "web");
    tolerant["spec"]["tolerations"] = json!([{ "key": "gpu", "operator": "Exists" }]);
    world.create(tolerant)?;
    world.create(pod("plain", "web"))?;
    let nodes = |run: &mut Run| {
        run.settle().unwrap();
        let pods = run.world().pods();
        json!([pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]])
    };
    assert_eq!(nodes(&mut run), json!([null, "node-3"]));
    run.world().patch(
        "Node",
        "node-2",
        json!({ "spec": { "unschedulable": null } }),
    )?;
    assert_eq!(nodes(&mut run), json!(["node-2", "node-3"]));
    Ok(())
}

#[test]
fn manifests_may_have_a_bom_crlf_lists_and_empty_documents() -> Result<()> {
    let map =
        |name| format!("apiVersion: v1\r\nkind: ConfigMap\r\nmetadata:\r\n  name: {name}\r\n");
    let list = json!({ "apiVersion": "v1", "kind": "List", "items": [pod("c", "web")] });
    let text = format!(
        "\u{feff}---\r\n{}---\r\n# nothing\r\n---\r\n{}---\r\n{list}",
        map("a"),
        map("b")
    );
    let mut run = idle().apply(text).apply("").start()?;
    assert_eq!(
        (
            run.world().list("ConfigMap").len(),
            run.world().pods().len()
        ),
        (2, 1)
    );
    Ok(())
}

#[test]
fn bad_manifests_are_explained() {
    for (text, explanation) in [
        ("kind: [", "cannot read the manifests"),
        ("just text", "object 1 needs an apiVersion and a kind"),
        (
            "{apiVersion: example.com/v1, kind: Fleet}",
            "does not model the kind Fleet",
        ),
        (
            "{apiVersion: v1, kind: Pod, metadata: 3}",
            "400 BadRequest: metadata",
        ),
        (
            "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: 3}",
            "spec.containers",
        ),
        (
            "{apiVersion: v1, kind: Secret, metadata: {name: a, namespace: b}}",
            "\"b\" not found",
        ),
        (
            "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition}",
            "no storage version",
        ),
    ] {
        let error = idle().apply(text).start().unwrap_err().to_string();
        assert!(error.contains(explanation), "{text}: {error}");
    }
}

#[test]
fn what_is_not_modelled_is_refused_by_name() -> Result<()> {
    const POD: &str = "/api/v1/namespaces/default/pods/a";
    let mut run = idle().apply(pod("a", "web").to_string()).start()?;
    for (method, uri, content_type, name) in [
        (
            "PATCH",
            &*format!("{POD}/status"),
            "application/apply-patch+yaml",
            "server-side apply",
        ),
        (
            "PATCH",
            POD,
            "application/strategic-merge-patch+json",
            "contain lists",
        ),
        ("GET", &format!("{POD}/log"), "", "pods/log"),
        ("DELETE", &format!("{POD}?dryRun=All"), "", "a dry run"),
        (
            "DELETE",
            "/api/v1/namespaces/default/pods",
            "",
            "DELETE /api/v1",
        ),
        (
            "GET",
            "/api/v1/pods?fieldSelector=status.podIP%3Da",
            "",
            "status.podIP",
        ),
        (
            "GET",
            "/apis/networking.k8s.io/v1/ingresses",
            "",
            "ingresses",
        ),
        ("GET", "/version", "", "/version"),
    ] {
        let request = http::Request::builder().method(method).uri(uri);
        let request = request.header("content-type", content_type);
        let request = request.body(br#"{"metadata":{"finalizers":[]}}"#.to_vec())?;
        let error = run.world().request(&request).unwrap_err().to_string();
        assert!(
            error.contains("does not model") && error.contains(name),
            "{error}"
        );
    }
    Ok(())
}
