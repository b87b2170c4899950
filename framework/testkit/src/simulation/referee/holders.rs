//! The revisions whose places a rollout may not take until other children have proved themselves.

use super::{baseline::Baseline, period::Period, updates::works};
use crate::simulation::server::Object;

pub struct Holders<'a> {
    pub period: &'a Period<'a>,
    pub baseline: &'a Baseline,
    /// How a failure names them.
    pub name: &'static str,
    pub revisions: Vec<&'a str>,
    /// Whether they are all the outdated revisions of one rollout that has lasted the whole period.
    pub are_outdated: bool,
    /// How many children of other revisions may have earned one of their places.
    pub rivals: usize,
}

impl<'a> Holders<'a> {
    /// The outdated revisions, if one revision was wanted throughout. In a rollback there are none,
    /// because the wanted revision then gets the place of every lost child.
    pub fn outdated(period: &'a Period<'a>, baseline: &'a Baseline) -> Option<Self> {
        if baseline.current(period)? == baseline.wanted || !baseline.is_still_wanted(period) {
            return None;
        }
        let outdated = baseline.revision_ids().filter(|id| *id != baseline.wanted);
        let holders = Self {
            period,
            baseline,
            name: "the outdated revisions",
            revisions: outdated.collect(),
            are_outdated: true,
            rivals: 0,
        };
        Some(holders.with_rivals())
    }

    /// `currentRevision`. However often the template changes, revisions that never worked give way
    /// before it does.
    pub fn current(period: &'a Period<'a>, baseline: &'a Baseline) -> Option<Self> {
        let holders = Self {
            period,
            baseline,
            name: "the current revision",
            revisions: vec![baseline.current(period)?],
            are_outdated: false,
            rivals: 0,
        };
        Some(holders.with_rivals())
    }

    fn with_rivals(mut self) -> Self {
        let lives = self.period.lives().into_iter();
        self.rivals = lives.filter(|life| self.is_rival(life)).count();
        self
    }

    pub fn include(&self, pod: &Object) -> bool {
        self.revisions.contains(&self.period.check.revision_of(pod))
    }

    fn is_rival(&self, life: &[Object]) -> bool {
        let period = self.period;
        if life.iter().all(|pod| self.include(pod)) {
            return false;
        }
        let revision = period.check.revision_of(&life[0]);
        let counts = |pod: &Object| works(pod) || (period.check.is_protected)(pod);
        life.iter().any(counts)
            || if self.are_outdated {
                revision != self.baseline.wanted
            } else {
                period.has_worked(revision)
            }
    }
}
