//! The pinned versions, and their packages in conda-forge.

use super::Program;

pub(super) const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const PROMETHEUS: &str = "2.34.0";
const HELM: &str = "4.2.0";

/// Programs that are installed together.
pub(super) struct Package {
    /// Its folder in the cache.
    pub id: String,
    pub specs: Vec<String>,
}

impl Package {
    /// The package with `program`. If that is part of Kubernetes, it has the version `kubernetes`.
    pub fn providing(program: Program, kubernetes: &str) -> Self {
        let arch = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => other,
        };
        match program {
            Program::Etcd => Self {
                id: format!("etcd-v{ETCD}-linux-{arch}"),
                specs: vec![format!("etcd={ETCD}")],
            },
            Program::Prometheus => Self {
                id: format!("prometheus-{PROMETHEUS}.linux-{arch}"),
                specs: vec![format!("prometheus={PROMETHEUS}")],
            },
            Program::Helm => Self {
                id: format!("helm-v{HELM}-linux-{arch}"),
                specs: vec![format!("kubernetes-helm={HELM}")],
            },
            Program::ApiServer
            | Program::ControllerManager
            | Program::Scheduler
            | Program::Kubectl => Self {
                id: format!("kubernetes-v{kubernetes}-linux-{arch}"),
                specs: vec![
                    format!("kubernetes-server={kubernetes}"),
                    format!("kubernetes-client={kubernetes}"),
                ],
            },
        }
    }
}
