//! One run of one controller through an indexed job, 200 Pods at a time.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, Signal};

use crate::{
    comparison::set_names,
    manifests,
    plane::Plane,
    report::Figures,
    subject::{Controller, Kind, Subject},
};

const COMPLETIONS: usize = 2000;
const NODE: &str = "node";

struct Cost {
    wall: f64,
    cpu: f64,
    writes: f64,
}

pub async fn run(subject: Subject) -> Result<Figures> {
    let plane = Plane::start(subject, Kind::Job).await?;
    // The Pods name this node, so no scheduler is needed. It has each succeed at once.
    plane.cluster.nodes().add(NODE, []).await?;
    let controller = subject.start(Kind::Job, plane.cluster.kubeconfig()).await?;
    complete(&plane, &controller, 1).await?;
    let cost = complete(&plane, &controller, COMPLETIONS).await?;
    let growth = match subject {
        Subject::Ours => complete(&plane, &controller, 10 * COMPLETIONS).await?.cpu / cost.cpu,
        Subject::BuiltIn => f64::NAN,
    };

    let mut figures = Figures::default();
    figures.add_with_ratio(
        "2,000 indexed completions, 200 at a time: controller CPU (s)",
        cost.cpu,
        0.25,
    );
    figures.add_with_ratio("The same: wall time (s)", cost.wall, 1.0);
    figures.add_with_ratio("The same: writes, events included", cost.writes, 1.0);
    figures.add_with_limit("20,000 completions: times the CPU for 2,000", growth, 12.0);
    Ok(figures)
}

async fn complete(plane: &Plane, controller: &Controller, completions: usize) -> Result<Cost> {
    let name = set_names(&format!("of-{completions}"), 1);
    controller.process.signal(Signal::Stop)?;
    let create = plane.create_sets_as(&name, |resource, name| {
        let mut job = manifests::set(resource, name, 0);
        let mut template = job["spec"]["template"].take();
        template["metadata"]["annotations"] = json!({ PodBehavior::KEY: PodBehavior::Succeeded.as_str() });
        template["spec"]["nodeName"] = NODE.into();
        template["spec"]["restartPolicy"] = "Never".into();
        job["spec"] = json!({ "completionMode": "Indexed", "completions": completions, "parallelism": 200, "template": template });
        job
    });
    create.await?;
    let done = plane
        .until_sets(&name, |status| status.completion_time.is_some())
        .await?;
    let before = plane.requests().await?;
    let (cpu, started) = (controller.cpu()?, Instant::now());
    controller.process.signal(Signal::Continue)?;
    done.await?;
    let wall = started.elapsed().as_secs_f64();
    let after = plane.quiet().await?;
    let cpu = controller.cpu()? - cpu;

    let pods = ",resource=\"pods\"";
    let creates = after.since(&before, &[pods, "verb=\"POST\""]);
    ensure!(
        creates >= completions as f64,
        "only {creates} Pods have run"
    );
    let by_verb = ["POST", "PUT", "PATCH", "APPLY", "DELETE"]
        .map(|verb| after.since(&before, &[&format!("verb=\"{verb}\"")]));
    let by_the_node = after.since(&before, &[pods, "subresource=\"status\""]);
    Ok(Cost {
        wall,
        cpu,
        writes: by_verb.iter().sum::<f64>() - by_the_node,
    })
}
