//! The steps of a DaemonSet. Both sides share their nodes.

use std::collections::BTreeSet;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::{
    STEPS, another_image,
    pair::{Limits, Pair},
    update,
};
use crate::keyed::{NodePool, daemon_set::on};

const NODES: usize = 5;
/// Whether a node is selected, and the effect of its taint. Only in the first should it get a Pod.
pub const NODE_STATES: [(bool, Option<&str>); 4] = [
    (true, None),
    (false, None),
    (true, Some("NoSchedule")),
    (true, Some("NoExecute")),
];
const COUNTS: [&str; 7] = [
    "desiredNumberScheduled",
    "currentNumberScheduled",
    "updatedNumberScheduled",
    "numberMisscheduled",
    "numberReady",
    "numberAvailable",
    "numberUnavailable",
];

fn pods<'a>(nodes: &BTreeSet<usize>, image_on: impl Fn(usize) -> &'a str) -> Vec<String> {
    let each = nodes
        .iter()
        .map(|node| format!("{node}:{}", image_on(*node)));
    each.collect()
}

/// An update strategy, with the surge and the unavailability that it comes to.
pub fn strategy(rng: &mut Rng, nodes: usize) -> (Value, usize, usize) {
    let (limits, surge, unavailable) = match rng.u8(0..4) {
        0 => (json!({ "maxSurge": 0, "maxUnavailable": 1 }), 0, 1),
        1 => (
            json!({ "maxSurge": 0, "maxUnavailable": "30%" }),
            0,
            (nodes * 3).div_ceil(10),
        ),
        2 => (json!({ "maxSurge": 1, "maxUnavailable": 0 }), 1, 0),
        _ => (
            json!({ "maxSurge": "30%", "maxUnavailable": 0 }),
            (nodes * 3).div_ceil(10),
            0,
        ),
    };
    let strategy =
        json!({ "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": limits } });
    (strategy, surge, unavailable)
}

/// Puts a node in one of the [`NODE_STATES`], and waits until the built-in has seen that.
pub async fn change_node(
    pair: &mut Pair,
    pool: &NodePool,
    node: usize,
    (is_selected, effect): (bool, Option<&str>),
    wanted: &mut BTreeSet<usize>,
) -> Result<()> {
    pair.note(format!(
        "node {node} selected: {is_selected}, taint: {effect:?}"
    ));
    let taints = effect.map(|effect| json!([{ "key": "reserved", "effect": effect }]));
    let labels = json!({ "pool": is_selected.then_some(&pool.name) });
    let patch = json!({ "metadata": { "labels": labels }, "spec": { "taints": taints } });
    pool.patch(node, patch).await?;
    if is_selected && effect.is_none() {
        wanted.insert(node);
    } else {
        wanted.remove(&node);
    }
    // The built-in does not wake for a change of a node that moves no Pod.
    eventually("the status", || pair.built_in.another_pass())
        .satisfies(|status| status["desiredNumberScheduled"] == wanted.len())
        .await?;
    Ok(())
}

pub async fn play(mut rng: Rng) -> Result<usize> {
    let mut pair = Pair::new("DaemonSet", &COUNTS).await?;
    let pool = NodePool::new(&pair.ours, NODES).await?;
    // The nodes that should run a Pod, and those that have one. Node 0 is always among both.
    let mut wanted: BTreeSet<_> = (0..NODES).collect();
    let (mut running, mut image) = (wanted.clone(), "v1");
    let limits = |most_active, fewest_ready| Limits {
        most_active,
        fewest_ready,
        most_for_one_key: 2,
        same_order: false,
    };
    let mut spec = on(&pool);
    let timed = json!({ "key": "node.kubernetes.io/unreachable", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5 });
    spec["template"]["spec"]["tolerations"] = json!([timed]);
    spec["template"]["spec"]["hostNetwork"] = rng.bool().into();
    pair.create(spec).await?;
    pair.settle(&pods(&running, |_| image), limits(NODES, 0))
        .await?;

    for _ in 0..STEPS {
        let (strategy, surge, unavailable) = strategy(&mut rng, wanted.len());
        let (count, old) = (running.len(), image);
        let mut allowed = limits(count + surge, wanted.len() - unavailable);
        allowed.most_for_one_key = 1 + surge.min(1);
        match rng.u8(0..8) {
            0..=2 => {
                let node = rng.usize(1..NODES);
                let state = NODE_STATES[rng.usize(..NODE_STATES.len())];
                change_node(&mut pair, &pool, node, state, &mut wanted).await?;
                if wanted.contains(&node) {
                    running.insert(node);
                } else if state.1 != Some("NoSchedule") {
                    running.remove(&node);
                }
                let has_seen_it = |status: &Value| status["desiredNumberScheduled"] == wanted.len();
                pair.ours.reports(has_seen_it).await?;
                allowed = limits(count.max(running.len()), count.min(running.len()));
            }
            3 => {
                pair.lose_pod(0, rng.bool()).await?;
                allowed = limits(count, count - 1);
            }
            step => {
                if step == 4 {
                    image = another_image(&mut rng, old);
                    pair.edit(update("OnDelete", None)).await?;
                    pair.set_image(image).await?;
                    pair.settle(&pods(&running, |_| old), limits(count, count))
                        .await?;
                    pair.lose_pod(0, false).await?;
                    let mixed = pods(&running, |node| if node == 0 { image } else { old });
                    pair.settle(&mixed, limits(count, count - 1)).await?;
                }
                pair.edit(strategy).await?;
                if step == 5 && running == wanted {
                    pair.set_image("broken").await?;
                    let mut stuck = vec![old.to_owned(); count - unavailable];
                    stuck.resize(count + surge, "broken?".into());
                    // Which nodes get the broken Pods is chance on the built-in side.
                    pair.compares_keys = false;
                    pair.settle(&stuck, allowed).await?;
                    pair.compares_keys = true;
                    allowed.most_for_one_key += surge.min(1);
                }
                if step != 4 {
                    image = another_image(&mut rng, old);
                    pair.set_image(image).await?;
                }
                running.clone_from(&wanted);
            }
        }
        pair.settle(&pods(&running, |_| image), allowed).await?;
    }
    Ok(pair.overshoots)
}
