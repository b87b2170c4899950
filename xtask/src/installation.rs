//! A controller's own `manifests` command, run without building its program.

use std::{ffi::OsString, process::ExitCode};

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
    let (folder, image) = (tempfile::tempdir()?, format!("--image={image}"));
    let words = ["program", "manifests", &image, "--kustomize"].map(OsString::from);
    let words = words.into_iter().chain([folder.path().into()]);
    let program = Program::try_parse_from(words.chain(flags.iter().map(OsString::from)))?;
    let code = program.cli.execute(manager).await;
    ensure!(code == ExitCode::SUCCESS, "cannot generate the manifests");
    Ok(folder)
}
