//! Creation that keeps going wrong slows down. Creation that can succeed does not.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::{Namespace, Pod, ResourceQuota};
use kube::{Api, api::PostParams};
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, PodBehavior, SharedCluster, eventually, proxy::Verb};

use super::trial::{Trial, annotation, assert_pauses_double, leap};
use crate::support::{Scene, failure, parked_pod, parked_set, set};

const WINDOW: Duration = Duration::from_secs(3);

#[tokio::test]
async fn pods_that_fail_at_once_are_slowed_and_the_set_recovers_by_itself() -> Result<()> {
    let trial = Trial::new("failing").await?;
    let nodes = trial.cluster.nodes();
    nodes.set_namespace(&trial.namespace, PodBehavior::Failed);
    let _controller = trial.start();
    trial.create_set(set("web", 1)).await?;
    trial.failing("RepeatedFailure").await?;
    let (creates, _) = trial.traffic(Duration::from_secs(8)).await?;
    assert!(creates <= 10, "{creates} creates");

    nodes.set_namespace(&trial.namespace, PodBehavior::Ready);
    trial
        .status("web", |it| it.ready_replicas == 1 && failure(it).is_none())
        .await?;
    Ok(())
}

/// Fails these Pods, and checks that their replacement was never held back.
async fn assert_replaced_at_once(trial: &Trial, pods: &[String], replicas: i32) -> Result<()> {
    for pod in pods {
        let nodes = trial.cluster.nodes();
        nodes.set_pod(&trial.namespace, pod, PodBehavior::Failed);
    }
    eventually("the replacements", || trial.active("web"))
        .satisfies(|now| now.len() == replicas as usize && !now.iter().any(|it| pods.contains(it)))
        .await?;
    trial.ready("web", replicas).await?;
    let reported = trial.reported();
    let mut conditions = reported
        .iter()
        .filter_map(|it| it["conditions"].as_array())
        .flatten();
    let calm = conditions.all(|it| it["type"] == "Reconciling");
    assert!(calm, "{reported:?}");
    Ok(())
}

#[tokio::test]
async fn first_quick_failure_is_replaced_at_once() -> Result<()> {
    let trial = Trial::new("first-failure").await?;
    let _controller = trial.start();
    trial.create_set(set("web", 1)).await?;
    assert_replaced_at_once(&trial, &trial.ready("web", 1).await?, 1).await
}

#[tokio::test]
async fn long_running_pods_lost_with_their_nodes_are_replaced_at_once() -> Result<()> {
    let trial = Trial::new("node-loss").await?;
    let _controller = trial.start();
    trial.create_set(set("web", 8)).await?;
    for _ in 0..2 {
        let pods = trial.ready("web", 8).await?;
        // The status can show a Pod before the reply to its create has told the controller how old it is.
        trial.another_pass().await?;
        leap(Duration::from_secs(31)).await;
        for node in pods.chunks(4) {
            assert_replaced_at_once(&trial, node, 8).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn events_do_not_cut_the_back_off_short() -> Result<()> {
    let trial = Trial::new("woken").await?;
    let controller = trial.start_with(0).await?;
    let refusal = trial.proxy.on(Verb::Create, "pods").answer(403);
    trial.scale("web", 1).await?;
    refusal.fired().await?;
    for event in 0..20 {
        let passes = controller.passes();
        trial.patch_set("web", annotation("event", event)).await?;
        controller.until_pass_after(passes).await?;
    }
    refusal.fired_times(4).await?;
    let creates = trial.sent(Verb::Create, "pods");
    assert_pauses_double(&creates, Duration::from_millis(100));
    Ok(())
}

#[tokio::test]
async fn quota_of_5_with_500_replicas_causes_no_storm() -> Result<()> {
    let trial = Trial::new("quota").await?;
    let quotas = Api::<ResourceQuota>::namespaced(trial.client.clone(), &trial.namespace);
    let quota = json!({ "metadata": { "name": "pods" }, "spec": { "hard": { "pods": "5" } } });
    quotas
        .create(&Default::default(), &serde_json::from_value(quota)?)
        .await?;
    eventually("the quota is in force", || quotas.get("pods"))
        .satisfies(|quota| quota.status.as_ref().is_some_and(|it| it.used.is_some()))
        .await?;
    let _controller = trial.start_with(0).await?;
    trial.scale("web", 500).await?;
    trial
        .status("web", |it| {
            (it.replicas, failure(it)) == (5, Some("FailedCreate"))
        })
        .await?;

    let (creates, all) = trial.traffic(WINDOW).await?;
    assert!(creates <= 20 && all <= 50, "{creates} creates of {all}");
    Ok(())
}

#[tokio::test]
async fn terminating_namespace_causes_no_storm_and_no_condition() -> Result<()> {
    let trial = Trial::new("terminating").await?;
    let _controller = trial.start_with(0).await?;
    // The cluster runs no namespace controller, so the set stays.
    delete_namespace(&trial).await?;
    trial.scale("web", 500).await?;

    let (creates, all) = trial.traffic(WINDOW).await?;
    assert!(creates <= 10 && all <= 15, "{creates} creates of {all}");
    trial.counted(0).await
}

#[tokio::test]
async fn namespace_deleted_in_mid_scale_up_refuses_at_most_ten_creates() -> Result<()> {
    static CLUSTER: SharedCluster = SharedCluster::new(|| {
        let cluster = Cluster::builder().crd(manifests::crd::<MyReplicaSet>());
        cluster.controllers(["namespace"]).scheduler(false).nodes(0)
    });
    let scene = Scene::on(CLUSTER.get().await?, "deleted").await?;
    // Slow start is past the most creates that may be in flight, and all of those are held.
    let in_flight = scene.proxy.on(Verb::Create, "pods").skip(63).stall();
    let _controller = scene.start();
    scene.create_set(parked_set("web", 500)).await?;
    in_flight.fired_times(10).await?;
    delete_namespace(&scene).await?;
    in_flight.release().await?;

    // Each Pod that goes is an event, and might have freed quota.
    for name in scene.active("web").await? {
        scene.pods.delete_opt(&name, &Default::default()).await?;
    }
    let set = eventually("the set goes", || scene.sets.get_opt("web"));
    set.satisfies(Option::is_none).await?;
    let mut refused = scene.proxy.requests();
    refused.retain(|it| it.is(Verb::Create, "pods") && it.upstream_status == Some(403));
    // One more is tried each minute, should the namespace take that long to go.
    let first_minute = refused[0].time + Duration::from_secs(60);
    assert_eq!(
        refused.iter().filter(|it| it.time < first_minute).count(),
        10
    );
    Ok(())
}

/// Returns once admission refuses Pods in the namespace.
async fn delete_namespace(scene: &Scene) -> Result<()> {
    Api::<Namespace>::all(scene.client.clone())
        .delete(&scene.namespace, &Default::default())
        .await?;
    let probe: Pod = serde_json::from_value(parked_pod("probe", "probe"))?;
    let dry_run = PostParams {
        dry_run: true,
        ..Default::default()
    };
    let refused = || async { anyhow::Ok(scene.pods.create(&dry_run, &probe).await.is_err()) };
    eventually("admission knows", refused).is(true).await?;
    Ok(())
}
