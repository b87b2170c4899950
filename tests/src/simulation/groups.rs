//! ModelServer under every fault: a group is never mixed, is made again only for a cause, and its limits count groups.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workload_sdk::rollout::GROUP;
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Fault, Object, RolloutCheck, Simulation, Step, World, Write},
};

use super::{BEYOND_COUNTING, play_mixes};

const KIND: &str = "ModelServer";
const INCARNATION: &str = "workload-sdk/incarnation";
const REPLICAS: usize = 3;

/// The image names the size, so that a group of the wrong size shows.
fn release(size: i32, behavior: PodBehavior) -> Value {
    let pod = json!({ "containers": [{ "name": "main", "image": format!("{size}:0") }] });
    json!({ "size": size, "template": { "metadata": { "annotations": { PodBehavior::KEY: behavior.as_str() } }, "spec": pod } })
}

fn edit(name: &str, spec: impl Fn(&mut World) -> Value + Send + Sync + 'static) -> Step {
    Step::new(name, move |world| {
        let spec = spec(world);
        world.patch(KIND, "llm", json!({ "spec": spec }))?;
        Ok(())
    })
}

fn releases() -> [Step; 2] {
    [PodBehavior::Ready, PodBehavior::Unready].map(|behavior| {
        edit(
            &format!("release {} Pods", behavior.as_str()),
            move |world| release(world.number(1..=4), behavior),
        )
    })
}

fn losses() -> [Step; 3] {
    [
        Step::delete_a_pod(),
        Step::set_a_pods_behavior(PodBehavior::Failed),
        Step::drain_a_node(),
    ]
}

fn simulation() -> Simulation {
    let mut spec = release(3, PodBehavior::Ready);
    spec["replicas"] = REPLICAS.into();
    let server = json!({ "apiVersion": "serving.example.com/v1", "kind": KIND, "metadata": { "name": "llm" }, "spec": spec });
    Simulation::new(modelserver::manager)
        .apply(server.to_string())
        .quiet_time(std::time::Duration::from_secs(310))
        .first_steps([Step::new("wait for the groups", |_| Ok(()))])
        .when_settled("each group is whole", judge_end)
}

fn size_of(pod: &Object) -> usize {
    pod["spec"]["containers"][0]["image"]
        .as_str()
        .and_then(|image| image.split(':').next()?.parse().ok())
        .unwrap_or(0)
}

fn groups(world: &World) -> BTreeMap<String, Vec<Object>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for pod in world.pods() {
        groups
            .entry(pod.name().split('-').nth(1).unwrap_or_default().to_owned())
            .or_default()
            .push(pod);
    }
    groups
}

fn is_mixed(members: &[Object]) -> bool {
    let made_as = members.iter().map(|pod| {
        (
            pod.label(INCARNATION),
            pod.label("controller-revision-hash"),
            size_of(pod),
        )
    });
    BTreeSet::from_iter(made_as).len() > 1
}

fn judge_end(world: &World) -> Result<()> {
    let server = world.get(KIND, "llm").context("no step deletes it")?;
    let groups = groups(world);
    ensure!(
        server["spec"]["replicas"] == groups.len() && server["status"]["replicas"] == groups.len(),
        "the groups are {:?}",
        groups.keys()
    );
    for (key, members) in groups {
        ensure!(
            !is_mixed(&members)
                && members.len() == size_of(&members[0])
                && members.iter().all(Object::is_active),
            "the group {key} is not whole"
        );
    }
    Ok(())
}

/// The last version of each Pod that there has been, by its incarnation.
fn incarnations(world: &World) -> BTreeMap<&str, Vec<&Object>> {
    let mut incarnations = BTreeMap::<_, Vec<_>>::new();
    for pod in world.histories("Pod").into_iter().filter_map(<[_]>::last) {
        incarnations
            .entry(pod.label(INCARNATION).unwrap_or_default())
            .or_default()
            .push(pod);
    }
    incarnations
}

/// While the spec stays as it is, the controller is never the first to harm a whole group.
fn judge_delete(world: &World, write: &Write) -> Result<()> {
    let Some(victim) = write
        .before()
        .filter(|pod| write.verb() == "delete" && pod.kind() == "Pod" && pod.is_active())
    else {
        return Ok(());
    };
    let members = &incarnations(world)[victim.label(INCARNATION).unwrap_or_default()];
    let is_harmed = members
        .iter()
        .any(|pod| pod.uid() != victim.uid() && !pod.is_active());
    // The last member's create may have been on its way when the controller crashed.
    ensure!(
        is_harmed || members.len() < size_of(victim),
        "{write} restarts the healthy group {:?}",
        victim.label(GROUP)
    );
    Ok(())
}

/// A group all of whose members go between two looks cannot be told from one that was never made.
fn judge_count(world: &World) -> Result<()> {
    let server = world.get(KIND, "llm").context("no step deletes it")?;
    let counted = server["status"]["groupRestarts"]
        .as_u64()
        .context("no count")? as usize;
    let made_again = incarnations(world).len() - REPLICAS;
    let deletes = world
        .writes()
        .iter()
        .filter(|write| write.verb() == "delete")
        .filter_map(Write::before);
    let by_the_controller =
        BTreeSet::from_iter(deletes.filter_map(|pod| pod.label(INCARNATION))).len();
    ensure!(
        counted <= made_again,
        "{counted} restarts are counted, of {made_again}"
    );
    // It does not wait for ever to store the count.
    let has_failed_to_store = world
        .writes()
        .iter()
        .any(|write| write.resource() == "controllerrevisions" && !write.is_applied());
    ensure!(
        counted >= by_the_controller || has_failed_to_store,
        "{counted} restarts are counted, of {by_the_controller}"
    );
    Ok(())
}

fn has_enough_groups(world: &World) -> bool {
    let is_available = |members: &Vec<Object>| {
        members
            .iter()
            .filter(|pod| pod.is_active() && pod.is_ready())
            .count()
            == size_of(&members[0])
    };
    let has_started = world.get(KIND, "llm").is_some_and(|server| {
        world
            .history(&server)
            .iter()
            .any(|earlier| earlier["spec"]["template"] != server["spec"]["template"])
    });
    !has_started
        || groups(world)
            .values()
            .filter(|members| is_available(members))
            .count()
            >= REPLICAS - 1
}

/// A template of the same size, whose image differs only in its tag.
fn retag(tags: i32) -> Step {
    edit("change the tag", move |world| {
        let mut spec = release(3, PodBehavior::Ready);
        spec["template"]["spec"]["containers"][0]["image"] =
            format!("3:{}", world.number(1..=tags)).into();
        spec
    })
}

fn in_place(tags: i32) -> Simulation {
    let policy =
        json!({ "strategy": { "rollingUpdate": { "podUpdatePolicy": "InPlaceIfPossible" } } });
    let server = json!({ "apiVersion": "serving.example.com/v1", "kind": KIND, "metadata": { "name": "llm" }, "spec": policy });
    let serves_unmixed = |members: &Vec<Object>| {
        let serving = members.iter().filter(|pod| pod.is_ready());
        BTreeSet::from_iter(
            serving.map(|pod| pod["status"]["containerStatuses"][0]["image"].as_str()),
        )
        .len()
            <= 1
    };
    let simulation = simulation()
        .apply(server.to_string())
        .without_faults(BEYOND_COUNTING)
        .steps([retag(tags)]);
    simulation.always("no group serves two images", move |world| {
        groups(world).values().all(serves_unmixed)
    })
}

#[test]
fn groups_are_never_mixed_under_every_fault() -> Result<()> {
    let unmixed = || {
        simulation()
            .without_faults(BEYOND_COUNTING)
            .always("no group is mixed", |world| {
                !groups(world).values().any(|members| is_mixed(members))
            })
    };
    let scale = Step::scale(KIND, "llm", 0..=4);
    play_mixes(
        "groups",
        vec![
            unmixed()
                .steps(losses())
                .every_write("a restart has a cause", judge_delete)
                .when_settled("each restart is counted once", judge_count),
            unmixed()
                .steps(releases())
                .always("at most one group is unavailable", has_enough_groups),
            unmixed()
                .steps(releases())
                .steps(losses())
                .steps([scale.clone(), Step::fail_probes()]),
            // A refused update falls back to a replacement, and so does one of half a group when the template changes again.
            in_place(1)
                .without_faults([Fault::Refusal])
                .always("at most one group is unavailable", has_enough_groups)
                .when_settled("no Pod is made again", |world| {
                    world.histories("Pod").len() == 3 * REPLICAS
                }),
            in_place(3).always("at most one group is unavailable", has_enough_groups),
            in_place(3).steps(losses()).steps(releases()),
            // A Pod that admission takes out of the selector would hold its name for ever.
            simulation()
                .without_faults([Fault::AlteredCreate])
                .steps(releases())
                .steps(losses())
                .steps([scale]),
        ],
    )
}

#[test]
fn rollout_check_says_that_it_cannot_judge_groups() {
    let checked = simulation().checks_rollout(RolloutCheck::ordinals(KIND, "llm"));
    let error = checked
        .start()
        .and_then(|mut run| run.settle())
        .unwrap_err()
        .to_string();
    assert!(error.contains("its replicas are groups"), "{error}");
}
