//! MyDeployment, with protected Pods and eviction.

use anyhow::{Result, ensure};
use serde_json::json;
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{RolloutCheck, Simulation, Step, World},
};

use super::{
    change_to_any_image, edit, is_finished, is_member, owner, play_reversals, spec,
    troubles::Schedules,
};
use crate::rollouts::{deployment, flexible, rolling, template};

const KIND: &str = "MyDeployment";

fn judge_end(world: &World) -> Result<()> {
    if is_finished(world)? {
        let count = world.pods().iter().filter(|it| is_member(it)).count();
        ensure!(
            owner(world)["spec"]["replicas"] == count,
            "it has {count} Pods"
        );
    }
    Ok(())
}

fn steps() -> [Step; 10] {
    let toggle = |option: &'static str| {
        edit(
            option,
            move |world| json!({ "metadata": { "annotations": { option: world.choose([None, Some("yes")]) } } }),
        )
    };
    [
        change_to_any_image(),
        change_to_any_image(),
        Step::scale(KIND, "web", 0..=6),
        edit("change the strategy", |world| {
            let (surge, unavailable) = world
                .choose([(1, 0), (2, 0), (0, 1), (1, 1)])
                .unwrap_or_default();
            let mut limits = rolling(surge, unavailable)["rollingUpdate"].take();
            limits["partition"] = json!(world.choose([0, 0, 2]));
            let type_ = world.choose(["RollingUpdate", "RollingUpdate", "Recreate", "OnDelete"]);
            let limits = (type_ == Some("RollingUpdate")).then_some(limits);
            json!({ "spec": { "strategy": { "type": type_, "rollingUpdate": limits } } })
        }),
        edit(
            "pause or resume",
            |world| json!({ "spec": { "paused": world.number(0..=2) == 0 } }),
        ),
        edit(
            "change minReadySeconds",
            |world| json!({ "spec": { "minReadySeconds": world.choose([0, 5]) } }),
        ),
        toggle("evict"),
        toggle("count-terminating"),
        Step::set_a_pods_behavior(PodBehavior::Unready),
        Step::toggle_a_pods_label("busy", "yes"),
    ]
}

fn set_up(simulation: Simulation) -> Simulation {
    let check = RolloutCheck::pool(KIND, "web").protect(|pod| pod.label("busy").is_some());
    simulation
        .apply(deployment(4, rolling(1, 0)).to_string())
        .checks_rollout(check)
        .when_settled("the rollout ends", judge_end)
}

pub fn schedules() -> Schedules {
    let let_it_finish = Step::new("let it finish", |world| {
        for pod in world.pods() {
            world.patch(
                "Pod",
                pod.name(),
                json!({ "metadata": { "labels": { "busy": null } } }),
            )?;
        }
        let limits = json!({ "maxSurge": 1, "maxUnavailable": 0, "partition": 0 });
        let strategy = json!({ "type": "RollingUpdate", "rollingUpdate": limits });
        let spec = json!({ "paused": false, "strategy": strategy, "template": template("last") });
        world.patch(KIND, "web", json!({ "spec": spec }))?;
        Ok(())
    });
    let choose_limits = spec("choose the limits", |world| {
        let limits = [(1, 0), (2, 0), (0, 1), (0, 2), (1, 1)];
        let (surge, unavailable) = world.choose(limits).unwrap_or_default();
        json!({ "strategy": rolling(surge, unavailable), "minReadySeconds": world.choose([0, 5]) })
    });
    Schedules {
        soak: "deployment",
        simulation: || set_up(Simulation::new(flexible)),
        steps: steps().into(),
        choose_limits,
        scale: Step::scale(KIND, "web", 2..=10),
        let_it_finish,
    }
}

#[test]
fn rollout_keeps_its_limits_and_shares_under_every_fault() -> Result<()> {
    schedules().play()
}

#[test]
fn limits_hold_when_the_template_turns_against_a_write_in_doubt() -> Result<()> {
    play_reversals(flexible, &["v1", "v2"], set_up)
}
