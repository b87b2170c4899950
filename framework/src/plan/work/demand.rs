//! Which children the work wants now. That becomes the goal of a pool, or of keys.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::jiff::Timestamp;

use super::{
    backoff::retry_time,
    ledger::{Ledger, is_closed},
    terms::{Failures, Run},
    verdict::{self, Verdict},
};
use crate::{api::work::Completions, plan::step::MAX_PER_CALL};

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    /// The verdict must be stored before it is acted on.
    Wait,
    Exactly(usize),
    /// Children may go, but none may come.
    AtMost(usize),
    /// One child for each of these indexes, with the failures that a new one is to carry.
    Indexes(BTreeMap<u32, Failures>),
}

impl Ledger<'_> {
    /// A create may still commit for each of the `unconfirmed` indexes.
    pub fn demand(&self, unconfirmed: impl Iterator<Item = u32>) -> Demand {
        let parallelism = self.terms.parallelism;
        if Verdict::of(&self.status).is_some() {
            return if self.is_ending {
                Demand::AtMost(0)
            } else {
                Demand::Wait
            };
        }
        let wanted = match self.terms.completions {
            _ if self.terms.is_suspended => return Demand::AtMost(0),
            Completions::Indexed(end) => return self.indexes_below(end, unconfirmed),
            Completions::Queue if self.totals.succeeded > 0 => {
                return Demand::AtMost(self.running().count());
            }
            Completions::Queue => parallelism,
            Completions::Count(count) => (count as usize)
                .saturating_sub(self.totals.succeeded)
                .min(parallelism),
        };
        if self.pause_of_all().is_some() {
            Demand::AtMost(wanted)
        } else {
            Demand::Exactly(wanted)
        }
    }

    /// When time alone will change the demand.
    pub fn next_change(&self) -> Option<Timestamp> {
        let pauses = self
            .last_failures
            .keys()
            .filter_map(|index| self.pause_of(*index));
        let times = pauses
            .chain(self.pause_of_all())
            .chain(verdict::deadline(&self.status, self.terms));
        times.min().filter(|_| Verdict::of(&self.status).is_none())
    }

    fn indexes_below(&self, end: u32, unconfirmed: impl Iterator<Item = u32>) -> Demand {
        let parallelism = self.terms.parallelism;
        let is_open = |index: &u32| *index < end && !is_closed(&self.status, *index);
        let mut wanted: BTreeSet<_> = self
            .running()
            .filter_map(|run| run.index)
            .filter(is_open)
            .collect();
        // The ranker chooses, once every child that is left has an index of its own to work on.
        if wanted.len() > parallelism && wanted.len() == self.running().count() {
            return Demand::AtMost(parallelism);
        }
        let leaving = Vec::from_iter(
            self.runs
                .iter()
                .filter(|run| run.holds_its_place(self.terms)),
        );
        let held: BTreeSet<_> = leaving.iter().filter_map(|run| run.index).collect();
        // One more than a call creates, so that it has the owner woken for the rest.
        let most = parallelism
            .saturating_sub(leaving.len())
            .min(wanted.len() + MAX_PER_CALL + 1);
        let next = unconfirmed.chain(self.status.completed_indexes.missing_below(end));
        let mut next = next.filter(|index| {
            is_open(index) && !held.contains(index) && self.pause_of(*index).is_none()
        });
        while self.pause_of_all().is_none()
            && wanted.len() < most
            && let Some(index) = next.next()
        {
            wanted.insert(index);
        }
        let failures = |index| {
            self.last_failures
                .get(&index)
                .map(|run| run.failures_with_its_own())
        };
        Demand::Indexes(
            wanted
                .into_iter()
                .map(|index| (index, failures(index).unwrap_or_default()))
                .collect(),
        )
    }

    fn running(&self) -> impl Iterator<Item = &Run> {
        self.runs.iter().filter(|run| run.is_running())
    }

    /// The end of the pause, while one is in force.
    fn pause_of_all(&self) -> Option<Timestamp> {
        let streak = self.status.backoff.as_ref()?;
        retry_time(streak.failures, streak.last_finish_time.0).filter(|time| *time > self.now)
    }

    fn pause_of(&self, index: u32) -> Option<Timestamp> {
        let run = self.last_failures.get(&index)?;
        retry_time(run.failures_with_its_own().total(), run.ended_at)
            .filter(|time| *time > self.now)
    }
}
