//! Measures the release `myreplicaset`, which must lie beside this program, and the real
//! kube-controller-manager in turn, each on a fresh control plane.

mod comparison;
mod growth;
mod manifests;
mod plane;
mod ranking;
mod report;
mod subject;

use std::{num::NonZeroUsize, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde_json::json;

use report::Comparison;
use subject::Subject;

/// Compare myreplicaset with kube-controller-manager. Keep the machine otherwise idle.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Runs of each controller, alternating. The figures are medians.
    #[arg(long, default_value = "5")]
    runs: NonZeroUsize,
    /// The parts to run.
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "compare,growth,ranking"
    )]
    parts: Vec<Part>,
    /// Also write the JSON, which has every sample, to this file.
    #[arg(long)]
    json: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Both controllers on the same work, up to 10,000 Pods.
    Compare,
    /// myreplicaset alone, at 5,000 and 50,000 Pods.
    Growth,
    /// The stock order over 100,000 candidates, with no cluster.
    Ranking,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let (options, started) = (Options::parse(), Instant::now());
    let (mut tables, mut results) = (Vec::new(), json!({}));
    if options.parts.contains(&Part::Compare) {
        let mut comparison = Comparison::default();
        for run in 1..=options.runs.get() {
            for subject in [Subject::Ours, Subject::BuiltIn] {
                let seconds = started.elapsed().as_secs();
                eprintln!("run {run} of {}: {subject} (at {seconds} s)", options.runs);
                comparison.add(subject, comparison::run(subject).await?);
            }
        }
        tables.push(comparison.table());
        results["compare"] = comparison.json();
    }
    if options.parts.contains(&Part::Growth) {
        let [small, large] = growth::run().await?;
        tables.push(report::columns(&[
            ("5,000 Pods", &small),
            ("50,000 Pods", &large),
        ]));
        results["growth"] = json!({ "5000": small.json(), "50000": large.json() });
    }
    if options.parts.contains(&Part::Ranking) {
        let figures = ranking::run().await?;
        tables.push(report::columns(&[("100,000 candidates", &figures)]));
        results["ranking"] = figures.json();
    }
    println!("{}\n{results}", tables.join("\n"));
    if let Some(path) = options.json {
        std::fs::write(&path, format!("{results:#}\n"))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
