//! One run of one controller whose leader crashes among 50,000 Pods, with the default timings of the election.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::{api::coordination::v1::Lease, jiff::Timestamp};
use kube::Api;
use serde_json::json;
use workload_sdk_testkit::Signal;

use crate::{
    comparison::set_names,
    plane::Plane,
    report::Figures,
    subject::{Controller, Kind, Subject},
};

/// As if each Pod changed about once in 80 minutes.
const BETWEEN_CHANGES: Duration = Duration::from_millis(100);

pub async fn run(subject: Subject) -> Result<Figures> {
    let plane = Plane::start(subject, Kind::ReplicaSet).await?;
    let mut leader = subject.start_elected(plane.cluster.kubeconfig()).await?;
    let sets = set_names("set", 500);
    let full = plane.until_replicas(&sets, 100).await?;
    tokio::try_join!(plane.create_sets(&sets, 100), full)?;
    plane.quiet().await?;
    let pods = plane.pod_names("app=set-0").await?;

    let busy = tokio::select! {
        seconds = take_over(subject, &plane, &mut leader, &pods[0]) => seconds?,
        failed = keep_changing(&plane, &pods[2..3]) => return failed,
    };
    let still = take_over(subject, &plane, &mut leader, &pods[1]).await?;
    let mut figures = Figures::default();
    figures.add_with_ratio("A leader crashes with 50,000 Pods, and ten change each second: from the Lease's expiry to the first write (s)", busy, 0.25);
    figures.add_with_ratio("The same, when no Pod changes (s)", still, 0.25);
    Ok(figures)
}

/// Puts a standby in the place of `leader`. Its first write is to replace `victim`.
async fn take_over(
    subject: Subject,
    plane: &Plane,
    leader: &mut Controller,
    victim: &str,
) -> Result<f64> {
    let standby = subject.start_elected(plane.cluster.kubeconfig()).await?;
    standby.until_idle().await?;
    leader.process.signal(Signal::Kill)?;
    leader.process.wait().await?;
    *leader = standby;

    let leases = Api::<Lease>::namespaced(plane.cluster.client()?, "default");
    let lease = leases.list(&Default::default()).await?.items.pop();
    let lease = lease.and_then(|lease| lease.spec).context("no Lease")?;
    let renewed = lease.renew_time.context("the Lease was never renewed")?.0;
    let mut events = plane.watch_pods("app=set-0").await?;
    plane.replace_pod(victim, &mut events).await?;
    let seconds = Timestamp::now().duration_since(renewed).as_secs_f64();
    leader.until_idle().await?;
    Ok(seconds
        - f64::from(
            lease
                .lease_duration_seconds
                .context("the Lease has no duration")?,
        ))
}

/// Ends only if a change fails.
async fn keep_changing<T>(plane: &Plane, pods: &[String]) -> Result<T> {
    loop {
        let status = json!({ "status": { "message": Timestamp::now().to_string() } });
        plane.patch_pods(pods, status).await?;
        tokio::time::sleep(BETWEEN_CHANGES).await;
    }
}
