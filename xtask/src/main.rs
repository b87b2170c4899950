//! Development tasks of the workspace, run as `cargo xtask`.

mod bench;
mod cargo;
mod cluster;
mod demo;
mod generate_crd;
mod new;
mod package_check;
mod soak;

use clap::Parser;
use xtask::{e2e, workspace_root};

/// Development tasks of the workload-sdk workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Measure the release controller beside kube-controller-manager.
    Bench(bench::Options),
    /// Start a control plane and the controller, and play a walk-through with kubectl.
    Demo,
    /// Start the same cluster, and leave it up until Ctrl-C.
    Cluster(cluster::Options),
    /// Install MyReplicaSet into a cluster of yours, try it on real containers, and remove it.
    E2e(e2e::Options),
    /// Write each example's generated manifests into its deploy/ folder.
    GenerateCrd(generate_crd::Options),
    /// Write the crate of a new controller.
    New(new::Options),
    /// Build the scaffolds, the guide's crate, the packages and an installed myreplicaset as a user would.
    PackageCheck,
    /// Run the seeded generators at length, or replay a seed.
    Soak(soak::Options),
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::Demo => demo::run(),
        Task::Cluster(options) => cluster::run(&options),
        Task::E2e(options) => e2e::run(&options),
        Task::New(options) => new::run(&options),
        Task::GenerateCrd(options) => generate_crd::run(&options),
        Task::PackageCheck => package_check::run(),
        Task::Soak(options) => soak::run(&options),
    }
}
