//! MyStatefulSet. Besides the limits, no claim is deleted from under its Pod.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde_json::json;
use workload_sdk::Manager;
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Object, RolloutCheck, Simulation, Step, World, Write},
};

use super::{
    change_to_any_image, is_finished, is_member, owner, play_reversals, spec, troubles::Schedules,
};
use crate::{rollouts::template, support::set};

const KIND: &str = "MyStatefulSet";
const CLAIM: &str = "PersistentVolumeClaim";

fn ordinals(owner: &Object) -> Range<u64> {
    0..owner["spec"]["replicas"].as_u64().unwrap_or(0)
}

fn ordinal(object: &Object) -> u64 {
    let suffix = object.name().rsplit('-').next();
    suffix.and_then(|it| it.parse().ok()).unwrap_or(u64::MAX)
}

fn judge_claim_deletion(world: &World, write: &Write) -> Result<()> {
    let is_deletion = write.verb() == "delete" && write.resource() == "persistentvolumeclaims";
    let Some(claim) = write
        .before()
        .filter(|_| is_deletion && !world.guarantees_suspended())
    else {
        return Ok(());
    };
    let asks_for_it = |owner: &Object| {
        owner["spec"]["persistentVolumeClaimRetentionPolicy"]["whenScaled"] == "Delete"
            && !ordinals(owner).contains(&ordinal(claim))
    };
    let versions = world.versions_since_settled(&owner(world));
    ensure!(versions.iter().any(asks_for_it), "{write} is not asked for");
    // Only a create from before the scale-down, which has committed late, may get in its way.
    let pod = world.get("Pod", &format!("web-{}", ordinal(claim)));
    if let Some(pod) = pod.filter(is_member) {
        let made_it = |create: &&Write| {
            create.verb() == "create" && create.after().is_some_and(|made| made.uid() == pod.uid())
        };
        let mut creates = world.writes().iter().filter(made_it);
        let decided = world.first_sent(write);
        let born = &world.history(&pod)[0];
        let is_late = creates.all(|create| create.sent_at() <= decided)
            && world.shown_at(born).is_none_or(|at| at >= decided);
        ensure!(is_late, "{write} takes the claim of a running Pod");
    }
    Ok(())
}

fn judge_end(world: &World) -> Result<()> {
    let (wanted, pods) = (ordinals(&owner(world)), world.pods());
    let members: Vec<_> = pods
        .iter()
        .filter(|it| is_member(it))
        .map(ordinal)
        .collect();
    for ordinal in members.iter().filter(|it| wanted.contains(it)) {
        let claim = world.get(CLAIM, &format!("data-web-{ordinal}"));
        ensure!(claim.is_some(), "ordinal {ordinal} has no claim");
    }
    if is_finished(world)? {
        ensure!(members == Vec::from_iter(wanted), "it has {members:?}");
    }
    Ok(())
}

fn steps() -> [Step; 10] {
    [
        change_to_any_image(),
        change_to_any_image(),
        Step::scale(KIND, "web", 0..=5),
        spec("change the strategy", |world| {
            let limits = json!({ "maxUnavailable": world.choose([1, 1, 2]), "partition": world.choose([0, 0, 2, 3]) });
            let is_rolling = world.number(0..=4) > 0;
            let type_ = if is_rolling {
                "RollingUpdate"
            } else {
                "OnDelete"
            };
            json!({ "updateStrategy": { "type": type_, "rollingUpdate": is_rolling.then_some(limits) } })
        }),
        // A real server refuses this. Here it lets one schedule cover both policies.
        spec(
            "change the order",
            |world| json!({ "podManagementPolicy": world.choose(["OrderedReady", "Parallel"]) }),
        ),
        spec("change the retention", |world| {
            let mut fate = || world.choose(["Retain", "Delete", "Delete"]);
            json!({ "persistentVolumeClaimRetentionPolicy": { "whenScaled": fate(), "whenDeleted": fate() } })
        }),
        spec(
            "change minReadySeconds",
            |world| json!({ "minReadySeconds": world.choose([0, 5]) }),
        ),
        spec(
            "scale by one",
            |world| json!({ "replicas": world.choose([3, 4]) }),
        ),
        Step::set_a_pods_behavior(PodBehavior::Unready),
        Step::set_a_pods_behavior(PodBehavior::Failed),
    ]
}

fn manager() -> Manager {
    Manager::new("sets").controller(workloads::stateful_set::controller())
}

fn set_up(simulation: Simulation) -> Simulation {
    let mut manifest = set("web", 4);
    manifest["kind"] = KIND.into();
    manifest["spec"]["template"] = template("v1");
    manifest["spec"]["volumeClaimTemplates"] =
        json!([{ "metadata": { "name": "data" }, "spec": {} }]);
    manifest["spec"]["persistentVolumeClaimRetentionPolicy"] = json!({ "whenScaled": "Delete" });
    simulation
        .apply(manifest.to_string())
        .checks_rollout(RolloutCheck::ordinals(KIND, "web"))
        .every_write("a claim outlives its Pod", judge_claim_deletion)
        .when_settled("the rollout ends", judge_end)
}

pub fn schedules() -> Schedules {
    let let_it_finish = Step::new("let it finish", |world| {
        // A Pod that admission has put outside the set may still hold a name.
        for pod in world
            .pods()
            .iter()
            .filter(|it| it.label("app") != Some("web"))
        {
            world.delete("Pod", pod.name(), &Default::default())?;
        }
        let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": { "partition": 0 } });
        let spec = json!({ "updateStrategy": strategy, "template": template("last") });
        world.patch(KIND, "web", json!({ "spec": spec }))?;
        Ok(())
    });
    let choose_limits = spec("choose the limits", |world| {
        let limits = json!({ "maxUnavailable": world.choose([1, 1, 2]) });
        json!({
            "updateStrategy": { "rollingUpdate": limits },
            "podManagementPolicy": world.choose(["OrderedReady", "Parallel"]),
            "minReadySeconds": world.choose([0, 5]),
        })
    });
    Schedules {
        soak: "stateful-set",
        simulation: || set_up(Simulation::new(manager)),
        steps: steps().into(),
        choose_limits,
        scale: Step::scale(KIND, "web", 3..=6),
        let_it_finish,
    }
}

#[test]
fn rollout_keeps_its_limits_and_shares_under_every_fault() -> Result<()> {
    schedules().play()
}

#[test]
fn limits_hold_when_the_template_turns_against_a_write_in_doubt() -> Result<()> {
    play_reversals(manager, &["v1", "v2"], set_up)
}
