//! What the scenarios share: one cluster, and the settings of the seeded generators.

mod author;
mod helm;
mod history;
mod policy;
mod roles;
mod running;
mod scene;

use std::env;

use anyhow::{Context, Result};
use myreplicaset::MyReplicaSet;
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, SharedCluster};

pub use author::{Cx, Declared, Log, Outcome, Set, claiming, claims, report, report_count};
pub use history::{History, State};
pub use running::Running;
pub use scene::{Scene, failure, parked_pod, parked_set, pod, set};

/// The `myreplicaset` program.
pub const BINARY: &str = env!("CARGO_BIN_EXE_myreplicaset-under-test");

static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(manifests::crd::<MyReplicaSet>())
        .crd(manifests::crd::<workloads::MyDeployment>())
        .crd(manifests::crd::<crate::tenants::Tenant>())
        .crd(manifests::crd::<crate::tenants::Slot>())
        .crd(manifests::crd::<pieces::Crew>())
        .crd(manifests::crd::<sessionpool::SessionPool>())
        .crd(manifests::crd::<volumepool::VolumePool>())
        .controllers(["garbagecollector", "replicaset", "resourcequota"])
});

/// The cluster that tests share, each in a namespace of its own. It has the examples' CRDs.
pub async fn cluster() -> Result<&'static Cluster> {
    Ok(CLUSTER.get().await?)
}

/// `WORKLOAD_SEED`, which replays a failure. Without it every run is the same.
pub fn seed() -> Result<u64> {
    number("WORKLOAD_SEED", 1)
}

/// `WORKLOAD_CASES`, which lengthens a run, or else `quick`.
pub fn cases(quick: u64) -> Result<u64> {
    number("WORKLOAD_CASES", quick)
}

fn number(variable: &str, default: u64) -> Result<u64> {
    env::var(variable).map_or(Ok(default), |text| {
        text.parse()
            .with_context(|| format!("{variable} must be a whole number, not {text:?}"))
    })
}
