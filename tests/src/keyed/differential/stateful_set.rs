//! The steps of a StatefulSet.

use std::ops::Range;

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;

use super::{
    STEPS, another_image,
    pair::{Limits, Pair},
    update,
};
use crate::keyed::workload::claim_templates;

const COUNTS: [&str; 5] = [
    "replicas",
    "readyReplicas",
    "availableReplicas",
    "updatedReplicas",
    "currentReplicas",
];

fn pods<'a>(ordinals: &Range<usize>, image_at: impl Fn(usize) -> &'a str) -> Vec<String> {
    let each = ordinals.clone().enumerate();
    each.map(|(position, ordinal)| format!("{ordinal}:{}", image_at(position)))
        .collect()
}

pub async fn play(mut rng: Rng) -> Result<usize> {
    let mut pair = Pair::new("StatefulSet", &COUNTS).await?;
    let (mut ordinals, mut image, is_ordered) = (0..rng.usize(2..=4), "v1", rng.bool());
    let limits = |most_active, fewest_ready| Limits {
        most_active,
        fewest_ready,
        most_for_one_key: 1,
        same_order: is_ordered,
    };
    let volumes =
        json!([{ "name": "scratch", "emptyDir": {} }, { "name": "data", "emptyDir": {} }]);
    pair.create(json!({
        "replicas": ordinals.len(),
        "serviceName": "peers",
        "podManagementPolicy": if is_ordered { "OrderedReady" } else { "Parallel" },
        "template": { "spec": { "volumes": volumes } },
        "volumeClaimTemplates": claim_templates(),
    }))
    .await?;
    pair.settle(&pods(&ordinals, |_| image), limits(ordinals.len(), 0))
        .await?;

    for _ in 0..STEPS {
        let (replicas, old) = (ordinals.len(), image);
        let (lost, mut allowed) = (rng.usize(..replicas), limits(replicas, replicas - 1));
        match rng.u8(0..8) {
            0 | 1 => {
                let mut fate = || rng.choice(["Retain", "Delete"]);
                let policy = json!({ "whenDeleted": fate(), "whenScaled": fate() });
                pair.edit(json!({ "persistentVolumeClaimRetentionPolicy": policy }))
                    .await?;
                pair.settle(&pods(&ordinals, |_| image), limits(replicas, replicas))
                    .await?;
                let start = rng
                    .choice([ordinals.start, ordinals.start, 0, 2])
                    .unwrap_or_default();
                let before = std::mem::replace(&mut ordinals, start..start + rng.usize(1..=4));
                pair.edit(json!({ "replicas": ordinals.len(), "ordinals": { "start": start } }))
                    .await?;
                let kept = before.filter(|it| ordinals.contains(it)).count();
                allowed = limits(replicas + ordinals.len() - kept, kept);
            }
            2 => pair.lose_pod(lost, rng.bool()).await?,
            3 => {
                let partition = rng.usize(1..=replicas);
                image = another_image(&mut rng, old);
                pair.edit(update("RollingUpdate", Some(partition))).await?;
                pair.set_image(image).await?;
                let mixed = pods(&ordinals, |at| if at < partition { old } else { image });
                pair.settle(&mixed, allowed).await?;
                pair.lose_pod(lost, false).await?;
                pair.settle(&mixed, allowed).await?;
                pair.edit(update("RollingUpdate", Some(0))).await?;
            }
            4 if replicas > 1 => {
                image = another_image(&mut rng, old);
                pair.edit(update("OnDelete", None)).await?;
                pair.set_image(image).await?;
                pair.settle(&pods(&ordinals, |_| old), limits(replicas, replicas))
                    .await?;
                pair.lose_pod(lost, false).await?;
                pair.settle(
                    &pods(&ordinals, |at| if at == lost { image } else { old }),
                    allowed,
                )
                .await?;
                pair.edit(update("RollingUpdate", Some(0))).await?;
            }
            5 => {
                pair.set_image("broken").await?;
                let stuck = pods(
                    &ordinals,
                    |at| if at + 1 == replicas { "broken?" } else { old },
                );
                pair.settle(&stuck, allowed).await?;
                image = another_image(&mut rng, old);
                pair.set_image(image).await?;
                // An ordered built-in set needs this help (kubernetes#67250).
                if is_ordered {
                    pair.built_in.reports(|_| true).await?;
                    let name = format!("web-{}", ordinals.end - 1);
                    pair.built_in
                        .pods
                        .delete(&name, &Default::default())
                        .await?;
                }
            }
            _ => {
                image = another_image(&mut rng, old);
                pair.set_image(image).await?;
            }
        }
        pair.settle(&pods(&ordinals, |_| image), allowed).await?;
    }
    Ok(pair.overshoots)
}
