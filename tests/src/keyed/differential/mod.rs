//! The same random steps, given to each of our kinds and to its built-in twin. After each step both
//! must come to the same Pods, claims and status, and ours must have kept the limits all along.
//!
//! These steps have outcomes that can be predicted. Those in [`troubled`] do not.

mod daemon_set;
mod deployment;
mod pair;
mod stateful_set;
mod troubled;

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::generated::play;

const STEPS: usize = 7;

/// An image other than `current`. There are few, so that earlier revisions come back.
fn another_image(rng: &mut Rng, current: &str) -> &'static str {
    let others = ["v1", "v2", "v3"].into_iter().filter(|it| *it != current);
    rng.choice(others.collect::<Vec<_>>()).unwrap_or_default()
}

/// An edit of `updateStrategy`. Without a partition it has no `rollingUpdate`.
fn update(type_: &str, partition: Option<usize>) -> Value {
    let rolling = partition.map(|partition| json!({ "partition": partition }));
    json!({ "updateStrategy": { "type": type_, "rollingUpdate": rolling } })
}

#[tokio::test]
async fn random_steps_end_as_they_do_for_the_built_in_kinds() -> Result<()> {
    let case = async |seed| {
        let rng = Rng::with_seed(seed);
        match seed % 3 {
            0 => deployment::play(rng).await,
            1 => stateful_set::play(rng).await,
            _ => daemon_set::play(rng).await,
        }
    };
    let overshoots = play("workloads", 3, 3, case).await?;
    let overshoots: usize = overshoots.into_iter().sum();
    println!("the built-in controllers went past a limit in {overshoots} steps");
    Ok(())
}
