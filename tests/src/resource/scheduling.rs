//! The scheduler and Cluster Autoscaler treat a custom resource's Pods differently.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{OLDEST, apply, as_replicaset, kubectl, sample};
use crate::support::{Scene, pod, set};

const FRONTEND: &str = "myreplicaset/samples/frontend.yaml";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// Adds a node of 64 CPUs and some of 4, which take only the Pods that ask for this pool. Each has one of the
/// `zones`, or none for an empty one.
async fn add_pool(scene: &Scene, pool: &str, zones: &[&str]) -> Result<()> {
    for (index, zone) in zones.iter().enumerate() {
        let cpus = if index == 0 { 64 } else { 4 };
        let name = format!("{pool}-{index}");
        let room = json!({ "cpu": cpus, "memory": format!("{}Gi", 4 * cpus), "pods": 110 });
        let mut node = json!({
            "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name, "pool": pool } },
            "spec": { "taints": [{ "key": "pool", "effect": "NoSchedule" }] },
            "status": { "capacity": room, "allocatable": room },
        });
        if !zone.is_empty() {
            node["metadata"]["labels"]["topology.kubernetes.io/zone"] = json!(zone);
        }
        Api::<Node>::all(scene.client.clone())
            .create(&Default::default(), &serde_json::from_value(node)?)
            .await?;
    }
    Ok(())
}

/// Waits until `count` Pods with these labels are scheduled, and returns the node of each.
async fn nodes_of(scene: &Scene, labels: &str, count: usize) -> Result<Vec<String>> {
    let nodes = || async {
        let pods = scene
            .pods
            .list(&ListParams::default().labels(labels))
            .await?;
        anyhow::Ok(Vec::from_iter(
            pods.into_iter().filter_map(|pod| pod.spec?.node_name),
        ))
    };
    let scheduled = eventually(format!("{count} Pods with {labels} are scheduled"), nodes);
    Ok(scheduled.satisfies(|nodes| nodes.len() == count).await?)
}

/// Runs six Pods of `set` in a pool of their own, and returns how many each node got.
async fn placement(pool: &str, zones: &[&str], mut set: Value) -> Result<Vec<usize>> {
    let scene = Scene::on(OLDEST.get().await?, pool).await?;
    let _controller = scene.start();
    add_pool(&scene, pool, zones).await?;
    let spec = &mut set["spec"]["template"]["spec"];
    spec["nodeSelector"] = json!({ "pool": pool });
    spec["tolerations"] = json!([{ "key": "pool", "operator": "Exists" }]);
    spec["containers"][0]["resources"] = json!({ "requests": { "cpu": "500m", "memory": "1Gi" } });
    set["spec"]["replicas"] = json!(0);
    apply(&scene, &set).await?;
    // The scheduler learns of the nodes and the owner through watches, which must catch up first.
    let mut probe = pod("probe", "probe");
    probe["spec"]["nodeSelector"] = json!({ "kubernetes.io/hostname": format!("{pool}-2") });
    probe["spec"]["tolerations"] = json!([{ "operator": "Exists" }]);
    scene.create_pod(probe).await?;
    nodes_of(&scene, "app=probe", 1).await?;
    set["spec"]["replicas"] = json!(6);
    apply(&scene, &set).await?;

    let mut counts = BTreeMap::<_, usize>::new();
    for node in nodes_of(&scene, "tier=frontend", 6).await? {
        *counts.entry(node).or_default() += 1;
    }
    Ok(counts.into_values().collect())
}

#[tokio::test]
async fn pods_are_spread_as_a_replicasets_are_with_and_without_zones() -> Result<()> {
    let set = sample(FRONTEND)?;
    for (pool, zones) in [
        ("none", ["", "", ""]),
        ("some", ["a", "", ""]),
        ("all", ["a", "a", "b"]),
    ] {
        let built_in = placement(&format!("built-in-{pool}"), &zones, as_replicaset(&set)).await?;
        let ours = placement(&format!("ours-{pool}"), &zones, set.clone()).await?;
        println!("{zones:?}: {ours:?}, and the built-in {built_in:?}");
        assert_eq!((ours.len(), built_in.len()), (3, 3));
        if pool == "all" {
            assert_eq!(ours[2], 3, "the second zone has half of the Pods");
        }
    }
    Ok(())
}

#[tokio::test]
async fn constraints_and_preferences_of_the_template_are_left_as_they_are() -> Result<()> {
    let scene = Scene::new("own-spreading").await?;
    let _controller = scene.start();
    let constraints =
        json!([{ "maxSkew": 1, "topologyKey": "rack", "whenUnsatisfiable": "ScheduleAnyway" }]);
    let term = json!({ "weight": 1, "preference": { "matchExpressions": [{ "key": "spot", "operator": "Exists" }] } });
    let affinity =
        json!({ "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": [term] } });
    for (name, field, own) in [
        ("first", "topologySpreadConstraints", constraints),
        ("second", "affinity", affinity),
    ] {
        let mut manifest = set(name, 1);
        manifest["spec"]["template"]["spec"][field] = own.clone();
        scene.create_set(manifest).await?;
        let pod = scene.pods.get(&scene.ready(name, 1).await?[0]).await?;
        assert_eq!(json!(pod.spec)[field], own);
    }
    Ok(())
}

/// Cluster Autoscaler itself does not run. This covers what it reads, and the eviction it sends.
#[tokio::test]
async fn sample_and_migrated_pods_are_marked_safe_to_evict_and_are_replaced() -> Result<()> {
    let scene = Scene::new("safe-to-evict").await?;
    let _controller = scene.start();
    let mut migrated = pod("migrated", "frontend");
    migrated["metadata"]["labels"] = json!({ "tier": "frontend" });
    scene.create_pod(migrated).await?;
    apply(&scene, sample(FRONTEND)?).await?;
    scene.ready("frontend", 3).await?;
    let unmarked = async || -> Result<Vec<String>> {
        let mut pods = scene.pods.list(&ListParams::default()).await?.items;
        pods.retain(|pod| {
            pod.annotations()
                .get(SAFE_TO_EVICT)
                .is_none_or(|it| it != "true")
        });
        Ok(pods.iter().map(ResourceExt::name_any).collect())
    };
    assert_eq!(unmarked().await?, ["migrated"]);
    let annotate = format!("annotate pods -l tier=frontend --overwrite {SAFE_TO_EVICT}=true");
    kubectl(&scene, &annotate).await?;
    assert_eq!(unmarked().await?, [""; 0]);

    scene.pods.evict("migrated", &Default::default()).await?;
    eventually("the evicted Pod is replaced", || scene.active("frontend"))
        .satisfies(|pods| pods.len() == 3 && !pods.iter().any(|it| it == "migrated"))
        .await?;
    assert_eq!(unmarked().await?, [""; 0]);
    Ok(())
}
