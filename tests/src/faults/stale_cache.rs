//! A watch that lags or loses events causes no second write and hides no loss.

use std::time::Duration;

use anyhow::Result;
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::trial::{Trial, leap};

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
