//! Whether the work succeeds or fails, with a Job's conditions and reasons.

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};

use super::terms::{Run, SuccessRule, Terms};
use crate::api::work::{COMPLETE, Completions, FAILED, OnFailure, WorkStatus};

const SUCCESS_CRITERIA_MET: &str = "SuccessCriteriaMet";
const FAILURE_TARGET: &str = "FailureTarget";
const SUSPENDED: &str = "Suspended";

/// How the work is going to end. Once it is stored, it never changes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Success,
    Failure,
}

impl Verdict {
    pub fn of(status: &WorkStatus) -> Option<Self> {
        let holds = |type_| status.holding(type_).is_some();
        if holds(SUCCESS_CRITERIA_MET) || holds(COMPLETE) {
            Some(Self::Success)
        } else {
            (holds(FAILURE_TARGET) || holds(FAILED)).then_some(Self::Failure)
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Totals {
    pub succeeded: usize,
    pub failed: usize,
}

impl Totals {
    pub fn of(status: &WorkStatus) -> Self {
        let counted = |count: i32| usize::try_from(count).unwrap_or(0);
        Self {
            succeeded: counted(status.succeeded) + status.uncounted.succeeded.len(),
            failed: counted(status.failed) + status.uncounted.failed.len(),
        }
    }
}

/// A reason, and a message.
type Cause = (&'static str, String);

/// Puts the verdict into the status, if it is due. Until then it keeps the start and the suspension up to date.
pub(super) fn reach(
    status: &mut WorkStatus,
    terms: &Terms,
    totals: Totals,
    runs: &[Run],
    new_failures: &[&Run],
    now: Timestamp,
) {
    if Verdict::of(status).is_some() {
        return;
    }
    let is_resumed = !terms.is_suspended && status.holding(SUSPENDED).is_some();
    if is_resumed || (!terms.is_suspended && status.start_time.is_none()) {
        status.start_time = Some(Time(now));
    }
    let failure = failure_of_children(terms, totals, runs, new_failures)
        .or_else(|| missed_deadline(status, terms, now))
        .or_else(|| failure_of_indexes(status, terms));
    if let Some((reason, message)) = failure {
        status.conditions.set(FAILURE_TARGET, true, reason, message);
    } else if let Some((reason, message)) = success(status, terms, totals, runs) {
        status
            .conditions
            .set(SUCCESS_CRITERIA_MET, true, reason, message);
    } else if terms.is_suspended {
        // If it only waits for children that the suspension removes, it is about to succeed.
        if success(status, terms, totals, &[]).is_none() {
            status
                .conditions
                .set(SUSPENDED, true, "JobSuspended", "the work is suspended");
        }
    } else if is_resumed {
        status
            .conditions
            .set(SUSPENDED, false, "JobResumed", "the work is resumed");
    }
}

/// Ends the work by its verdict, if it has one. Call this once no child is left running or uncounted.
pub(super) fn conclude(status: &mut WorkStatus, now: Timestamp) {
    for (verdict, ending) in [(SUCCESS_CRITERIA_MET, COMPLETE), (FAILURE_TARGET, FAILED)] {
        if let Some(verdict) = status
            .holding(verdict)
            .filter(|_| status.ending().is_none())
            .cloned()
        {
            status
                .conditions
                .set(ending, true, verdict.reason(), verdict.message());
            status.completion_time = (ending == COMPLETE).then_some(Time(now));
        }
    }
}

/// `None` while no deadline is running.
pub(super) fn deadline(status: &WorkStatus, terms: &Terms) -> Option<Timestamp> {
    let start = status.start_time.as_ref().filter(|_| !terms.is_suspended)?;
    start.0.checked_add(terms.deadline?).ok()
}

fn missed_deadline(status: &WorkStatus, terms: &Terms, now: Timestamp) -> Option<Cause> {
    (deadline(status, terms)? <= now).then(|| {
        (
            "DeadlineExceeded",
            "the work has been active for longer than its deadline".into(),
        )
    })
}

fn failure_of_children(
    terms: &Terms,
    totals: Totals,
    runs: &[Run],
    new_failures: &[&Run],
) -> Option<Cause> {
    for run in new_failures {
        if let OnFailure::FailWork(message) = &run.on_failure {
            return Some(("PodFailurePolicy", message.clone()));
        }
    }
    let limit = terms.backoff_limit();
    let unfinished = runs
        .iter()
        .filter(|run| !run.state.has_ended() && !run.is_withdrawn);
    let restarts: usize = unfinished.map(|run| run.restarts as usize).sum();
    (totals.failed > limit || restarts >= limit.max(1)).then(|| {
        (
            "BackoffLimitExceeded",
            format!("the work has used up its back-off limit of {limit}"),
        )
    })
}

fn failure_of_indexes(status: &WorkStatus, terms: &Terms) -> Option<Cause> {
    let failed = status
        .failed_indexes
        .as_ref()
        .filter(|failed| !failed.is_empty())?;
    if let Some(most) = terms
        .max_failed_indexes
        .filter(|most| failed.len() > *most as usize)
    {
        return Some((
            "MaxFailedIndexesExceeded",
            format!("more than {most} indexes have failed"),
        ));
    }
    let is_through = failed.len() + status.completed_indexes.len() >= terms.indexes()? as usize;
    is_through.then(|| {
        (
            "FailedIndexes",
            format!("these indexes have failed: {failed}"),
        )
    })
}

fn success(status: &WorkStatus, terms: &Terms, totals: Totals, runs: &[Run]) -> Option<Cause> {
    let completed = &status.completed_indexes;
    let is_met = |rule: &SuccessRule| {
        let count = rule
            .among
            .as_ref()
            .map_or(completed.len(), |among| among.count_shared_with(completed));
        count >= rule.count.max(1)
    };
    if let Some(position) = terms.success_rules.iter().position(is_met) {
        return Some((
            "SuccessPolicy",
            format!("rule {position} of the success policy is met"),
        ));
    }
    let needed = match terms.completions {
        Completions::Count(count) | Completions::Indexed(count) => count as usize,
        Completions::Queue => 1,
    };
    (totals.succeeded >= needed && !runs.iter().any(Run::is_running)).then(|| {
        (
            "CompletionsReached",
            "enough children have succeeded".into(),
        )
    })
}
