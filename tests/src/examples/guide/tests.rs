//! The controller against a real control plane.

use workload_sdk::{BoxError, Options, manifests};
use workload_sdk_testkit::{Cluster, eventually};

use super::{api::RunnerPool, controller::manager};

#[tokio::test]
async fn busy_runner_outlives_a_scale_down() -> Result<(), BoxError> {
    let crd = manifests::crd::<RunnerPool>();
    let cluster = Cluster::builder().crd(crd).start().await?;
    let namespace = cluster.namespace("runners").await?;
    tokio::spawn(manager().run(cluster.config(), Options::default(), std::future::pending()));
    let kubectl = |line: &str| cluster.kubectl(line.split(' ').chain(["-n", &namespace]));
    let replicas = || kubectl("get runnerpool linux -o jsonpath={.status.replicas}").into_future();
    let pods = || kubectl("get pods -o name").into_future();

    kubectl("apply -f -")
        .stdin(include_str!("pool.yaml"))
        .await?;
    eventually("three runners", replicas).is("3").await?;

    let names = pods().await?;
    let busy = names.lines().next().ok_or("no Pods")?;
    kubectl(&format!("label {busy} busy=true")).await?;
    kubectl(r#"patch runnerpool linux --type=merge -p {"spec":{"replicas":0}}"#).await?;
    eventually("one runner", replicas).is("1").await?;
    let only_busy = format!("{busy}\n");
    eventually("the busy one stays", pods).is(only_busy).await?;
    Ok(())
}
