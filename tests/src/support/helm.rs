//! Real Helm, waiting for one object.

use std::{fs, process::Command};

use anyhow::Result;
use serde::Serialize;
use serde_json::json;
use workload_sdk_testkit::{Process, Program};

use super::Scene;

impl Scene {
    /// Starts `helm upgrade --install --wait` for a chart that holds just `manifest`. Helm's own time-out
    /// is longer than any test.
    pub async fn helm_upgrade(&self, release: &str, manifest: &impl Serialize) -> Result<Process> {
        let chart = self.cluster.temp_dir()?;
        let description = json!({ "apiVersion": "v2", "name": release, "version": "1.0.0" });
        fs::write(chart.join("Chart.yaml"), description.to_string())?;
        fs::create_dir(chart.join("templates"))?;
        let manifest = serde_saphyr::to_string(manifest)?;
        fs::write(chart.join("templates/object.yaml"), manifest)?;
        let mut helm = Command::new(Program::Helm.path().await?);
        helm.env_clear()
            .env("HOME", self.cluster.temp_dir()?)
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .args(["upgrade", "--install", "--wait", "--timeout=1h"])
            .args(["--namespace", &self.namespace, release])
            .arg(chart);
        Ok(Process::spawn(&mut helm)?)
    }
}
