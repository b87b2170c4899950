//! Fleet, tested as its author would: a few stories on a real control plane.

use anyhow::Result;
use fleet::{ALLOCATED, Fleet};
use serde_json::json;
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, PodBehavior, SharedCluster, eventually, proxy::Verb};

use crate::support::{Running, Scene};

const ARENA: &str = include_str!("../../../examples/fleet/samples/arena.yaml");

/// The disruption controller is what makes a budget allow evictions.
static CLUSTER: SharedCluster = SharedCluster::new(|| {
    let builder = Cluster::builder().crd(manifests::crd::<Fleet>());
    builder.controllers(["garbagecollector", "disruption"])
});

async fn apply(manifests: &str) -> Result<(Scene, Running)> {
    let scene = Scene::on(CLUSTER.get().await?, "fleet").await?;
    let controller = scene
        .run_with_roles(fleet::manager(), scene.options())
        .await?;
    let apply = scene
        .cluster
        .kubectl(["apply", "-f", "-", "-n", &scene.namespace]);
    apply.stdin(manifests).await?;
    Ok((scene, controller))
}

async fn arena() -> Result<(Scene, Running)> {
    let (scene, controller) = apply(ARENA).await?;
    scene
        .kubectl("wait fleet/arena --for=condition=Available --timeout=120s")
        .await?;
    Ok((scene, controller))
}

async fn edit(scene: &Scene, spec: serde_json::Value) -> Result<String> {
    scene
        .kubectl(&format!(
            "patch fleet arena --type=merge -p {}",
            json!({ "spec": spec })
        ))
        .await
}

/// Waits for a status that answers the present spec with these numbers of updated and of all servers.
async fn counts(scene: &Scene, expected: &str) -> Result<()> {
    let generation = scene
        .kubectl("get fleet arena -o jsonpath={.metadata.generation}")
        .await?;
    let path = "{.status.observedGeneration}:{.status.updatedReplicas}/{.status.replicas}";
    scene
        .shows(
            &format!("get fleet arena -o jsonpath={path}"),
            &format!("{generation}:{expected}"),
        )
        .await
}

#[tokio::test]
async fn changed_secret_replaces_every_server_but_the_allocated_one() -> Result<()> {
    let (scene, _controller) = arena().await?;
    let first = scene.active("arena").await?;
    scene
        .kubectl(&format!("label pod {} {ALLOCATED}=match-1", first[0]))
        .await?;
    scene
        .kubectl("annotate secret arena-licence note=harmless")
        .await?;
    edit(&scene, json!({ "settings": { "map": "desert" } })).await?;
    counts(&scene, "3/3").await?;
    scene
        .shows("get configmap arena -o jsonpath={.data.map}", "desert")
        .await?;
    assert_eq!(scene.active("arena").await?, first);

    scene
        .kubectl(r#"patch secret arena-licence -p {"stringData":{"key":"new"}}"#)
        .await?;
    counts(&scene, "2/3").await?;
    let now = scene.active("arena").await?;
    assert_eq!(
        Vec::from_iter(first.iter().filter(|it| now.contains(it))),
        [&first[0]]
    );

    scene.kubectl("scale fleet arena --replicas=0").await?;
    counts(&scene, "0/1").await?;
    assert_eq!(scene.active("arena").await?, first[..1]);
    assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn pause_and_partition_hold_a_rollout_back() -> Result<()> {
    let (scene, _controller) = arena().await?;
    let first = scene.active("arena").await?;
    let template = json!({ "metadata": { "labels": { "build": "2" } } });
    edit(&scene, json!({ "paused": true, "template": template })).await?;
    counts(&scene, "0/3").await?;
    assert_eq!(scene.active("arena").await?, first);

    let partition =
        |count| json!({ "paused": false, "strategy": { "rollingUpdate": { "partition": count } } });
    edit(&scene, partition(2)).await?;
    counts(&scene, "1/3").await?;
    // An unpartitioned rollout passes through those counts too, but is not complete there.
    scene
        .shows(
            r#"get fleet arena -o jsonpath={.status.conditions[?(@.type=="Reconciling")]}"#,
            "",
        )
        .await?;
    counts(&scene, "1/3").await?;
    edit(&scene, partition(0)).await?;
    counts(&scene, "3/3").await?;
    assert!(
        scene
            .active("arena")
            .await?
            .iter()
            .all(|it| !first.contains(it))
    );
    Ok(())
}

#[tokio::test]
async fn budget_holds_a_rollout_up_until_it_is_dropped() -> Result<()> {
    let (scene, _controller) = arena().await?;
    assert_eq!(
        scene
            .kubectl("get service arena -o jsonpath={.spec.clusterIP}")
            .await?,
        "None"
    );
    scene
        .shows("get pdb arena -o jsonpath={.status.expectedPods}", "3")
        .await?;
    edit(&scene, json!({ "maxDisrupted": 0 })).await?;
    scene
        .shows(
            "get pdb arena -o jsonpath={.status.observedGeneration}/{.status.disruptionsAllowed}",
            "2/0",
        )
        .await?;
    let template = json!({ "metadata": { "labels": { "build": "2" } } });
    let strategy = json!({ "rollingUpdate": { "maxSurge": 0, "maxUnavailable": 1 } });
    edit(
        &scene,
        json!({ "template": template, "strategy": strategy }),
    )
    .await?;
    let refusals = eventually("the refusal", || scene.events("arena", "EvictionBlocked"));
    refusals.satisfies(|it| !it.is_empty()).await?;
    counts(&scene, "0/3").await?;

    edit(&scene, json!({ "maxDisrupted": null })).await?;
    scene.shows("get pdb -o name", "").await?;
    counts(&scene, "3/3").await
}

#[tokio::test]
async fn fleet_that_starts_from_a_broken_template_recovers() -> Result<()> {
    let unready = json!({ "annotations": { PodBehavior::KEY: "unready" } });
    let broken = format!("  template:\n    metadata: {unready}\n");
    let (scene, _controller) = apply(&ARENA.replace("  template:\n", &broken)).await?;
    let phases = "get pods -o jsonpath={.items[*].status.phase}";
    scene.shows(phases, "Running Running Running").await?;
    edit(&scene, json!({ "template": { "metadata": null } })).await?;
    counts(&scene, "3/3").await?;
    let ready = "get fleet arena -o jsonpath={.status.readyReplicas}";
    scene.shows(ready, "3").await
}

#[tokio::test]
async fn missing_secret_stalls_the_fleet_until_it_exists() -> Result<()> {
    let (scene, _controller) = arena().await?;
    let first = scene.active("arena").await?;
    scene.kubectl("delete secret arena-licence").await?;
    scene
        .kubectl("wait fleet/arena --for=condition=Stalled --timeout=120s")
        .await?;
    scene.kubectl("scale fleet arena --replicas=2").await?;
    counts(&scene, "2/2").await?;
    scene
        .kubectl("create secret generic arena-licence --from-literal=key=replace-me")
        .await?;
    scene
        .shows(
            r#"get fleet arena -o jsonpath={.status.conditions[?(@.type=="Stalled")]}"#,
            "",
        )
        .await?;
    let now = scene.active("arena").await?;
    assert!(
        now.len() == 2 && now.iter().all(|it| first.contains(it)),
        "{now:?}"
    );
    Ok(())
}

#[tokio::test]
async fn name_that_no_service_can_have_is_refused() -> Result<()> {
    let error = apply(&ARENA.replace("name: arena\n", "name: 1v1\n"))
        .await
        .err()
        .map(|it| it.to_string());
    assert!(
        error
            .as_ref()
            .is_some_and(|it| it.contains("must suit a Service")),
        "{error:?}"
    );
    Ok(())
}

#[tokio::test]
async fn fleet_that_is_orphaned_and_applied_again_takes_everything_back() -> Result<()> {
    let (scene, _controller) = arena().await?;
    let first = scene.active("arena").await?;
    scene.until_collector_knows_the_pods().await?;
    scene.kubectl("delete fleet arena --cascade=orphan").await?;
    let apply = scene
        .cluster
        .kubectl(["apply", "-f", "-", "-n", &scene.namespace]);
    apply.stdin(ARENA).await?;
    counts(&scene, "3/3").await?;
    let uid = scene
        .kubectl("get fleet arena -o jsonpath={.metadata.uid}")
        .await?;
    let owners =
        "get service,configmap,pdb arena -o jsonpath={.items[*].metadata.ownerReferences[*].uid}";
    scene.shows(owners, &[&*uid; 3].join(" ")).await?;
    assert_eq!(scene.active("arena").await?, first);
    Ok(())
}

#[tokio::test]
async fn same_secret_gives_the_same_digest_only_under_the_key_of_its_namespace() -> Result<()> {
    let (scene, controller) = arena().await?;
    let stored = "get controllerrevisions -o jsonpath={.items[*].data.sealed}";
    assert_eq!(scene.kubectl(stored).await?, "true");
    let first = scene.active("arena").await?;
    let restart = async |controller: Running| {
        controller.stop().await?;
        edit(
            &scene,
            json!({ "settings": { "round": fastrand::u32(..).to_string() } }),
        )
        .await?;
        scene
            .run_with_roles(fleet::manager(), scene.options())
            .await
    };
    let controller = restart(controller).await?;
    counts(&scene, "3/3").await?;
    assert_eq!(scene.active("arena").await?, first);

    let key = "get secret workload-sdk-revision-key -o jsonpath={.data.key}";
    let known = scene.kubectl(key).await?;
    scene
        .kubectl("delete secret workload-sdk-revision-key")
        .await?;
    edit(&scene, json!({ "maxDisrupted": 2 })).await?;
    scene.shows(key, &known).await?;

    // Everything else that the digest was made from is unchanged.
    controller.stop().await?;
    scene
        .kubectl("delete secret workload-sdk-revision-key")
        .await?;
    let _controller = scene
        .run_with_roles(fleet::manager(), scene.options())
        .await?;
    scene.shows(stored, "true true").await
}

#[tokio::test]
async fn name_at_the_length_limit_gets_its_pods_and_its_service() -> Result<()> {
    let name = "a".repeat(63);
    let (scene, _controller) =
        apply(&ARENA.replace("name: arena\n", &format!("name: {name}\n"))).await?;
    scene
        .shows(
            "get fleets -o jsonpath={.items[0].status.readyReplicas}",
            "3",
        )
        .await?;
    scene
        .shows("get services -o jsonpath={.items[*].metadata.name}", &name)
        .await
}
