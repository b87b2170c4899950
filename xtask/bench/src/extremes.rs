//! `myreplicaset` alone, with the most Nodes, the largest Pods and the most Pods.

use std::time::Instant;

use anyhow::Result;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

use crate::{
    comparison::set_names,
    manifests,
    plane::Plane,
    report::Figures,
    subject::{Controller, Kind, Subject},
};

const NODES: usize = 3400;

pub async fn run(_: Subject) -> Result<Figures> {
    let mut figures = Figures::default();
    spread(&mut figures).await?;
    large_pods(&mut figures).await?;
    Ok(figures)
}

async fn start(plane: &Plane) -> Result<Controller> {
    let controller = Subject::Ours
        .start(Kind::ReplicaSet, plane.cluster.kubeconfig())
        .await?;
    plane.warm_up().await?;
    Ok(controller)
}

async fn spread(figures: &mut Figures) -> Result<()> {
    let (plane, set) = (
        Plane::start(Subject::Ours, Kind::ReplicaSet).await?,
        set_names("wide", 1),
    );
    plane
        .create_all::<Node>((0..NODES).map(manifests::node))
        .await?;
    let pod = |number| {
        let mut pod = manifests::pod(&format!("pod-{number}"), &set[0]);
        pod["spec"] = manifests::small_spec();
        pod["spec"]["nodeName"] = format!("node-{number}").into();
        pod
    };
    plane.create_pods((0..NODES).map(pod)).await?;
    plane.create_sets(&set, NODES).await?;
    let policy = json!({ "rules": [{ "type": "Spread", "topologyKey": manifests::ZONE }] });
    plane
        .patch_sets(&set, json!({ "spec": { "scaleDownPolicy": policy } }))
        .await?;
    let adopter = start(&plane).await?;
    plane.until_replicas(&set, NODES).await?.await?;
    drop(adopter);

    let _controller = Subject::Ours
        .start_limited(plane.cluster.kubeconfig())
        .await?;
    plane.warm_up().await?;
    for (work, replicas, limit) in [
        (
            "* `Spread` removes one Pod of 3,400 on as many Nodes (s)",
            NODES - 1,
            5.0,
        ),
        ("* The same: the next one (s)", NODES - 2, 1.0),
    ] {
        let (done, started) = (plane.until_replicas(&set, replicas).await?, Instant::now());
        tokio::try_join!(plane.scale(&set, replicas), done)?;
        figures.add_with_limit(work, started.elapsed().as_secs_f64(), limit);
    }
    Ok(())
}

async fn large_pods(figures: &mut Figures) -> Result<()> {
    let plane = Plane::start(Subject::Ours, Kind::ReplicaSet).await?;
    let pod = |number| {
        let mut pod = manifests::pod(&format!("pod-{number}"), "foreign");
        pod["metadata"]["annotations"] = json!({ "example.com/note": "n".repeat(94_000) });
        pod
    };
    plane.create_pods((0..2000).map(pod)).await?;
    let controller = start(&plane).await?;
    figures.add_with_limit(
        "Peak memory while listing 2,000 foreign Pods of 100 KB (MiB)",
        controller.peak_mib()?,
        48.0,
    );
    figures.add(
        "The same: memory that stays (MiB)",
        controller.resident_mib()?,
    );
    Ok(())
}

/// Kubernetes' stated maximum, in sets of 100.
pub async fn most_pods(_: Subject) -> Result<Figures> {
    let (plane, sets) = (
        Plane::start(Subject::Ours, Kind::ReplicaSet).await?,
        set_names("set", 1500),
    );
    let (filler, full) = (
        start(&plane).await?,
        plane.until_replicas(&sets, 100).await?,
    );
    let create = plane.create_sets_as(&sets, |resource, name| {
        let mut set = manifests::set(resource, name, 100);
        set["spec"]["template"]["spec"] = manifests::small_spec();
        set
    });
    tokio::try_join!(create, full)?;
    let mut figures = Figures::default();
    figures.add_with_limit(
        "150,000 Pods: peak memory while creating them (MiB)",
        filler.peak_mib()?,
        128.0,
    );
    drop(filler);

    let controller = start(&plane).await?;
    plane.quiet().await?;
    figures.add_with_limit(
        "150,000 Pods: peak memory after a restart (MiB)",
        controller.peak_mib()?,
        128.0,
    );
    let proxy = plane.cluster.proxy().await?;
    let controller = Subject::Ours
        .start(Kind::ReplicaSet, proxy.kubeconfig())
        .await?;
    plane.warm_up().await?;
    proxy.force_relist("pods").await?;
    figures.add(
        "150,000 Pods: peak memory through a forced relist (MiB)",
        controller.peak_mib()?,
    );
    Ok(figures)
}
