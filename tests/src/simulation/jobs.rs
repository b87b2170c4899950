//! MyJob under every fault: each result is counted once, nothing runs twice, and no finalizer stays.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use workload_sdk::{Manager, work::INDEX};
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Object, Simulation, Step, World, Write},
};

use super::{BEYOND_COUNTING, bare_crd, is_withdrawn, play_mixes};

const KIND: &str = "MyJob";

fn manager() -> Manager {
    Manager::new("jobs").controller(workloads::job::controller())
}

fn create_job() -> Step {
    Step::new("create the job", |world| {
        if world.get(KIND, "work").is_some() {
            return Ok(());
        }
        let seconds = world.choose(["0", "2", "20", "100"]);
        let annotations =
            json!({ PodBehavior::KEY: "succeeded", PodBehavior::RUN_SECONDS_KEY: seconds });
        let pod = json!({ "restartPolicy": "Never", "containers": [{ "name": "main", "image": "busybox" }] });
        let mut spec = json!({
            "completions": world.number(1..=8), "parallelism": world.number(1..=4), "backoffLimit": world.choose([1, 4, 4]), "suspend": true,
            "podReplacementPolicy": world.choose(["Failed", "TerminatingOrFailed"]),
            "template": { "metadata": { "annotations": annotations }, "spec": pod },
        });
        match world.number(0..=4) {
            0 => spec["completions"] = Value::Null,
            1 | 2 => {}
            mode => {
                spec["completionMode"] = "Indexed".into();
                spec["backoffLimitPerIndex"] = json!((mode == 4).then(|| world.number(0..=2)));
            }
        }
        world.create(json!({ "apiVersion": "apps.example.com/v1", "kind": KIND, "metadata": { "name": "work" }, "spec": spec }))?;
        Ok(())
    })
}

fn edit(name: &str, spec: impl Fn(&mut World) -> Value + Send + Sync + 'static) -> Step {
    Step::new(name, move |world| {
        if world.get(KIND, "work").is_some() {
            let spec = spec(world);
            world.patch(KIND, "work", json!({ "spec": spec }))?;
        }
        Ok(())
    })
}

fn resume() -> Step {
    edit("resume", |_| json!({ "suspend": false }))
}

/// The job begins suspended, so that it starts among the faults.
fn simulation() -> Simulation {
    let delete_finished = Step::new("delete the finished Pods", |world| {
        for pod in world.pods().iter().filter(|pod| has_ended(pod)) {
            world.delete("Pod", pod.name(), &DeleteParams::default())?;
        }
        Ok(())
    });
    Simulation::new(manager)
        .apply(bare_crd(KIND, "apps.example.com"))
        // It outlasts the longest back-off.
        .quiet_time(Duration::from_secs(610))
        .first_steps([create_job()])
        .steps([
            resume(),
            resume(),
            resume(),
            delete_finished,
            Step::delete_a_pod(),
            Step::set_a_pods_behavior(PodBehavior::Failed),
        ])
        .last_steps([resume()])
        .when_settled("the job ends and leaves no finalizer", judge_end)
}

fn edits() -> [Step; 2] {
    [
        edit("suspend", |_| json!({ "suspend": true })),
        edit(
            "change the parallelism",
            |world| json!({ "parallelism": world.number(1..=4) }),
        ),
    ]
}

fn has_ended(pod: &Object) -> bool {
    has_succeeded(pod) || pod["status"]["phase"] == "Failed"
}

fn has_succeeded(pod: &Object) -> bool {
    pod["status"]["phase"] == "Succeeded"
}

fn is_held(pod: &Object) -> bool {
    !pod.is_gone() && pod.metadata().finalizers.is_some()
}

fn holds(job: &Object, type_: &str) -> bool {
    let mut conditions = job["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|condition| condition["type"] == type_ && condition["status"] == "True")
}

fn last_versions(world: &World) -> Vec<&Object> {
    world
        .histories("Pod")
        .into_iter()
        .filter_map(<[_]>::last)
        .collect()
}

fn judge_end(world: &World) -> Result<()> {
    let job = world.get(KIND, "work");
    let is_suspended = job
        .as_ref()
        .is_some_and(|job| job["spec"]["suspend"] == true);
    if let Some(job) = job.filter(|_| !is_suspended) {
        ensure!(
            holds(&job, "Complete") || holds(&job, "Failed"),
            "the job has not ended: {}",
            job["status"]
        );
    }
    // Under a limit for each index, a failed Pod has the count until its successor does.
    let may_stay = |pod: &Object| {
        is_suspended
            && pod["status"]["phase"] == "Failed"
            && pod
                .label("batch.kubernetes.io/job-index-failure-count")
                .is_some()
    };
    match world
        .pods()
        .iter()
        .find(|pod| is_held(pod) && !may_stay(pod))
    {
        Some(pod) => anyhow::bail!("{pod} still has its finalizer"),
        None => Ok(()),
    }
}

/// A job that has met its success criteria no longer waits for the result of a terminating Pod.
fn terminated_past_the_success(world: &World, job: &Object, pod: &Object) -> bool {
    let mut versions = world.history(job).iter();
    let Some(success) = versions.find(|job| holds(job, "SuccessCriteriaMet")) else {
        return false;
    };
    let history = world.history(pod);
    let release = history.iter().find(|pod| !is_held(pod));
    job["spec"]["podReplacementPolicy"] == "Failed"
        && release.is_some_and(|release| release.stored_at() >= success.stored_at())
        && history
            .iter()
            .any(|pod| pod.is_deleting() && !has_ended(pod))
}

fn judge_counts(world: &World) -> Result<()> {
    let Some(job) = world.get(KIND, "work") else {
        return Ok(());
    };
    let status = &job["status"];
    let [succeeded, failed] =
        ["succeeded", "failed"].map(|count| status[count].as_u64().unwrap_or(0) as usize);
    let mut pods = last_versions(world);
    pods.retain(|pod| !is_held(pod));
    let count = |is_one: fn(&Object) -> bool| pods.iter().filter(|pod| is_one(pod)).count();
    ensure!(
        succeeded <= count(has_succeeded) && succeeded + failed <= pods.len(),
        "too many are counted: {status}"
    );
    // Once the job fails, so do the Pods that the controller takes to be running, however they end.
    if !holds(&job, "FailureTarget") {
        let could_fail = count(|pod| !has_succeeded(pod) && !is_withdrawn(pod));
        // A queue needs only one success, so it can end before a slow create has committed.
        // The write that ends it may be slow too, and was decided no earlier than the version before.
        let history = world.history(&job);
        let ending = history
            .array_windows()
            .find(|[_, next]| holds(next, "Complete"))
            .map(|[before, _]| before);
        let was_seen = |pod: &&Object| {
            ending.is_none_or(|end| {
                world
                    .shown_at(&world.history(pod)[0])
                    .is_some_and(|at| at < end.stored_at())
            })
        };
        let due = pods
            .iter()
            .copied()
            .filter(was_seen)
            .filter(|pod| !is_withdrawn(pod) && !terminated_past_the_success(world, &job, pod));
        let (successes, failures): (Vec<_>, Vec<_>) = due.partition(|pod| has_succeeded(pod));
        let (successes, failures) = (successes.len(), failures.len());
        ensure!(
            succeeded >= successes && (failures..=could_fail).contains(&failed),
            "{successes} have succeeded and {failures} have failed: {status}"
        );
    }
    Ok(())
}

fn judge_create(world: &World, write: &Write) -> Result<()> {
    let Some((job, new)) = world.get(KIND, "work").zip(
        write
            .after()
            .filter(|_| write.verb() == "create" && write.resource() == "pods"),
    ) else {
        return Ok(());
    };
    let mut others = last_versions(world);
    others.retain(|pod| {
        pod.uid() != new.uid() && !is_withdrawn(pod) && (pod.is_active() || has_succeeded(pod))
    });
    let indexes = BTreeSet::from_iter(others.iter().filter_map(|pod| pod.label(INDEX)));
    ensure!(
        new.label(INDEX)
            .is_none_or(|index| !indexes.contains(index)),
        "{write} runs its index again"
    );
    let completions = job["spec"]["completions"].as_u64().unwrap_or(u64::MAX);
    ensure!(
        (others.len() as u64) < completions,
        "{write} is one run too many"
    );
    Ok(())
}

#[test]
fn each_result_is_counted_once_under_every_fault() -> Result<()> {
    let counting = || {
        simulation()
            .without_faults(BEYOND_COUNTING)
            .when_settled("each result is counted once", judge_counts)
            .every_write("nothing runs twice", judge_create)
    };
    let delete_job = Step::new("delete the job", |world| {
        let params = world.choose([
            DeleteParams::background(),
            DeleteParams::foreground(),
            DeleteParams::orphan(),
        ]);
        if world.get(KIND, "work").is_some() {
            world.delete(KIND, "work", &params.unwrap_or_default())?;
        }
        Ok(())
    });
    let deadline = edit(
        "set a deadline",
        |world| json!({ "activeDeadlineSeconds": world.number(1..=60) }),
    );
    let anything = simulation()
        .steps(edits())
        .steps([delete_job, create_job(), deadline]);
    play_mixes(
        "jobs",
        vec![counting(), counting().steps(edits()), anything],
    )
}
