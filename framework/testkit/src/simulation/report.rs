//! What a set of schedules went through.

use std::{collections::BTreeMap, fmt};

use super::{engine::Engine, fault::Fault, referee::StuckTimes};

/// The totals of the schedules that passed. Assert on them to show that a test was not too tame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    schedules: u64,
    faults: BTreeMap<Fault, u64>,
    /// By verb and resource, as in `create pods`.
    writes: BTreeMap<String, u64>,
    stuck: StuckTimes,
}

impl Report {
    /// How many schedules were played.
    pub fn schedules(&self) -> u64 {
        self.schedules
    }

    /// How often this fault struck.
    pub fn faults(&self, fault: Fault) -> u64 {
        self.faults.get(&fault).copied().unwrap_or(0)
    }

    /// How many of the controller's writes were applied, as in `writes("delete", "pods")`.
    pub fn writes(&self, verb: &str, resource: &str) -> u64 {
        let count = self.writes.get(&format!("{verb} {resource}"));
        count.copied().unwrap_or(0)
    }

    /// How often a [checked rollout](super::Simulation::checks_rollout) was found stuck at a
    /// settling, with older Pods that the third limit and the shares had to keep.
    pub fn stuck_rollouts(&self) -> u64 {
        self.stuck.periods
    }

    /// How often the step of this [name](super::Step::name) was taken on the way to those settlings.
    pub fn steps_while_stuck(&self, name: &str) -> u64 {
        self.stuck.steps.get(name).copied().unwrap_or(0)
    }

    pub(super) fn add_schedule(&mut self, engine: &Engine) {
        self.schedules += 1;
        for (fault, count) in &engine.dice.counts {
            *self.faults.entry(*fault).or_default() += count;
        }
        for referee in &engine.referees {
            self.stuck.periods += referee.stuck.periods;
            for (step, count) in &referee.stuck.steps {
                *self.stuck.steps.entry(step.clone()).or_default() += count;
            }
        }
        for write in engine.world.writes().iter().filter(|it| it.is_applied()) {
            let name = format!("{} {}", write.verb(), write.resource());
            *self.writes.entry(name).or_default() += 1;
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            schedules,
            faults,
            writes,
            stuck,
        } = self;
        write!(
            f,
            "{schedules} schedules\nfaults: {faults:?}\nwrites: {writes:?}"
        )?;
        if stuck.periods > 0 {
            let StuckTimes { periods, steps } = stuck;
            write!(
                f,
                "\nstuck rollouts: {periods}\nsteps while stuck: {steps:?}"
            )?;
        }
        Ok(())
    }
}
