//! What befalls the Pods of both sides. Each trouble returns `None` if it finds no fair victim.

use anyhow::Result;
use fastrand::Rng;
use workload_sdk_testkit::PodBehavior;

use super::{
    sides::Sides,
    snapshot::{PodState, Snapshot},
    tally::Event,
    victims::{self, Victims},
};
use crate::keyed::{NodePool, workload::Workload};

async fn hit(
    victims: &Victims,
    sides: &Sides,
    action: impl AsyncFn(&Workload, &PodState) -> Result<()>,
) -> Result<()> {
    for (side, pods) in sides.pair.sides().into_iter().zip(&victims.pods) {
        for pod in pods {
            action(side, pod).await?;
        }
    }
    Ok(())
}

pub async fn fail_probes(
    now: &[Snapshot; 2],
    sides: &mut Sides,
    rng: &mut Rng,
) -> Result<Option<Victims>> {
    let Some(mut victims) = Victims::some(now, rng) else {
        return Ok(None);
    };
    for pods in &mut victims.pods {
        pods.retain(PodState::is_working);
    }
    if victims.pods.iter().any(Vec::is_empty) {
        return Ok(None);
    }
    sides
        .pair
        .note(format!("probes fail: {}", victims.description));
    hit(&victims, sides, async |side, pod| {
        victims::set_behavior(side, pod, PodBehavior::Unready).await
    })
    .await?;
    Ok(Some(victims))
}

pub async fn pass_probes(victims: &Victims, sides: &mut Sides) -> Result<()> {
    sides.pair.note("the probes pass again");
    hit(victims, sides, victims::recover).await
}

/// Deletes Pods one by one, each when the controllers have seen the last one go.
pub async fn drain(now: &[Snapshot; 2], sides: &mut Sides, rng: &mut Rng) -> Result<Option<Event>> {
    let Some(victims) = Victims::some(now, rng) else {
        return Ok(None);
    };
    sides.pair.note(format!("drain: {}", victims.description));
    let turns = victims.pods.iter().map(Vec::len).max().unwrap_or(0);
    for turn in 0..turns {
        if turn > 0 {
            sides.calm_down().await?;
        }
        for (side, pods) in sides.pair.sides().into_iter().zip(&victims.pods) {
            if let Some(pod) = pods.get(turn) {
                victims::delete(side, pod).await?;
            }
        }
    }
    Ok(Some(Event::Drain))
}

pub async fn fail_pod(
    now: &[Snapshot; 2],
    sides: &mut Sides,
    rng: &mut Rng,
) -> Result<Option<Event>> {
    let Some(victims) = Victims::one(now, rng) else {
        return Ok(None);
    };
    sides.pair.note(format!("fails: {}", victims.description));
    hit(&victims, sides, async |side, pod| {
        victims::set_behavior(side, pod, PodBehavior::Failed).await
    })
    .await?;
    Ok(Some(Event::FailedPod))
}

/// The node's Pods turn unready and never finish a deletion. A daemon's successor there never starts.
pub async fn lose_node(
    now: &[Snapshot; 2],
    sides: &mut Sides,
    pool: Option<&NodePool>,
    rng: &mut Rng,
) -> Result<Option<Event>> {
    let Some(victims) = Victims::one(now, rng) else {
        return Ok(None);
    };
    sides
        .pair
        .note(format!("loses its node: {}", victims.description));
    if let Some(pool) = pool
        && let Some(node) = victims.pods[0][0].key
    {
        sides.nodes.lost.insert(node);
        for side in sides.pair.sides() {
            side.cluster.nodes().lose(&side.namespace, &pool.node(node));
        }
    }
    hit(&victims, sides, victims::lose).await?;
    // Kubernetes evicts from a lost node every Pod but a daemon.
    if pool.is_none() && rng.u8(0..3) == 0 {
        sides.pair.note("and is evicted");
        hit(&victims, sides, victims::delete).await?;
    }
    Ok(Some(Event::LostNode))
}

pub async fn recover_nodes(now: &[Snapshot; 2], sides: &mut Sides) -> Result<Option<Event>> {
    let Some(victims) = Victims::lost(now) else {
        return Ok(None);
    };
    sides
        .pair
        .note(format!("come back: {}", victims.description));
    hit(&victims, sides, victims::recover).await?;
    sides.nodes.lost.clear();
    for side in sides.pair.sides() {
        side.cluster.nodes().recover(&side.namespace);
    }
    Ok(Some(Event::RecoveredNode))
}
