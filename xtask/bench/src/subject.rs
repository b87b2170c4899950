//! The two controllers, and what the operating system says that one has used.

use std::{fmt, fs, path::Path, process::Command};

use anyhow::{Context, Result};
use kube::api::{ApiResource, GroupVersionKind};
use workload_sdk_testkit::{Port, Process, Program};

#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Ours,
    BuiltIn,
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ours => "ours",
            Self::BuiltIn => "kube-controller-manager",
        })
    }
}

/// The built-in kind that a run is about, or our twin of it.
#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    ReplicaSet,
    Deployment,
    Job,
}

impl Kind {
    /// Our controller, which lies beside this program.
    pub fn program(self) -> Result<Command> {
        let name = match self {
            Self::ReplicaSet => "myreplicaset",
            Self::Deployment | Self::Job => "workloads",
        };
        Ok(Command::new(std::env::current_exe()?.with_file_name(name)))
    }
}

impl Subject {
    pub fn resource(self, kind: Kind) -> ApiResource {
        let (group, kind) = match (self, kind) {
            (Self::Ours, Kind::ReplicaSet) => ("apps.example.com", "MyReplicaSet"),
            (Self::Ours, Kind::Deployment) => ("apps.example.com", "MyDeployment"),
            (Self::BuiltIn, Kind::ReplicaSet) => ("apps", "ReplicaSet"),
            (Self::BuiltIn, Kind::Deployment) => ("apps", "Deployment"),
            (Self::Ours, Kind::Job) => ("apps.example.com", "MyJob"),
            (Self::BuiltIn, Kind::Job) => ("batch", "Job"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, "v1", kind))
    }

    /// Starts it with its defaults, but without a rate limit.
    pub async fn start(self, kind: Kind, kubeconfig: &Path) -> Result<Controller> {
        let lifted = ["--kube-api-qps=100000", "--kube-api-burst=100000"];
        self.start_with(kind, kubeconfig, &lifted).await
    }

    /// Starts the ReplicaSet controller with our default rate limit, whichever of the two it is.
    pub async fn start_limited(self, kubeconfig: &Path) -> Result<Controller> {
        let flags: &[_] = match self {
            Self::Ours => &[],
            Self::BuiltIn => &["--kube-api-qps=100", "--kube-api-burst=200"],
        };
        self.start_with(Kind::ReplicaSet, kubeconfig, flags).await
    }

    async fn start_with(self, kind: Kind, kubeconfig: &Path, flags: &[&str]) -> Result<Controller> {
        let metrics = Port::reserve()?;
        let mut command = match self {
            Self::Ours => kind.program()?,
            Self::BuiltIn => Command::new(Program::ControllerManager.path().await?),
        };
        match self {
            Self::Ours => command
                .args([
                    "run",
                    "--leader-elect=false",
                    "--health-probe-bind-address=0",
                ])
                .arg(format!("--metrics-bind-address={}", metrics.address())),
            Self::BuiltIn => command.args([
                match kind {
                    Kind::ReplicaSet => "--controllers=replicaset",
                    Kind::Deployment => "--controllers=deployment,replicaset",
                    Kind::Job => "--controllers=job",
                },
                "--leader-elect=false",
                "--secure-port=0",
            ]),
        };
        command.args(flags).arg("--kubeconfig").arg(kubeconfig);
        Ok(Controller {
            process: Process::spawn(&mut command)?,
            metrics,
        })
    }
}

pub struct Controller {
    pub process: Process,
    /// Served by ours alone.
    pub metrics: Port,
}

impl Controller {
    /// Seconds on a processor so far. The scheduler's figures are finer than clock ticks.
    pub fn cpu(&self) -> Result<f64> {
        let mut nanoseconds = 0.0;
        for thread in fs::read_dir(format!("/proc/{}/task", self.process.pid()))? {
            let figures = fs::read_to_string(thread?.path().join("schedstat"))?;
            nanoseconds += figures
                .split(' ')
                .next()
                .context("empty schedstat")?
                .parse::<f64>()?;
        }
        Ok(nanoseconds / 1e9)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        memory_mib(&self.process, "VmRSS:")
    }

    /// The most that was ever resident.
    pub fn peak_mib(&self) -> Result<f64> {
        memory_mib(&self.process, "VmHWM:")
    }
}

pub fn memory_mib(process: &Process, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid()))?;
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.with_context(|| format!("{field} is missing: {}", process.stderr()))?;
    Ok(kib.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}
