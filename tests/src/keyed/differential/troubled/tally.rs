//! How often each thing happened in a run, so that a generator that has gone tame is noticed.

use std::{cell::RefCell, collections::BTreeMap, fmt};

use anyhow::{Result, ensure};

use super::Kind;

/// A shorter run may lack something by chance.
const LONG_RUN: usize = 100;
/// A long run must have each event once in this many histories.
const RAREST: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    GoodTemplate,
    BrokenTemplate,
    InvalidTemplate,
    Rollback,
    ProbeFailure,
    Drain,
    FailedPod,
    LostNode,
    RecoveredNode,
    Scaling,
    ScalingInMidRollout,
    Pause,
    Partition,
    StrategyChange,
    Restart,
    /// The working Pods of both sides were compared. The rest say what was found.
    Comparison,
    InMidRollout,
    SamePods,
    Ahead,
}

#[derive(Default)]
pub struct Tally(RefCell<BTreeMap<Event, usize>>);

impl Tally {
    pub fn add(&self, event: Event) {
        *self.0.borrow_mut().entry(event).or_default() += 1;
    }

    fn of(&self, event: Event) -> usize {
        self.0.borrow().get(&event).copied().unwrap_or(0)
    }

    pub fn ensure_not_tame(&self, kind: Kind, histories: usize) -> Result<()> {
        if histories < LONG_RUN {
            return Ok(());
        }
        let of_every_kind = [
            Event::GoodTemplate,
            Event::BrokenTemplate,
            Event::InvalidTemplate,
            Event::Rollback,
            Event::ProbeFailure,
            Event::Drain,
            Event::FailedPod,
            Event::LostNode,
            Event::RecoveredNode,
            Event::ScalingInMidRollout,
            Event::StrategyChange,
            Event::Restart,
        ];
        let of_this_kind: &[Event] = match kind {
            Kind::Deployment => &[Event::Pause],
            Kind::StatefulSet => &[Event::Partition, Event::Ahead],
            Kind::DaemonSet => &[Event::Ahead],
        };
        for event in of_every_kind.iter().chain(of_this_kind) {
            ensure!(
                self.of(*event) >= histories / RAREST,
                "the run was too tame: {event:?} is rare in {self}"
            );
        }
        for finding in [Event::InMidRollout, Event::SamePods] {
            ensure!(
                self.of(finding) >= self.of(Event::Comparison) / 4,
                "the run was too tame: under a quarter of its comparisons are {finding:?} in {self}"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:?}", self.0.borrow())
    }
}
