//! Installs a package into the cache once, however many tests and processes ask at the same time.
//!
//! A package is put together under a file lock and then renamed into place, so a folder that exists
//! is complete. The package manager downloads and verifies it, with the user's proxy and
//! certificate settings.

use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use tokio::time::sleep;

use super::package::Package;
use super::program::Program;
use crate::Process;
use crate::error::{Context, Error, Result};

pub(super) const FOLDER_VARIABLE: &str = "WORKLOAD_TESTKIT_BIN";
const CACHE_VARIABLE: &str = "WORKLOAD_TESTKIT_CACHE";
const POLL: Duration = Duration::from_millis(50);
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Installer {
    pub cache: PathBuf,
    pub conda: Option<PathBuf>,
}

impl Installer {
    pub fn from_environment() -> Result<Self> {
        let user_cache =
            variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")?.join(".cache")));
        let cache = variable(CACHE_VARIABLE)
            .or(user_cache.map(|folder| folder.join("workload-sdk-testkit")))
            .ok_or_else(|| {
                Error::new(format!(
                    "there is no home folder to install into: set {CACHE_VARIABLE}"
                ))
            })?;
        let cache = std::path::absolute(cache).cannot("resolve the cache folder")?;
        let folders: Vec<_> =
            std::env::split_paths(&variable("PATH").unwrap_or_default()).collect();
        let conda = ["micromamba", "mamba", "conda"]
            .into_iter()
            .flat_map(|name| folders.iter().map(move |folder| folder.join(name)))
            .find(|path| path.is_file());
        Ok(Self { cache, conda })
    }

    /// The path of `program`, which is in `package`.
    pub async fn provide(&self, package: &Package, program: Program) -> Result<PathBuf> {
        let home = self.cache.join(&package.id);
        if !home.exists() {
            self.install(package, program, &home).await.map_err(|cause| {
                Error::new(format!(
                    "cannot install {} into {}: {cause}\nTry again, or set {FOLDER_VARIABLE} to a folder that holds the programs.",
                    package.id,
                    self.cache.display(),
                ))
            })?;
        }
        Ok(home.join("bin").join(program.name()))
    }

    async fn install(&self, package: &Package, program: Program, home: &Path) -> Result<()> {
        let Some(conda) = &self.conda else {
            return Err(Error::new(
                "none of micromamba, mamba and conda is on PATH, so install one",
            ));
        };
        let _lock = self.lock().await?;
        if home.exists() {
            return Ok(());
        }
        // An install that was killed may have left this behind.
        let staging = self.cache.join("partial");
        if staging.exists() {
            fs::remove_dir_all(&staging).cannot("remove an unfinished install")?;
        }
        report(format_args!(
            "installing {} into {}",
            package.id,
            self.cache.display()
        ));
        let mut create = Command::new(conda);
        create.args([
            "create",
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
        ]);
        run(create.arg("--prefix").arg(&staging).args(&package.specs)).await?;
        let name = program.name();
        fs::metadata(staging.join("bin").join(name))
            .cannot(format_args!("find {name} in what was installed"))?;
        fs::rename(&staging, home).cannot("move it into place")?;
        report(format_args!("installed {}", package.id));
        Ok(())
    }

    /// The kernel lifts the lock when its holder dies.
    async fn lock(&self) -> Result<File> {
        fs::create_dir_all(&self.cache).cannot("create the cache")?;
        let lock = File::create(self.cache.join("lock")).cannot("create the lock file")?;
        let mut told = false;
        loop {
            match lock.try_lock() {
                Ok(()) => return Ok(lock),
                Err(TryLockError::Error(error)) => return Err(error).cannot("lock the cache"),
                Err(TryLockError::WouldBlock) if !told => report("waiting for another install"),
                Err(TryLockError::WouldBlock) => sleep(POLL).await,
            }
            told = true;
        }
    }
}

/// Runs the package manager to its end, and says now and then that it is still at work.
async fn run(command: &mut Command) -> Result<()> {
    let process = Process::spawn(command)?;
    let mut reported = Instant::now();
    loop {
        match process.exit_status()? {
            Some(status) if status.success() => return Ok(()),
            Some(status) => return Err(process.failure(format_args!("failed ({status})"))),
            None => sleep(POLL).await,
        }
        if reported.elapsed() > PROGRESS_EVERY {
            report(format_args!(
                "{} is at work",
                command.get_program().display()
            ));
            reported = Instant::now();
        }
    }
}

/// Not `eprintln!`, which the test harness would swallow.
fn report(message: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("test kit: {message}\n").as_bytes());
}

/// A path from the environment. Empty counts as unset.
pub(super) fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}
