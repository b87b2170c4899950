//! A write with no answer that proves it failed may commit at any later time.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::Result;
use workload_sdk::{Error, PodView, ranking};
use workload_sdk_testkit::{
    eventually,
    proxy::{Reply, Verb},
};

use super::trial::{COST, Trial, annotation, leap, manager};
use crate::support::{History, parked_set, report_count};

fn distinct(trial: &Trial, verb: Verb) -> Vec<String> {
    Vec::from_iter(BTreeSet::from_iter(trial.targets(verb)))
}

#[tokio::test]
async fn neither_absence_nor_a_refused_retry_settles_a_create() -> Result<()> {
    let trial = Trial::new("late-commit").await?;
    let history = History::start(&trial).await?;
    let _controller = trial.start_with(0).await?;
    let creates = || trial.proxy.on(Verb::Create, "pods");
    let late = creates().once().answer_then_forward(504);
    let refusal = creates().answer(403);
    trial.scale("web", 1).await?;
    refusal.fired().await?;
    let reads = || async { anyhow::Ok(trial.answers(Verb::Get)) };
    eventually("a read finds nothing", reads)
        .satisfies(|answers| answers.contains(&404))
        .await?;

    drop(refusal);
    trial.counted(1).await?;
    late.release().await?;
    assert_eq!(trial.answers(Verb::Create), [409, 201]);
    assert_eq!(history.end(&trial).await?.created, 1);
    Ok(())
}

#[tokio::test]
async fn create_that_timed_out_or_was_cancelled_keeps_its_name() -> Result<()> {
    let (short, long) = (Duration::from_secs(600), Duration::from_secs(6000));
    for (request, reconcile, cancelled) in [(short, long, 0), (long, short, 1)] {
        let trial = Trial::new("stalled").await?;
        let options = trial.options().request_timeout(request);
        let controller = trial.metered(options.reconcile_timeout(reconcile)).await?;
        let stalled = trial.proxy.on(Verb::Create, "pods").once().stall();
        trial.create_set(parked_set("web", 1)).await?;
        stalled.fired().await?;
        leap(short).await;
        trial.until_sent(2, Verb::Create, "pods").await?;
        trial.counted(1).await?;

        stalled.release().await?;
        assert_eq!(trial.answers(Verb::Create), [409, 201]);
        assert_eq!(trial.active("web").await?.len(), 1);
        let timeouts = "controller_runtime_reconcile_timeouts_total";
        assert_eq!(controller.metric(timeouts).await?, cancelled);
    }
    Ok(())
}

#[tokio::test]
async fn client_names_a_pod_as_the_server_would() -> Result<()> {
    let trial = Trial::new("names").await?;
    let _controller = trial.start_with(0).await?;
    trial.resize(8).await?;
    let creates = trial.sent(Verb::Create, "pods");
    assert_eq!(creates.len(), 8);
    for create in creates {
        assert_eq!(create.json()["metadata"]["generateName"], "web-");
        let name = create.name.unwrap_or_default();
        let suffix = name.strip_prefix("web-").unwrap_or_default();
        let allowed = |letter| "bcdfghjklmnpqrstvwxz2456789".contains(letter);
        assert!(suffix.len() == 5 && suffix.chars().all(allowed), "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn reserved_name_is_not_in_status_and_is_resent_only_when_wanted() -> Result<()> {
    let trial = Trial::new("reserved").await?;
    let _controller = trial.start_with(0).await?;
    let unknown = trial.proxy.on(Verb::Create, "pods").answer(504);
    trial.scale("web", 1).await?;
    assert_eq!(trial.failing("FailedCreate").await?.replicas, 0);
    trial.resize(0).await?;
    let reserved = distinct(&trial, Verb::Create);

    drop(unknown);
    trial.proxy.clear_requests();
    leap(Duration::from_secs(3600)).await;
    assert_eq!(trial.another_pass().await?.replicas, 0);
    assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0);

    trial.resize(1).await?;
    assert_eq!(trial.active("web").await?, reserved);
    Ok(())
}

#[tokio::test]
async fn create_that_commits_when_no_longer_wanted_is_removed() -> Result<()> {
    let trial = Trial::new("unwanted").await?;
    let _controller = trial.start_with(0).await?;
    let late = trial.proxy.on(Verb::Create, "pods");
    let late = late.answer_then_forward(504);
    trial.scale("web", 1).await?;
    late.fired().await?;
    trial.resize(0).await?;

    late.release().await?;
    assert!(trial.answers(Verb::Create).contains(&201));
    eventually("the surplus goes", || trial.active("web"))
        .satisfies(Vec::is_empty)
        .await?;
    Ok(())
}

#[tokio::test]
async fn settled_victim_waits_behind_one_still_in_doubt() -> Result<()> {
    let trial = Trial::new("two-doomed").await?;
    let _controller = trial.start_with(4).await?;
    let deletes = |name| trial.proxy.on(Verb::Delete, "pods").name(name);
    let late = deletes("pod-1").once().answer_then_forward(504);
    let lost = ["pod-0", "pod-1"].map(|name| deletes(name).answer(504));
    let _no_cancellation = trial.proxy.on(Verb::Patch, "pods").answer(403);
    trial.scale("web", 2).await?;
    late.fired().await?;
    trial.scale("web", 3).await?;
    trial.status("web", |_| true).await?;

    // While pod-0's delete is under way its version moves, and pod-1's commits, both unseen.
    let retry = deletes("pod-0").once().stall();
    drop(lost);
    retry.fired().await?;
    trial.proxy.hold_watches("pods");
    trial.patch_pod("pod-0", annotation("touched", 1)).await?;
    late.release().await?;
    retry.release().await?;
    trial.counted(3).await?;
    assert_eq!(trial.active("web").await?, ["pod-0", "pod-2", "pod-3"]);
    Ok(())
}

#[tokio::test]
async fn unknown_delete_stays_the_victim_until_its_version_moves() -> Result<()> {
    let trial = Trial::new("doomed").await?;
    let _controller = trial.start_with(3).await?;
    let deletes = || trial.proxy.on(Verb::Delete, "pods").name("pod-0");
    let late = deletes().once().answer_then_forward(504);
    let refusal = deletes().answer(403);
    trial.scale("web", 2).await?;
    refusal.fired().await?;

    // A relist proves that the controller has seen the change.
    trial.patch_pod("pod-1", annotation(COST, -9)).await?;
    trial.proxy.force_relist("pods").await?;
    trial.another_pass().await?;
    assert_eq!(distinct(&trial, Verb::Delete), ["pod-0"]);

    trial.patch_pod("pod-0", annotation("touched", 1)).await?;
    trial.proxy.force_relist("pods").await?;
    trial.another_pass().await?;
    trial.counted(2).await?;
    late.release().await?;
    assert_eq!(trial.active("web").await?, ["pod-0", "pod-2"]);
    Ok(())
}

#[tokio::test]
async fn refused_resend_after_a_429_leaves_the_delete_in_doubt() -> Result<()> {
    let trial = Trial::new("resent").await?;
    let _controller = trial.start_with(3).await?;
    let deletes = || trial.proxy.on(Verb::Delete, "pods").name("pod-0");
    let late = deletes()
        .once()
        .answer_then_forward(Reply::status(429).retry_after(1));
    let refusal = deletes().answer(403);
    trial.scale("web", 2).await?;
    refusal.fired().await?;

    trial.patch_pod("pod-1", annotation(COST, -9)).await?;
    trial.proxy.force_relist("pods").await?;
    trial.another_pass().await?;
    late.release().await?;
    assert_eq!(trial.active("web").await?, ["pod-1", "pod-2"]);
    Ok(())
}

#[tokio::test]
async fn unknown_write_is_read_live_whatever_the_reconciler_returned() -> Result<()> {
    for terminal in [false, true] {
        let trial = Trial::new("live-read").await?;
        trial.proxy.hold_watches("pods");
        let _lost = trial
            .proxy
            .on(Verb::Create, "pods")
            .forward_then_answer(504);
        // Outlasts the retry that the failed create itself causes.
        let _unread = trial.proxy.on(Verb::Get, "pods").times(2).answer(500);
        let tried = Arc::new(AtomicBool::new(false));
        let _controller = trial.run(manager::<PodView, _>(move |set, cx| {
            let tried = tried.swap(true, SeqCst);
            async move {
                let mut pods = cx.claim::<PodView>().await?;
                if !tried {
                    let ranker = ranking::stock();
                    let scaled = pods.scale_to(1, &set.spec.template, &ranker).await;
                    assert!(scaled.is_err());
                }
                let done = report_count(&set, &cx, pods.count()).await?;
                match terminal {
                    true => Err(Error::terminal("given up")),
                    false => Ok(done),
                }
            }
        }));
        trial.create_set(parked_set("web", 1)).await?;

        trial.counted(1).await?;
        assert_eq!(trial.answers(Verb::Get), [200]);
        assert_eq!(trial.proxy.count(Verb::Create, "pods"), 1);
    }
    Ok(())
}
