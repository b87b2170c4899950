//! The steps of a Deployment.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{
    STEPS, another_image,
    pair::{Limits, Pair},
};

const COUNTS: [&str; 4] = [
    "replicas",
    "updatedReplicas",
    "readyReplicas",
    "availableReplicas",
];

fn limits(most_active: usize, fewest_ready: usize) -> Limits {
    Limits {
        most_active,
        fewest_ready,
        most_for_one_key: 1,
        same_order: false,
    }
}

fn pods(groups: &[(&str, usize)]) -> Vec<String> {
    let each = groups
        .iter()
        .flat_map(|(word, count)| vec![word.to_string(); *count]);
    each.collect()
}

/// A strategy, with the surge and the unavailability that it comes to.
pub fn strategy(rng: &mut Rng, replicas: usize) -> (Value, usize, usize) {
    let rolling = |surge: Value, unavailable: Value| {
        let limits = json!({ "maxSurge": surge, "maxUnavailable": unavailable });
        json!({ "type": "RollingUpdate", "rollingUpdate": limits })
    };
    match rng.u8(0..5) {
        0 => (
            json!({ "type": "Recreate", "rollingUpdate": null }),
            0,
            replicas,
        ),
        1 => (
            rolling(json!("25%"), json!("25%")),
            replicas.div_ceil(4),
            replicas / 4,
        ),
        2 => (rolling(json!(0), json!("10%")), 0, 1),
        3 => (rolling(json!(1), json!(0)), 1, 0),
        _ => (rolling(json!(2), json!(1)), 2, 1),
    }
}

pub async fn play(mut rng: Rng) -> Result<usize> {
    let mut pair = Pair::new("Deployment", &COUNTS).await?;
    let (mut replicas, mut image) = (rng.usize(1..=5), "v1");
    pair.create(json!({ "replicas": replicas })).await?;
    pair.settle(&pods(&[(image, replicas)]), limits(replicas, 0))
        .await?;

    for _ in 0..STEPS {
        let (strategy, surge, unavailable) = strategy(&mut rng, replicas);
        let (most, fewest) = (replicas + surge, replicas - unavailable);
        let mut allowed = limits(most, fewest);
        let step = rng.u8(0..6);
        if step >= 2 {
            pair.edit(json!({ "strategy": strategy })).await?;
        }
        match step {
            0 => {
                let before = std::mem::replace(&mut replicas, rng.usize(1..=6));
                pair.edit(json!({ "replicas": replicas })).await?;
                allowed = limits(before.max(replicas), before.min(replicas));
            }
            1 => {
                pair.lose_pod(rng.usize(..replicas), rng.bool()).await?;
                allowed = limits(replicas, replicas - 1);
            }
            2 => {
                pair.set_image("broken").await?;
                let stuck = pods(&[(image, fewest), ("broken?", replicas.min(most - fewest))]);
                pair.settle(&stuck, allowed).await?;
            }
            3 => {
                pair.edit(json!({ "paused": true })).await?;
                pair.settle(&pods(&[(image, replicas)]), allowed).await?;
                pair.set_image("unseen").await?;
                pair.settle(&pods(&[(image, replicas)]), limits(replicas, replicas))
                    .await?;
                pair.edit(json!({ "paused": false })).await?;
            }
            // The next image comes in mid rollout.
            4 => pair.set_image("passing").await?,
            _ => {}
        }
        if step >= 2 {
            image = another_image(&mut rng, image);
            pair.set_image(image).await?;
        }
        pair.settle(&pods(&[(image, replicas)]), allowed).await?;
    }
    Ok(pair.overshoots)
}
