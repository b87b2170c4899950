//! Which Pods go at scale-down, by default and under `spec.scaleDownPolicy`.
//!
//! Each test lays its Pods out before the controller starts, so that its cache holds all of them.

use anyhow::{Context, Result};
use k8s_openapi::{api::core::v1::Node, jiff::Timestamp};
use kube::{Api, ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{await_events, kubectl, pod_on, ready_since, write_status};
use crate::support::{Scene, set};

const ZONE: &str = "topology.kubernetes.io/zone";
const READY_SINCE: &str = "2020-01-01T00:00:00Z";

/// Nodes are shared by all tests, so these carry the namespace in their names.
fn node_name(scene: &Scene, node: &str) -> String {
    format!("{}-{node}", scene.namespace)
}

/// Its taint keeps other tests' Pods away.
async fn add_node(scene: &Scene, node: &str, labels: Value) -> Result<()> {
    let node: Node = serde_json::from_value(json!({
        "metadata": { "name": node_name(scene, node), "labels": labels },
        "spec": { "taints": [{ "key": "reserved", "effect": "NoSchedule" }] },
    }))?;
    Api::all(scene.client.clone())
        .create(&Default::default(), &node)
        .await?;
    Ok(())
}

/// Creates ready Pods, each on the node that its name gives before the dash.
async fn lay_out(scene: &Scene, pods: &str) -> Result<()> {
    for pod in pods.split(' ') {
        let (node, _) = pod.split_once('-').context("no dash")?;
        scene
            .create_pod(pod_on(&node_name(scene, node), pod))
            .await?;
        write_status(scene, pod, ready_since(READY_SINCE)).await?;
    }
    Ok(())
}

/// A set adopts all the Pods and is scaled down. Returns the survivors, and the victims' rules.
async fn scale_down(scene: &Scene, policy: Value, to: i32) -> Result<(Vec<String>, Vec<String>)> {
    let from = scene.pods.list(&Default::default()).await?.items.len() as i32;
    let mut web = set("web", from);
    web["spec"]["scaleDownPolicy"] = policy;
    scene.create_set(web).await?;
    let _controller = scene.start();
    scene.status("web", |it| it.replicas == from).await?;
    scene.scale("web", to).await?;
    scene.status("web", |it| it.replicas == to).await?;

    let events = await_events(scene, "SuccessfulDelete", (from - to) as usize).await?;
    let rule = |event: &String| Some(event.split_once("(rule: ")?.1.strip_suffix(')')?.to_owned());
    let rules = events.iter().map(rule).collect::<Option<_>>();
    Ok((
        scene.active("web").await?,
        rules.context("an event names no rule")?,
    ))
}

fn nodes_of(pods: &[String]) -> Vec<&str> {
    pods.iter()
        .filter_map(|pod| pod.split('-').next())
        .collect()
}

// Upstream: TestPodDeletionCost.
#[tokio::test]
async fn cost_outranks_restarts_and_restarts_decide_between_equal_costs() -> Result<()> {
    for (costs, survivor, rule) in [
        (&["100", "1000"][..], "b-restarted", "deletion-cost"),
        (&["100", "100"], "a-steady", "restarts"),
        (&[], "a-steady", "restarts"),
    ] {
        let scene = Scene::new("cost").await?;
        lay_out(&scene, "a-steady b-restarted").await?;
        let restarted = json!({ "name": "main", "restartCount": 5, "ready": true, "image": "busybox", "imageID": "" });
        write_status(
            &scene,
            "b-restarted",
            json!({ "containerStatuses": [restarted] }),
        )
        .await?;
        for (pod, cost) in ["a-steady", "b-restarted"].into_iter().zip(costs) {
            scene.set_deletion_cost(pod, cost).await?;
        }
        let (left, rules) = scale_down(&scene, json!({}), 1).await?;
        assert_eq!((&*left[0], &*rules[0]), (survivor, rule), "costs {costs:?}");
    }
    Ok(())
}

#[tokio::test]
async fn pods_that_serve_nothing_go_before_a_cheap_one_that_does() -> Result<()> {
    let scene = Scene::new("idle-first").await?;
    lay_out(&scene, "a-cheap").await?;
    scene.set_deletion_cost("a-cheap", "-100").await?;
    let mut unscheduled = pod_on("", "unscheduled");
    unscheduled["spec"]["schedulerName"] = json!("absent");
    for pod in [
        unscheduled,
        pod_on("nowhere", "pending"),
        pod_on("nowhere", "unready"),
    ] {
        scene.create_pod(pod).await?;
    }
    write_status(&scene, "unready", json!({ "phase": "Running" })).await?;
    let (left, rules) = scale_down(&scene, json!({}), 1).await?;
    assert_eq!(left, ["a-cheap"]);
    assert_eq!(rules, ["phase", "unready", "unscheduled"]);
    Ok(())
}

/// The built-in would count nothing here, or under a Deployment take all of node `a`'s.
#[tokio::test]
async fn crowded_nodes_lose_pods_first_and_are_recounted() -> Result<()> {
    let scene = Scene::new("crowded").await?;
    lay_out(&scene, "a-1 a-2 a-3 a-4 b-1 b-2 b-3 c-1").await?;
    let (left, _) = scale_down(&scene, json!({}), 3).await?;
    assert_eq!(nodes_of(&left), ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn full_tie_goes_to_the_smaller_uid() -> Result<()> {
    let scene = Scene::new("tie").await?;
    lay_out(&scene, "a-1 b-1").await?;
    // Pods of one second tie on age as well, so a pair that straddles two is made again.
    let twins = || async {
        let mut pods = scene.pods.list(&Default::default()).await?.items;
        pods.sort_by_key(ResourceExt::creation_timestamp);
        if pods[0].creation_timestamp() != pods[1].creation_timestamp() {
            let (older, at_once) = (pods[0].name_any(), DeleteParams::default().grace_period(0));
            scene.pods.delete(&older, &at_once).await?;
            lay_out(&scene, &older).await?;
            anyhow::bail!("they differ in age");
        }
        Ok(pods
            .into_iter()
            .max_by_key(ResourceExt::uid)
            .map(|pod| pod.name_any()))
    };
    let survivor = eventually("both are of one age", twins)
        .satisfies(Option::is_some)
        .await?;
    let (left, rules) = scale_down(&scene, json!({}), 1).await?;
    assert_eq!((left.first(), &*rules[0]), (survivor.as_ref(), "uid"));
    Ok(())
}

#[tokio::test]
async fn spread_leaves_one_pod_in_each_zone() -> Result<()> {
    let scene = Scene::new("spread").await?;
    // Zone a has a node for each Pod, so evening out the nodes would not even out the zones.
    for node in ["a1", "a2", "a3", "b1", "c1"] {
        add_node(&scene, node, json!({ ZONE: node[..1] })).await?;
    }
    lay_out(&scene, "a1-1 a2-1 a3-1 b1-1 b1-2 c1-1").await?;
    for pod in ["a1-1", "a2-1", "a3-1"] {
        write_status(&scene, pod, ready_since("2000-01-01T00:00:00Z")).await?;
    }
    let policy = json!({ "rules": [{ "type": "Spread", "topologyKey": ZONE }] });
    let (left, _) = scale_down(&scene, policy, 3).await?;
    let zones: Vec<_> = left.iter().map(|pod| &pod[..1]).collect();
    assert_eq!(zones, ["a", "b", "c"]);
    Ok(())
}

#[tokio::test]
async fn packing_takes_the_lone_pod() -> Result<()> {
    let scene = Scene::new("pack").await?;
    lay_out(&scene, "a-1 a-2 a-3 a-4 b-1 b-2 b-3 b-4 c-1").await?;
    let (left, rules) =
        scale_down(&scene, json!({ "rules": [{ "type": "PackNodes" }] }), 8).await?;
    assert_eq!(nodes_of(&left).concat(), "aaaabbbb");
    assert_eq!(rules, ["pack-nodes"]);
    Ok(())
}

#[tokio::test]
async fn cordoned_node_loses_its_pod_before_a_crowded_one() -> Result<()> {
    let scene = Scene::new("cordoned").await?;
    for node in ["a", "b"] {
        add_node(&scene, node, json!({})).await?;
    }
    kubectl(&scene, &format!("cordon {}", node_name(&scene, "b"))).await?;
    lay_out(&scene, "a-1 a-2 b-1").await?;
    let (left, rules) =
        scale_down(&scene, json!({ "rules": [{ "type": "CordonedFirst" }] }), 2).await?;
    assert_eq!(left, ["a-1", "a-2"]);
    assert_eq!(rules, ["cordoned"]);
    Ok(())
}

#[tokio::test]
async fn oldest_or_newest_pod_goes_as_the_policy_says() -> Result<()> {
    for (type_, survivor, rule) in [
        ("OldestFirst", "b-new", "oldest"),
        ("NewestFirst", "a-old", "newest"),
    ] {
        let scene = Scene::new("by-age").await?;
        lay_out(&scene, "a-old").await?;
        // Creation times are whole seconds.
        let second = || async { anyhow::Ok(Timestamp::now().as_second()) };
        let born = second().await?;
        eventually("the next second", second)
            .satisfies(|now| *now > born)
            .await?;
        lay_out(&scene, "b-new").await?;
        let (left, rules) = scale_down(&scene, json!({ "rules": [{ "type": type_ }] }), 1).await?;
        assert_eq!((&*left[0], &*rules[0]), (survivor, rule));
    }
    Ok(())
}

#[tokio::test]
async fn named_pod_goes_before_all_others_but_only_at_scale_down() -> Result<()> {
    let scene = Scene::new("named").await?;
    lay_out(&scene, "a-1 b-1").await?;
    scene.create_pod(pod_on("nowhere", "pending")).await?;
    let (left, rules) = scale_down(&scene, json!({ "deleteFirst": ["gone", "b-1"] }), 2).await?;
    assert_eq!(left, ["a-1", "pending"]);
    assert_eq!(rules, ["named"]);
    Ok(())
}

#[tokio::test]
async fn zoned_sample_applies_and_runs() -> Result<()> {
    let scene = Scene::new("zoned-sample").await?;
    let _controller = scene.start();
    let sample = include_str!("../../../examples/myreplicaset/samples/zoned.yaml");
    let apply = ["apply", "-f", "-", "-n", &scene.namespace];
    scene.cluster.kubectl(apply).stdin(sample).await?;
    scene.ready("zoned", 6).await?;
    scene.scale("zoned", 3).await?;
    scene.ready("zoned", 3).await.map(drop)
}
