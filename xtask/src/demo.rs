//! `cargo xtask demo`: the walk-through, on a cluster of its own.

use std::io;

use anyhow::Result;
use xtask::walkthrough;

use crate::cluster::{self, Controller};

#[tokio::main]
pub async fn run() -> Result<()> {
    let program = cluster::build("myreplicaset")?;
    let workloads = cluster::build("workloads")?;
    let cluster = cluster::start().await?;
    let controller = Controller::start(&program, &cluster)?;
    controller
        .outlasts(walkthrough::play(&cluster, "default", &mut io::stdout()))
        .await?;
    println!("\nInstalling the CRDs of the workloads example.");
    let crds = workloads::manager().crd_yaml()?;
    cluster
        .kubectl(["apply", "--server-side", "-f", "-"])
        .stdin(&crds)
        .await?;
    cluster
        .kubectl(["wait", "--for=condition=Established", "-f", "-"])
        .stdin(&crds)
        .await?;
    let controller = Controller::start(&workloads, &cluster)?;
    controller
        .outlasts(walkthrough::play_releases(
            &cluster,
            &workloads,
            "default",
            &mut io::stdout(),
        ))
        .await?;
    println!(
        "\nAll ten steps went as described. For a cluster to try things on: cargo xtask cluster"
    );
    Ok(())
}
