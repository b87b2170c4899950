//! MyDaemonSet. Its limits count nodes.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use workload_sdk::Manager;
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Object, RolloutCheck, Simulation, Step, World},
};

use super::{
    change_to_any_image, edit, is_finished, is_member, play_reversals, spec, troubles::Schedules,
};
use crate::{
    rollouts::{rolling, template},
    support::set,
};

const KIND: &str = "MyDaemonSet";

fn node_of(pod: &Object) -> &str {
    let required =
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    let node = &required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0];
    node.as_str().unwrap_or_default()
}

fn wanted_nodes(world: &World) -> Vec<String> {
    let nodes = world.list("Node").into_iter();
    let untainted = nodes.filter(|node| node["spec"]["taints"].is_null());
    untainted.map(|node| node.name().into()).collect()
}

fn judge_end(world: &World) -> Result<()> {
    if is_finished(world)? {
        let wanted = wanted_nodes(world);
        let mut pods = world.pods();
        // One that can be updated in place need not leave a node that only refuses new Pods.
        pods.retain(|pod| {
            let only_refuses = |node: Object| node["spec"]["taints"][0]["effect"] == "NoSchedule";
            pod["metadata"]["annotations"]["workload-sdk/in-place-update"].is_null()
                || !world.get("Node", node_of(pod)).is_some_and(only_refuses)
        });
        let mut served: Vec<_> = pods
            .iter()
            .filter(|it| is_member(it))
            .map(node_of)
            .collect();
        served.sort_unstable();
        ensure!(
            served == wanted,
            "it has Pods on {served:?}, and not on {wanted:?}"
        );
    }
    Ok(())
}

fn taint_a_node() -> Step {
    Step::new("taint a node or clear it", |world| {
        let node = format!("node-{}", world.number(2..=4));
        let effect = world.choose([None, None, Some("NoSchedule"), Some("NoExecute")]);
        let taints = effect
            .flatten()
            .map(|effect| json!([{ "key": "reserved", "effect": effect }]));
        if world.get("Node", &node).is_some() {
            world.patch("Node", &node, json!({ "spec": { "taints": taints } }))?;
        }
        Ok(())
    })
}

fn steps() -> [Step; 8] {
    let change_strategy = edit("change the strategy", |world| {
        let (surge, unavailable) = world
            .choose([(1, 0), (1, 0), (2, 0), (0, 1), (0, 1), (0, 2)])
            .unwrap_or_default();
        let limits = json!({ "maxSurge": surge, "maxUnavailable": unavailable });
        let is_rolling = world.number(0..=5) > 0;
        let type_ = if is_rolling {
            "RollingUpdate"
        } else {
            "OnDelete"
        };
        json!({ "spec": { "updateStrategy": { "type": type_, "rollingUpdate": is_rolling.then_some(limits) } } })
    });
    [
        change_to_any_image(),
        change_to_any_image(),
        change_strategy.clone(),
        change_strategy,
        edit(
            "change minReadySeconds",
            |world| json!({ "spec": { "minReadySeconds": world.choose([0, 5]) } }),
        ),
        taint_a_node(),
        Step::set_a_pods_behavior(PodBehavior::Unready),
        Step::set_a_pods_behavior(PodBehavior::Failed),
    ]
}

fn manager() -> Manager {
    Manager::new("daemons").controller(workloads::daemon_set::controller())
}

fn set_up(simulation: Simulation, spec: &Value) -> Simulation {
    let mut manifest = set("web", 0);
    manifest["kind"] = KIND.into();
    manifest["spec"]["template"] = template("v1");
    let fourth_node =
        json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": "node-4" } });
    json_patch::merge(&mut manifest["spec"], spec);
    let check = RolloutCheck::keyed(KIND, "web", wanted_nodes, |pod| Some(node_of(pod).into()));
    simulation
        .apply(fourth_node.to_string())
        .apply(manifest.to_string())
        .checks_rollout(check)
        .when_settled("the rollout ends", judge_end)
}

pub fn schedules() -> Schedules {
    let let_it_finish = edit(
        "let it finish",
        |_| json!({ "spec": { "updateStrategy": { "type": "RollingUpdate" }, "template": template("last") } }),
    );
    let choose_limits = spec("choose the limits", |world| {
        let limits = world.choose([(1, 0), (2, 0), (0, 1), (0, 1), (0, 2)]);
        let (surge, unavailable) = limits.unwrap_or_default();
        json!({ "updateStrategy": rolling(surge, unavailable), "minReadySeconds": world.choose([0, 5]) })
    });
    Schedules {
        soak: "daemon-set",
        simulation: || set_up(Simulation::new(manager), &json!({})),
        steps: steps().into(),
        choose_limits,
        scale: taint_a_node(),
        let_it_finish,
    }
}

#[test]
fn rollout_keeps_its_limits_and_shares_under_every_fault() -> Result<()> {
    schedules().play()
}

#[test]
fn limits_hold_when_the_template_turns_against_a_write_in_doubt() -> Result<()> {
    play_reversals(manager, &["v1", "v2"], |it| set_up(it, &json!({})))
}

#[test]
fn surge_holds_when_the_template_turns_against_a_write_in_doubt() -> Result<()> {
    let surge =
        json!({ "updateStrategy": { "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } } });
    // A broken Pod holds its share of the surge for long enough to meet a late create.
    play_reversals(manager, &["v1", "v2", "broken"], |it| set_up(it, &surge))
}
