//! Each result is counted once, nothing runs twice, and no finalizer is left behind.

use std::time::Duration;

use anyhow::Result;
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::job::{Job, ending_by_itself, manager};
use crate::support::Running;

const MODES: [&str; 2] = ["NonIndexed", "Indexed"];

/// #105200
#[tokio::test]
async fn stale_pod_cache_counts_nothing_twice() -> Result<()> {
    let job = Job::started("MyJob", json!({ "completions": 2, "parallelism": 2 })).await?;
    let pods = job.running(2).await?;
    let release = job.proxy.on(Verb::Patch, "pods").stall();
    job.end(&pods[0], 0).await?;
    release.fired().await?;
    job.proxy.hold_watches("pods");
    release.release().await?;
    job.reports(json!({ "succeeded": 1, "uncounted": 0 }))
        .await?;
    for limit in 1..4 {
        job.edit(&json!({ "backoffLimit": limit })).await?;
        job.shows(
            "get myjob work -o jsonpath={.status.observedGeneration}",
            &(limit + 1).to_string(),
        )
        .await?;
    }
    job.reports(json!({ "succeeded": 1, "uncounted": 0, "active": 1 }))
        .await?;
    job.proxy.release_watches("pods");
    job.end(&pods[1], 0).await?;
    job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 2 }))
        .await
}

#[tokio::test]
async fn finalizer_comes_off_while_the_next_pod_is_created() -> Result<()> {
    for mode in MODES {
        let spec = json!({ "completionMode": mode, "completions": 4, "parallelism": 2 });
        let mut job = Job::started("MyJob", spec).await?;
        let pods = job.running(2).await?;
        let refusal = job.proxy.on(Verb::Patch, "pods").answer(403);
        job.end(&pods[0], 0).await?;
        refusal.fired().await?;
        job.stop().await?;
        refusal.discard();
        job.end(&pods[1], 0).await?;

        let create = job.proxy.on(Verb::Create, "pods").once().stall();
        let removal = job.proxy.on(Verb::Patch, "pods").once().stall();
        // Neither request can end by a time-out, and so make way for the other.
        let options = job.options().request_timeout(Duration::from_secs(3600));
        let _running = Running::start(manager(), job.proxy.config(), options);
        create.fired().await?;
        removal.fired().await?;
        create.release().await?;
        removal.release().await?;
        job.reports(json!({ "succeeded": 2, "active": 2 })).await?;
    }
    Ok(())
}

/// #130103
#[tokio::test]
async fn stale_owner_cache_runs_nothing_twice() -> Result<()> {
    for mode in MODES {
        let job = Job::started("MyJob", json!({ "completionMode": mode })).await?;
        let pod = job.running(1).await?.remove(0);
        job.reports(json!({ "active": 1 })).await?;
        job.proxy.hold_watches("myjobs");
        let _lost = job
            .proxy
            .on(Verb::Patch, "myjobs/status")
            .once()
            .forward_then_answer(504);
        job.end(&pod, 0).await?;
        job.pods
            .delete(&pod.name_any(), &Default::default())
            .await?;
        job.reports(json!({ "SuccessCriteriaMet": "CompletionsReached" }))
            .await?;
        job.proxy.release_watches("myjobs");
        job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 1 }))
            .await?;
        assert_eq!(job.proxy.count(Verb::Create, "pods"), 1);
    }
    Ok(())
}

/// A built-in Job makes two Pods here.
#[tokio::test]
async fn lost_reply_under_a_lagging_watch_runs_nothing_twice() -> Result<()> {
    for mode in MODES {
        let mut job = Job::new("MyJob").await?;
        job.proxy.hold_watches("pods");
        let lost = job.proxy.on(Verb::Create, "pods").forward_then_answer(504);
        job.restart();
        job.create(json!({ "completionMode": mode, "template": ending_by_itself(PodBehavior::Succeeded, 0) })).await?;
        lost.fired().await?;
        job.edit(&json!({ "backoffLimit": 1 })).await?;
        job.shows(
            "get myjob work -o jsonpath={.status.observedGeneration}",
            "2",
        )
        .await?;
        job.proxy.release_watches("pods");
        job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 1 }))
            .await?;
        assert_eq!(job.all_pods().await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn pods_that_end_and_are_deleted_while_the_controller_is_down_are_counted() -> Result<()> {
    for mode in MODES {
        let mut job = Job::started(
            "MyJob",
            json!({ "completionMode": mode, "completions": 3, "parallelism": 3 }),
        )
        .await?;
        let pods = job.running(3).await?;
        job.stop().await?;
        for (pod, code) in pods.iter().zip([0, 1, 0]) {
            job.end(pod, code).await?;
            job.pods
                .delete(&pod.name_any(), &Default::default())
                .await?;
        }
        job.restart();
        job.reports(json!({ "succeeded": 2, "failed": 1, "active": 1 }))
            .await?;
        eventually("the Pods", || job.all_pods())
            .satisfies(|pods| pods.len() == 1)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn crash_after_any_write_counts_each_result_once() -> Result<()> {
    for (resource, earlier) in [("myjobs/status", 0), ("pods", 0), ("myjobs/status", 1)] {
        let mut job = Job::started("MyJob", json!({ "completions": 2 })).await?;
        let pod = job.running(1).await?.remove(0);
        job.reports(json!({ "active": 1 })).await?;
        let write = job
            .proxy
            .on(Verb::Patch, resource)
            .skip(earlier)
            .once()
            .forward_then_stall();
        job.end(&pod, 0).await?;
        write.fired().await?;
        job.restart();
        write.discard();
        job.reports(json!({ "succeeded": 1, "uncounted": 0, "active": 1 }))
            .await?;
        job.end(&job.running(1).await?[0], 0).await?;
        job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 2 }))
            .await?;
        assert_eq!(job.all_pods().await?.len(), 2);
    }
    Ok(())
}

#[tokio::test]
async fn results_wait_behind_their_finalizers_while_those_cannot_be_removed() -> Result<()> {
    let job = Job::started("MyJob", json!({ "completions": 2 })).await?;
    let refusal = job.proxy.on(Verb::Patch, "pods").answer(403);
    for uncounted in 1..=2 {
        job.end(&job.running(1).await?[0], 0).await?;
        job.reports(json!({ "uncounted": uncounted, "succeeded": 0, "Complete": null }))
            .await?;
    }
    refusal.fired_times(3).await?;
    drop(refusal);
    job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 2, "ReplicaFailure": null }))
        .await
}

/// #109485
#[tokio::test]
async fn create_that_commits_after_the_job_has_failed_leaves_no_finalizer() -> Result<()> {
    let mut job = Job::new("MyJob").await?;
    let late = job.proxy.on(Verb::Create, "pods").answer_then_forward(504);
    job.restart();
    job.create(json!({})).await?;
    late.fired().await?;
    job.edit(&json!({ "activeDeadlineSeconds": 1 })).await?;
    job.reports(json!({ "Failed": "DeadlineExceeded" })).await?;
    late.release().await?;
    job.running(0).await?;
    assert_eq!(job.all_pods().await?.len(), 1);
    job.no_finalizer_is_left().await
}

/// #109429
#[tokio::test]
async fn no_finalizer_outlasts_its_owner() -> Result<()> {
    for params in [
        DeleteParams::background(),
        DeleteParams::foreground(),
        DeleteParams::orphan(),
    ] {
        for is_down in [false, true] {
            let mut job =
                Job::started("MyJob", json!({ "completions": 2, "parallelism": 2 })).await?;
            let pods = job.running(2).await?;
            job.until_collector_knows_the_pods().await?;
            if is_down {
                job.stop().await?;
            }
            job.end(&pods[0], 0).await?;
            job.api.delete("work", &params).await?;
            if is_down {
                job.restart();
            }
            job.no_finalizer_is_left().await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn create_that_commits_after_the_owner_is_gone_leaves_no_pod() -> Result<()> {
    let mut job = Job::new("MyJob").await?;
    let late = job.proxy.on(Verb::Create, "pods").answer_then_forward(504);
    job.restart();
    job.create(json!({ "template": ending_by_itself(PodBehavior::Ready, 0) }))
        .await?;
    late.fired().await?;
    job.api.delete("work", &DeleteParams::background()).await?;
    late.release().await?;
    assert!(
        job.proxy
            .requests()
            .iter()
            .any(|it| it.is(Verb::Create, "pods") && it.upstream_status == Some(201))
    );
    job.shows("get pods -o name", "").await
}

#[tokio::test]
async fn pod_that_leaves_the_selector_loses_its_finalizer() -> Result<()> {
    let job = Job::started("MyJob", json!({})).await?;
    let name = job.running(1).await?[0].name_any();
    job.patch_pod(
        &name,
        json!({ "metadata": { "labels": { "batch.kubernetes.io/controller-uid": null } } }),
    )
    .await?;
    job.running(2).await?;
    job.shows(&format!("get pod {name} -o jsonpath={{.metadata.finalizers}}{{.metadata.ownerReferences[*].name}}"), "").await
}

/// #104666
#[tokio::test]
async fn more_results_than_a_status_holds_are_each_counted_once() -> Result<()> {
    let mut job = Job::started("MyJob", json!({ "completions": 520, "parallelism": 520, "template": { "spec": { "nodeName": "node-1" } } })).await?;
    job.reports(json!({ "active": 520 })).await?;
    job.stop().await?;
    job.cluster
        .nodes()
        .set_namespace(&job.namespace, PodBehavior::Succeeded);
    job.shows(
        "get pods --field-selector=status.phase!=Succeeded -o name",
        "",
    )
    .await?;
    job.restart();
    job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 520, "failed": 0 }))
        .await?;
    assert_eq!(job.proxy.count(Verb::Create, "pods"), 520);
    job.no_finalizer_is_left().await?;
    crate::generated::remove_pods(&job).await
}

#[tokio::test]
async fn admission_that_strips_the_finalizer_is_reported() -> Result<()> {
    let mut job = Job::new("MyJob").await?;
    let webhook = job
        .proxy
        .on(Verb::Create, "pods")
        .alter(|pod| pod["metadata"]["finalizers"] = json!([]));
    job.restart();
    job.create(json!({})).await?;
    job.reports(json!({ "ReplicaFailure": "AlteredByAdmission", "active": 0 }))
        .await?;
    drop(webhook);
    job.reports(json!({ "ReplicaFailure": null, "active": 1, "failed": 0 }))
        .await
}

#[tokio::test]
async fn terminating_pod_that_leaves_the_filter_loses_its_finalizer() -> Result<()> {
    let job = Job::new("MyJob").await?;
    let filter = workload_sdk::Filter::default().labels("job-name".parse()?);
    let controller = workloads::job::controller().filter::<workload_sdk::PodView>(filter);
    let _controller = job.run(workload_sdk::Manager::new("filtered").controller(controller));
    job.create(json!({ "podReplacementPolicy": "Failed" }))
        .await?;
    let name = job.running(1).await?[0].name_any();
    job.pods.delete(&name, &Default::default()).await?;
    job.reports(json!({ "terminating": 1 })).await?;
    job.patch_pod(
        &name,
        json!({ "metadata": { "labels": { "job-name": null } } }),
    )
    .await?;
    job.shows(
        &format!("get pod {name} -o jsonpath={{.metadata.finalizers}}"),
        "",
    )
    .await
}
