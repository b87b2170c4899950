//! A list of namespaces, and a selector on the owners.

use std::time::Duration;

use anyhow::Result;
use kube::api::ListParams;
use serde_json::json;
use workload_sdk::{Manager, Options, PodView};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::manager;
use crate::{
    operations::replica::Replica,
    support::{Cx, Scene, Set, claiming, parked_set, report},
};

fn scaler() -> Manager {
    manager(claiming(|set: Set, cx: Cx| async move {
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, workload_sdk::ranking::stock());
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &ranker)
            .await;
        report(&set, &cx, &pods, scaled).await
    }))
}

/// With a Lease that a busy test machine cannot make the leader lose.
fn electing(scene: &Scene) -> Options {
    scene
        .options()
        .leader_elect(true)
        .lease_duration(Duration::from_secs(600))
        .renew_deadline(Duration::from_secs(300))
}

#[tokio::test]
async fn list_of_namespaces_needs_only_roles_and_each_is_watched_by_itself() -> Result<()> {
    let (east, west, outside) = (
        Scene::new("east").await?,
        Scene::new("west").await?,
        Scene::new("outside").await?,
    );
    let options = electing(&east).namespaces([&east.namespace, &west.namespace]);
    let rbac = scaler().rbac_yaml(&east.namespace, &options)?;
    assert!(
        !rbac.contains("Cluster") && !rbac.contains("FlowSchema"),
        "{rbac}"
    );
    let _controller = east.run_with_roles(scaler(), options).await?;
    for scene in [&outside, &east, &west] {
        scene.create_set(parked_set("web", 2)).await?;
    }
    for scene in [&east, &west] {
        scene.status("web", |it| it.replicas == 2).await?;
    }

    // A new list of one namespace must not be taken to say that the other's Pods are gone.
    east.proxy.force_relist("pods").await?;
    for scene in [&east, &west] {
        scene.scale("web", 3).await?;
        scene.status("web", |it| it.replicas == 3).await?;
    }
    assert_eq!(east.proxy.count(Verb::Create, "pods"), 6);
    assert_eq!(outside.active("web").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn namespace_that_can_no_longer_be_listed_does_not_pause_the_others() -> Result<()> {
    let (east, west) = (Scene::new("east").await?, Scene::new("west").await?);
    let options = east
        .options()
        .namespaces([&east.namespace, &west.namespace])
        .lease_name("narrow");
    let _controller = east.run_with_roles(scaler(), options).await?;
    east.create_set(parked_set("web", 1)).await?;
    east.status("web", |it| it.replicas == 1).await?;
    west.kubectl("delete rolebinding narrow").await?;
    let account = format!("system:serviceaccount:{}:narrow", east.namespace);
    let may_list = format!("get pods --as={account}");
    let is_denied = || async { anyhow::Ok(west.kubectl(&may_list).await.is_err()) };
    eventually("the role is gone", is_denied).is(true).await?;

    // An outage has every cache listed again.
    east.proxy.clear_requests();
    east.proxy.cut_off();
    let tries = || async { anyhow::Ok(east.proxy.count(Verb::Watch, "pods")) };
    eventually("a watch fails", tries)
        .satisfies(|it| *it > 0)
        .await?;
    east.proxy.restore();
    east.scale("web", 2).await?;
    east.status("web", |it| it.replicas == 2).await.map(drop)
}

#[tokio::test]
async fn flag_takes_a_list_and_a_repeated_namespace_warns() -> Result<()> {
    let (east, west) = (Scene::new("east").await?, Scene::new("west").await?);
    for scene in [&east, &west] {
        scene.create_set(parked_set("web", 1)).await?;
    }
    let last_wins = Replica::start(&east, &["--namespace", &west.namespace])?;
    west.status("web", |it| it.replicas == 1).await?;
    let log = last_wins.stop().await?;
    assert!(
        log.contains("--watch-namespaces") && east.active("web").await?.is_empty(),
        "{log}"
    );

    let list = format!("--watch-namespaces={}, {},", east.namespace, west.namespace);
    let both = Replica::spawn(Replica::program(east.proxy.kubeconfig()).args([
        "run",
        "--leader-elect=false",
        &list,
    ]))?;
    for scene in [&east, &west] {
        scene.scale("web", 2).await?;
        scene.status("web", |it| it.replicas == 2).await?;
    }
    assert!(!both.stop().await?.contains("WARN"));
    Ok(())
}

#[tokio::test]
async fn deployments_share_the_owners_out_each_with_its_own_lease() -> Result<()> {
    let scene = Scene::new("shares").await?;
    let mut deployments = Vec::new();
    for (share, replicas) in [("blue", 1), ("green", 2)] {
        let options = electing(&scene).owner_selector(format!("share={share}").parse()?);
        deployments.push(scene.run_with_roles(scaler(), options).await?);
        let mut set = parked_set(share, replicas);
        set["metadata"]["labels"] = json!({ "share": share });
        scene.create_set(set).await?;
        scene.status(share, |it| it.replicas == replicas).await?;
    }
    let created = || {
        Vec::from_iter(
            deployments
                .iter()
                .map(|it| it.counter("workload_children_created_total", &[])),
        )
    };
    assert_eq!(created(), [1, 2]);
    assert_eq!(
        scene.kubectl("get leases -o name").await?.lines().count(),
        2
    );

    // An owner that changes hands keeps its Pods.
    scene
        .kubectl("label myreplicaset blue share=green --overwrite")
        .await?;
    scene.scale("blue", 2).await?;
    scene.status("blue", |it| it.replicas == 2).await?;
    assert_eq!(created(), [1, 3]);
    assert_eq!(
        scene.pods.list(&ListParams::default()).await?.items.len(),
        4
    );
    Ok(())
}
