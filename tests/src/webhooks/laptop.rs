//! A manager that registers itself by a URL on loopback, for the namespace of one test.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use serde_json::Value;
use workload_sdk::Manager;
use workload_sdk_testkit::eventually;

use crate::support::{Running, Scene};

pub const URL: &str = "https://127.0.0.1:0";

pub struct Laptop {
    pub running: Running,
    pub address: SocketAddr,
}

impl Scene {
    /// Returns once the API server has called the webhook at `path` for a dry run of `probe`.
    pub async fn serve(&self, manager: Manager, path: &str, probe: &Value) -> Result<Laptop> {
        let addresses = manager.addresses();
        let running = Running::start(
            manager,
            self.proxy.config(),
            self.options().webhook_url(URL).leader_elect(false),
        );
        let address = addresses
            .webhooks()
            .await
            .context("the manager has failed")?;
        let calls = || async {
            drop(self.send("create --dry-run=server", probe).await);
            anyhow::Ok(running.counter(
                "controller_runtime_webhook_requests_total",
                &[("webhook", path)],
            ))
        };
        eventually("the webhook is called", calls)
            .satisfies(|calls| *calls > 0)
            .await?;
        Ok(Laptop { running, address })
    }

    /// Gives `object` to a `kubectl` command, and returns the object that it prints.
    pub async fn send(&self, command: &str, object: &Value) -> Result<Value> {
        let arguments = command
            .split(' ')
            .chain(["-n", &self.namespace, "-f", "-", "-o", "json"]);
        Ok(serde_json::from_str(
            &self
                .cluster
                .kubectl(arguments)
                .stdin(object.to_string())
                .await?,
        )?)
    }

    pub async fn read(&self, object: &str) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.kubectl(&format!("get {object} -o json")).await?,
        )?)
    }
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let error = result.unwrap_err().to_string();
    assert!(error.contains(cause), "{cause:?} is not in: {error}");
}
