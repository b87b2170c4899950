//! The simulated API server and the real one get the same requests, and must give the same answers.
//!
//! Case `n` uses the seed `WORKLOAD_SEED + n`, so a failure's seed replays it as the first case.

mod actors;
mod apply;
mod dry_run;
mod generator;
mod kinds;
mod pair;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, stream};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use workload_sdk_testkit::{Cluster, SharedCluster};

use crate::support;
use pair::Pair;

const WIDGET_CRD: &str = include_str!("widget.yaml");
const QUICK: u64 = 20;

/// Nothing but the requests changes an object here.
static QUIET_CLUSTER: SharedCluster = SharedCluster::new(|| {
    let crd: CustomResourceDefinition = serde_saphyr::from_str(WIDGET_CRD).unwrap();
    Cluster::builder()
        .crd(crd)
        .controllers([""; 0])
        .scheduler(false)
        .nodes(0)
        // It gives each claim a finalizer, which only a controller takes off.
        .api_server_arg("--disable-admission-plugins=StorageObjectInUseProtection")
});

#[tokio::test]
async fn random_requests_get_the_same_answers() -> Result<()> {
    let (cluster, first) = (QUIET_CLUSTER.get().await?, support::seed()?);
    let cases = support::cases(QUICK)?;
    let played = stream::iter(0..cases).map(|case| async move {
        let seed = first.wrapping_add(case);
        let replay =
            || format!("replay with `cargo xtask soak conformance --seed {seed} --cases 1`");
        generator::play(cluster, seed).await.with_context(replay)
    });
    let (mut codes, mut failures) = (Vec::new(), Vec::new());
    for outcome in played.buffered(4).collect::<Vec<_>>().await {
        match outcome {
            Ok(more) => codes.extend(more),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    failures.truncate(20);
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    let count = |code| codes.iter().filter(|it| **it == code).count();
    let counts = [200, 201, 400, 403, 404, 409, 415, 422, 429].map(|code| (code, count(code)));
    println!("{} answers; by status code: {counts:?}", codes.len());
    ensure!(
        cases < QUICK || counts.iter().all(|it| it.1 > 0),
        "too tame: {counts:?}"
    );
    Ok(())
}

#[tokio::test]
async fn watch_from_a_future_version_is_accepted_and_stays_silent() -> Result<()> {
    let mut pair = Pair::new(QUIET_CLUSTER.get().await?).await?;
    let maps = kinds::named("ConfigMap");
    pair.await_watch_cache(maps).await?;
    pair.create(maps, maps.sample("a")).await?;
    let query = "resourceVersion=9000000000&timeoutSeconds=1";
    assert_eq!(pair.watch(maps, query, false).await?, 0);
    Ok(())
}

#[tokio::test]
async fn watch_from_a_compacted_version_gets_one_error_event() -> Result<()> {
    let mut pair = Pair::new(QUIET_CLUSTER.get().await?).await?;
    let maps = kinds::named("ConfigMap");
    pair.await_watch_cache(maps).await?;
    // A server that has just started serves no earlier version.
    let now = pair.run.world().now();
    pair.run.restore_storage(now, std::time::Duration::ZERO);
    assert_eq!(pair.watch(maps, "resourceVersion=1", false).await?, 1);
    Ok(())
}
