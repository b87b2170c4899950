//! Finding the executable of a program.

use std::path::{Path, PathBuf};

use super::install::{FOLDER_VARIABLE, Installer, variable};
use super::package::{KUBERNETES, Package};
use super::program::Program;
use crate::error::{Context, Error, Result};

impl Program {
    /// The executable's path.
    ///
    /// It is in the folder that `WORKLOAD_TESTKIT_BIN` names, if that is set. Otherwise a pinned
    /// version is installed from conda-forge on first use, which needs `micromamba`, `mamba` or
    /// `conda` on `PATH`.
    /// The package manager verifies each download against the channel's index. A program is
    /// installed only once, even if tests run in parallel, with progress on standard error.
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

    pub(super) fn find_in(self, folder: &Path) -> Result<PathBuf> {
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
pub(super) fn checked_version(version: &str) -> Result<&str> {
    let is_number = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
    if version.split('.').count() != 3 || !version.split('.').all(is_number) {
        return Err(Error::new(format!(
            "{version:?} is not a Kubernetes version: give three numbers, such as {KUBERNETES}"
        )));
    }
    Ok(version)
}
