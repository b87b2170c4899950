//! The same random history, given to a MyJob and to a Job. After each step both must have the same Pods and status.

use std::pin::pin;

use anyhow::{Context, Result};
use fastrand::Rng;
use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::job::{Job, has_ended, index, is_running, phase, restarts, summary};
use crate::generated::{outcomes, remove_pods};

const STEPS: usize = 10;
/// The exit code that the failure policies have a rule for.
const SPECIAL_CODE: i32 = 42;

#[derive(Debug)]
enum Step {
    /// Each number is a position among the running Pods.
    End(usize, i32),
    Disrupt(usize),
    RestartContainer(usize),
    Edit(Value),
    DeleteFinished,
    CrashController,
}

fn random_spec(rng: &mut Rng) -> Value {
    let completions = rng.i32(1..=5);
    let mut spec = json!({ "parallelism": rng.i32(1..=3), "backoffLimit": rng.choice([0, 1, 2, 6]), "suspend": rng.u8(..8) == 0 });
    let is_indexed = rng.bool();
    if is_indexed || rng.u8(..3) > 0 {
        spec["completions"] = completions.into();
    }
    if is_indexed {
        spec["completionMode"] = "Indexed".into();
        if rng.bool() {
            spec["backoffLimitPerIndex"] = rng.i32(0..=2).into();
            spec["backoffLimit"] = json!(rng.choice([None, None, Some(2)]));
            spec["maxFailedIndexes"] = json!(rng.choice([None, Some(0), Some(1)]));
        }
        if rng.u8(..3) == 0 {
            let last = completions - 1;
            let rules = [
                json!({ "succeededCount": rng.i32(1..=completions) }),
                json!({ "succeededIndexes": last.to_string() }),
            ];
            spec["successPolicy"] = json!({ "rules": [rng.choice(rules)] });
        }
    }
    match rng.u8(..5) {
        0 => spec["template"] = json!({ "spec": { "restartPolicy": "OnFailure" } }),
        1 => spec["podReplacementPolicy"] = "Failed".into(),
        2 | 3 => {
            let actions = ["FailJob", "Ignore", "Count", "FailIndex"];
            let actions = &actions[..if spec["backoffLimitPerIndex"].is_null() {
                3
            } else {
                4
            }];
            let codes =
                json!({ "operator": rng.choice(["In", "In", "NotIn"]), "values": [SPECIAL_CODE] });
            let by_condition = json!({ "action": rng.choice(actions), "onPodConditions": [{ "type": "DisruptionTarget" }] });
            spec["podFailurePolicy"] = json!({ "rules": [by_condition, { "action": rng.choice(actions), "onExitCodes": codes }] });
        }
        _ => {}
    }
    spec
}

fn random_step(rng: &mut Rng, spec: &Value, running: usize) -> Step {
    let is_indexed = spec["completionMode"] == "Indexed";
    let restarts_in_place = spec["template"]["spec"]["restartPolicy"] == "OnFailure";
    let parallelism = spec["parallelism"].as_i64().unwrap_or(1);
    let position = rng.usize(..running.max(1));
    match rng.u8(..16) {
        _ if spec["suspend"] == true => Step::Edit(json!({ "suspend": false })),
        0 => Step::Edit(json!({ "suspend": true })),
        1 => Step::DeleteFinished,
        2 => Step::CrashController,
        3 if is_indexed && spec["successPolicy"].is_null() => {
            let size = rng.i32(1..=5);
            Step::Edit(json!({ "completions": size, "parallelism": size }))
        }
        // Of Pods that rank alike, either may be removed. That shows in their indexes and their restarts.
        4 if is_indexed || restarts_in_place => {
            Step::Edit(json!({ "parallelism": parallelism + 1 }))
        }
        4 => Step::Edit(json!({ "parallelism": rng.i32(1..=3) })),
        _ if running == 0 => Step::DeleteFinished,
        5 | 6 => Step::Disrupt(position),
        7 | 8 if restarts_in_place => Step::RestartContainer(position),
        7 | 8 => Step::End(position, 1),
        9 | 10 => Step::End(position, SPECIAL_CODE),
        _ => Step::End(position, 0),
    }
}

async fn take(step: &Step, job: &mut Job) -> Result<()> {
    let running = job.running_now().await?;
    match step {
        Step::End(position, code) => job.end(&running[*position], *code).await?,
        Step::Disrupt(position) => job.disrupt(&running[*position]).await?,
        Step::RestartContainer(position) => job.restart_container(&running[*position]).await?,
        Step::Edit(spec) => job.edit(spec).await?,
        Step::CrashController => job.restart(),
        Step::DeleteFinished => {
            for pod in job
                .all_pods()
                .await?
                .iter()
                .filter(|pod| has_ended(pod) && pod.metadata.deletion_timestamp.is_none())
            {
                job.pods
                    .delete(&pod.name_any(), &Default::default())
                    .await?;
            }
        }
    }
    Ok(())
}

async fn look_at(job: &Job) -> Result<Value> {
    let (object, pods) = (job.api.get("work").await?, job.all_pods().await?);
    let status = summary(&object.data["status"]);
    let describe = |pod: &Pod| {
        let failures = ["failure", "ignored-failure"].map(|kind| {
            pod.annotations()
                .get(&format!("batch.kubernetes.io/job-index-{kind}-count"))
        });
        let (is_deleted, is_held) = (
            pod.metadata.deletion_timestamp.is_some(),
            !pod.finalizers().is_empty(),
        );
        format!(
            "{:?} {} deleted={is_deleted} held={is_held} {failures:?}",
            index(pod),
            phase(pod)
        )
    };
    let mut words = Vec::from_iter(pods.iter().map(describe));
    words.sort();
    let unfinished = |is_deleted| {
        pods.iter()
            .filter(|pod| {
                !has_ended(pod) && pod.metadata.deletion_timestamp.is_some() == is_deleted
            })
            .count()
    };
    // A restart shows in the status only once the limit is reached, and not at all if the Pod ends first.
    let restarts_of_running: i64 = pods
        .iter()
        .filter(|pod| is_running(pod))
        .map(restarts)
        .sum();
    let limit = object.data["spec"]["backoffLimit"].as_i64();
    let generation = object.data["status"]["observedGeneration"].as_i64();
    let is_at_rest = object.data["status"].is_object()
        && generation.is_none_or(|generation| Some(generation) == object.metadata.generation)
        && (status["Complete"].is_string()
            || status["Failed"].is_string()
            || status["active"] == unfinished(false))
        && status["terminating"] == unfinished(true)
        && status["uncounted"] == 0
        && limit.is_none_or(|limit| restarts_of_running < limit.max(1));
    Ok(json!({ "status": status, "pods": words, "is_at_rest": is_at_rest }))
}

/// Waits until both agree, first with their terminating Pods and then without. Returns the status.
async fn settle([ours, built_in]: &[Job; 2]) -> Result<Value> {
    loop {
        let both = || async { tokio::try_join!(look_at(ours), look_at(built_in)) };
        let agree =
            |(ours, built_in): &(Value, Value)| ours == built_in && ours["is_at_rest"] == true;
        let (mut seen, _) = eventually("both agree", both).satisfies(agree).await?;
        if tokio::try_join!(ours.kill_terminating(), built_in.kill_terminating())? == (false, false)
        {
            return Ok(seen["status"].take());
        }
    }
}

/// Returns the reason with which the work has ended.
async fn play_history(seed: u64) -> Result<String> {
    let rng = &mut Rng::with_seed(seed);
    let mut spec = random_spec(rng);
    let mut story = vec![spec.to_string()];
    let mut sides = [
        Job::started("MyJob", spec.clone()).await?,
        Job::started("Job", spec.clone()).await?,
    ];
    loop {
        let status = settle(&sides).await.with_context(|| story.join("\n"))?;
        if let Some(reason) = status["Complete"].as_str().or(status["Failed"].as_str()) {
            for side in &sides {
                remove_pods(side).await?;
            }
            return Ok(reason.into());
        }
        let running = sides[0].running_now().await?.len();
        let step = if story.len() > STEPS && running > 0 {
            Step::End(0, 0)
        } else {
            random_step(rng, &spec, running)
        };
        anyhow::ensure!(story.len() < 5 * STEPS, "the work does not end: {story:#?}");
        story.push(format!("{step:?}"));
        if let Step::Edit(edit) = &step {
            json_patch::merge(&mut spec, edit);
        }
        for side in &mut sides {
            take(&step, side).await.with_context(|| story.join("\n"))?;
        }
    }
}

#[tokio::test]
async fn random_histories_end_as_they_do_for_a_job() -> Result<()> {
    let mut endings = std::collections::BTreeMap::<_, usize>::new();
    let mut failed = 0;
    let mut histories = pin!(outcomes("job-histories", 8, 8, &play_history)?);
    while let Some(outcome) = histories.next().await {
        match outcome {
            Ok(reason) => *endings.entry(reason).or_default() += 1,
            Err(error) => {
                println!("{error:?}");
                failed += 1;
            }
        }
    }
    println!("{endings:?}");
    assert_eq!(failed, 0, "histories have gone differently");
    Ok(())
}
