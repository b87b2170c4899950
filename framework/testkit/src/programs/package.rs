//! The pinned versions, and where each project publishes them.

use super::{FOLDER_VARIABLE, Program};
use crate::error::{Error, Result};

const KUBERNETES: &str = "1.34.3";
const ETCD: &str = "3.4.16";
const PROMETHEUS: &str = "2.34.0";

/// Programs that are installed together.
pub(super) struct Package {
    /// Its folder in the cache.
    pub id: String,
    pub conda_specs: Vec<String>,
    pub downloads: Vec<Download>,
}

/// One program in an official release.
pub(super) struct Download {
    pub program: Program,
    /// The URL of the folder that holds `file` and `checksums`.
    pub folder: String,
    pub file: String,
    pub checksums: String,
    /// The program's path within `file`, if that is an archive.
    pub member: Option<String>,
}

impl Package {
    pub fn providing(program: Program, architecture: &str) -> Result<Self> {
        let arch = match architecture {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            other => {
                return Err(Error::new(format!(
                    "cannot install {} on {other}: set {FOLDER_VARIABLE} to a folder that holds it",
                    program.name()
                )));
            }
        };
        let archive = |repository: &str, version: &str, id: String, checksums: &str| Self {
            conda_specs: vec![format!("{}={version}", program.name())],
            downloads: vec![Download {
                program,
                folder: format!("https://github.com/{repository}/releases/download/v{version}"),
                file: format!("{id}.tar.gz"),
                checksums: checksums.to_owned(),
                member: Some(format!("{id}/{}", program.name())),
            }],
            id,
        };
        let binary = |program: Program| Download {
            program,
            folder: format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/{arch}"),
            file: program.name().to_owned(),
            checksums: format!("{}.sha256", program.name()),
            member: None,
        };
        Ok(match program {
            Program::Etcd => archive(
                "etcd-io/etcd",
                ETCD,
                format!("etcd-v{ETCD}-linux-{arch}"),
                "SHA256SUMS",
            ),
            Program::Prometheus => {
                let id = format!("prometheus-{PROMETHEUS}.linux-{arch}");
                archive("prometheus/prometheus", PROMETHEUS, id, "sha256sums.txt")
            }
            Program::ApiServer
            | Program::ControllerManager
            | Program::Scheduler
            | Program::Kubectl => Self {
                id: format!("kubernetes-v{KUBERNETES}-linux-{arch}"),
                conda_specs: ["server", "client"]
                    .map(|part| format!("kubernetes-{part}={KUBERNETES}"))
                    .into(),
                downloads: [
                    Program::ApiServer,
                    Program::ControllerManager,
                    Program::Scheduler,
                    Program::Kubectl,
                ]
                .map(binary)
                .into(),
            },
        })
    }
}
