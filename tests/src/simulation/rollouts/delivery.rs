//! Updates in place, steps, rollbacks and the `rollout` commands, under every fault and with the referee's three limits.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Fault, Object, Simulation, Step, World},
};

use super::{
    change_image, daemon_set, deployment, edit, is_member, owner, spec, stateful_set,
    troubles::{Schedules, troubles},
    with_crds,
};
use crate::{
    rollouts::template,
    simulation::{BEYOND_COUNTING, play_mixes},
};

fn strategy(world: &World, rolling: Value) -> Value {
    let field = if owner(world).kind() == "MyDeployment" {
        "strategy"
    } else {
        "updateStrategy"
    };
    json!({ field: { "type": "RollingUpdate", "rollingUpdate": rolling } })
}

/// The kind's own simulation, whose Pods have their gates from the start.
fn in_place(kind: &str, schedules: &Schedules) -> Result<Simulation> {
    let field = if kind == "MyDeployment" {
        "strategy"
    } else {
        "updateStrategy"
    };
    let policy = json!({
        "apiVersion": "apps.example.com/v1", "kind": kind, "metadata": { "name": "web" },
        "spec": { field: { "rollingUpdate": { "podUpdatePolicy": "InPlaceIfPossible" } } },
    });
    with_crds((schedules.simulation)().apply(policy.to_string()))
}

fn choose_delivery() -> Step {
    spec("choose the delivery", |world| {
        let steps = [
            json!(null),
            json!([{ "replicas": 1 }]),
            json!([{ "replicas": "25%", "pauseSeconds": 20 }, { "replicas": "50%" }]),
            json!([{ "replicas": 2, "pauseSeconds": 0 }, { "replicas": "100%", "pauseSeconds": 5 }]),
        ];
        let rolls_back = world.number(0..=1) == 1;
        let rolling = json!({
            "podUpdatePolicy": world.choose(["InPlaceIfPossible", "InPlaceIfPossible", "Recreate"]),
            "steps": world.choose(steps),
            "rollbackOnFailure": rolls_back,
            "progressDeadlineSeconds": rolls_back.then_some(60),
        });
        strategy(world, rolling)
    })
}

fn resize(cores: &'static [u8]) -> Step {
    spec("resize", move |world| {
        let mut containers = owner(world)["spec"]["template"]["spec"]["containers"].clone();
        containers[0]["resources"] =
            json!({ "requests": { "cpu": world.choose(cores).map(u8::to_string) } });
        json!({ "template": { "spec": { "containers": containers } } })
    })
}

/// It keeps the resources, whose removal would need new Pods.
fn retag(images: &'static [&str]) -> Step {
    spec("change only the image", move |world| {
        let mut containers = owner(world)["spec"]["template"]["spec"]["containers"].clone();
        containers[0]["image"] = json!(world.choose(images));
        json!({ "template": { "spec": { "containers": containers } } })
    })
}

fn fill_a_node() -> Step {
    Step::new("leave a Pod no room to grow", |world| {
        if let Some(pod) = world.choose(world.pods().into_iter().filter(Object::is_active)) {
            world.patch(
                "Pod",
                pod.name(),
                json!({ "metadata": { "annotations": { PodBehavior::NO_ROOM_KEY: "yes" } } }),
            )?;
        }
        Ok(())
    })
}

/// Leaves a request as the commands do.
fn command() -> Step {
    edit("promote, retry or undo", |world| {
        let status = owner(world)["status"].clone();
        let mut of_the_spec = ["failedRevision", "undoneRevision", "updateRevision"]
            .into_iter()
            .filter_map(|field| status[field].as_str());
        let revisions = world.list("ControllerRevision");
        let mut request = json!({
            "at": format!("{} {}", world.now(), world.number(0..=999)),
            "revision": of_the_spec.next(),
            "highestNumber": revisions.iter().filter_map(|revision| revision["revision"].as_i64()).max(),
            "action": world.choose(["promote", "promote", "retry", "undo"]),
            "steps": status["step"].as_u64().unwrap_or(1),
        });
        request["to"] = json!(
            world
                .choose(&revisions)
                .and_then(|revision| revision.name().rsplit('-').next())
        );
        json!({ "metadata": { "annotations": { "rollout.workload-sdk/request": request.to_string() } } })
    })
}

/// A Pod that a step has made unready would stay so through an update in place.
fn last_steps(schedules: &Schedules) -> [Step; 3] {
    let heal = Step::new("heal the Pods", |world| {
        for pod in world.pods().iter().filter(|pod| pod.is_active()) {
            world.patch(
                "Pod",
                pod.name(),
                json!({ "metadata": { "annotations": { PodBehavior::KEY: "ready" } } }),
            )?;
        }
        Ok(())
    });
    let go_straight = spec("drop the steps", |world| {
        strategy(world, json!({ "steps": null, "rollbackOnFailure": null }))
    });
    [heal, go_straight, schedules.let_it_finish.clone()]
}

fn image(pod: &Object) -> &str {
    pod["spec"]["containers"][0]["image"]
        .as_str()
        .unwrap_or_default()
}

fn members(world: &World) -> Vec<Object> {
    world.pods().into_iter().filter(is_member).collect()
}

/// Besides one stand-in for each of the surge, no Pod is ever made again.
fn keeps_the_first_pods(world: &World) -> Result<()> {
    let mut first = world.histories("Pod");
    first.sort_by_key(|history| history[0].stored_at());
    let kept = first
        .iter()
        .take(4)
        .filter(|history| history.last().is_some_and(Object::is_active))
        .count();
    ensure!(kept == 4, "only {kept} of the first Pods are left");
    Ok(())
}

/// The first step is 1 replica, and nobody promotes it.
fn stays_at_its_step(world: &World) -> Result<()> {
    let new = members(world)
        .iter()
        .filter(|pod| image(pod) != "v1")
        .count();
    let template = &owner(world)["spec"]["template"];
    let expected = usize::from(template["spec"]["containers"][0]["image"] != "v1");
    ensure!(new == expected, "{new} Pods have a new image");
    Ok(())
}

fn is_rolled_back(world: &World) -> Result<()> {
    let pods = members(world);
    ensure!(
        pods.len() == 4 && pods.iter().all(|pod| image(pod) == "v1" && pod.is_ready()),
        "some Pod is not back"
    );
    let owner = owner(world);
    let is_broken = owner["spec"]["template"]["spec"]["containers"][0]["image"] != "v1";
    ensure!(
        owner["status"]["failedRevision"].is_string() == is_broken,
        "{}",
        owner["status"]
    );
    Ok(())
}

#[test]
fn updates_steps_and_rollbacks_keep_the_limits_under_every_fault() -> Result<()> {
    let kinds = [
        ("MyDeployment", deployment::schedules()),
        ("MyStatefulSet", stateful_set::schedules()),
        ("MyDaemonSet", daemon_set::schedules()),
    ];
    let mut mixes = Vec::new();
    for (kind, schedules) in &kinds {
        let set =
            |name: &str, rolling: Value| spec(name, move |world| strategy(world, rolling.clone()));
        let without_surge = set(
            "allow no surge",
            json!({ "maxSurge": 0, "maxUnavailable": 1 }),
        );
        // A key that surges is replaced.
        let limits = if *kind == "MyDaemonSet" {
            without_surge.clone()
        } else {
            schedules.choose_limits.clone()
        };
        let calm = || {
            anyhow::Ok(
                in_place(kind, schedules)?
                    .without_faults(BEYOND_COUNTING)
                    .first_steps([limits.clone()]),
            )
        };
        let everything = in_place(kind, schedules)?
            .first_steps([schedules.choose_limits.clone(), choose_delivery()])
            .steps(schedules.steps.clone())
            .steps(troubles())
            .steps([
                choose_delivery(),
                command(),
                resize(&[1, 2, 3]),
                fill_a_node(),
            ])
            .last_steps(last_steps(schedules));
        let stuck = in_place(kind, schedules)?
            .first_steps([
                schedules.choose_limits.clone(),
                change_image("break the image", &["broken"]),
            ])
            .steps(troubles())
            .last_steps(last_steps(schedules));
        let mut sized = template("v1");
        sized["spec"]["containers"][0]["resources"] = json!({ "requests": { "cpu": "1" } });
        let sized = json!({ "apiVersion": "apps.example.com/v1", "kind": kind, "metadata": { "name": "web" }, "spec": { "template": sized } });
        // A refused update falls back to a replacement. And if the template changes in mid rollout, any of the Pods may be the surplus.
        let keeping = |limits: &Step, steps: Vec<Step>| {
            let simulation = in_place(kind, schedules)?
                .without_faults(BEYOND_COUNTING)
                .without_faults([Fault::Refusal])
                .apply(sized.to_string());
            anyhow::Ok(
                simulation
                    .first_steps([limits.clone()])
                    .steps(steps)
                    .when_settled("the Pods are kept", keeps_the_first_pods),
            )
        };
        let kept = keeping(&without_surge, vec![retag(&["v2"])])?;
        let resized = keeping(&without_surge, vec![resize(&[2])])?;
        let restless = calm()?
            .apply(sized.to_string())
            .steps([retag(&["v1", "v2", "v3"]), resize(&[1, 2, 3])]);
        if *kind == "MyDeployment" {
            mixes.push(keeping(&limits, vec![retag(&["v2"])])?);
        }
        let canary = calm()?
            .first_steps([set("add a step", json!({ "steps": [{ "replicas": 1 }] }))])
            .steps([
                change_image("change the image", &["v1", "v2", "v3"]),
                Step::delete_a_pod(),
                if *kind == "MyDaemonSet" {
                    Step::lose_a_node()
                } else {
                    Step::scale(kind, "web", 2..=7)
                },
            ])
            .when_settled("the step holds", stays_at_its_step);
        let rollback = calm()?
            .first_steps([set(
                "ask for rollbacks",
                json!({ "rollbackOnFailure": true, "progressDeadlineSeconds": 60 }),
            )])
            .steps([
                change_image("break the image", &["broken", "broken-too", "v1"]),
                Step::delete_a_pod(),
                Step::fail_probes(),
            ])
            .quiet_time(std::time::Duration::from_secs(410))
            .when_settled("a broken release is rolled back", is_rolled_back);
        mixes.extend([everything, stuck, kept, resized, restless, canary, rollback]);
    }
    play_mixes("delivery", mixes)
}
