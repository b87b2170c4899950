//! The only asynchronous part: it runs the manager, and lets paused time pass between the engine's events.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use fastrand::Rng;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tokio_util::task::AbortOnDropHandle;
use workload_sdk::{RunError, prometheus::Registry};

use super::{
    connection::{Message, Service, WorldHandle},
    engine::Engine,
    fault::{Dice, Fault},
    referee::Referee,
    setup::{Settings, Setup},
    world::START,
};
use crate::error::{Error, Result};

/// A controller that is still busy after this much time or this many requests never settles.
const MOST_TIME_TO_SETTLE: Duration = Duration::from_secs(3600);
const MOST_REQUESTS_TO_SETTLE: u64 = 50_000;
const PANICS_METRIC: &str = "controller_runtime_reconcile_panics_total";

/// One life of the controller. Dropping it is `kill -9`.
struct Process {
    task: AbortOnDropHandle<Result<(), RunError>>,
    inbox: mpsc::UnboundedReceiver<Message>,
    registry: Registry,
}

pub(super) struct Driver {
    pub engine: Engine,
    pub settings: Arc<Settings>,
    /// The milliseconds of simulated time so far, for another thread to watch.
    pub progress: Arc<AtomicU64>,
    started: Instant,
    process: Option<Process>,
}

impl Driver {
    /// Call this within the paused runtime.
    pub fn new(
        settings: Arc<Settings>,
        setup: &Setup,
        faults: &[Fault],
        rng: &mut Rng,
    ) -> Result<Self> {
        let (world, dice) = (setup.world(rng.fork())?, Dice::new(rng.fork(), faults));
        let referees = settings
            .rollouts
            .iter()
            .cloned()
            .map(Referee::new)
            .collect();
        Ok(Self {
            engine: Engine::new(
                world,
                setup.roles.clone(),
                dice,
                settings.invariants.clone(),
                referees,
            ),
            settings,
            progress: Arc::default(),
            started: Instant::now(),
            process: None,
        })
    }

    /// Lets `time` pass. The process is started first if there is none.
    pub async fn advance(&mut self, time: Duration) -> Result<()> {
        self.engine.announce_changes()?;
        let until = self.engine.world.elapsed() + time;
        if self.process.is_none() {
            self.process = Some(self.spawn());
        }
        while self.turn(until).await? {}
        Ok(())
    }

    /// Runs without faults until nothing has happened for the quiet time, and checks the invariants.
    pub async fn settle(&mut self) -> Result<()> {
        let faults_were_on = std::mem::take(&mut self.engine.dice.faults_on);
        let quiet = self.settings.quiet_time;
        let (began, earlier_requests) = (self.engine.world.elapsed(), self.engine.requests());
        self.engine.mark_activity();
        self.advance(Duration::ZERO).await?;
        loop {
            let now = self.engine.world.elapsed();
            let left = (self.engine.last_activity() + quiet).saturating_sub(now);
            if left.is_zero() && self.engine.is_idle() {
                break;
            }
            let (spent, requests) = (now - began, self.engine.requests() - earlier_requests);
            if spent > MOST_TIME_TO_SETTLE + 10 * quiet || requests > MOST_REQUESTS_TO_SETTLE {
                self.check_for_panics()?;
                return Err(Error::new(format!(
                    "the controller does not settle: it is still busy after {spent:.0?} and \
                     {requests} requests without a fault"
                )));
            }
            self.advance(left.clamp(Duration::from_millis(7), Duration::from_secs(30)))
                .await?;
        }
        self.check_for_panics()?;
        self.engine.check_settled()?;
        self.engine.dice.faults_on = faults_were_on;
        Ok(())
    }

    /// The next process starts when time next passes.
    pub fn kill(&mut self, fault: Fault) -> Result<()> {
        self.check_for_panics()?;
        self.process = None;
        self.engine.disconnect(fault)
    }

    /// The framework contains a reconciler's panic, and counts it.
    pub fn check_for_panics(&self) -> Result<()> {
        let families = self.process.iter().flat_map(|it| it.registry.gather());
        for family in families.filter(|family| family.name() == PANICS_METRIC) {
            if family
                .get_metric()
                .iter()
                .any(|it| it.get_counter().get_value() > 0.0)
            {
                return Err(Error::new(
                    "a reconciler panicked; its message is printed above",
                ));
            }
        }
        Ok(())
    }

    fn spawn(&mut self) -> Process {
        let (sender, inbox) = mpsc::unbounded_channel();
        self.engine.receipts = sender.clone();
        let started = self.started;
        let manager = (self.settings.manager)(WorldHandle(sender.clone()));
        let manager = manager.clock(move || START + started.elapsed());
        let options = self.settings.options.clone().leader_elect(false);
        let mut options = options
            .metrics_bind_address("0")
            .health_probe_bind_address("0")
            .webhook_bind_address("0");
        if self.engine.dice.includes(Fault::CancelledReconcile) {
            options = options
                .reconcile_timeout(Duration::from_secs(20))
                .request_timeout(Duration::from_secs(30));
        }
        let registry = manager.registry().clone();
        let run = manager.run_on(Service(sender), options, std::future::pending());
        Process {
            task: AbortOnDropHandle::new(tokio::spawn(run)),
            inbox,
            registry,
        }
    }

    /// Waits for one thing to happen, and handles it. Returns false once it is `until`.
    async fn turn(&mut self, until: Duration) -> Result<bool> {
        let wake = self.started + self.engine.next_due().map_or(until, |due| due.min(until));
        let (mut message, mut exit) = (None, None);
        match &mut self.process {
            None => sleep_until(wake).await,
            Some(process) => tokio::select! {
                biased;
                Some(received) = process.inbox.recv() => message = Some(received),
                ended = &mut process.task => exit = Some(ended),
                () = sleep_until(wake) => {}
            },
        }
        let now = self.started.elapsed();
        self.engine.world.set_elapsed(now);
        self.progress.store(now.as_millis() as u64, Relaxed);
        if let Some(message) = message {
            return self.engine.receive(message).map(|()| true);
        }
        let Some(exit) = exit else {
            return Ok(self.engine.handle_due_event()? || now < until);
        };
        let why = match exit {
            // A manager that cannot reach the server at its start exits, and is started again.
            Ok(Err(_)) if self.engine.is_down() && self.engine.is_starting() => {
                return self.kill(Fault::Restart).map(|()| true);
            }
            Ok(Ok(())) => "it ended without an error".into(),
            Ok(Err(error)) => error.to_string(),
            Err(panic) => panic.to_string(),
        };
        self.process = None;
        Err(Error::new(format!("the manager exited: {why}")))
    }
}
