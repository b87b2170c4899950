//! The two controllers, and what the operating system says that one has used.

use std::{fmt, fs, path::Path, process::Command, time::Duration};

use anyhow::{Context, Result};
use kube::api::{ApiResource, GroupVersionKind};
use workload_sdk_testkit::{Port, Process, Program};

const NO_RATE_LIMIT: [&str; 2] = ["--kube-api-qps=100000", "--kube-api-burst=100000"];
/// Without it, the built-in StatefulSet has no `maxUnavailable`.
pub const FEATURE_GATES: &str = "--feature-gates=MaxUnavailableStatefulSet=true";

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
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    ReplicaSet,
    Deployment,
    StatefulSet,
    DaemonSet,
    Job,
}

impl Kind {
    /// Our controller, which lies beside this program.
    pub fn program(self) -> Result<Command> {
        let name = match self {
            Self::ReplicaSet => "myreplicaset",
            _ => "workloads",
        };
        Ok(Command::new(std::env::current_exe()?.with_file_name(name)))
    }
}

impl Subject {
    pub fn resource(self, kind: Kind) -> ApiResource {
        let (group, prefix) = match (self, kind) {
            (Self::Ours, _) => ("apps.example.com", "My"),
            (Self::BuiltIn, Kind::Job) => ("batch", ""),
            (Self::BuiltIn, _) => ("apps", ""),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(
            group,
            "v1",
            &format!("{prefix}{kind:?}"),
        ))
    }

    /// Starts it with its defaults, but without a rate limit.
    pub async fn start(self, kind: Kind, kubeconfig: &Path) -> Result<Controller> {
        self.start_with(kind, kubeconfig, &NO_RATE_LIMIT).await
    }

    /// The same for the ReplicaSet controller, with leader election and a Lease in the namespace `default`.
    pub async fn start_elected(self, kubeconfig: &Path) -> Result<Controller> {
        let election = [
            "--leader-elect=true",
            "--leader-elect-resource-namespace=default",
        ];
        self.start_with(
            Kind::ReplicaSet,
            kubeconfig,
            &[NO_RATE_LIMIT, election].concat(),
        )
        .await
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
        if self == Self::Ours {
            return Controller::of_ours(kind.program()?, kubeconfig, flags);
        }
        let controllers = match kind {
            Kind::Deployment => "deployment,replicaset".into(),
            _ => format!("{kind:?}").to_lowercase(),
        };
        let mut command = Command::new(Program::ControllerManager.path().await?);
        command.arg(format!("--controllers={controllers}"));
        command.args([FEATURE_GATES, "--leader-elect=false", "--secure-port=0"]);
        command.args(flags).arg("--kubeconfig").arg(kubeconfig);
        Ok(Controller {
            process: Process::spawn(&mut command)?,
            metrics: Port::reserve()?,
        })
    }
}

pub struct Controller {
    pub process: Process,
    /// Served by ours alone.
    pub metrics: Port,
}

impl Controller {
    /// Starts another build of `myreplicaset`, as [`Subject::start`] would start this one.
    pub fn of_build(program: &Path, kubeconfig: &Path) -> Result<Self> {
        Self::of_ours(Command::new(program), kubeconfig, &NO_RATE_LIMIT)
    }

    fn of_ours(mut command: Command, kubeconfig: &Path, flags: &[&str]) -> Result<Self> {
        let metrics = Port::reserve()?;
        command.args([
            "run",
            "--leader-elect=false",
            "--health-probe-bind-address=0",
        ]);
        command.arg(format!("--metrics-bind-address={}", metrics.address()));
        command.args(flags).arg("--kubeconfig").arg(kubeconfig);
        let process = Process::spawn(&mut command)?;
        Ok(Self { process, metrics })
    }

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

    /// Waits for a second in which it uses next to no CPU time, as after it has filled its caches.
    pub async fn until_idle(&self) -> Result<()> {
        let mut earlier = self.cpu()?;
        loop {
            tokio::time::sleep(Duration::from_secs(1)).await;
            let now = self.cpu()?;
            if now - std::mem::replace(&mut earlier, now) < 0.02 {
                return Ok(());
            }
        }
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
