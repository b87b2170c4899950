//! Crashes and outages, of the controller and of the API server.

use std::time::{Duration, Instant};

use anyhow::Result;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, api::Patch};
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::{Action, Controller, Error, Options, manifests};
use workload_sdk_testkit::{
    Cluster, Signal, eventually,
    proxy::{Rule, Verb},
};

use super::trial::{Trial, leap};
use crate::support::{History, Running, parked_set};

/// Kills the real program on its way to 10 Pods, with 3 made and 4 creates in flight.
async fn kill_in_mid_scale_up(trial: &Trial) -> Result<Rule> {
    let in_flight = trial.proxy.on(Verb::Create, "pods");
    let in_flight = in_flight.skip(3).times(4).stall();
    let process = trial.spawn()?;
    trial.create_set(parked_set("web", 10)).await?;
    in_flight.fired_times(4).await?;
    process.signal(Signal::Kill)?;
    process.wait().await?;
    assert_eq!(trial.active("web").await?.len(), 3);
    Ok(in_flight)
}

#[tokio::test]
async fn kill_9_in_mid_scale_up_ends_at_the_exact_count() -> Result<()> {
    let trial = Trial::new("killed").await?;
    let history = History::start(&trial).await?;
    kill_in_mid_scale_up(&trial).await?.release().await?;
    let _process = trial.spawn()?;
    trial.counted(10).await?;
    trial.another_pass().await?;

    let record = history.end(&trial).await?;
    assert_eq!((record.peak, record.created), (10, 10));
    Ok(())
}

#[tokio::test]
async fn surplus_after_kill_9_is_only_the_creates_that_were_in_flight() -> Result<()> {
    let trial = Trial::new("killed-late").await?;
    let history = History::start(&trial).await?;
    let in_flight = kill_in_mid_scale_up(&trial).await?;
    let _process = trial.spawn()?;
    trial.counted(10).await?;
    in_flight.release().await?;
    eventually("the surplus goes", || trial.active("web"))
        .satisfies(|pods| pods.len() == 10)
        .await?;
    trial.another_pass().await?;

    let record = history.end(&trial).await?;
    assert_eq!((record.created, record.deleted.len()), (14, 4));
    Ok(())
}

#[tokio::test]
async fn stalled_request_times_out_by_default() -> Result<()> {
    let trial = Trial::new("stall").await?;
    let _controller = trial.start_with(2).await?;
    let stalled = trial.proxy.on(Verb::Delete, "pods").once().stall();
    trial.scale("web", 1).await?;
    stalled.fired().await?;
    leap(Duration::from_secs(30)).await;
    trial.counted(1).await?;

    assert_eq!(trial.active("web").await?, ["pod-1"]);
    let reported = json!(trial.reported()).to_string();
    assert!(reported.contains("did not answer within 30s"), "{reported}");
    Ok(())
}

#[tokio::test]
async fn outage_is_ridden_out_with_growing_pauses() -> Result<()> {
    let trial = Trial::new("outage").await?;
    let _controller = trial.start_with(2).await?;
    trial.until_sent(1, Verb::Watch, "pods").await?;
    trial.proxy.clear_requests();
    let outage_began = Instant::now();
    trial.proxy.cut_off();
    trial.delete_pod("pod-0").await?;
    trial.scale("web", 3).await?;
    trial.until_sent(4, Verb::Watch, "pods").await?;
    // The proxy may note a try late, which shortens the next gap. So each is timed from the outage.
    let tries = trial.sent(Verb::Watch, "pods");
    for (request, pauses) in tries.iter().zip(0..) {
        let doubling = Duration::from_millis(200) * (2u32.pow(pauses) - 1);
        let less_jitter = doubling * 3 / 4;
        assert!(request.time >= outage_began + less_jitter, "{tries:#?}");
    }

    trial.proxy.restore();
    eventually("the set catches up", || trial.active("web"))
        .satisfies(|pods| pods.len() == 3)
        .await?;
    trial.another_pass().await?;
    assert_eq!(trial.answers(Verb::Create), [201, 201]);
    Ok(())
}

#[tokio::test]
async fn api_server_crash_in_mid_scale_up_ends_at_the_exact_count() -> Result<()> {
    let cluster = Cluster::builder().crd(manifests::crd::<MyReplicaSet>());
    let cluster = cluster.controllers([""; 0]).scheduler(false).nodes(0);
    let cluster = cluster.start().await?;
    let (namespace, proxy) = (cluster.namespace("crash").await?, cluster.proxy().await?);
    let sets = Api::<MyReplicaSet>::namespaced(cluster.client()?, &namespace);
    let pods = Api::<Pod>::namespaced(cluster.client()?, &namespace);
    let _controller = Running::start(
        myreplicaset::manager(),
        proxy.config(),
        Options::default().leader_elect(false),
    );
    let unanswered = proxy.on(Verb::Create, "pods").skip(1).forward_then_stall();
    let set = serde_json::from_value(parked_set("web", 5))?;
    sets.create(&Default::default(), &set).await?;
    unanswered.fired_times(2).await?;

    cluster.stop_api_server();
    unanswered.discard();
    cluster.restart_api_server().await?;
    let (params, scale) = (Default::default(), json!({ "spec": { "replicas": 6 } }));
    let scale = Patch::Merge(scale);
    eventually("the set is scaled", || sets.patch("web", &params, &scale))
        .satisfies(|_| true)
        .await?;
    eventually("the set is whole", || sets.get("web"))
        .satisfies(|set| set.status.as_ref().is_some_and(|it| it.replicas == 6))
        .await?;
    assert_eq!(pods.list(&Default::default()).await?.items.len(), 6);
    assert_eq!(proxy.count(Verb::Delete, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn kind_that_cannot_be_listed_pauses_only_the_controllers_that_write_it() -> Result<()> {
    let trial = Trial::new("unlistable").await?;
    trial.seed(1).await?;
    let idle = |_, _| async { Ok::<_, Error>(Action::await_change()) };
    let writer = Controller::<MyReplicaSet>::new(idle)
        .named("writer")
        .owns::<ConfigMap>();
    let controller = trial.run(myreplicaset::manager().controller(writer));
    trial.counted(1).await?;
    let passes = || {
        controller.counter(
            "controller_runtime_reconcile_total",
            &[("controller", "writer")],
        )
    };

    let broken = trial.proxy.on(Verb::List, "configmaps").answer(500);
    trial.proxy.expire_watches("configmaps");
    broken.fired_times(2).await?;
    let before = passes();
    trial.resize(2).await?;
    assert_eq!(passes(), before);
    drop(broken);
    let resumed = eventually("the writer resumes", || async { anyhow::Ok(passes()) });
    resumed.satisfies(|now| *now > before).await?;
    Ok(())
}
