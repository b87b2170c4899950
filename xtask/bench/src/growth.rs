//! How our memory and one small set's reconcile change as the namespace around it fills up. Half
//! of the other Pods are in sets of 100, and half have no owner.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    comparison::set_names,
    manifests,
    plane::{Plane, series},
    report::Figures,
    subject::{Controller, Kind, Subject},
};

const TOUCHES: usize = 200;

/// Returns a column of figures for each size and build, with its title.
pub async fn run(other_build: Option<&Path>) -> Result<Vec<(String, Figures)>> {
    let plane = Plane::start(Subject::Ours, Kind::ReplicaSet).await?;
    let (small, kubeconfig) = (set_names("small", 1), plane.cluster.kubeconfig());
    plane.create_sets(&small, 5).await?;
    let mut columns = Vec::new();
    for (title, pods) in [("5,000 Pods", 0..5_000), ("50,000 Pods", 5_000..50_000)] {
        let sets = fill(&plane, pods).await?;
        let ours = Subject::Ours.start(Kind::ReplicaSet, kubeconfig).await?;
        columns.push((title.into(), measure(&plane, ours, &small, &sets).await?));
        if let Some(program) = other_build {
            let other = Controller::of_build(program, kubeconfig)?;
            columns.push((
                format!("{title}, the other build"),
                measure(&plane, other, &small, &sets).await?,
            ));
        }
    }
    Ok(columns)
}

/// Returns the names of the new sets.
async fn fill(plane: &Plane, pods: std::ops::Range<usize>) -> Result<Vec<String>> {
    eprintln!("growth: filling the namespace to {} Pods", pods.end);
    let sets = set_names(&format!("from-{}", pods.start), pods.len() / 200);
    let filler = Subject::Ours
        .start(Kind::ReplicaSet, plane.cluster.kubeconfig())
        .await?;
    plane.create_sets(&sets, 100).await?;
    plane.until_replicas(&sets, 100).await?.await?;
    drop(filler);
    // They share two of the small set's three labels.
    plane
        .create_pods(
            pods.step_by(2)
                .map(|n| manifests::pod(&format!("bare-{n}"), "bare")),
        )
        .await?;

    Ok(sets)
}

async fn measure(
    plane: &Plane,
    controller: Controller,
    small: &[String],
    sets: &[String],
) -> Result<Figures> {
    let mut figures = Figures::default();
    barrier(plane, small).await?;
    figures.add(
        "Resident memory after a restart (MiB)",
        controller.resident_mib()?,
    );

    controller.until_idle().await?;
    let (before, cpu) = (reconciles(&controller).await?, controller.cpu()?);
    for n in 0..TOUCHES {
        plane
            .patch_sets(
                small,
                json!({ "metadata": { "annotations": { "touch": n.to_string() } } }),
            )
            .await?;
    }
    plane.quiet().await?;
    let cpu = controller.cpu()? - cpu;
    let touched = reconciles(&controller).await?;
    ensure!(touched.0 > before.0, "a change to the set woke nobody");
    figures.add(
        "One reconcile of a set of 5 (µs)",
        (touched.1 - before.1) / (touched.0 - before.0) * 1e6,
    );
    figures.add(
        "All the CPU time for one change to that set (µs)",
        cpu / TOUCHES as f64 * 1e6,
    );

    let pods = plane
        .pod_names(&format!("app in ({})", sets[..2].join(",")))
        .await?;
    plane
        .patch_pods(&pods, json!({ "status": { "message": format!("not in the view of {}", controller.process.pid()) } }))
        .await?;
    plane.quiet().await?;
    figures.add(
        "Reconciles for 200 Pod changes outside the view",
        reconciles(&controller).await?.0 - touched.0,
    );
    Ok(figures)
}

/// Waits until the controller is working and has nothing left to do.
async fn barrier(plane: &Plane, small: &[String]) -> Result<()> {
    for replicas in [6, 5] {
        plane.scale(small, replicas).await?;
        plane.until_replicas(small, replicas).await?.await?;
    }
    plane.quiet().await.map(drop)
}

/// How many reconciles there have been, and their total time.
async fn reconciles(controller: &Controller) -> Result<(f64, f64)> {
    let server = kube::Config::new(format!("http://{}", controller.metrics.address()).parse()?);
    let request = http::Request::get("/metrics").body(Vec::new())?;
    let text = kube::Client::try_from(server)?
        .request_text(request)
        .await?;
    let sum = |metric| series(&text, metric).map(|(_, value)| value).sum();
    Ok((
        sum("controller_runtime_reconcile_time_seconds_count"),
        sum("controller_runtime_reconcile_time_seconds_sum"),
    ))
}
