//! One run of one controller through a rolling update of 2,000 Pods, with the default strategy and, for ours, in place.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use workload_sdk_testkit::Signal;

use crate::{
    comparison::set_names,
    manifests,
    plane::{Plane, Requests, Status},
    report::Figures,
    subject::{Kind, Subject},
};

const PODS: usize = 2000;
const NODE: &str = "node";

const POD_REQUESTS: &str = ",resource=\"pods\"";

struct Cost {
    wall: f64,
    cpu: f64,
    before: Requests,
    after: Requests,
}

impl Cost {
    fn creates(&self) -> f64 {
        self.after
            .since(&self.before, &[POD_REQUESTS, "verb=\"POST\""])
    }

    fn requests(&self) -> f64 {
        self.after.since(&self.before, &[])
    }
}

pub async fn run(subject: Subject) -> Result<Figures> {
    let replaced = roll(subject, None).await?;
    ensure!(
        replaced.creates() >= PODS as f64,
        "only {} Pods were replaced",
        replaced.creates()
    );
    let mut figures = Figures::default();
    figures.add_with_ratio("Roll 2,000 Pods: wall time (s)", replaced.wall, 1.0);
    figures.add_with_ratio("Roll 2,000 Pods: controller CPU (s)", replaced.cpu, 0.33);
    figures.add("Roll 2,000 Pods: Pod creates", replaced.creates());
    figures.add(
        "Roll 2,000 Pods: requests, the node's included",
        replaced.requests(),
    );

    let mut in_place = [f64::NAN; 3];
    if subject == Subject::Ours {
        let cost = roll(subject, Some("InPlaceIfPossible")).await?;
        // The one is the dry run.
        ensure!(
            cost.creates() <= 1.0,
            "{} Pods were replaced",
            cost.creates()
        );
        in_place = [cost.wall, cost.cpu, cost.requests()];
    }
    figures.add("The same in place: wall time (s)", in_place[0]);
    figures.add("The same in place: controller CPU (s)", in_place[1]);
    figures.add(
        "The same in place: requests, the node's included",
        in_place[2],
    );
    Ok(figures)
}

async fn roll(subject: Subject, policy: Option<&str>) -> Result<Cost> {
    let plane = Plane::start(subject, Kind::Deployment).await?;
    // The Pods name this node, so no scheduler is needed. It makes them ready and lets them go.
    plane.cluster.nodes().add(NODE, []).await?;
    let name = set_names("web", 1);
    let spec = |version: u8| {
        let mut pod = manifests::set(&subject.resource(Kind::Deployment), "web", 0)["spec"]["template"]["spec"].take();
        pod["nodeName"] = NODE.into();
        pod["containers"][0]["image"] = format!("web:{version}").into();
        json!({ "spec": { "template": { "spec": pod }, "strategy": policy.map(|policy| json!({ "rollingUpdate": { "podUpdatePolicy": policy } })) } })
    };
    let is_complete =
        |it: &Status| [it.replicas, it.updated_replicas, it.available_replicas] == [PODS; 3];

    plane.create_sets(&name, PODS).await?;
    plane.patch_sets(&name, spec(1)).await?;
    let controller = subject
        .start(Kind::Deployment, plane.cluster.kubeconfig())
        .await?;
    plane.until_sets(&name, is_complete).await?.await?;
    let before = plane.quiet().await?;

    controller.process.signal(Signal::Stop)?;
    plane.patch_sets(&name, spec(2)).await?;
    let done = plane.until_sets(&name, is_complete).await?;
    let (cpu, started) = (controller.cpu()?, Instant::now());
    controller.process.signal(Signal::Continue)?;
    done.await?;
    let wall = started.elapsed().as_secs_f64();
    let after = plane.quiet().await?;
    Ok(Cost {
        wall,
        cpu: controller.cpu()? - cpu,
        before,
        after,
    })
}
