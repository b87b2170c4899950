//! Child processes that cannot outlive this one.
//!
//! Each child joins the process group of a small shell, which waits on a pipe from this process and
//! kills the group when the pipe closes. The kernel closes it however this process ends. The shell
//! starts first, so the child is never unguarded, and no process id is kept that could be reused.

use std::fs::File;
use std::io;
use std::os::unix::{fs::FileExt, process::CommandExt};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::error::{Context, Error, Result};
use crate::scratch::Scratch;
use crate::wait::PATIENCE;

/// The kernel sends HUP to an orphaned group that has a stopped member.
const WATCHDOG: &str = "trap '' HUP; read -r _; kill -s KILL 0";
const TAIL_LINES: usize = 20;

/// A signal for [`Process::signal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGTERM`, as a kubelet sends.
    Terminate,
    /// `SIGINT`, as Ctrl-C sends.
    Interrupt,
    /// `SIGKILL`: a crash.
    Kill,
    /// `SIGSTOP`: freezes the process.
    Stop,
    /// `SIGCONT`: thaws it.
    Continue,
}

/// A running program with its output captured. It and its own children are killed when this value
/// is dropped or the test process ends, by `kill -9` too.
#[derive(Debug)]
pub struct Process {
    name: String,
    pid: u32,
    child: Mutex<Child>,
    stdout: File,
    stderr: File,
    _watchdog: Watchdog,
}

#[derive(Debug)]
struct Watchdog(Child);

impl Drop for Watchdog {
    fn drop(&mut self) {
        // `wait` closes the pipe first.
        let _ = self.0.wait();
    }
}

impl Process {
    /// Starts `command`, replacing its standard streams and process group.
    pub fn spawn(command: &mut Command) -> Result<Self> {
        Self::spawn_with(command, Stdio::null(), None)
    }

    /// `scratch` is not swept until the program has been killed.
    pub(crate) fn spawn_with(
        command: &mut Command,
        stdin: Stdio,
        scratch: Option<&Scratch>,
    ) -> Result<Self> {
        let program = Path::new(command.get_program()).to_owned();
        let spawn = || -> io::Result<Self> {
            let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
            let watchdog = Command::new("/bin/sh")
                .args(["-c", WATCHDOG])
                .stdin(Stdio::piped())
                .stdout(scratch.map_or(Ok(Stdio::null()), Scratch::hold)?)
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()
                .map(Watchdog)?;
            let child = command
                .stdin(stdin)
                .stdout(stdout.try_clone()?)
                .stderr(stderr.try_clone()?)
                .process_group(watchdog.0.id().cast_signed())
                .spawn()?;
            Ok(Self {
                name: program
                    .file_name()
                    .unwrap_or_default()
                    .display()
                    .to_string(),
                pid: child.id(),
                child: Mutex::new(child),
                stdout,
                stderr,
                _watchdog: watchdog,
            })
        };
        spawn().cannot(format_args!("start {}", program.display()))
    }

    /// The program's own process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Sends a signal. It is an error if the program has exited.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        let name = match signal {
            Signal::Terminate => "TERM",
            Signal::Interrupt => "INT",
            Signal::Kill => "KILL",
            Signal::Stop => "STOP",
            Signal::Continue => "CONT",
        };
        let action = format!("send SIG{name} to {}", self.name);
        // While the lock is held nobody reaps the child, so its id cannot pass to another process.
        let mut child = self.child.lock();
        if let Some(status) = child.try_wait().cannot(&action)? {
            return Err(self.failure(format_args!(
                "cannot be sent SIG{name}: it has ended ({status})"
            )));
        }
        let kill = format!("kill -s {name} {}", self.pid);
        let status = Command::new("/bin/sh")
            .args(["-c", &kill])
            .status()
            .cannot(&action)?;
        status.success().then_some(()).ok_or(status).cannot(&action)
    }

    /// How the program ended, or `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        self.child
            .lock()
            .try_wait()
            .cannot(format_args!("check on {}", self.name))
    }

    /// Waits up to two minutes for the program to end.
    pub async fn wait(&self) -> Result<ExitStatus> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            if let Some(status) = self.exit_status()? {
                return Ok(status);
            }
            if Instant::now() > deadline {
                return Err(self.failure(format_args!("is still running after {PATIENCE:?}")));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// All that the program has written to standard output so far.
    pub fn stdout(&self) -> String {
        read(&self.stdout)
    }

    /// All that the program has written to standard error so far.
    pub fn stderr(&self) -> String {
        read(&self.stderr)
    }

    /// An error about this program that ends with the last lines of its output.
    pub(crate) fn failure(&self, what: impl std::fmt::Display) -> Error {
        let output = self.stdout() + &self.stderr();
        let lines: Vec<_> = output.lines().collect();
        let tail = lines[lines.len().saturating_sub(TAIL_LINES)..].join("\n");
        Error::new(format!("{} {what}. Its output ends:\n{tail}", self.name))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let _ = child.kill();
        let _ = child.wait();
    }
}

/// Reads by position, since the child writes at the file's shared offset.
fn read(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |file| file.len() as usize)];
    match file.read_exact_at(&mut bytes, 0) {
        Ok(()) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => format!("(cannot read the captured output: {error})"),
    }
}
