//! Two releases of a MyDeployment: a canary that is promoted, and a broken one that rolls itself back.

use std::{io::Write, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use workload_sdk_testkit::{Cluster, PodBehavior, eventually};

use super::terminal::Terminal;
use crate::target::kubectl;

const SHOW_PODS: &str = "get pods -l app=shop -o custom-columns=NAME:.metadata.name,IP:.status.podIP,IMAGE:.spec.containers[0].image";

/// Plays them in `namespace`, writing each command and its output to `out`. The cluster needs the MyDeployment CRD.
/// `program` is `workloads`, whose controller the caller runs.
pub async fn play_releases(
    cluster: &Cluster,
    program: &Path,
    namespace: &str,
    out: &mut (dyn Write + Send),
) -> Result<()> {
    let mut releases = Releases {
        terminal: Terminal {
            cluster,
            namespace,
            out,
        },
        program,
    };
    let pods = releases.canary().await.context("the canary went wrong")?;
    releases
        .rollback(&pods)
        .await
        .context("the rollback went wrong")
}

struct Releases<'a> {
    terminal: Terminal<'a, Cluster>,
    program: &'a Path,
}

impl Releases<'_> {
    /// Returns the table of Pods at its end.
    async fn canary(&mut self) -> Result<String> {
        self.terminal.heading("9. A canary, updated in place")?;
        self.terminal
            .kubectl("apply -f examples/workloads/samples/canary/shop.yaml")
            .await?;
        self.rollout("status mydeploy/shop", true).await?;
        let first = self.terminal.kubectl(SHOW_PODS).await?;

        self.terminal
            .say("A new image reaches one Pod of four, and waits there.")?;
        let patch = json!({ "spec": { "template": { "spec": { "containers": [{ "name": "nginx", "image": "nginx:1.16.1" }] } } } });
        self.terminal
            .kubectl(&format!("patch mydeploy shop --type=merge -p '{patch}'"))
            .await?;
        self.until(
            "{.status.conditions[?(@.type==\"RolledOut\")].reason}",
            "StepAwaitsPromotion",
        )
        .await?;
        self.rollout("status mydeploy/shop --watch=false", true)
            .await?;
        let pods = self.terminal.kubectl(SHOW_PODS).await?;
        ensure!(
            pods.matches("nginx:1.16.1").count() == 1,
            "there is not one canary:\n{pods}"
        );

        self.rollout("promote mydeploy/shop", true).await?;
        self.rollout("status mydeploy/shop", true).await?;
        self.terminal
            .say("Each Pod has kept its name and its address.")?;
        let pods = self.terminal.kubectl(SHOW_PODS).await?;
        ensure!(
            pods == first.replace("1.14.2", "1.16.1"),
            "the Pods are others:\n{pods}"
        );
        Ok(pods)
    }

    async fn rollback(&mut self, good_pods: &str) -> Result<()> {
        self.terminal
            .heading("10. A broken release rolls itself back")?;
        self.terminal.say("The annotation has the simulated nodes fail this image's probes. The deadline is cut to 8 s.")?;
        let template = json!({
            "metadata": { "annotations": { PodBehavior::KEY: PodBehavior::Unready.as_str() } },
            "spec": { "containers": [{ "name": "nginx", "image": "nginx:broken" }] },
        });
        let patch = json!({ "spec": { "strategy": { "rollingUpdate": { "progressDeadlineSeconds": 8 } }, "template": template } });
        self.terminal
            .kubectl(&format!("patch mydeploy shop --type=merge -p '{patch}'"))
            .await?;
        self.rollout("status mydeploy/shop", false).await?;
        self.until(
            "{.status.updatedReplicas}/{.status.availableReplicas}",
            "4/4",
        )
        .await?;

        self.terminal
            .say("The spec still names the broken image, and no Pod runs it.")?;
        let pods = self.terminal.kubectl(SHOW_PODS).await?;
        ensure!(pods == good_pods, "the Pods are not as they were:\n{pods}");
        let history = self.rollout("history mydeploy/shop", true).await?;
        ensure!(
            history.contains("failed"),
            "no revision has failed:\n{history}"
        );
        Ok(())
    }

    async fn until(&self, path: &str, expected: &str) -> Result<()> {
        let output = format!("jsonpath={path}");
        let words = [
            "get",
            "mydeploy/shop",
            "-n",
            self.terminal.namespace,
            "-o",
            &output,
        ];
        eventually(path, || kubectl(self.terminal.cluster, &words))
            .is(expected)
            .await?;
        Ok(())
    }

    async fn rollout(&mut self, line: &str, succeeds: bool) -> Result<String> {
        let Terminal {
            cluster,
            namespace,
            out,
        } = &mut self.terminal;
        writeln!(out, "$ workloads rollout {line}")?;
        let mut command = tokio::process::Command::new(self.program);
        command
            .env_clear()
            .arg("rollout")
            .args(line.split(' '))
            .args(["--timeout=2m", "-n", namespace]);
        let output = command
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig())
            .stdin(Stdio::null())
            .kill_on_drop(true)
            .output()
            .await?;
        out.write_all(&[output.stdout.as_slice(), &output.stderr].concat())?;
        ensure!(
            output.status.success() == succeeds,
            "`rollout {line}` ended with {}",
            output.status
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}
