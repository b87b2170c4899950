//! Where the real programs come from: the user's folder, or else pinned versions in a cache.

mod install;
mod package;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use crate::error::{Context, Error, Result};
use install::Installer;
use package::{KUBERNETES, Package};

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
    /// `helm`, version 4
    Helm,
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
            Self::Helm => "helm",
        }
    }

    /// The executable's path.
    ///
    /// It is in the folder that `WORKLOAD_TESTKIT_BIN` names, if that is set. Otherwise a pinned
    /// version is installed from conda-forge on first use, which needs `micromamba`, `mamba` or
    /// `conda` on `PATH`.
    pub async fn path(self) -> Result<PathBuf> {
        self.path_for(None).await
    }

    /// As [`path`](Self::path), but the programs of Kubernetes have this version, if one is given.
    pub(crate) async fn path_for(self, kubernetes: Option<&str>) -> Result<PathBuf> {
        if !cfg!(target_os = "linux") {
            return Err(Error::new(
                "the test kit runs only on Linux: use a Linux container or virtual machine",
            ));
        }
        let kubernetes = kubernetes.map(checked_version).transpose()?;
        let kubernetes = kubernetes.filter(|_| self.is_part_of_kubernetes());
        if let Some(mut folder) = variable(FOLDER_VARIABLE) {
            folder.extend(kubernetes);
            return self.find_in(&folder);
        }
        let kubernetes = kubernetes.unwrap_or(KUBERNETES);
        let package = Package::providing(self, kubernetes);
        Installer::from_environment()?.provide(&package, self).await
    }

    fn is_part_of_kubernetes(self) -> bool {
        matches!(
            self,
            Self::ApiServer | Self::ControllerManager | Self::Scheduler | Self::Kubectl
        )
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

/// The version becomes part of a package's and of a folder's name, so only three numbers will do.
fn checked_version(version: &str) -> Result<&str> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    if version.split('.').count() != 3 || !version.split('.').all(is_number) {
        return Err(Error::new(format!(
            "{version:?} is not a Kubernetes version: give three numbers, such as {KUBERNETES}"
        )));
    }
    Ok(version)
}

/// A path from the environment. Empty counts as unset.
fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
