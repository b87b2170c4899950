//! Development tasks of the workspace, run as `cargo xtask`.

mod generate_crd;

use std::path::Path;

use clap::Parser;

/// Development tasks of the workload-sdk workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write each example's generated manifests into its deploy/ folder.
    GenerateCrd(generate_crd::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::GenerateCrd(options) => generate_crd::run(&options),
    }
}

/// The root of the checkout, wherever in it the task was started.
fn workspace_root() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().unwrap_or(xtask)
}
