//! A pair of workloads under watch: brings both to rest, and has them compared.

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use workload_sdk_testkit::eventually;

use super::{
    Kind,
    mirror::Mirror,
    referee::Referee,
    snapshot::{NodeSets, Snapshot},
};
use crate::{generated::remove_pods, keyed::differential::pair::Pair, support::Running};

const LONGEST_STANDSTILL: Duration = Duration::from_secs(60);
/// Ends the wait for a controller that replaces Pods for ever.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// What is asked of the two sides at rest, besides a true status.
#[derive(Clone, Copy, PartialEq)]
pub enum Demand {
    /// During a probe failure, which takes more from the side that has more working Pods.
    Nothing,
    AsManyWorkingPods,
}

pub struct Sides {
    pub pair: Pair,
    pub nodes: NodeSets,
    kind: Kind,
    mirrors: [Mirror; 2],
    referee: Referee,
}

impl Sides {
    pub async fn new(kind: Kind) -> Result<Self> {
        let pair = Pair::without_controller(&format!("{kind:?}")).await?;
        Ok(Self {
            mirrors: pair.sides().map(|side| Mirror::new(kind, side)),
            pair,
            nodes: NodeSets::default(),
            kind,
            referee: Referee::new(),
        })
    }

    /// Ours, and the built-in's.
    pub fn snapshots(&self) -> Result<[Snapshot; 2]> {
        let [ours, built_in] = &self.mirrors;
        Ok([ours.snapshot(&self.nodes)?, built_in.snapshot(&self.nodes)?])
    }

    /// Our controller stays down until the next wait.
    pub fn crash_controller(&mut self) {
        self.pair.note("our controller crashes");
        self.pair.ours.controller = None;
        self.mirrors[0].note_crash();
    }

    fn begin_wait(&mut self) {
        self.mirrors.iter().for_each(Mirror::begin_step);
        let ours = &mut self.pair.ours;
        if ours.controller.is_none() {
            // No fault is injected, so it goes round the proxy.
            let config = ours.cluster.config();
            ours.controller = Some(Running::start(self.kind.manager(), config, ours.options()));
        }
    }

    /// Waits until each controller has seen its Pods as they are. That costs less than a rest.
    pub async fn calm_down(&mut self) -> Result<()> {
        self.begin_wait();
        for (mirror, side) in self.mirrors.iter().zip(self.pair.sides()) {
            let what = format!("{} is calm", side.namespace);
            self.wait(&what, || mirror.calm(side, &self.nodes)).await?;
        }
        Ok(())
    }

    /// Waits until both sides are at rest and pass the comparison. A controller that is backing off
    /// looks as if at rest, so a comparison fails only when the wait runs out.
    pub async fn settle(&mut self, demand: Demand) -> Result<[Snapshot; 2]> {
        self.begin_wait();
        let look = || async {
            let (ours, built_in) = tokio::join!(
                self.mirrors[0].at_rest(&self.pair.ours, &self.nodes),
                self.mirrors[1].at_rest(&self.pair.built_in, &self.nodes),
            );
            let built_in = built_in.context("the built-in's side")?;
            let ours = ours.context("our side")?;
            if demand == Demand::AsManyWorkingPods {
                Referee::ensure_not_behind(&ours, &built_in)?;
            }
            self.referee.ensure_same_status(&ours, &built_in)?;
            Ok([ours, built_in])
        };
        let [ours, built_in] = self.wait("both sides rest and compare well", look).await?;
        self.referee.remember(&ours, &built_in);
        self.pair
            .note(format!("    ours {ours}, built-in {built_in}"));
        Ok([ours, built_in])
    }

    /// Repeats `look` until it succeeds. However slow the machine is, it goes on while Pods change.
    async fn wait<T, F>(&self, what: &str, look: impl Fn() -> F) -> Result<T>
    where
        T: Debug,
        F: Future<Output = Result<T>>,
    {
        let pod_versions = || {
            let snapshots = self.snapshots().ok()?;
            Some(snapshots.map(|side| side.version().1))
        };
        let deadline = Instant::now() + LONGEST_WAIT;
        loop {
            let before = pod_versions();
            let wait = eventually(what, &look).within(LONGEST_STANDSTILL);
            let outcome = wait.satisfies(|_| true).await;
            if outcome.is_ok() || pod_versions() == before || Instant::now() > deadline {
                return Ok(outcome?);
            }
        }
    }

    /// The steps, and both sides as they are.
    pub fn report(&self) -> String {
        let steps = self.pair.steps_so_far();
        match self.snapshots() {
            Ok([ours, built_in]) => {
                format!("{steps}\nat the end: ours {ours}, built-in {built_in}")
            }
            Err(_) => steps,
        }
    }

    /// The garbage collector takes the revisions and the ReplicaSets.
    pub async fn clean_up(&mut self) -> Result<()> {
        self.pair.ours.controller = None;
        for side in self.pair.sides() {
            side.api
                .delete_collection(&Default::default(), &Default::default())
                .await?;
            remove_pods(side).await?;
            side.cluster.nodes().recover(&side.namespace);
        }
        Ok(())
    }
}
