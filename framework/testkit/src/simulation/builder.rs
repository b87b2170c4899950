//! Declaring a simulation, and playing its schedules in parallel.

use std::{
    fmt,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use workload_sdk::{Manager, Options};

use super::{
    connection::WorldHandle,
    fault::Fault,
    invariant::{Invariants, Verdict, judge},
    referee::RolloutCheck,
    report::Report,
    run::Run,
    setup::{Settings, Setup},
    step::Step,
    world::World,
    write::Write,
};
use crate::error::{Error, Result};

const INVARIANT: &str = "the invariant";
const LONGEST_QUIET_TIME: Duration = Duration::from_secs(365 * 86_400);

/// A manager, the objects that it starts with, what may happen to it, and what must hold.
///
/// The cluster has the namespace `default`, the nodes `node-1` to `node-3`, and the manager's CRDs.
#[must_use]
pub struct Simulation {
    settings: Settings,
    setup: OnceLock<Result<Setup>>,
}

impl Simulation {
    /// `manager` is called for each start of the controller's process, so that a restart forgets
    /// all that the last process knew.
    pub fn new(manager: impl Fn() -> Manager + Send + Sync + 'static) -> Self {
        Self::with_world(move |_| manager())
    }

    /// The same, for a manager whose callbacks report to the world or check it.
    pub fn with_world(manager: impl Fn(WorldHandle) -> Manager + Send + Sync + 'static) -> Self {
        let settings = Settings {
            manager: Arc::new(manager),
            options: Options::default(),
            manifests: Vec::new(),
            steps: Vec::new(),
            first_steps: Vec::new(),
            last_steps: Vec::new(),
            faults: Fault::ALL.into(),
            invariants: Invariants::default(),
            rollouts: Vec::new(),
            quiet_time: Duration::from_secs(150),
            timeline_lines: 60,
        };
        let setup = OnceLock::new();
        Self { settings, setup }
    }

    /// Adds objects that exist before the controller starts, as [`World::apply`] does. These may
    /// include CustomResourceDefinitions.
    pub fn apply(mut self, manifests: impl Into<String>) -> Self {
        self.settings.manifests.push(manifests.into());
        self.setup = OnceLock::new();
        self
    }

    /// Sets the manager's options. Leader election and the HTTP servers stay off.
    pub fn options(mut self, options: Options) -> Self {
        self.settings.options = options;
        self.setup = OnceLock::new();
        self
    }

    /// Adds steps. Each schedule favours some of them and leaves others out.
    pub fn steps(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.settings.steps.extend(steps);
        self
    }

    /// Adds steps that begin every schedule, before any fault. The controller settles before each,
    /// and after the last.
    pub fn first_steps(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.settings.first_steps.extend(steps);
        self
    }

    /// Adds steps that end every schedule, once the faults have stopped and the controller has
    /// settled. It settles again after each. Without any, a schedule ends with one random step.
    pub fn last_steps(mut self, steps: impl IntoIterator<Item = Step>) -> Self {
        self.settings.last_steps.extend(steps);
        self
    }

    /// Allows only these faults, in place of [all](Fault::ALL).
    pub fn faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        self.settings.faults = faults.into_iter().collect();
        self
    }

    /// Leaves these out of the faults that are allowed.
    pub fn without_faults(mut self, faults: impl IntoIterator<Item = Fault>) -> Self {
        for fault in faults {
            self.settings.faults.retain(|it| *it != fault);
        }
        self
    }

    /// How long nothing must be written before the controller counts as settled. The default of
    /// 150 s outlasts the framework's own pauses. Raise it above any `requeue` that leads to a
    /// write. It can be at most a year.
    pub fn quiet_time(mut self, time: Duration) -> Self {
        self.settings.quiet_time = time.min(LONGEST_QUIET_TIME);
        self
    }

    /// How many of the timeline's last lines a failure prints. The default is 60.
    pub fn timeline_lines(mut self, lines: usize) -> Self {
        self.settings.timeline_lines = lines;
        self
    }

    /// Checks the world after every step and every other change, except while the
    /// [guarantees are suspended](World::guarantees_suspended).
    pub fn always<V: Verdict>(
        mut self,
        name: impl Into<String>,
        check: impl Fn(&World) -> V + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        let check = move |world: &World| judge(INVARIANT, &name, || check(world));
        self.settings.invariants.always.push(Arc::new(check));
        self
    }

    /// Checks each of the controller's writes just after storage has applied it, even while the
    /// [guarantees are suspended](World::guarantees_suspended).
    pub fn every_write<V: Verdict>(
        mut self,
        name: impl Into<String>,
        check: impl Fn(&World, &Write) -> V + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        let check =
            move |world: &World, write: &Write| judge(INVARIANT, &name, || check(world, write));
        self.settings.invariants.every_write.push(Arc::new(check));
        self
    }

    /// Checks the world each time that the controller has [settled](Run::settle). During the check,
    /// [`World::settled_at`] still tells the time before.
    pub fn when_settled<V: Verdict>(
        mut self,
        name: impl Into<String>,
        check: impl Fn(&World) -> V + Send + Sync + 'static,
    ) -> Self {
        let name = name.into();
        let check = move |world: &World| judge(INVARIANT, &name, || check(world));
        self.settings.invariants.when_settled.push(Arc::new(check));
        self
    }

    /// Checks that the rollouts of one owner keep their three limits and their shares: no more Pods
    /// than `maxSurge` allows, no fewer available than `maxUnavailable` allows, no place given to a
    /// revision that has not proved itself, and none won back by an outdated one.
    ///
    /// The last two are measured from the time that the controller last settled. To put them to
    /// the test, begin each schedule with a broken template in [`first_steps`](Self::first_steps).
    pub fn checks_rollout(mut self, check: RolloutCheck) -> Self {
        self.settings.rollouts.push(check);
        self
    }

    /// Begins a run without faults or steps, for a test to direct. The invariants apply to it.
    pub fn start(&self) -> Result<Run> {
        Run::new(Arc::new(self.settings.clone()), self.setup()?, &[], 0)
    }

    /// Plays one schedule for each seed, on all processors, and blocks until they are done.
    ///
    /// The error is that of the first seed that fails, with its timeline.
    pub fn run(&self, seeds: impl IntoIterator<Item = u64, IntoIter: Send>) -> Result<Report> {
        let (setup, settings) = (self.setup()?, Arc::new(self.settings.clone()));
        let seeds = Mutex::new(seeds.into_iter().enumerate());
        let (report, failures) = (Mutex::new(Report::default()), Mutex::new(Vec::new()));
        let next = || {
            failures
                .lock()
                .is_empty()
                .then(|| seeds.lock().next())
                .flatten()
        };
        let play = |seed| {
            let mut run = Run::new(settings.clone(), setup, &settings.faults, seed)?;
            run.play_schedule().map_err(|error| {
                Error::new(format!(
                    "seed {seed}: {error}\nTo replay it, run this simulation with `.run([{seed}])`."
                ))
            })?;
            run.add_to(&mut report.lock());
            Ok(())
        };
        let logs = tracing::dispatcher::get_default(Clone::clone);
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
                scope.spawn(|| {
                    let _logs = tracing::dispatcher::set_default(&logs);
                    while let Some((position, seed)) = next() {
                        if let Err(error) = play(seed) {
                            failures.lock().push((position, error));
                        }
                    }
                });
            }
        });
        let failures = failures.into_inner().into_iter();
        let report = report.into_inner();
        match failures.min_by_key(|(position, _)| *position) {
            Some((_, error)) => Err(error),
            None if report.schedules() == 0 => Err(Error::new("there are no seeds to run")),
            None => Ok(report),
        }
    }

    fn setup(&self) -> Result<&Setup> {
        let setup = self.setup.get_or_init(|| Setup::new(&self.settings));
        setup.as_ref().map_err(Clone::clone)
    }
}

impl fmt::Debug for Simulation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation")
            .field("steps", &self.settings.steps)
            .field("faults", &self.settings.faults)
            .finish_non_exhaustive()
    }
}
