//! A temporary folder that is removed even if this process never runs its destructors.

use std::io::{self, PipeWriter};
use std::os::unix::{fs::PermissionsExt, process::CommandExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::TempDir;

use crate::error::{Context, Result};

/// Reads until every holder of the pipe is gone. A program that has just been killed may finish one
/// more write, hence the second try.
const SWEEPER: &str = r#"read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;

#[derive(Debug)]
pub(crate) struct Scratch {
    dir: TempDir,
    in_use: PipeWriter,
    sweeper: Child,
    names: AtomicU64,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let create = || -> io::Result<Self> {
            let dir = tempfile::Builder::new()
                .prefix("workload-testkit-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir()?;
            let (reader, in_use) = io::pipe()?;
            let sweeper = Command::new("/bin/sh")
                .args(["-c", SWEEPER, "sweeper"])
                .arg(dir.path())
                .stdin(reader)
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                // Out of reach of the Ctrl-C that ends this process.
                .process_group(0)
                .spawn()?;
            Ok(Self {
                dir,
                in_use,
                sweeper,
                names: AtomicU64::new(0),
            })
        };
        create().cannot(format_args!(
            "create a folder in {}",
            std::env::temp_dir().display()
        ))
    }

    pub fn path(&self) -> &Path {
        self.dir.path()
    }

    /// A path in the folder that has not been handed out before.
    pub fn fresh(&self, stem: &str) -> PathBuf {
        self.path().join(format!(
            "{stem}-{}",
            self.names.fetch_add(1, Ordering::Relaxed)
        ))
    }

    /// The sweeper waits for whichever process holds this.
    pub fn hold(&self) -> io::Result<Stdio> {
        self.in_use.try_clone().map(Stdio::from)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The sweeper goes last, in case this process is killed half-way.
        let _ = std::fs::remove_dir_all(self.path());
        let _ = self.sweeper.kill();
        let _ = self.sweeper.wait();
    }
}
