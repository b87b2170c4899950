//! One run of a simulation, with the runtime and the thread that it takes place on.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::Ordering::Relaxed,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use tokio::runtime::Runtime;
use tokio_util::sync::CancellationToken;

use super::{
    driver::Driver,
    fault::Fault,
    invariant::panic_message,
    report::Report,
    schedule,
    setup::{Settings, Setup},
    world::World,
};
use crate::error::{Context, Error, Result};

/// If simulated time stands still for this much real time, the controller is in a busy loop.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_ADVANCE: Duration = Duration::from_secs(10 * 365 * 86_400);

/// A controller in a simulated cluster without faults, from
/// [`Simulation::start`](super::Simulation::start).
///
/// Nothing happens, and no time passes, except within [`settle`](Self::settle) and
/// [`advance`](Self::advance). Their errors end with a timeline.
pub struct Run {
    driver: Driver,
    /// Seeds the generator from which the framework draws names and jitter.
    rng: Rng,
    /// Present until the run is dropped.
    runtime: Option<Runtime>,
}

impl Run {
    /// The cluster, to look at or to change.
    pub fn world(&mut self) -> &mut World {
        &mut self.driver.engine.world
    }

    /// Runs until no request is in flight, the watches are drained, and nothing has been written
    /// for the [quiet time](super::Simulation::quiet_time). That time passes too.
    /// Writes of Events and Leases do not restart it.
    ///
    /// Fails if the controller has not settled after 50,000 requests, or after one simulated hour
    /// plus ten times the quiet time.
    pub fn settle(&mut self) -> Result<()> {
        self.drive(async |driver| driver.settle().await)
    }

    /// Runs for this much simulated time, which may be up to ten years.
    pub fn advance(&mut self, time: Duration) -> Result<()> {
        if time > LONGEST_ADVANCE {
            return Err(Error::new("cannot advance by more than ten years at once"));
        }
        self.drive(async |driver| {
            driver.advance(time).await?;
            driver.check_for_panics()
        })
    }

    /// Kills the controller's process. A new one starts when time next passes.
    pub fn restart(&mut self) -> Result<()> {
        self.drive(async |driver| driver.kill(Fault::Restart))
    }

    /// Begins an outage of the API server, in which storage is restored to how it was at `time`.
    ///
    /// No time passes yet. The objects that the run began with are in every snapshot.
    pub fn restore_storage(&mut self, time: Timestamp, outage: Duration) {
        self.driver
            .engine
            .restore_to(time, outage.min(LONGEST_ADVANCE));
    }

    /// The last lines of what has happened, as a failure prints them.
    pub fn timeline(&self) -> String {
        let lines = self.driver.settings.timeline_lines;
        self.driver.engine.world.timeline.last_lines(lines)
    }

    pub(super) fn new(
        settings: Arc<Settings>,
        setup: &Setup,
        faults: &[Fault],
        seed: u64,
    ) -> Result<Self> {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.enable_time().start_paused(true).build();
        let runtime = runtime.cannot("start a runtime")?;
        let mut rng = Rng::with_seed(seed);
        let driver = {
            let _context = runtime.enter();
            Driver::new(settings, setup, faults, &mut rng)
        };
        match driver {
            Ok(driver) => Ok(Self {
                driver,
                rng,
                runtime: Some(runtime),
            }),
            Err(error) => {
                runtime.shutdown_background();
                Err(error)
            }
        }
    }

    pub(super) fn play_schedule(&mut self) -> Result<()> {
        self.drive(schedule::play)
    }

    pub(super) fn add_to(&self, report: &mut Report) {
        report.add_schedule(&self.driver.engine);
    }

    /// Does `work` on a thread of its own, since the caller's may belong to another runtime.
    fn drive(&mut self, work: impl AsyncFnOnce(&mut Driver) -> Result<()> + Send) -> Result<()> {
        let runtime = self
            .runtime
            .as_ref()
            .expect("the runtime lasts as long as the run");
        let (progress, stuck) = (self.driver.progress.clone(), &CancellationToken::new());
        let (driver, seed) = (&mut self.driver, self.rng.u64(..));
        let logs = tracing::dispatcher::get_default(Clone::clone);
        let (running, ended) = mpsc::channel::<()>();
        let outcome = thread::scope(|scope| {
            let thread = scope.spawn(move || {
                let (_running, _logs) = (running, tracing::dispatcher::set_default(&logs));
                fastrand::seed(seed);
                runtime.block_on(stuck.run_until_cancelled(work(driver)))
            });
            let mut seen = progress.load(Relaxed);
            while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
                if std::mem::replace(&mut seen, progress.load(Relaxed)) == seen {
                    stuck.cancel();
                }
            }
            thread.join()
        });
        let why = match outcome {
            Ok(Some(Ok(()))) => return Ok(()),
            Ok(Some(Err(error))) => error.to_string(),
            Ok(None) => "simulated time stands still, since the controller never waits".into(),
            Err(panic) => format!("the run panicked: {}", panic_message(&*panic)),
        };
        Err(Error::new(format!("{why}\n\n{}", self.timeline())))
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        // Unlike a plain drop, this is allowed within another runtime.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Run").finish_non_exhaustive()
    }
}
