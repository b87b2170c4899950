//! `cargo xtask soak`: the long runs of the seeded generators, which `cargo test` runs briefly.
//!
//! To narrow down a failure of `schedules`, leave faults out with
//! `WORKLOAD_WITHOUT=Refusal,Restart`, or print more of the timeline with `WORKLOAD_TIMELINE_LINES=200`.

use std::{process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

#[derive(Clone, Copy, ValueEnum)]
enum Generator {
    /// 100,000 fault schedules in the simulation, optimised.
    Schedules,
    /// 30,000 fault schedules of a MyDeployment in the simulation, optimised.
    Deployment,
    /// The same for a MyStatefulSet.
    StatefulSet,
    /// The same for a MyDaemonSet.
    DaemonSet,
    /// 10,000 fault schedules of a cluster-scoped owner with dependents and a filtered cache, optimised.
    Tenants,
    /// 30,000 fault schedules of a MyJob in the simulation, optimised.
    Jobs,
    /// The same for a ModelServer.
    Groups,
    /// 30,000 fault schedules of updates in place, steps and rollbacks, optimised.
    Delivery,
    /// 500 series of requests, given to the simulated API server and to the real one.
    Conformance,
    /// 200 fault schedules against the real API server.
    Faults,
    /// 40 series of steps, given to a MyReplicaSet and to a built-in ReplicaSet.
    Differential,
    /// 30 series of steps, given to those three kinds in turn and to their built-in twins.
    Workloads,
    /// 300 series of bad releases and other troubles, given to a MyDeployment and to a Deployment.
    TroubledDeployment,
    /// The same for a MyStatefulSet and a StatefulSet.
    TroubledStatefulSet,
    /// The same for a MyDaemonSet and a DaemonSet.
    TroubledDaemonSet,
    /// 300 histories, given to a MyJob and to a Job.
    JobHistories,
    /// 10,000 selectors, given to the parser and to the API server.
    Selectors,
}

impl Generator {
    /// What to build, the test's full name and the number of cases.
    fn long_run(self) -> (&'static [&'static str], &'static str, u64) {
        const SCENARIOS: &[&str] = &["--workspace", "--test=scenarios"];
        const OPTIMISED: &[&str] = &["--workspace", "--test=scenarios", "--profile=soak"];
        match self {
            Self::Schedules => (
                OPTIMISED,
                "simulation::schedules::fault_schedules_keep_the_invariants",
                100_000,
            ),
            Self::Deployment => (
                OPTIMISED,
                "simulation::rollouts::deployment::rollout_keeps_its_limits_and_shares_under_every_fault",
                30_000,
            ),
            Self::StatefulSet => (
                OPTIMISED,
                "simulation::rollouts::stateful_set::rollout_keeps_its_limits_and_shares_under_every_fault",
                30_000,
            ),
            Self::DaemonSet => (
                OPTIMISED,
                "simulation::rollouts::daemon_set::rollout_keeps_its_limits_and_shares_under_every_fault",
                30_000,
            ),
            Self::Tenants => (
                OPTIMISED,
                "tenants::simulated::children_and_dependents_converge_under_every_fault",
                10_000,
            ),
            Self::Jobs => (
                OPTIMISED,
                "simulation::jobs::each_result_is_counted_once_under_every_fault",
                30_000,
            ),
            Self::Groups => (
                OPTIMISED,
                "simulation::groups::groups_are_never_mixed_under_every_fault",
                30_000,
            ),
            Self::Delivery => (
                OPTIMISED,
                "simulation::rollouts::delivery::updates_steps_and_rollbacks_keep_the_limits_under_every_fault",
                30_000,
            ),
            Self::JobHistories => (
                SCENARIOS,
                "batch::job_histories::random_histories_end_as_they_do_for_a_job",
                300,
            ),
            Self::Conformance => (
                SCENARIOS,
                "simulation::conformance::random_requests_get_the_same_answers",
                500,
            ),
            Self::Faults => (
                SCENARIOS,
                "generated::faults::fault_schedules_keep_the_invariants",
                200,
            ),
            Self::Differential => (
                SCENARIOS,
                "generated::differential::random_steps_end_as_they_do_for_the_built_in",
                40,
            ),
            Self::Workloads => (
                SCENARIOS,
                "keyed::differential::random_steps_end_as_they_do_for_the_built_in_kinds",
                30,
            ),
            Self::TroubledDeployment => (
                SCENARIOS,
                "keyed::differential::troubled::deployment_keeps_as_many_working_pods_as_the_built_in",
                300,
            ),
            Self::TroubledStatefulSet => (
                SCENARIOS,
                "keyed::differential::troubled::stateful_set_keeps_as_many_working_pods_as_the_built_in",
                300,
            ),
            Self::TroubledDaemonSet => (
                SCENARIOS,
                "keyed::differential::troubled::daemon_set_keeps_as_many_working_pods_as_the_built_in",
                300,
            ),
            Self::Selectors => (
                SCENARIOS,
                "selector_parity::generated_selectors_mean_what_they_do_to_the_api_server",
                10_000,
            ),
        }
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Only this generator.
    which: Option<Generator>,
    /// The first case's seed; each later case adds one. By default a random one.
    #[arg(long)]
    seed: Option<u64>,
    /// How many cases to run, in place of the long run's number.
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    cases: Option<u64>,
}

pub fn run(options: &Options) -> Result<()> {
    let seed = options.seed.unwrap_or_else(|| fastrand::u32(..).into());
    let generators = match &options.which {
        Some(one) => std::slice::from_ref(one),
        None => Generator::value_variants(),
    };
    for generator in generators {
        let (target, test, cases) = generator.long_run();
        let cases = options.cases.unwrap_or(cases);
        let cargo = |mode: &str| {
            let mut cargo = crate::cargo::command();
            cargo
                .args(["test", "--quiet"])
                .args(target)
                .args(["--", "--exact", test, mode])
                .env("WORKLOAD_SEED", seed.to_string())
                .env("WORKLOAD_CASES", cases.to_string())
                .stderr(Stdio::inherit())
                .current_dir(crate::workspace_root());
            cargo
        };
        // This builds, and keeps a renamed test from passing by not running.
        let listed = cargo("--list").output().context("cannot run cargo")?;
        ensure!(listed.status.success(), "cannot build {test}");
        ensure!(
            String::from_utf8_lossy(&listed.stdout).contains(test),
            "there is no test {test}; put its new name in xtask/src/soak.rs"
        );

        println!("{test}: {cases} cases from seed {seed}");
        let started = Instant::now();
        let status = cargo("--nocapture").status().context("cannot run cargo")?;
        ensure!(
            status.success(),
            "{test} failed; the seed to replay is above"
        );
        println!("{test}: passed in {:.0?}", started.elapsed());
    }
    Ok(())
}
