//! A controller's own `manifests` command, run without building its program.

use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use tempfile::TempDir;
use workload_sdk::{Cli, Manager};

/// The image that MyReplicaSet's `deploy/` folder names. It is not published.
pub const MYREPLICASET_IMAGE: &str = concat!("myreplicaset:", env!("CARGO_PKG_VERSION"));

#[derive(Parser)]
struct Program {
    #[command(flatten)]
    cli: Cli,
}

/// Runs `manifests --kustomize` with further `flags`, and returns the folder.
pub async fn kustomize_folder(manager: Manager, image: &str, flags: &[&str]) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let form = [
        format!("--image={image}"),
        format!("--kustomize={}", folder.path().display()),
    ];
    generate(manager, &[&[&*form[0], &form[1]], flags].concat()).await?;
    Ok(folder)
}

/// Runs `manifests` with these `flags`.
pub async fn generate(manager: Manager, flags: &[&str]) -> Result<()> {
    let program = Program::try_parse_from([&["program", "manifests"], flags].concat())?;
    let code = program.cli.execute(manager).await;
    ensure!(code == ExitCode::SUCCESS, "cannot generate the manifests");
    Ok(())
}
