//! A child whose selected label admission changed is removed, on the evidence of its birth alone.

use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use workload_sdk_testkit::{
    eventually,
    proxy::{Rule, Verb},
};

use super::trial::{Trial, label};

fn mislabel(pod: &mut Value) {
    pod["metadata"]["labels"]["app"] = "altered".into();
}

/// Commits a create that the controller got no answer to, as a webhook would have altered it.
async fn commit_altered(trial: &Trial, unanswered: &Rule) -> Result<String> {
    trial.scale("web", 1).await?;
    unanswered.fired().await?;
    let mut pod = trial.sent(Verb::Create, "pods")[0].json();
    mislabel(&mut pod);
    let pod = trial.create_pod(pod).await?;
    Ok(pod.metadata.name.unwrap_or_default())
}

async fn assert_released(trial: &Trial, pod: &str) -> Result<()> {
    eventually("the release", || trial.is_owned(pod))
        .is(false)
        .await?;
    trial.another_pass().await?;
    assert!(!trial.is_owned(pod).await?);
    Ok(())
}

#[tokio::test]
async fn altered_pod_is_removed_and_creation_backs_off_with_a_condition() -> Result<()> {
    let trial = Trial::new("altered").await?;
    let _controller = trial.start_with(0).await?;
    let webhook = trial.proxy.on(Verb::Create, "pods").alter(mislabel);
    trial.scale("web", 3).await?;
    trial.failing("AlteredByAdmission").await?;
    let (creates, _) = trial.traffic(Duration::from_secs(3)).await?;
    assert!(creates <= 10, "{creates} creates");

    drop(webhook);
    trial.counted(3).await?;
    let pods = trial.pods.list(&Default::default()).await?;
    assert_eq!((pods.items.len(), trial.active("web").await?.len()), (3, 3));
    Ok(())
}

#[tokio::test]
async fn altered_pod_seen_only_through_its_added_event_is_removed() -> Result<()> {
    let trial = Trial::new("added").await?;
    let _controller = trial.start_with(0).await?;
    let _no_reads = trial.proxy.on(Verb::Get, "pods").answer(500);
    let unanswered = trial.proxy.on(Verb::Create, "pods").answer(504);
    let pod = commit_altered(&trial, &unanswered).await?;

    eventually("the Pod is removed", || trial.pods.get_opt(&pod))
        .satisfies(Option::is_none)
        .await?;
    assert_eq!(trial.proxy.count(Verb::Patch, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn altered_pod_whose_birth_was_not_seen_is_released() -> Result<()> {
    let trial = Trial::new("unwitnessed").await?;
    let _controller = trial.start_with(0).await?;
    trial.proxy.hold_watches("pods");
    let unanswered = trial.proxy.on(Verb::Create, "pods").answer(504);
    let pod = commit_altered(&trial, &unanswered).await?;
    trial.proxy.force_relist("pods").await?;
    assert_released(&trial, &pod).await
}

#[tokio::test]
async fn pod_relabelled_before_its_create_is_answered_is_released() -> Result<()> {
    let trial = Trial::new("relabelled").await?;
    let _controller = trial.start_with(0).await?;
    let reply = trial.proxy.on(Verb::Create, "pods").forward_then_stall();
    trial.scale("web", 1).await?;
    reply.fired().await?;
    let pod = trial.targets(Verb::Create).remove(0);
    trial.patch_pod(&pod, label("app", "debug")).await?;
    trial.proxy.force_relist("pods").await?;
    reply.release().await?;
    assert_released(&trial, &pod).await
}

#[tokio::test]
async fn altered_pod_that_someone_relabels_is_released() -> Result<()> {
    let trial = Trial::new("rescued").await?;
    let _controller = trial.start_with(0).await?;
    let _webhook = trial.proxy.on(Verb::Create, "pods").once().alter(mislabel);
    let removal = trial.proxy.on(Verb::Delete, "pods").stall();
    trial.scale("web", 1).await?;
    removal.fired().await?;
    let pod = trial.targets(Verb::Delete).remove(0);
    trial.patch_pod(&pod, label("app", "debug")).await?;
    removal.release().await?;
    assert_released(&trial, &pod).await
}
