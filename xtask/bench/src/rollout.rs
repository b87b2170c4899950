//! One run of one controller through a rolling update of 2,000 Pods, with the default strategy.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use workload_sdk_testkit::Signal;

use crate::{
    comparison::set_names,
    plane::{Plane, Status},
    report::Figures,
    subject::{Kind, Subject},
};

const PODS: usize = 2000;
const NODE: &str = "node";

pub async fn run(subject: Subject) -> Result<Figures> {
    let plane = Plane::start(subject, Kind::Deployment).await?;
    // The Pods name this node, so no scheduler is needed. It makes them ready and lets them go.
    plane.cluster.nodes().add(NODE, []).await?;
    let name = set_names("web", 1);
    let template = |version| json!({ "metadata": { "annotations": { "version": version } }, "spec": { "nodeName": NODE } });
    let spec = |version| json!({ "spec": { "template": template(version) } });
    let is_complete =
        |it: &Status| [it.replicas, it.updated_replicas, it.available_replicas] == [PODS; 3];

    plane.create_sets(&name, PODS).await?;
    plane.patch_sets(&name, spec("1")).await?;
    let controller = subject
        .start(Kind::Deployment, plane.cluster.kubeconfig())
        .await?;
    plane.until_sets(&name, is_complete).await?.await?;
    let before = plane.quiet().await?;

    controller.process.signal(Signal::Stop)?;
    plane.patch_sets(&name, spec("2")).await?;
    let done = plane.until_sets(&name, is_complete).await?;
    let (cpu, started) = (controller.cpu()?, Instant::now());
    controller.process.signal(Signal::Continue)?;
    done.await?;
    let wall = started.elapsed().as_secs_f64();
    let after = plane.quiet().await?;
    let cpu = controller.cpu()? - cpu;

    let creates = after.since(&before, &[",resource=\"pods\"", "verb=\"POST\""]);
    ensure!(creates >= PODS as f64, "only {creates} Pods were replaced");
    let mut figures = Figures::default();
    figures.add_with_ratio("Roll 2,000 Pods: wall time (s)", wall, 1.0);
    figures.add_with_ratio("Roll 2,000 Pods: controller CPU (s)", cpu, 0.33);
    figures.add("Roll 2,000 Pods: Pod creates", creates);
    Ok(figures)
}
