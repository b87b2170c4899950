//! The stock order over 100,000 ready Pods on 1,000 nodes, so that its last rules decide.

use std::time::Instant;

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;
use workload_sdk::{
    Child, PodView,
    ranking::{Request, choose, stock},
};

use crate::report::{Figures, median};

const CANDIDATES: u64 = 100_000;

fn candidate(n: u64) -> Result<Child<PodView>> {
    let scrambled = n.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let since = Timestamp::now() - SignedDuration::from_secs((scrambled % 86_400).cast_signed());
    let container =
        json!({ "name": "main", "image": "", "imageID": "", "ready": true, "restartCount": n % 3 });
    let pod = serde_json::from_value(json!({
        "metadata": { "name": format!("pod-{n}"), "uid": format!("{scrambled:036x}"), "creationTimestamp": since.to_string() },
        "spec": { "containers": [], "nodeName": format!("node-{}", scrambled % 1000) },
        "status": {
            "phase": "Running",
            "conditions": [{ "type": "Ready", "status": "True", "lastTransitionTime": since.to_string() }],
            "containerStatuses": [container],
        },
    }))?;
    Ok(Child::from_resource(&pod)?)
}

pub async fn run() -> Result<Figures> {
    eprintln!("ranking");
    let candidates = (0..CANDIDATES).map(candidate).collect::<Result<Vec<_>>>()?;
    let mut figures = Figures::default();
    for (work, count) in [
        ("Pick 500 (ms)", 500),
        ("Pick all but one (ms)", candidates.len() - 1),
    ] {
        let mut samples = Vec::new();
        for _ in 0..5 {
            let started = Instant::now();
            let victims = choose(&stock(), &Request::new(&(), &candidates, count)).await?;
            samples.push(started.elapsed().as_secs_f64() * 1e3);
            ensure!(
                victims.len() == count,
                "{} victims instead of {count}",
                victims.len()
            );
        }
        figures.add(work, median(samples));
    }
    Ok(figures)
}
