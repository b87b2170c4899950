//! The schedules of one kind. Random edits seldom leave a rollout stuck for long, so half of the
//! schedules begin with a stuck one, and bring everyday troubles on it.

use anyhow::{Context, Result, ensure};
use workload_sdk_testkit::{
    PodBehavior,
    simulation::{Report, Simulation, Step},
};

use super::{change_image, with_crds};
use crate::support;

const QUICK: u64 = 60;

pub struct Schedules {
    /// The run's name in `cargo xtask soak`.
    pub soak: &'static str,
    /// The manager, its owner and the checks.
    pub simulation: fn() -> Simulation,
    /// Everything that users may do to this kind.
    pub steps: Vec<Step>,
    /// Chooses the limits of a rolling update.
    pub choose_limits: Step,
    /// Changes how many Pods are wanted.
    pub scale: Step,
    /// Lifts whatever could hold the rollout up, and sets the image `last`.
    pub let_it_finish: Step,
}

/// What takes good Pods away, or makes them look bad for a while.
pub fn troubles() -> [Step; 4] {
    [
        Step::fail_probes(),
        Step::drain_a_node(),
        Step::lose_a_node(),
        Step::delete_a_pod(),
    ]
}

impl Schedules {
    /// The seed decides which of three mixes a schedule has, so that it replays by itself.
    pub fn play(&self) -> Result<()> {
        let first = support::seed()?;
        let cases = support::cases(QUICK)?;
        let run = |simulation: Simulation, remainders: &[u64]| -> Result<Report> {
            let seeds = (0..cases).map(|case| first.wrapping_add(case));
            let seeds = Vec::from_iter(seeds.filter(|seed| remainders.contains(&(seed % 4))));
            if seeds.is_empty() {
                return Ok(Report::default());
            }
            let simulation = with_crds(simulation.last_steps([self.let_it_finish.clone()]))?;
            let report = simulation.run(seeds).with_context(|| {
                format!(
                    "replay with `cargo xtask soak {} --seed SEED --cases 1`",
                    self.soak
                )
            })?;
            println!("{report}\n");
            Ok(report)
        };
        let stuck = run(self.stuck(), &[1])?;
        let edited = run(self.stuck_and_edited(), &[3])?;
        let free = run(
            (self.simulation)()
                .steps(self.steps.clone())
                .steps(troubles()),
            &[0, 2],
        )?;
        if cases < QUICK {
            return Ok(());
        }
        let removals = free.writes("delete", "pods") + free.writes("create", "pods/eviction");
        ensure!(removals > 2 * free.schedules(), "too tame: {free}");
        for step in troubles().iter().chain([&self.scale]) {
            let name = step.name();
            let count = stuck.steps_while_stuck(name) + edited.steps_while_stuck(name);
            ensure!(
                count > cases / 8,
                "too tame: {name:?} met a stuck rollout {count} times"
            );
        }
        Ok(())
    }

    /// The spec stays as it is until the faults have stopped, so the referee can allow for little.
    fn stuck(&self) -> Simulation {
        let break_it = change_image("break the image", &["broken"]);
        (self.simulation)()
            .first_steps([self.choose_limits.clone(), break_it])
            .steps(troubles())
            .last_steps([self.scale.clone()])
    }

    /// One bad release follows another, with a rollback now and then, and a Pod of one may get well.
    fn stuck_and_edited(&self) -> Simulation {
        let bad_images = &[
            "broken",
            "broken",
            "broken-too",
            "broken-too",
            "invalid",
            "v1",
        ];
        let release = change_image("release another bad image", bad_images);
        (self.simulation)()
            .first_steps([self.choose_limits.clone(), release.clone()])
            .steps(troubles())
            .steps([
                release,
                self.scale.clone(),
                Step::set_a_pods_behavior(PodBehavior::Ready),
            ])
    }
}
