//! A write that fails, before or after it took effect, happens exactly once.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use workload_sdk_testkit::proxy::{Reply, Rule, Verb};

use crate::support::History;

use super::trial::Trial;
use crate::support::set;

/// Fails live reads until the first create is retried, or one could settle it by luck of timing.
async fn retry_blindly<T>(trial: &Trial, scale_up: impl Future<Output = Result<T>>) -> Result<()> {
    let _no_reads = trial.proxy.on(Verb::Get, "pods").answer(500);
    scale_up.await?;
    trial.until_sent(2, Verb::Create, "pods").await?;
    let names = trial.targets(Verb::Create);
    assert_eq!(names[0], names[1]);
    Ok(())
}

#[tokio::test]
async fn create_that_commits_but_is_answered_504_never_makes_a_third_pod() -> Result<()> {
    let trial = Trial::new("never-three").await?;
    let history = History::start(&trial).await?;
    trial.proxy.hold_watches("pods");
    let lost = trial.proxy.on(Verb::Create, "pods").once();
    let lost = lost.forward_then_answer(504);
    let _controller = trial.start();
    retry_blindly(&trial, trial.create_set(set("web", 2))).await?;
    assert_eq!(lost.count(), 1);
    trial.counted(2).await?;
    trial.another_pass().await?;

    trial.proxy.release_watches("pods");
    trial.ready("web", 2).await?;
    let record = history.end(&trial).await?;
    assert_eq!((record.peak, record.created), (2, 2));
    Ok(())
}

/// One way for one request to fail.
#[derive(Clone, Copy, Debug)]
struct Fault {
    /// `None` hangs up.
    code: Option<u16>,
    /// The client resends such a 429 by itself.
    retry_after: bool,
    forwarded: bool,
}

impl Fault {
    /// How many writes the metrics show. A 429 with `Retry-After` promises that nothing was done,
    /// so an effect that it hid looks like another writer's.
    fn credited(self) -> u64 {
        u64::from(!(self.retry_after && self.forwarded))
    }

    fn on(self, trial: &Trial, verb: Verb) -> Rule {
        let mut reply = self.code.map_or_else(Reply::hang_up, Reply::status);
        if self.retry_after {
            reply = reply.retry_after(1);
        }
        let rule = trial.proxy.on(verb, "pods").once();
        if self.forwarded {
            rule.forward_then_answer(reply)
        } else {
            rule.answer(reply)
        }
    }
}

/// Runs `case` for each fault, in a namespace of its own whose Pod watch never delivers.
async fn under_each_fault(case: impl AsyncFn(&Trial, Fault) -> Result<()>) -> Result<()> {
    let plain = [Some(429), Some(500), Some(504), None].map(|code| (code, false));
    let replies = plain.into_iter().chain([(Some(429), true)]);
    let faults = replies.flat_map(|(code, retry_after)| {
        [false, true].map(|forwarded| Fault {
            code,
            retry_after,
            forwarded,
        })
    });
    let run = async |fault| {
        let trial = Trial::new("lost-reply").await?;
        trial.proxy.hold_watches("pods");
        let outcome = case(&trial, fault).await;
        outcome.with_context(|| format!("{fault:?}"))
    };
    try_join_all(faults.map(run)).await.map(drop)
}

#[tokio::test]
async fn failed_create_makes_one_pod() -> Result<()> {
    under_each_fault(async |trial, fault| {
        let history = History::start(trial).await?;
        let controller = trial.start_with(0).await?;
        let rule = fault.on(trial, Verb::Create);
        retry_blindly(trial, trial.scale("web", 2)).await?;
        trial.counted(2).await?;
        trial.another_pass().await?;

        let record = history.end(trial).await?;
        assert_eq!((rule.count(), record.created), (1, 2), "{fault:?}");
        assert_eq!(trial.active("web").await?.len(), 2, "{fault:?}");
        controller.until("workload_children_created_total", 2).await
    })
    .await
}

#[tokio::test]
async fn failed_delete_removes_one_pod() -> Result<()> {
    under_each_fault(async |trial, fault| {
        let controller = trial.start_with(3).await?;
        let rule = fault.on(trial, Verb::Delete);
        trial.resize(2).await?;
        trial.another_pass().await?;

        assert_eq!(rule.count(), 1, "{fault:?}");
        assert_eq!(trial.active("web").await?, ["pod-1", "pod-2"], "{fault:?}");
        assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0, "{fault:?}");
        let counter = "workload_children_deleted_total";
        controller.until(counter, fault.credited()).await
    })
    .await
}

#[tokio::test]
async fn failed_adoption_is_finished_and_no_pod_is_made_instead() -> Result<()> {
    under_each_fault(async |trial, fault| {
        let rule = fault.on(trial, Verb::Patch);
        let controller = trial.start_with(1).await?;
        trial.another_pass().await?;

        assert_eq!(rule.count(), 1, "{fault:?}");
        let owners = trial.pods.get("pod-0").await?.metadata.owner_references;
        assert_eq!(owners.map(|it| it.len()), Some(1), "{fault:?}");
        assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0, "{fault:?}");
        let counter = "workload_children_adopted_total";
        controller.until(counter, fault.credited()).await
    })
    .await
}

#[tokio::test]
async fn repeat_after_a_429_is_counted_although_its_reply_overlaps_a_reset() -> Result<()> {
    let trial = Trial::new("repeated").await?;
    trial.seed(0).await?;
    let patient = trial.options().request_timeout(Duration::from_secs(600));
    let _controller = trial.metered(patient).await?;
    trial.counted(0).await?;
    let creates = || trial.proxy.on(Verb::Create, "pods").once();
    let _first = creates().forward_then_answer(Reply::status(429).retry_after(1));
    let repeat = creates().stall();
    trial.scale("web", 1).await?;
    repeat.fired().await?;
    let first = trial.active("web").await?;

    // A watch without an answer resets every cache. The first copy's Pod is seen to come and go.
    let outage = trial.proxy.on(Verb::Watch, "pods").once().answer(504);
    trial.proxy.force_relist("pods").await?;
    outage.fired().await?;
    trial.proxy.force_relist("pods").await?;
    trial.delete_pod(&first[0]).await?;
    trial.proxy.force_relist("pods").await?;

    trial.proxy.hold_watches("pods");
    repeat.release().await?;
    trial.counted(1).await?;
    assert_eq!(trial.active("web").await?, first);
    Ok(())
}
