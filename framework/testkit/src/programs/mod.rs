//! Where the real programs come from: the user's folder, or else pinned versions in a cache.

mod install;
mod package;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use install::Installer;
use package::Package;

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

    /// The executable's path.
    ///
    /// It is in the folder that `WORKLOAD_TESTKIT_BIN` names, if that is set. Otherwise a pinned
    /// version is installed on first use, with `micromamba`, `mamba` or `conda` if one is on `PATH`,
    /// or else from the project's official release, verified against its published checksum.
    pub async fn path(self) -> Result<PathBuf> {
        if !cfg!(target_os = "linux") {
            return Err(Error::new(
                "the test kit runs only on Linux: use a Linux container or virtual machine",
            ));
        }
        if let Some(folder) = variable(FOLDER_VARIABLE) {
            return self.find_in(&folder);
        }
        let package = Package::providing(self, std::env::consts::ARCH)?;
        let folder = Installer::from_environment()?.provide(&package).await?;
        Ok(folder.join(self.name()))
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

/// A path from the environment. Empty counts as unset.
fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
