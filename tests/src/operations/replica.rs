//! One `myreplicaset run` process, with its servers on loopback.

use std::{net::SocketAddr, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use workload_sdk_testkit::{Port, Process, Signal, eventually};

use crate::support::{BINARY, Scene};

pub struct Replica {
    pub process: Process,
    pub metrics: Port,
    pub probes: Port,
}

impl Replica {
    /// Runs in the scene's namespace, through its proxy.
    pub fn start(scene: &Scene, flags: &[&str]) -> Result<Self> {
        Self::spawn(Self::command(scene, scene.proxy.kubeconfig()).args(flags))
    }

    pub fn command(scene: &Scene, kubeconfig: &Path) -> Command {
        let mut command = Self::program(kubeconfig);
        command.args([
            "run",
            "--leader-elect=false",
            "--namespace",
            &scene.namespace,
        ]);
        command
    }

    /// The program with no arguments, and none of the developer's `OTEL_*` or proxy settings.
    pub fn program(kubeconfig: &Path) -> Command {
        let mut command = Command::new(BINARY);
        command.env_clear().env("KUBECONFIG", kubeconfig);
        command
    }

    pub fn spawn(command: &mut Command) -> Result<Self> {
        let (metrics, probes) = (Port::reserve()?, Port::reserve()?);
        command
            .arg(format!("--metrics-bind-address={}", metrics.address()))
            .arg(format!("--health-probe-bind-address={}", probes.address()));
        Ok(Self {
            process: Process::spawn(command)?,
            metrics,
            probes,
        })
    }

    /// Waits until the probe at `path` answers with `status`.
    pub async fn answers(&self, path: &str, status: u16) -> Result<()> {
        let probe = || async { get(self.probes.address(), path).await.map(|reply| reply.0) };
        let answered = eventually(path, probe).is(status).await;
        answered.with_context(|| self.process.stderr())?;
        Ok(())
    }

    pub async fn ready(&self) -> Result<()> {
        self.answers("/readyz", 200).await
    }

    pub async fn scrape(&self) -> Result<String> {
        Ok(get(self.metrics.address(), "/metrics").await?.1)
    }

    /// Waits until `/metrics` has this line.
    pub async fn exports(&self, line: &str) -> Result<()> {
        eventually(line, || self.scrape())
            .satisfies(|text| text.lines().any(|it| it == line))
            .await?;
        Ok(())
    }

    /// Waits until the log holds `text`.
    pub async fn logs(&self, text: &str) -> Result<()> {
        eventually(text, || async { anyhow::Ok(self.process.stderr()) })
            .satisfies(|log| log.contains(text))
            .await?;
        Ok(())
    }

    /// Sends SIGTERM, expects a clean exit, and returns the log.
    pub async fn stop(self) -> Result<String> {
        self.process.signal(Signal::Terminate)?;
        let (status, log) = (self.process.wait().await?, self.process.stderr());
        ensure!(status.success(), "{status}: {log}");
        Ok(log)
    }
}

/// The status and the body. HTTP/1.0, so that the body is never chunked.
pub async fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let mut stream = TcpStream::connect(address).await?;
    let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
    stream.write_all(request.as_bytes()).await?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).await?;
    let (head, body) = reply.split_once("\r\n\r\n").context("no reply")?;
    let status = head.split(' ').nth(1).context("no status")?;
    Ok((status.parse()?, body.to_owned()))
}
