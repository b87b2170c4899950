//! Measures the release `myreplicaset` and `workloads`, which must lie beside this program, and the
//! real kube-controller-manager in turn, each on a fresh control plane.

mod comparison;
mod extremes;
mod fairness;
mod growth;
mod jobs;
mod keyed;
mod manifests;
mod plane;
mod ranking;
mod readiness;
mod report;
mod rollout;
mod secrets;
mod subject;
mod takeover;
mod watch;

use std::{num::NonZeroUsize, path::PathBuf, time::Instant};

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use serde_json::json;

use report::{Comparison, Figures};
use subject::Subject;

/// Compare our controllers with kube-controller-manager. Keep the machine otherwise idle.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// Runs of each controller, alternating. The figures are medians.
    #[arg(long, default_value = "3")]
    runs: NonZeroUsize,
    /// The parts to run.
    #[arg(
        long,
        value_enum,
        value_delimiter = ',',
        default_value = "compare,fairness,readiness,rollout,keyed,jobs,takeover,extremes,maximum,growth,secrets,ranking"
    )]
    parts: Vec<Part>,
    /// Leave the built-in out, as for tuning.
    #[arg(long)]
    only_ours: bool,
    /// Another build of myreplicaset, such as an earlier release, for the part `growth` to measure beside this one.
    #[arg(long, value_name = "PROGRAM")]
    beside: Option<PathBuf>,
    /// Also write the JSON, which has every sample, to this file.
    #[arg(long)]
    json: Option<PathBuf>,
    /// Be the controller that the part `secrets` measures.
    #[arg(long, hide = true)]
    hold_secrets: Option<secrets::Cache>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// Both controllers on the same work, up to 10,000 Pods.
    Compare,
    /// How long one set waits behind others at the default rate limit, and the memory of 3,000 sets.
    Fairness,
    /// The Pods of one set turn ready, 50 a second.
    Readiness,
    /// myreplicaset alone, with 3,400 Nodes, and with Pods of 100 KB. One run.
    Extremes,
    /// myreplicaset alone, with 150,000 Pods. One run.
    Maximum,
    /// A MyDeployment and a Deployment, each rolling 2,000 Pods.
    Rollout,
    /// Both kinds of StatefulSet and of DaemonSet, each starting and rolling 200 and 2,000 Pods.
    Keyed,
    /// A standby takes over from a leader that has crashed, among 50,000 Pods.
    Takeover,
    /// A MyJob and a Job, each running 2,000 indexes, and the MyJob 20,000.
    Jobs,
    /// myreplicaset alone, at 5,000 and 50,000 Pods.
    Growth,
    /// The memory of four caches of Secrets, beside 10,000 unrelated ones.
    Secrets,
    /// The stock order over 100,000 candidates, with no cluster.
    Ranking,
}

async fn in_turn(
    runs: usize,
    subjects: &[Subject],
    run: impl AsyncFn(Subject) -> Result<Figures>,
) -> Result<Comparison> {
    let (mut comparison, started) = (Comparison::default(), Instant::now());
    for number in 1..=runs {
        for &subject in subjects {
            let seconds = started.elapsed().as_secs();
            eprintln!("run {number} of {runs}: {subject} (at {seconds} s)");
            comparison.add(subject, run(subject).await?);
        }
    }
    Ok(comparison)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = Options::parse();
    if let Some(cache) = options.hold_secrets {
        return secrets::hold(cache).await;
    }
    let (mut tables, mut results) = (Vec::new(), json!({}));
    let (runs, ours) = (options.runs.get(), &[Subject::Ours]);
    let both: &[_] = match options.only_ours {
        true => ours,
        false => &[Subject::Ours, Subject::BuiltIn],
    };
    for part in &options.parts {
        let (name, comparison) = match part {
            Part::Compare => ("compare", in_turn(runs, both, comparison::run).await?),
            Part::Fairness => ("fairness", in_turn(runs, both, fairness::run).await?),
            Part::Readiness => ("readiness", in_turn(runs, both, readiness::run).await?),
            Part::Rollout => ("rollout", in_turn(runs, both, rollout::run).await?),
            Part::Keyed => ("keyed", in_turn(runs, both, keyed::run).await?),
            Part::Takeover => ("takeover", in_turn(runs, both, takeover::run).await?),
            Part::Jobs => ("jobs", in_turn(runs, both, jobs::run).await?),
            Part::Extremes => ("extremes", in_turn(1, ours, extremes::run).await?),
            Part::Maximum => ("maximum", in_turn(1, ours, extremes::most_pods).await?),
            Part::Growth | Part::Secrets | Part::Ranking => continue,
        };
        tables.push(comparison.table());
        results[name] = comparison.json();
    }
    if options.parts.contains(&Part::Growth) {
        let columns = growth::run(options.beside.as_deref()).await?;
        tables.push(report::columns(&Vec::from_iter(
            columns.iter().map(|(title, figures)| (&**title, figures)),
        )));
        results["growth"] = columns
            .iter()
            .map(|(title, figures)| (title, figures.json()))
            .collect();
    }
    if options.parts.contains(&Part::Secrets) {
        let figures = secrets::run().await?;
        tables.push(report::columns(&[(
            "Added resident memory (MiB)",
            &figures,
        )]));
        results["secrets"] = figures.json();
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
