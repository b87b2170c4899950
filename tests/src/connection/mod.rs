//! The way to the API server as real clusters have it: addresses, credentials, certificates,
//! slow admission, full queues and connections that die.

mod address;
mod admission;
mod certificates;
mod fairness;
mod kubeconfig;
mod protobuf;
mod silence;
mod tokens;
mod warnings;
pub mod webhook;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client, Config};
use tokio::sync::oneshot;
use workload_sdk::Manager;
use workload_sdk_testkit::eventually;

use crate::support::{Running, Scene};

/// A key or certificate that `generate.sh` beside it has made.
fn fixture(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/tls");
    folder.join(name)
}

/// The client that a manager on `config` lends to an author's code. The manager itself sends no request.
async fn client_of_manager(scene: &Scene, config: Config) -> Result<(Client, Running)> {
    let (sender, receiver) = oneshot::channel();
    let manager = Manager::new("lender").leader_task("lend", async |client| {
        drop(sender.send(client));
        Ok(())
    });
    let running = Running::start(manager, config, scene.options());
    Ok((receiver.await.context("the manager ended")?, running))
}

async fn lease(scene: &Scene) -> Result<LeaseSpec> {
    let leases = Api::<Lease>::namespaced(scene.client.clone(), &scene.namespace);
    leases.get("myreplicaset").await?.spec.context("no spec")
}

/// Waits until the Lease has been renewed `times` more by the process that took it first.
async fn renewed(scene: &Scene, times: usize) -> Result<()> {
    let taken = eventually("the Lease is taken", || lease(scene));
    let mut last = taken.satisfies(|_| true).await?;
    for _ in 0..times {
        last = eventually("a renewal", || lease(scene))
            .satisfies(|lease| lease.renew_time != last.renew_time)
            .await?;
    }
    assert_eq!(last.lease_transitions, Some(0));
    Ok(())
}
