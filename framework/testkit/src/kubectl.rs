//! Runs the real `kubectl`, sealed off from the user's kubeconfig, preferences and cache.

use std::io::{Seek, Write};
use std::process::{Command, Output};

use futures::future::BoxFuture;

use crate::error::{Context, Error, Result};
use crate::{Access, Process, Program};

/// A `kubectl` command. Awaiting it gives its standard output, or an error that holds its standard
/// error if it fails.
#[derive(Debug)]
#[must_use = "the command runs when it is awaited"]
pub struct Kubectl {
    access: Access,
    args: Vec<String>,
    stdin: String,
}

impl Access {
    /// Prepares `kubectl` with these credentials.
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Kubectl {
        let args = args
            .into_iter()
            .map(|arg| arg.as_ref().to_owned())
            .collect();
        Kubectl {
            access: self.clone(),
            args,
            stdin: String::new(),
        }
    }
}

impl Kubectl {
    /// Gives the command this input, as for `apply -f -`.
    pub fn stdin(mut self, text: impl Into<String>) -> Self {
        self.stdin = text.into();
        self
    }

    /// Runs the command and returns how it went, whether or not it succeeded.
    pub async fn output(self) -> Result<Output> {
        let scratch = &self.access.scratch;
        let mut stdin = tempfile::tempfile().cannot("store kubectl's input")?;
        stdin
            .write_all(self.stdin.as_bytes())
            .and_then(|()| stdin.rewind())
            .cannot("store kubectl's input")?;
        let mut command = Command::new(Program::Kubectl.path().await?);
        command
            .args(&self.args)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("HOME", scratch.path())
            .env("KUBECONFIG", self.access.kubeconfig());
        let process = Process::spawn_with(&mut command, stdin.into(), Some(scratch))?;
        let status = process.wait().await?;
        Ok(Output {
            status,
            stdout: process.stdout().into(),
            stderr: process.stderr().into(),
        })
    }
}

impl IntoFuture for Kubectl {
    type Output = Result<String>;
    type IntoFuture = BoxFuture<'static, Result<String>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let args = self.args.join(" ");
            let Output {
                status,
                stdout,
                stderr,
            } = self.output().await?;
            if !status.success() {
                let stderr = String::from_utf8_lossy(&stderr);
                return Err(Error::new(format!(
                    "`kubectl {args}` failed ({status}): {}",
                    stderr.trim_end()
                )));
            }
            Ok(String::from_utf8_lossy(&stdout).into_owned())
        })
    }
}
