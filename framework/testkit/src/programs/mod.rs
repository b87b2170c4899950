//! Where the real programs come from.

use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};

const FOLDER_VARIABLE: &str = "WORKLOAD_TESTKIT_BIN";

/// A real program that the kit can provide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Program {
    /// `etcd`
    Etcd,
    /// `kube-apiserver`
    ApiServer,
    /// `kube-controller-manager`
    ControllerManager,
    /// `kube-scheduler`
    Scheduler,
    /// `kubectl`
    Kubectl,
    /// `prometheus`
    Prometheus,
}

impl Program {
    /// The executable's file name.
    pub fn name(self) -> &'static str {
        match self {
            Self::Etcd => "etcd",
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::Kubectl => "kubectl",
            Self::Prometheus => "prometheus",
        }
    }

    /// Finds the executable in the folder that `WORKLOAD_TESTKIT_BIN` names.
    pub async fn path(self) -> Result<PathBuf> {
        let folder = std::env::var_os(FOLDER_VARIABLE).ok_or_else(|| {
            Error::new(format!(
                "set {FOLDER_VARIABLE} to the folder that holds {}",
                self.name()
            ))
        })?;
        self.find_in(Path::new(&folder))
    }

    fn find_in(self, folder: &Path) -> Result<PathBuf> {
        let path = std::path::absolute(folder.join(self.name()))
            .cannot(format_args!("resolve {FOLDER_VARIABLE}"))?;
        if !path.is_file() {
            return Err(Error::new(format!(
                "{} does not exist: put it there, or unset {FOLDER_VARIABLE} to have it installed",
                path.display()
            )));
        }
        Ok(path)
    }
}
