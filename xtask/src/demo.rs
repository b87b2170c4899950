//! `cargo xtask demo`: the walk-through, on a cluster of its own.

use std::io;

use anyhow::Result;
use xtask::walkthrough;

use crate::cluster::{self, Controller};

#[tokio::main]
pub async fn run() -> Result<()> {
    let program = cluster::build()?;
    let cluster = cluster::start().await?;
    let controller = Controller::start(&program, &cluster)?;
    controller
        .outlasts(walkthrough::play(&cluster, "default", &mut io::stdout()))
        .await?;
    println!(
        "\nAll eight steps went as described. For a cluster to try things on: cargo xtask cluster"
    );
    Ok(())
}
