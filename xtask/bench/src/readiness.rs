//! What it costs a controller when the Pods of one set turn ready at a steady rate.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use futures::TryStreamExt;
use tokio::time::{interval, sleep};

use crate::{
    manifests,
    plane::Plane,
    report::Figures,
    subject::{Controller, Kind, Subject},
};

/// Fifty Pods a second.
const INTERVAL: Duration = Duration::from_millis(20);

struct Cost {
    cpu: f64,
    status_writes: f64,
    /// For each Pod, the seconds from the request that made it ready to the status that counted it.
    lags: Vec<f64>,
}

pub async fn run(subject: Subject) -> Result<Figures> {
    let plane = Plane::start(subject, Kind::ReplicaSet).await?;
    let controller = (subject.start(Kind::ReplicaSet, plane.cluster.kubeconfig())).await?;
    let small = turn_ready(&plane, &controller, 200).await?;
    let large = turn_ready(&plane, &controller, 2000).await?;
    let longest_lag = small
        .lags
        .iter()
        .chain(&large.lags)
        .copied()
        .fold(0.0, f64::max);

    let mut figures = Figures::default();
    figures.add_with_ratio(
        "2,000 Pods of one set turn ready at 50 a second: controller CPU (s)",
        large.cpu,
        0.2,
    );
    figures.add_with_limit(
        "The same: times the CPU for 200 Pods",
        large.cpu / small.cpu,
        15.0,
    );
    figures.add_with_ratio("The same: status writes", large.status_writes, 0.3);
    figures.add(
        "The same: until the status counts the first Pod (ms)",
        large.lags[0] * 1e3,
    );
    figures.add_with_limit(
        "The same: the furthest that the status is behind (s)",
        longest_lag,
        1.0,
    );
    Ok(figures)
}

async fn turn_ready(plane: &Plane, controller: &Controller, count: usize) -> Result<Cost> {
    let set = [format!("of-{count}")];
    plane.create_sets(&set, count).await?;
    plane.until_replicas(&set, count).await?.await?;
    let pods = plane.pod_names(&format!("app={}", set[0])).await?;
    let mut sets = plane.watch_sets().await?;
    // So that the first Pod is a lone change.
    sleep(Duration::from_secs(1)).await;
    let (before, cpu) = (plane.quiet().await?, controller.cpu()?);

    let patch = async {
        let (mut ticks, mut sent) = (interval(INTERVAL), Vec::new());
        for pod in pods.chunks(1) {
            ticks.tick().await;
            sent.push(Instant::now());
            plane.patch_pods(pod, manifests::ready()).await?;
        }
        anyhow::Ok(sent)
    };
    let observe = async {
        let mut counted = Vec::new();
        while counted.len() < count {
            let seen = sets.try_next().await?.context("the watch has ended")?;
            if seen.metadata.name == set[0] {
                counted.resize(seen.status.ready_replicas, Instant::now());
            }
        }
        anyhow::Ok(counted)
    };
    let (sent, counted) = tokio::try_join!(patch, observe)?;
    let after = plane.quiet().await?;
    let lag = |(sent, counted): (Instant, Instant)| (counted - sent).as_secs_f64();
    Ok(Cost {
        cpu: controller.cpu()? - cpu,
        status_writes: after.status_writes_since(&before),
        lags: sent.into_iter().zip(counted).map(lag).collect(),
    })
}
