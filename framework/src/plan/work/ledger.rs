//! The stored status together with the results that it does not have yet.

use std::collections::{BTreeMap, HashSet};

use k8s_openapi::jiff::Timestamp;

use super::{
    backoff,
    terms::{Outcome, Run, Terms},
    verdict::{self, Totals, Verdict},
};
use crate::{
    api::{
        object::Uid,
        work::{OnFailure, WorkStatus},
    },
    plan::step::MAX_PER_CALL,
};

pub(crate) struct Ledger<'a> {
    pub(super) terms: &'a Terms,
    pub(super) runs: &'a [Run],
    pub(super) now: Timestamp,
    /// The status to write, but for what the rest of the pass changes.
    pub(super) status: WorkStatus,
    /// These include the results that the status has no room for yet.
    pub(super) totals: Totals,
    /// Under a limit for each index: the failed child that has the count of its index. It keeps its finalizer
    /// until a successor has that count.
    pub(super) last_failures: BTreeMap<u32, &'a Run>,
    /// Whether the work's end is stored, with all that must be known before its last children are removed.
    pub(super) is_ending: bool,
    /// The children that need their finalizer no longer.
    pub to_release: HashSet<Uid>,
}

impl<'a> Ledger<'a> {
    pub fn new(terms: &'a Terms, stored: &WorkStatus, runs: &'a [Run], now: Timestamp) -> Self {
        let mut ledger = Self {
            terms,
            runs,
            now,
            status: stored.clone(),
            totals: Totals::of(stored),
            last_failures: BTreeMap::new(),
            is_ending: Verdict::of(stored).is_some(),
            to_release: HashSet::new(),
        };
        let uncounted = &stored.uncounted;
        let recorded: HashSet<&str> = uncounted
            .succeeded
            .iter()
            .chain(&uncounted.failed)
            .map(String::as_str)
            .collect();
        let is_settled = |run: &&Run| stored.ending().is_some() || recorded.contains(&*run.uid);
        let (settled, open): (Vec<_>, Vec<_>) = runs
            .iter()
            .filter(|run| run.has_finalizer)
            .partition(is_settled);
        ledger
            .to_release
            .extend(settled.iter().map(|run| run.uid.clone()));
        if stored.ending().is_none() {
            ledger.take_in(stored, &open);
        }
        ledger
    }

    /// The `open` children have the finalizer, and are not in the `stored` status.
    fn take_in(&mut self, stored: &WorkStatus, open: &[&'a Run]) {
        let terms = self.terms;
        let that_are = |outcome| {
            Vec::from_iter(
                open.iter()
                    .copied()
                    .filter(|run| run.outcome(terms) == outcome),
            )
        };
        let successes = that_are(Some(Outcome::Success));
        let failures = that_are(Some(Outcome::Failure));
        self.to_release.extend(
            that_are(Some(Outcome::Void))
                .iter()
                .map(|run| run.uid.clone()),
        );

        self.record_successes(stored, &successes);
        self.fail_indexes(&failures);
        self.totals.failed += failures
            .iter()
            .filter(|run| run.on_failure != OnFailure::Ignore)
            .count();
        if terms.limit_per_index().is_none() {
            let last_success = successes.iter().map(|run| run.ended_at).max();
            let times = Vec::from_iter(failures.iter().map(|run| run.ended_at));
            self.status.backoff = backoff::extend(self.status.backoff.take(), last_success, &times);
        }
        verdict::reach(
            &mut self.status,
            terms,
            self.totals,
            self.runs,
            &failures,
            self.now,
        );

        match Verdict::of(&self.status) {
            None => self.find_last_failures(),
            Some(verdict) => self.settle_unfinished(verdict, &that_are(None)),
        }
        for run in failures {
            let has_the_count = run
                .index
                .and_then(|index| self.last_failures.get(&index))
                .is_some_and(|last| last.uid == run.uid);
            if has_the_count {
                continue;
            }
            if run.on_failure == OnFailure::Ignore {
                self.to_release.insert(run.uid.clone());
            } else {
                self.record_failure(run);
            }
        }
    }

    /// Stops waiting for the children that have no result at the verdict. One on a dead node would never report any.
    fn settle_unfinished(&mut self, verdict: Verdict, unfinished: &[&Run]) {
        let is_verdict_stored = self.is_ending;
        for run in unfinished {
            // As in a Job, an unfinished child of failed work counts as a failure, unless it was no longer wanted.
            let has_failed = verdict == Verdict::Failure
                && !run.is_withdrawn
                && !run.is_out_of_range(self.terms);
            if has_failed && run.on_failure != OnFailure::Ignore {
                self.is_ending = false;
                self.record_failure(run);
            } else if is_verdict_stored && (has_failed || run.is_deleting) {
                self.to_release.insert(run.uid.clone());
            }
        }
    }

    fn record_successes(&mut self, stored: &WorkStatus, successes: &[&Run]) {
        let Some(end) = self.terms.indexes() else {
            self.totals.succeeded += successes.len();
            let recorded = successes
                .iter()
                .take(self.room())
                .map(|run| run.uid.to_string());
            return self.status.uncounted.succeeded.extend(recorded);
        };
        self.status.completed_indexes.truncate(end);
        for run in successes {
            match run.index.filter(|index| !is_closed(stored, *index)) {
                Some(index) => self.status.completed_indexes.insert(index),
                None => drop(self.to_release.insert(run.uid.clone())),
            }
        }
        self.totals.succeeded = self.status.completed_indexes.len();
    }

    fn record_failure(&mut self, run: &Run) {
        if self.room() > 0 {
            self.status.uncounted.failed.push(run.uid.to_string());
        }
    }

    /// How many more UIDs the status may have. The other results wait behind their finalizers.
    fn room(&self) -> usize {
        let uncounted = &self.status.uncounted;
        MAX_PER_CALL.saturating_sub(uncounted.succeeded.len() + uncounted.failed.len())
    }

    fn fail_indexes(&mut self, failures: &[&Run]) {
        let Some((end, limit)) = self.terms.indexes().zip(self.terms.limit_per_index) else {
            return;
        };
        let failed = self.status.failed_indexes.get_or_insert_default();
        failed.truncate(end);
        for run in failures {
            let is_final = run.on_failure == OnFailure::FailIndex
                || run.failures_with_its_own().counted > limit;
            if let Some(index) = run
                .index
                .filter(|index| is_final && !self.status.completed_indexes.contains(*index))
            {
                failed.insert(index);
            }
        }
    }

    fn find_last_failures(&mut self) {
        let terms = self.terms;
        if terms.limit_per_index().is_none() {
            return;
        }
        let has_failed = |run: &Run| run.outcome(terms) == Some(Outcome::Failure);
        let lateness = |run: &Run| (run.earlier_failures.total(), !has_failed(run));
        for run in self
            .runs
            .iter()
            .filter(|run| run.outcome(terms) != Some(Outcome::Void))
        {
            if let Some(index) = run.index.filter(|index| !is_closed(&self.status, *index)) {
                let last = self.last_failures.entry(index).or_insert(run);
                if lateness(run) > lateness(last) {
                    *last = run;
                }
            }
        }
        self.last_failures.retain(|_, run| has_failed(run));
    }

    /// The status to write. `with_finalizer` are the children that the cache still shows with one, and `running`
    /// counts those that are active or terminating.
    pub fn close(mut self, with_finalizer: &HashSet<&str>, running: usize) -> WorkStatus {
        let status = &mut self.status;
        let lists = [
            (&mut status.uncounted.succeeded, &mut status.succeeded),
            (&mut status.uncounted.failed, &mut status.failed),
        ];
        for (uids, count) in lists {
            let released = uids
                .extract_if(.., |uid| !with_finalizer.contains(&**uid))
                .count();
            *count = count.saturating_add(released.try_into().unwrap_or(i32::MAX));
        }
        if self.terms.indexes().is_some() {
            status.succeeded = status
                .completed_indexes
                .len()
                .try_into()
                .unwrap_or(i32::MAX);
        }
        if with_finalizer.is_empty() && running == 0 {
            verdict::conclude(status, self.now);
        }
        self.status
    }
}

/// Whether `index` has succeeded, or has failed for good.
pub(super) fn is_closed(status: &WorkStatus, index: u32) -> bool {
    status.completed_indexes.contains(index)
        || status
            .failed_indexes
            .as_ref()
            .is_some_and(|failed| failed.contains(index))
}
