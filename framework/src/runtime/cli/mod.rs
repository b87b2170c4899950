//! The command line that every controller gets: `crd`, `rbac`, `manifests`, `run` and `rollout`.

mod flags;
mod installation;
mod kubeconfig;
mod proxy;
mod rollout;

use std::{
    io::{self, Write},
    process::ExitCode,
};

use clap::{Args, FromArgMatches};
use tokio_util::sync::CancellationToken;

use super::Manager;
use crate::{BoxError, LogFormat, Telemetry};
use flags::{Command, Run};

/// The framework's subcommands and flags, for a program that has flags of its own. Without any,
/// [`Manager::main`] is enough.
///
/// `manifests` passes the flags after `--` on to the Deployment, and does not read them. So a flag that
/// changes the manager's name, controllers or permissions, as this one does, is needed on both sides:
/// `manifests --image IMAGE --queue=fast -- --queue=fast`.
///
/// ```no_run
/// use workload_sdk::{Cli, Manager};
///
/// #[derive(clap::Parser)]
/// struct Flags {
///     /// Where jobs wait.
///     #[arg(long, global = true, default_value = "builds")]
///     queue: String,
///     #[command(flatten)]
///     cli: Cli,
/// }
///
/// #[tokio::main]
/// async fn main() -> std::process::ExitCode {
///     let flags: Flags = clap::Parser::parse();
///     let manager = Manager::new(format!("runners-{}", flags.queue));
///     flags.cli.execute(manager).await
/// }
/// ```
#[derive(Debug, Args)]
#[command(about = None, long_about = None)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
}

impl Manager {
    /// The whole program: reads the command line, and prints YAML (`crd`, `rbac`, `manifests`), follows or steers a
    /// `rollout`, or runs until SIGTERM or SIGINT (`run`), with [`Telemetry`]. To add flags, use [`Cli`].
    pub async fn main(self) -> ExitCode {
        let command = Cli::augment_args(clap::Command::new("controller"));
        let matches = command.arg_required_else_help(true).try_get_matches();
        match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
            Ok(cli) => cli.execute(self).await,
            Err(usage) => {
                let _ = usage.print();
                ExitCode::from(if usage.use_stderr() { 2 } else { 0 })
            }
        }
    }
}

impl Cli {
    /// Carries out the subcommand, and reports any failure on standard error.
    pub async fn execute(self, manager: Manager) -> ExitCode {
        let printed = match self.command {
            Command::Run(flags) => return run(manager, *flags).await,
            Command::Rollout(flags) => rollout::execute(manager, *flags).await,
            Command::Crd(flags) => print(crd(&manager, &flags)),
            Command::Rbac(flags) => print(rbac(&manager, &flags)),
            Command::Manifests(flags) => print(installation::generate(&manager, &flags)),
        };
        printed.map_or_else(|error| fail(&error), |()| ExitCode::SUCCESS)
    }
}

fn crd(manager: &Manager, flags: &flags::Place) -> Result<String, BoxError> {
    let options = flags.scope.checked_options(&manager.name)?;
    Ok(manager.crd_yaml_for(
        &flags.namespace(&options, &manager.own_namespace())?,
        &options,
    )?)
}

fn rbac(manager: &Manager, flags: &flags::Rbac) -> Result<String, BoxError> {
    let options = flags.options(manager)?;
    Ok(manager.rbac_yaml(&flags.place.namespace(&options, "default")?, &options)?)
}

fn print(yaml: Result<String, BoxError>) -> Result<(), BoxError> {
    match io::stdout().write_all(yaml?.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

fn fail(error: &dyn std::fmt::Display) -> ExitCode {
    let _ = writeln!(io::stderr(), "error: {error}");
    ExitCode::FAILURE
}

async fn run(manager: Manager, flags: Run) -> ExitCode {
    let format = flags.log_format;
    // An author who has installed a subscriber keeps it.
    let telemetry = Telemetry::install(&manager.name, format).await;
    let code = match run_until_signalled(manager, flags).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if format == LogFormat::Json && tracing::enabled!(tracing::Level::ERROR) => {
            tracing::error!(%error, "stopped");
            ExitCode::FAILURE
        }
        Err(error) => fail(&error),
    };
    if let Ok(telemetry) = telemetry {
        telemetry.flush().await;
    }
    code
}

async fn run_until_signalled(manager: Manager, flags: Run) -> Result<(), BoxError> {
    let mut signals = Signals::new()?;
    if let Some(advice) = flags.scope.repeated_namespace() {
        tracing::warn!("only the last --namespace is watched: {advice}");
    }
    let config = kubeconfig::load(flags.kubeconfig.as_deref(), flags.context.as_deref()).await?;
    let shutdown = CancellationToken::new();
    let signalled_twice = async {
        signals.next().await;
        shutdown.cancel();
        signals.next().await;
    };
    tokio::select! {
        outcome = manager.run(config, flags.options(), shutdown.cancelled()) => Ok(outcome?),
        () = signalled_twice => Err("a second signal cut the shutdown short".into()),
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn new() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        let terminate = signal(SignalKind::terminate())?;
        Ok(Self([terminate, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn new() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
