//! Several processes or installations that watch the same set. Only one of them may scale it.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk::Options;
use workload_sdk_testkit::{
    eventually,
    proxy::{Proxy, Verb},
};

use super::replica::Replica;
use crate::support::{Running, Scene, parked_set};

const RECONCILED_BY: &str = "reconciled-by.workload-sdk/myreplicaset.myreplicaset";

/// One installation, which leads and has filled its caches.
struct Installation {
    proxy: Proxy,
    running: Running,
}

impl Installation {
    async fn start(scene: &Scene, options: Options) -> Result<Self> {
        let proxy = scene.cluster.proxy().await?;
        let running = Running::start(myreplicaset::manager(), proxy.config(), elected(options));
        let watches = || async {
            anyhow::Ok(
                proxy
                    .count(Verb::Watch, "pods")
                    .min(proxy.count(Verb::Watch, "myreplicasets")),
            )
        };
        eventually("it leads", watches)
            .satisfies(|count| *count > 0)
            .await?;
        Ok(Self { proxy, running })
    }

    fn creates(&self) -> usize {
        self.proxy.count(Verb::Create, "pods")
    }
}

fn elected(options: Options) -> Options {
    options
        .leader_elect(true)
        .retry_period(Duration::from_millis(500))
}

fn selecting(scene: &Scene, selector: &str) -> Result<Options> {
    Ok(scene.options().owner_selector(selector.parse()?))
}

fn labelled_set(replicas: i32) -> Value {
    let mut set = parked_set("web", replicas);
    set["metadata"]["labels"] = json!({ "share": "blue", "team": "games" });
    set
}

async fn responsible_lease(scene: &Scene) -> Result<String> {
    let set = scene.sets.get("web").await?;
    set.annotations()
        .get(RECONCILED_BY)
        .cloned()
        .context("no installation is named")
}

#[tokio::test]
async fn two_processes_at_default_flags_create_each_pod_once() -> Result<()> {
    let scene = Scene::new("default-flags").await?;
    let start = || {
        Replica::spawn(Replica::program(scene.proxy.kubeconfig()).args([
            "run",
            "-n",
            &scene.namespace,
        ]))
    };
    let (first, second) = (start()?, start()?);
    tokio::try_join!(first.ready(), second.ready())?;
    scene.create_set(parked_set("web", 40)).await?;
    scene.status("web", |it| it.replicas == 40).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 40);
    Ok(())
}

/// The second takes over once the first has stopped, although its watch has shown none of the Pods.
async fn one_scales_and_the_other_names_it(scene: &Scene, options: [Options; 2]) -> Result<()> {
    let [first, second] = options.map(|options| Installation::start(scene, options));
    let (mut first, mut second) = tokio::try_join!(first, second)?;
    for installation in [&first, &second] {
        installation.proxy.hold_watches("pods");
    }
    scene.create_set(labelled_set(40)).await?;
    scene.status("web", |it| it.replicas == 40).await?;
    if first.creates() == 0 {
        std::mem::swap(&mut first, &mut second);
    }
    let messages = eventually("the message", || scene.events("web", "ReconciledElsewhere"));
    let message = messages.satisfies(|all| !all.is_empty()).await?.concat();
    let lease = responsible_lease(scene).await?;
    assert!(
        message.starts_with(&format!("the installation with the Lease {lease},")),
        "{message}"
    );
    assert_eq!((first.creates(), second.creates()), (40, 0));

    first.running.stop().await?;
    scene.scale("web", 45).await?;
    scene.status("web", |it| it.replicas == 45).await?;
    assert_eq!(second.creates(), 5);
    assert_ne!(responsible_lease(scene).await?, lease);
    Ok(())
}

#[tokio::test]
async fn of_two_selectors_that_match_a_set_only_one_scales_it() -> Result<()> {
    let scene = Scene::new("two-selectors").await?;
    let options = [
        selecting(&scene, "share=blue")?,
        selecting(&scene, "team=games")?,
    ];
    one_scales_and_the_other_names_it(&scene, options).await
}

#[tokio::test]
async fn run_with_its_lease_in_another_namespace_does_not_double_the_pods() -> Result<()> {
    let scene = Scene::new("laptop").await?;
    let elsewhere = scene.cluster.namespace("context").await?;
    one_scales_and_the_other_names_it(
        &scene,
        [scene.options(), scene.options().lease_namespace(elsewhere)],
    )
    .await
}

#[tokio::test]
async fn of_two_lists_of_namespaces_that_overlap_only_one_scales_a_set() -> Result<()> {
    let scene = Scene::new("two-lists").await?;
    let other = scene.cluster.namespace("other").await?;
    let watching = |names: &[&str]| {
        scene
            .options()
            .namespaces(names.iter().copied())
            .lease_namespace(&other)
    };
    let options = [
        watching(&[&scene.namespace]),
        watching(&[&scene.namespace, &other]),
    ];
    one_scales_and_the_other_names_it(&scene, options).await
}

#[tokio::test]
async fn set_that_moves_while_it_scales_is_handed_over_with_its_last_writes() -> Result<()> {
    let scene = Scene::new("moving").await?;
    let blue = Installation::start(&scene, selecting(&scene, "share=blue")?).await?;
    let green = Installation::start(&scene, selecting(&scene, "share=green")?).await?;
    green.proxy.hold_watches("pods");
    let in_flight = blue.proxy.on(Verb::Create, "pods").skip(3).stall();
    scene.create_set(labelled_set(40)).await?;
    in_flight.fired_times(4).await?;

    blue.proxy.hold_watches("myreplicasets");
    scene
        .patch_set(
            "web",
            json!({ "metadata": { "labels": { "share": "green" } } }),
        )
        .await?;
    let passes = || async {
        anyhow::Ok(
            green
                .running
                .counter("controller_runtime_reconcile_total", &[]),
        )
    };
    eventually("green has seen the set", passes)
        .satisfies(|count| *count > 1)
        .await?;
    assert_eq!(green.creates(), 0);
    blue.proxy.release_watches("myreplicasets");
    in_flight.release().await?;

    scene.scale("web", 41).await?;
    scene.status("web", |it| it.replicas == 41).await?;
    assert_eq!(blue.creates() + green.creates(), 41);
    let is_handed_over = |it: &workload_sdk_testkit::proxy::Request| {
        it.is(Verb::Patch, "myreplicasets")
            && it.json()["metadata"]["annotations"][RECONCILED_BY] == ""
    };
    assert!(blue.proxy.requests().iter().any(is_handed_over));
    Ok(())
}

#[tokio::test]
async fn set_of_an_installation_whose_lease_cannot_be_read_is_taken_over_in_the_end() -> Result<()>
{
    let scene = Scene::new("unreadable").await?;
    let mut set = labelled_set(2);
    set["metadata"]["annotations"] = json!({ RECONCILED_BY: "default/uninstalled" });
    scene.create_set(set).await?;
    let _controller = scene
        .run_with_roles(myreplicaset::manager(), elected(scene.options()))
        .await?;
    let lease = format!("{}/myreplicaset", scene.namespace);
    eventually("it is taken over", || responsible_lease(&scene))
        .is(lease)
        .await?;
    scene.status("web", |it| it.replicas == 2).await?;
    assert!(
        scene
            .proxy
            .requests()
            .iter()
            .any(|it| it.resource == "leases" && it.status == Some(403))
    );
    Ok(())
}

#[tokio::test]
async fn set_that_may_not_be_annotated_still_gets_its_pods() -> Result<()> {
    let scene = Scene::new("frozen-set").await?;
    let installation = Installation::start(&scene, scene.options()).await?;
    let _policy = installation
        .proxy
        .on(Verb::Patch, "myreplicasets")
        .answer(403);
    scene.create_set(labelled_set(2)).await?;
    scene.status("web", |it| it.replicas == 2).await.map(drop)
}

#[tokio::test]
async fn set_that_names_an_unknown_installation_and_may_not_be_annotated_gets_its_pods()
-> Result<()> {
    let scene = Scene::new("frozen-and-named").await?;
    let mut set = labelled_set(2);
    set["metadata"]["annotations"] = json!({ RECONCILED_BY: "default/uninstalled" });
    scene.create_set(set).await?;
    let _policy = scene.proxy.on(Verb::Patch, "myreplicasets").answer(403);
    let _controller = scene
        .run_with_roles(myreplicaset::manager(), elected(scene.options()))
        .await?;
    scene.status("web", |it| it.replicas == 2).await.map(drop)
}

#[tokio::test]
async fn lease_of_a_namespaced_installation_can_be_read_by_other_accounts() -> Result<()> {
    let scene = Scene::new("readable").await?;
    scene
        .grant(&myreplicaset::manager().rbac_yaml(&scene.namespace, &elected(scene.options()))?)
        .await?;
    let question =
        "auth can-i get lease/myreplicaset --as=system:serviceaccount:elsewhere:myreplicaset";
    scene.shows(question, "yes\n").await
}
