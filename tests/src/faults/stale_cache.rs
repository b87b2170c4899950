//! A watch that lags or loses events causes no second write and hides no loss.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use workload_sdk::{Action, Manager, PodView, ranking};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::trial::{Trial, leap};
use crate::support::{Cx, Scene, Set, claiming, parked_set};

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[tokio::test]
async fn watch_held_for_days_causes_no_pod_beyond_what_was_asked() -> Result<()> {
    let trial = Trial::new("held").await?;
    let _controller = trial.start_with(0).await?;
    trial.proxy.hold_watches("pods");
    for (replicas, writes) in [(5, (5, 0)), (8, (8, 0)), (6, (8, 2))] {
        trial.resize(replicas).await?;
        leap(DAY).await;
        assert_eq!(trial.another_pass().await?.replicas, replicas);
        let count = |verb| trial.proxy.count(verb, "pods");
        assert_eq!((count(Verb::Create), count(Verb::Delete)), writes);
        assert_eq!(trial.active("web").await?.len(), replicas as usize);
    }
    Ok(())
}

#[tokio::test]
async fn records_last_until_the_watch_catches_up_and_old_events_undo_nothing() -> Result<()> {
    let trial = Trial::new("records").await?;
    let controller = trial.start_with(0).await?;
    trial.proxy.hold_watches("pods");
    trial.resize(3).await?;
    trial.resize(1).await?;
    leap(DAY).await;
    trial.another_pass().await?;
    // One Pod and two tombstones.
    controller.until("workload_pending_writes", 3).await?;

    trial.proxy.clear_requests();
    trial.proxy.release_watches("pods");
    controller.until("workload_pending_writes", 0).await?;
    assert_eq!(trial.another_pass().await?.replicas, 1);
    let count = |verb| trial.proxy.count(verb, "pods");
    assert_eq!([Verb::Create, Verb::Delete].map(count), [0, 0]);
    Ok(())
}

#[tokio::test]
async fn list_from_before_a_write_does_not_undo_it() -> Result<()> {
    for (replicas, verb) in [(3, Verb::Create), (1, Verb::Delete)] {
        let trial = Trial::new("old-list").await?;
        let _controller = trial.start_with(2).await?;
        trial.proxy.hold_watches("pods");
        let old_list = trial.proxy.on(Verb::List, "pods").forward_then_stall();
        trial.proxy.expire_watches("pods");
        old_list.fired().await?;
        trial.resize(replicas).await?;

        let watches = trial.proxy.count(Verb::Watch, "pods");
        old_list.release().await?;
        trial.until_sent(watches + 1, Verb::Watch, "pods").await?;
        assert_eq!(trial.another_pass().await?.replicas, replicas);
        assert_eq!(trial.proxy.count(verb, "pods"), 1, "{verb:?}");
    }
    Ok(())
}

#[tokio::test]
async fn pod_whose_whole_life_the_watch_missed_is_replaced() -> Result<()> {
    let trial = Trial::new("unseen").await?;
    let _controller = trial.start_with(0).await?;
    trial.proxy.hold_watches("pods");
    trial.resize(1).await?;
    let unseen = trial.active("web").await?.remove(0);
    lose(&trial, &unseen, 1).await
}

/// The reconciler writes no status and creates one object, so nothing else would wake the owner.
#[tokio::test]
async fn object_that_a_list_shows_gone_before_its_creates_reply_is_made_again() -> Result<()> {
    let reconcile = |set: Set, cx: Cx| async move {
        if set.spec.replicas == 0 {
            let map =
                json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "web" } });
            return cx
                .dependents()
                .keep(map)
                .await
                .map(|()| Action::await_change());
        }
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, ranking::stock());
        let scaled = pods.scale_to(1, &set.spec.template, &ranker).await;
        scaled.map(|_| Action::await_change())
    };
    for (replicas, verb, resource) in [(1, Verb::Create, "pods"), (0, Verb::Patch, "configmaps")] {
        let scene = Scene::new("overtaken").await?;
        let controller = claiming(reconcile).keeps::<ConfigMap>();
        let _running = scene.run(Manager::new("silent").controller(controller));
        let watches = || async { anyhow::Ok(scene.proxy.count(Verb::Watch, resource)) };
        eventually("the watch", watches)
            .satisfies(|it| *it > 0)
            .await?;
        scene.proxy.hold_watches(resource);
        let slow = scene.proxy.on(verb, resource).once().forward_then_stall();
        scene.create_set(parked_set("web", replicas)).await?;

        let get = format!("get {resource} -o name");
        let made =
            || eventually(resource, || scene.kubectl(&get)).satisfies(|it| it.contains("/web"));
        let name = made().await?;
        scene.kubectl(&format!("delete {}", name.trim())).await?;
        scene.proxy.force_relist(resource).await?;
        slow.release().await?;
        made().await?;
    }
    Ok(())
}

#[tokio::test]
async fn child_orphaned_between_two_batches_is_adopted_before_the_next_is_created() -> Result<()> {
    let trial = Trial::new("between").await?;
    let _controller = trial.start_with(0).await?;
    let slow = trial
        .proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_stall();
    trial.scale("web", 3).await?;
    let first = eventually("the first Pod", || trial.active("web"));
    let first = first.satisfies(|it| it.len() == 1).await?.remove(0);
    let orphan = json!({ "metadata": { "ownerReferences": null } });
    trial.patch_pod(&first, orphan).await?;
    trial.proxy.force_relist("pods").await?;
    trial.proxy.clear_requests();
    slow.release().await?;
    trial.counted(3).await?;

    let requests = trial.proxy.requests();
    let writes = requests
        .iter()
        .filter(|it| it.resource == "pods" && it.verb.is_write());
    assert_eq!(
        Vec::from_iter(writes.map(|it| it.verb)),
        [Verb::Patch, Verb::Create, Verb::Create]
    );
    Ok(())
}

#[tokio::test]
async fn deletion_missed_during_a_relist_is_replaced() -> Result<()> {
    let trial = Trial::new("missed").await?;
    let controller = trial.start_with(2).await?;
    controller.until("workload_pending_writes", 0).await?;
    trial.proxy.hold_watches("pods");
    lose(&trial, "pod-0", 2).await
}

/// The watch stays held and the set untouched, so the list alone must bring the replacement.
async fn lose(trial: &Trial, pod: &str, replicas: usize) -> Result<()> {
    trial.proxy.clear_requests();
    trial.delete_pod(pod).await?;
    trial.proxy.force_relist("pods").await?;
    eventually("the replacement", || trial.active("web"))
        .satisfies(|names| names.len() == replicas)
        .await?;
    trial.another_pass().await?;
    assert_eq!(trial.proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}
