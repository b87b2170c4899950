//! Builds the controller and the benchmark's driver for release, and runs the driver. It is a
//! crate of its own because it shares the processors with what it measures.

use std::{env, process::Command};

use anyhow::{Result, ensure};

use xtask::workspace_root;

#[derive(clap::Args)]
#[command(disable_help_flag = true)]
pub struct Options {
    /// Passed to the driver; see `cargo xtask bench --help`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    let cargo = |command| {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo
            .current_dir(workspace_root())
            .args([command, "--release", "--locked"]);
        cargo
    };
    // One build for both, so that they share their dependencies.
    let mut build = cargo("build");
    build.args([
        "-p",
        "myreplicaset",
        "-p",
        "workload-sdk-bench",
        "--message-format=json-render-diagnostics",
    ]);
    let built = build.stderr(std::process::Stdio::inherit()).output()?;
    ensure!(built.status.success(), "the release build failed");
    let driver = serde_json::Deserializer::from_slice(&built.stdout)
        .into_iter::<serde_json::Value>()
        .flatten()
        .filter(|message| message["target"]["name"] == "workload-sdk-bench")
        .find_map(|message| message["executable"].as_str().map(str::to_owned));
    let driver = anyhow::Context::context(driver, "cargo built no benchmark driver")?;
    ensure!(
        Command::new(driver)
            .args(&options.arguments)
            .status()?
            .success(),
        "the benchmark failed"
    );
    Ok(())
}
