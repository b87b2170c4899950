//! What a MyJob does without faults. Where a test runs on both kinds, it shows that this is a Job's behaviour.

use anyhow::Result;
use k8s_openapi::{
    api::core::v1::Pod,
    jiff::{SignedDuration, Timestamp},
};
use kube::{ResourceExt, api::DeleteParams};
use serde_json::json;
use workload_sdk::{Action, Controller, Error, Manager, PodView, Selector, ranking, work::Work};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};
use workloads::MyJob;

use super::job::{Job, container, ending_by_itself, index, manager};

const KINDS: [&str; 2] = ["MyJob", "Job"];

#[tokio::test]
async fn sample_completes_with_only_the_generated_roles() -> Result<()> {
    let job = Job::new("MyJob").await?;
    let controller = job.run_with_roles(manager(), job.options()).await?;
    job.cluster
        .nodes()
        .set_namespace(&job.namespace, PodBehavior::Succeeded);
    job.kubectl("apply -f ../examples/workloads/samples/shards.yaml")
        .await?;
    job.shows(
        "get myjob shards -o jsonpath={.status.completedIndexes}",
        "0-4",
    )
    .await?;
    job.kubectl("wait --for=condition=Complete myjob/shards --timeout=2m")
        .await?;
    eventually("the event", || job.events("shards", "Completed"))
        .satisfies(|events| events.len() == 1)
        .await?;
    assert_eq!(job.all_pods().await?.len(), 5);

    job.kubectl(r#"patch myjob shards --type=merge -p {"spec":{"ttlSecondsAfterFinished":1}}"#)
        .await?;
    job.shows("get myjobs,pods -o name", "").await?;
    controller.stop().await
}

#[tokio::test]
async fn pods_are_those_of_a_job() -> Result<()> {
    let mut seen = Vec::new();
    for kind in KINDS {
        let template = json!({ "metadata": { "labels": { "team": "a" } }, "spec": { "subdomain": "peers", "initContainers": [{ "name": "first", "image": "busybox" }] } });
        let job = Job::started(kind, json!({ "completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimitPerIndex": 1, "template": template })).await?;
        let mut pod = job.running(2).await?.remove(1);
        let uid = job.api.get("work").await?.uid().unwrap_or_default();
        // Ours has the count as a label too, and notes its selector.
        pod.labels_mut()
            .remove("batch.kubernetes.io/job-index-failure-count");
        pod.annotations_mut().remove("workload-sdk/selected-by");
        let essence = json!([
            pod.metadata.generate_name,
            pod.labels(),
            pod.annotations(),
            pod.spec
        ]);
        seen.push(essence.to_string().replace(&uid, "UID"));
    }
    assert_eq!(seen[0], seen[1]);
    Ok(())
}

#[tokio::test]
async fn pods_that_run_for_a_while_are_ready_and_then_succeed() -> Result<()> {
    let job = Job::started("MyJob", json!({ "completions": 3, "parallelism": 2, "template": ending_by_itself(PodBehavior::Succeeded, 3600) })).await?;
    job.reports(json!({ "active": 2, "ready": 2, "succeeded": 0 }))
        .await?;
    for count in [2, 1] {
        for pod in job.running(count).await? {
            job.patch_pod(
                &pod.name_any(),
                json!({ "metadata": { "annotations": { PodBehavior::RUN_SECONDS_KEY: "2" } } }),
            )
            .await?;
        }
        job.reports(json!({ "succeeded": 4 - count })).await?;
    }
    job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 3, "failed": 0 }))
        .await
}

#[tokio::test]
async fn deadline_fails_the_job_once_its_pods_have_stopped() -> Result<()> {
    for kind in KINDS {
        let job = Job::started(kind, json!({ "completions": 2, "parallelism": 2 })).await?;
        job.running(2).await?;
        job.edit(&json!({ "activeDeadlineSeconds": 3 })).await?;
        job.reports(json!({ "FailureTarget": "DeadlineExceeded", "Failed": null, "terminating": 2, "failed": 2 })).await?;
        job.kill_terminating().await?;
        job.reports(json!({ "Failed": "DeadlineExceeded", "terminating": 0, "failed": 2 }))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn pods_that_a_suspension_removes_are_no_failures() -> Result<()> {
    for kind in KINDS {
        let job = Job::started(
            kind,
            json!({ "completions": 2, "parallelism": 2, "backoffLimit": 0 }),
        )
        .await?;
        job.running(2).await?;
        job.edit(&json!({ "suspend": true })).await?;
        job.reports(json!({ "Suspended": "JobSuspended", "active": 0, "terminating": 2 }))
            .await?;
        job.kill_terminating().await?;
        job.edit(&json!({ "suspend": false })).await?;
        for pod in job.running(2).await? {
            job.end(&pod, 0).await?;
        }
        job.reports(json!({ "Complete": "CompletionsReached", "Suspended": null, "succeeded": 2, "failed": 0 })).await?;
    }
    Ok(())
}

#[tokio::test]
async fn work_queue_that_has_a_success_is_completed_by_a_suspension() -> Result<()> {
    for kind in KINDS {
        let job = Job::started(kind, json!({ "parallelism": 2 })).await?;
        job.end(&job.running(2).await?[0], 0).await?;
        job.reports(json!({ "succeeded": 1, "active": 1 })).await?;
        job.edit(&json!({ "suspend": true })).await?;
        job.reports(json!({ "SuccessCriteriaMet": "CompletionsReached", "terminating": 1 }))
            .await?;
        job.kill_terminating().await?;
        job.reports(json!({ "Complete": "CompletionsReached", "Suspended": null, "failed": 0 }))
            .await?;
    }
    Ok(())
}

/// Its node is dead, so the Pod never reports an end.
#[tokio::test]
async fn pod_that_still_terminates_after_the_success_can_be_deleted_by_force() -> Result<()> {
    let queue = json!({ "parallelism": 2, "podReplacementPolicy": "Failed" });
    let mut indexed = queue.clone();
    json_patch::merge(
        &mut indexed,
        &json!({ "completionMode": "Indexed", "completions": 2, "successPolicy": { "rules": [{ "succeededCount": 1 }] } }),
    );
    for (spec, reason) in [(queue, "CompletionsReached"), (indexed, "SuccessPolicy")] {
        for kind in KINDS {
            let job = Job::started(kind, spec.clone()).await?;
            let pods = job.running(2).await?;
            job.disrupt(&pods[1]).await?;
            job.reports(json!({ "active": 1, "terminating": 1 }))
                .await?;
            job.end(&pods[0], 0).await?;
            job.reports(
                json!({ "SuccessCriteriaMet": reason, "Complete": null, "terminating": 1 }),
            )
            .await?;

            let by_force = DeleteParams::default().grace_period(0);
            job.pods.delete(&pods[1].name_any(), &by_force).await?;
            job.reports(json!({ "Complete": reason, "succeeded": 1, "failed": 0 }))
                .await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn job_that_fails_by_shrinking_counts_no_failure_for_the_removed_indexes() -> Result<()> {
    for kind in KINDS {
        let spec = json!({ "completionMode": "Indexed", "completions": 3, "parallelism": 3, "backoffLimitPerIndex": 0, "podReplacementPolicy": "Failed" });
        let job = Job::started(kind, spec).await?;
        let pods = job.running(3).await?;
        job.end(&pods[0], 1).await?;
        job.disrupt(&pods[1]).await?;
        job.reports(json!({ "failed": 1, "active": 1, "terminating": 1 }))
            .await?;
        job.edit(&json!({ "completions": 1, "parallelism": 1 }))
            .await?;
        job.reports(json!({ "FailureTarget": "FailedIndexes", "terminating": 2 }))
            .await?;
        job.no_finalizer_is_left().await?;
        job.kill_terminating().await?;
        job.reports(json!({ "Failed": "FailedIndexes", "failed": 1 }))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn failure_policy_judges_the_pods_that_outlast_their_job() -> Result<()> {
    for kind in KINDS {
        let rules = json!([
            { "action": "Ignore", "onPodConditions": [{ "type": "DisruptionTarget" }] },
            { "action": "Ignore", "onExitCodes": { "operator": "In", "values": [42] } },
        ]);
        let spec = json!({ "completions": 6, "parallelism": 6, "backoffLimit": 0, "podFailurePolicy": { "rules": rules } });
        let job = Job::started(kind, spec).await?;
        let pods = job.running(6).await?;
        job.end(&pods[5], 0).await?;
        job.reports(json!({ "succeeded": 1 })).await?;
        let about_to_be_evicted =
            json!({ "conditions": [{ "type": "DisruptionTarget", "status": "True" }] });
        job.write_status(&pods[0], about_to_be_evicted).await?;
        let exited = container(json!({ "terminated": { "exitCode": 42 } }), 0);
        let not_yet_failed = json!({ "phase": "Running", "containerStatuses": [exited] });
        job.write_status(&pods[1], not_yet_failed).await?;
        job.disrupt(&pods[2]).await?;
        job.reports(json!({ "active": 4, "terminating": 1 }))
            .await?;

        // Only this Pod counts, and the running one that no rule matches.
        job.end(&pods[3], 1).await?;
        job.reports(json!({ "FailureTarget": "BackoffLimitExceeded", "terminating": 4 }))
            .await?;
        job.no_finalizer_is_left().await?;
        job.kill_terminating().await?;
        job.reports(json!({ "Failed": "BackoffLimitExceeded", "failed": 2 }))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn backoff_runs_from_the_pods_own_end_and_outlasts_a_restart() -> Result<()> {
    let mut job = Job::started("MyJob", json!({})).await?;
    let first = job.running(1).await?.remove(0);
    let ended_at = Timestamp::from_second(Timestamp::now().as_second() - 3)?;
    job.end_at(&first, 1, ended_at).await?;
    job.reports(json!({ "failed": 1 })).await?;
    job.pods
        .delete(&first.name_any(), &Default::default())
        .await?;
    job.restart();
    let created_at = job.running(1).await?[0].creation_timestamp().unwrap().0;
    assert!(
        created_at >= ended_at + SignedDuration::from_secs(10),
        "{ended_at}, {created_at}"
    );
    Ok(())
}

#[tokio::test]
async fn manual_selector_adopts_a_pod_and_counts_it() -> Result<()> {
    for kind in KINDS {
        let mut job = Job::new(kind).await?;
        let mut orphan = crate::support::pod("orphan", "mine");
        orphan["spec"]["nodeName"] = "unattended".into();
        let orphan = job.create_pod(orphan).await?;
        job.restart();
        job.create(json!({ "manualSelector": true, "selector": { "matchLabels": { "app": "mine" } }, "template": { "metadata": { "labels": { "app": "mine" } } } })).await?;
        job.reports(json!({ "active": 1 })).await?;
        job.end(&orphan, 0).await?;
        job.reports(json!({ "Complete": "CompletionsReached", "succeeded": 1 }))
            .await?;
    }
    Ok(())
}

/// A job that has counted results keeps its list of Pods from one reconcile to the next.
#[tokio::test]
async fn job_under_way_notices_an_orphan_and_the_loss_of_a_counted_pod() -> Result<()> {
    for kind in KINDS {
        let labels = json!({ "app": "mine" });
        let spec = json!({ "completions": 3, "manualSelector": true, "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels } } });
        let job = Job::started(kind, spec).await?;
        let first = job.running(1).await?.remove(0);
        job.end(&first, 0).await?;
        job.reports(json!({ "succeeded": 1, "active": 1 })).await?;

        // The one goes and the other comes while a reconcile waits, so that the next finds as many Pods as before.
        let reconcile = job.proxy.on(Verb::Patch, "myjobs/status").once().stall();
        job.edit(&json!({ "backoffLimit": 5 })).await?;
        if kind == "MyJob" {
            reconcile.fired().await?;
        }
        job.pods
            .delete(&first.name_any(), &Default::default())
            .await?;
        let mut orphan = crate::support::pod("orphan", "mine");
        orphan["spec"]["nodeName"] = "unattended".into();
        job.create_pod(orphan).await?;
        reconcile.release().await?;
        job.shows(
            "get pod orphan -o jsonpath={..ownerReferences[0].name}",
            "work",
        )
        .await?;
        job.reports(json!({ "succeeded": 1, "active": 1, "terminating": 1 }))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn job_of_another_controller_is_left_alone() -> Result<()> {
    let mut job = Job::new("MyJob").await?;
    let mut foreign = job.manifest(&json!({ "managedBy": "example.com/queue" }))?;
    foreign.metadata.name = Some("foreign".into());
    job.api.create(&Default::default(), &foreign).await?;
    job.restart();
    job.create(json!({ "template": ending_by_itself(PodBehavior::Succeeded, 0) }))
        .await?;
    job.reports(json!({ "Complete": "CompletionsReached" }))
        .await?;
    assert_eq!(job.all_pods().await?.len(), 1);
    assert!(job.api.get("foreign").await?.data["status"]["startTime"].is_null());
    Ok(())
}

#[tokio::test]
async fn lower_parallelism_keeps_the_indexes_that_the_ranker_spares() -> Result<()> {
    let job = Job::started(
        "MyJob",
        json!({ "completionMode": "Indexed", "completions": 4, "parallelism": 4 }),
    )
    .await?;
    let pods = job.running(4).await?;
    job.set_deletion_cost(&pods[2].name_any(), "-9").await?;
    // The watch has shown that cost once this later change is counted.
    job.end(&pods[3], 0).await?;
    job.reports(json!({ "succeeded": 1 })).await?;

    // In the cache, index 2 stays the first to go.
    job.proxy.hold_watches("pods");
    job.set_deletion_cost(&pods[2].name_any(), "9").await?;
    job.edit(&json!({ "parallelism": 1 })).await?;

    job.reports(json!({ "active": 1, "terminating": 2, "failed": 0 }))
        .await?;
    assert_eq!(index(&job.running(1).await?[0]), Some(2));
    Ok(())
}

/// Built-in Jobs stand in for any kind with an ending of its own.
#[tokio::test]
async fn children_of_another_kind_run_to_completion() -> Result<()> {
    use k8s_openapi::api::batch::v1;
    use workload_sdk::{Context, State};

    let job = Job::new("MyJob").await?;
    let reconcile = async |owner: std::sync::Arc<MyJob>, cx: Context<MyJob>| {
        let spec = v1::JobSpec {
            template: owner.spec.template.clone(),
            ..Default::default()
        };
        let child = v1::Job {
            spec: Some(spec),
            ..Default::default()
        };
        let ranker = ranking::newest_first();
        let mut children = cx.claim::<v1::Job>().await?.classified_by(|child| {
            let has_ended = child
                .status
                .as_ref()
                .is_some_and(|status| status.completion_time.is_some());
            if has_ended {
                State::Succeeded
            } else {
                child.state()
            }
        });
        let report = children
            .run_to(Work::indexed(3), &child, &ranker)
            .parallelism(2)
            .await;
        cx.set_status(report.work_status()).await?;
        report.into_result().map(|_| Action::await_change())
    };
    let controller = Controller::new(reconcile)
        .owns::<v1::Job>()
        .counts_results_of::<v1::Job>();
    let _controller = job
        .run_with_roles(Manager::new("steps").controller(controller), job.options())
        .await?;
    job.create(json!({ "template": ending_by_itself(PodBehavior::Succeeded, 0) }))
        .await?;
    job.reports(json!({ "Complete": "CompletionsReached", "completedIndexes": "0-2" }))
        .await?;
    assert_eq!(job.kubectl("get jobs -o name").await?.lines().count(), 3);
    job.shows("get jobs -o jsonpath={..finalizers}", "").await
}

#[tokio::test]
async fn run_to_without_counting_results_names_the_missing_call() -> Result<()> {
    let job = Job::new("MyJob").await?;
    let reconcile = async |owner: std::sync::Arc<MyJob>, cx: workload_sdk::Context<MyJob>| {
        let mut pods = cx.claim::<PodView>().await?;
        let report = pods
            .run_to(Work::count(1), &owner.spec.template, &ranking::stock())
            .await;
        cx.set_status(report.work_status()).await?;
        Ok::<_, Error>(Action::await_change())
    };
    let controller =
        Controller::new(reconcile).claims::<PodView>(|_| Selector::equals("app", "work"));
    let _controller = job.run(Manager::new("forgetful").controller(controller));
    job.create(json!({})).await?;
    job.reports(json!({ "ReplicaFailure": "UnregisteredView" }))
        .await?;
    assert!(
        job.api.get("work").await?.data["status"]
            .to_string()
            .contains("counts_results_of")
    );
    assert_eq!(job.all_pods().await?, Vec::<Pod>::new());
    Ok(())
}
