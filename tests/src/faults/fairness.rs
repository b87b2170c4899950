//! No owner waits long behind another. The waits are counted in requests, so load cannot change them.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use anyhow::{Context, Result};
use kube::api::Patch;
use serde_json::json;
use workload_sdk::{PodView, Selector, ranking};
use workload_sdk_testkit::{
    eventually,
    proxy::{Request, Verb},
};

use super::trial::{Trial, manager};
use crate::support::{Running, parked_set, report_count};

const STATUS: &str = "myreplicasets/status";

fn is_pod_of(request: &Request, set: &str) -> bool {
    request.json()["metadata"]["labels"]["app"] == set
}

#[tokio::test]
async fn small_set_waits_for_one_turn_and_large_sets_take_turns() -> Result<()> {
    let trial = Trial::new("turns").await?;
    let large = ["a", "b", "c"];
    for name in large {
        trial.create_set(parked_set(name, 150)).await?;
    }
    let first_create = trial.proxy.on(Verb::Create, "pods").once().stall();
    let controller = trial.metered(trial.options().workers(1)).await?;
    first_create.fired().await?;
    trial.create_set(parked_set("web", 1)).await?;
    controller.until("workqueue_depth", 3).await?;
    first_create.release().await?;
    for name in large {
        trial.status(name, |it| it.replicas == 150).await?;
    }

    let creates = trial.sent(Verb::Create, "pods");
    assert_eq!(creates.len(), 3 * 150 + 1);
    let first_of = |set| creates.iter().position(|it| is_pod_of(it, set));
    assert_eq!(first_of("web"), Some(63));
    let mut beginnings = large.map(first_of);
    beginnings.sort();
    assert_eq!(beginnings, [0, 64, 127].map(Some));
    Ok(())
}

#[tokio::test]
async fn lost_pod_is_replaced_while_the_creates_of_large_sets_hang() -> Result<()> {
    let trial = Trial::new("hanging").await?;
    trial.seed(1).await?;
    let patient = trial.options().request_timeout(Duration::from_secs(600));
    let _controller = trial.metered(patient.workers(5)).await?;
    trial.counted(1).await?;
    // After 1, 2, 4 and 8 creates, each set has ten at once to send.
    let mut hanging = Vec::new();
    for name in ["a", "b", "c", "d"] {
        let creates = trial.proxy.on(Verb::Create, "pods");
        let creates = creates.when(move |it| is_pod_of(it, name));
        hanging.push(creates.skip(15).stall());
        trial.create_set(parked_set(name, 100)).await?;
    }
    let count = || hanging.iter().map(|rule| rule.count()).sum::<usize>();
    for rule in &hanging {
        rule.fired().await?;
    }
    eventually("every slot is taken", || async { anyhow::Ok(count()) })
        .is(24 + 4)
        .await?;

    // A fifth large set may not keep the last worker.
    trial.create_set(parked_set("e", 100)).await?;
    trial.status("e", |it| it.replicas > 0).await?;
    trial.delete_pod("pod-0").await?;
    eventually("the replacement", || trial.active("web"))
        .satisfies(|names| names.len() == 1)
        .await?;
    assert_eq!(trial.active("e").await?.len(), 1);
    assert_eq!(count(), 24 + 4);

    for rule in hanging {
        rule.release().await?;
    }
    trial.status("e", |it| it.replicas == 100).await.map(drop)
}

#[tokio::test]
async fn new_set_goes_ahead_of_those_from_the_first_list() -> Result<()> {
    let trial = Trial::new("first-list").await?;
    for number in 0..40 {
        let set = parked_set(&format!("old-{number}"), 0);
        trial.create_set(set).await?;
    }
    let first_status = trial.proxy.on(Verb::Patch, STATUS).once().stall();
    let controller = trial.metered(trial.options().workers(1)).await?;
    first_status.fired().await?;
    trial.create_set(parked_set("web", 1)).await?;
    controller.until("workqueue_depth", 40).await?;
    first_status.release().await?;
    trial.until_sent(41, Verb::Patch, STATUS).await?;

    let writes = trial.sent(Verb::Patch, STATUS);
    assert_eq!(writes[1].name.as_deref(), Some("web"));
    Ok(())
}

#[tokio::test]
async fn pods_that_turn_ready_share_status_writes() -> Result<()> {
    let trial = Trial::new("shared-writes").await?;
    let _controller = trial.start_with(40).await?;
    trial.proxy.clear_requests();
    let ready = json!({ "type": "Ready", "status": "True" });
    let ready = Patch::Merge(json!({ "status": { "phase": "Running", "conditions": [ready] } }));
    for number in 0..40 {
        let name = format!("pod-{number}");
        (trial.pods.patch_status(&name, &Default::default(), &ready)).await?;
    }
    trial.status("web", |it| it.ready_replicas == 40).await?;

    // The seed's last pass may have been under way. Load only makes the pauses longer.
    let writes = trial.sent(Verb::Patch, STATUS);
    let span = writes.last().context("no status")?.time - writes[0].time;
    let shortest = Duration::from_millis(100) * writes.len().saturating_sub(2) as u32;
    assert!(span >= shortest, "{} writes in {span:?}", writes.len());
    Ok(())
}

#[tokio::test]
async fn group_that_gives_way_is_still_filled_before_the_next_is_emptied() -> Result<()> {
    let trial = Trial::new("blue-green").await?;
    let manager = manager::<PodView, _>(|set, cx| async move {
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, ranking::stock());
        let (green, mut template) = (
            "colour=green".parse::<Selector>()?,
            set.spec.template.clone(),
        );
        let labels = template.metadata.get_or_insert_default();
        (labels.labels.get_or_insert_default()).insert("colour".into(), "green".into());
        let filled = pods.scale_to(set.spec.replicas, &template, &ranker);
        if filled.within(green).await?.has_work_left {
            GAVE_WAY.store(true, Relaxed);
        }
        let emptied = pods.scale_to(0, &set.spec.template, &ranker);
        emptied.within("!colour".parse::<Selector>()?).await?;
        report_count(&set, &cx, pods.count()).await
    });
    static GAVE_WAY: AtomicBool = AtomicBool::new(false);
    trial.create_set(parked_set("other", 100)).await?;
    trial.seed(3).await?;
    trial.scale("web", 100).await?;
    let _controller = Running::start(manager, trial.proxy.config(), trial.options().workers(1));
    trial.until_sent(3, Verb::Delete, "pods").await?;

    let requests = trial.proxy.requests().into_iter();
    let before = requests.take_while(|it| !it.is(Verb::Delete, "pods"));
    let green = before.filter(|it| it.is(Verb::Create, "pods") && is_pod_of(it, "web"));
    assert_eq!((green.count(), GAVE_WAY.load(Relaxed)), (100, true));
    Ok(())
}
