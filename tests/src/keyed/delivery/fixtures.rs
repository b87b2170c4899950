//! A workload with a given `rollingUpdate`, and the `rollout` commands for it.

use std::{collections::BTreeSet, process::Command};

use anyhow::{Result, ensure};
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk_testkit::{Process, eventually};

use crate::keyed::{
    NodePool,
    workload::{Workload, condition, describe},
};

pub const KINDS: [&str; 3] = ["MyDeployment", "MyStatefulSet", "MyDaemonSet"];
pub const PROGRAM: &str = env!("CARGO_BIN_EXE_workloads-under-test");

pub fn in_place() -> Value {
    json!({ "podUpdatePolicy": "InPlaceIfPossible" })
}

impl Workload {
    /// Four ready Pods of `v1`, under the roles that the program generates.
    pub async fn rolling(kind: &str, rolling_update: Value) -> Result<Self> {
        let mut set = Self::without_controller(kind).await?;
        set.controller = Some(
            set.run_with_roles(workloads::manager(), set.options())
                .await?,
        );
        set.create_rolling(rolling_update).await?;
        Ok(set)
    }

    pub async fn create_rolling(&self, rolling_update: Value) -> Result<()> {
        let mut spec = self.strategy(rolling_update);
        if self.kind() == "MyDaemonSet" {
            spec["template"] = json!({ "spec": { "nodeSelector": { "pool": NodePool::new(self, 4).await?.name } } });
        } else {
            spec["replicas"] = 4.into();
        }
        self.create(spec).await?;
        self.reports(|status| {
            status["availableReplicas"] == 4 && status["currentRevision"].is_string()
        })
        .await?;
        Ok(())
    }

    pub fn strategy(&self, rolling_update: Value) -> Value {
        let field = if self.kind() == "MyDeployment" {
            "strategy"
        } else {
            "updateStrategy"
        };
        json!({ field: { "rollingUpdate": rolling_update } })
    }

    pub fn restart_controller(&mut self) {
        self.controller = None;
        self.controller = Some(self.run(workloads::manager()));
    }

    /// Waits for the condition `RolledOut` to have this reason, and returns the status.
    pub async fn is_at(&self, reason: &str) -> Result<Value> {
        self.reports(|status| condition(status, "RolledOut")["reason"] == reason)
            .await
    }

    /// Like [`runs`](Self::runs), but with no keys and in alphabetical order.
    pub async fn has(&self, expected: &str) -> Result<()> {
        let pods = || async {
            let mut words = Vec::from_iter(self.own_pods().await?.iter().map(describe));
            words.sort();
            anyhow::Ok(words.join(" "))
        };
        eventually("the Pods", pods).is(expected).await?;
        Ok(())
    }

    /// The UID, the address and the node of each Pod.
    pub async fn identities(&self) -> Result<BTreeSet<String>> {
        let pods = self.own_pods().await?.into_iter();
        Ok(pods
            .map(|pod| {
                format!(
                    "{:?} {} {}",
                    pod.uid(),
                    json!(pod.status)["podIP"],
                    json!(pod.spec)["nodeName"]
                )
            })
            .collect())
    }

    /// Starts `rollout` with the words of `line`, where `@` stands for this object.
    pub fn start_rollout(&self, line: &str) -> Result<Process> {
        let line = line.replace('@', &format!("{}/web", self.kind()));
        let mut command = Command::new(PROGRAM);
        command.env_clear().arg("rollout").args(line.split(' '));
        command
            .args(["-n", &self.namespace, "--kubeconfig"])
            .arg(self.cluster.kubeconfig());
        Ok(Process::spawn(&mut command)?)
    }

    /// What the command prints. It must succeed.
    pub async fn rollout(&self, line: &str) -> Result<String> {
        let process = self.start_rollout(line)?;
        ensure!(
            process.wait().await?.success(),
            "`rollout {line}` failed: {}",
            process.stderr()
        );
        Ok(process.stdout())
    }

    /// The command's error. It must exit with 1.
    pub async fn rollout_error(&self, line: &str) -> Result<String> {
        let process = self.start_rollout(line)?;
        ensure!(
            process.wait().await?.code() == Some(1),
            "`rollout {line}` printed {}{}",
            process.stdout(),
            process.stderr()
        );
        Ok(process.stderr())
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}
