//! What came of one call of `scale_to`, `roll_to`, `keep_each` or `run_to`, and the conditions that follow from it.

use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{
    executor::Effort,
    judge::{Counts, Judge, KeyCounts, as_i32},
};
use crate::{
    Condition, Conditions, Error, View,
    api::work::WorkStatus,
    api::{
        conditions::{RECONCILING, STALLED},
        status::RolloutStatus,
    },
    clock,
    plan::Limits,
    writer::Pass,
};

const AVAILABLE: &str = "Available";
const PROGRESSING: &str = "Progressing";
// These are a Deployment's reasons, because that is what tools look for.
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const NO_PROGRESS: &str = "the rollout has made no progress within its deadline";

/// The report of [`scale_to`](crate::Children::scale_to), [`roll_to`](crate::Children::roll_to) or
/// [`keep_each`](crate::Children::keep_each). A rollout has counts even after a failure, so
/// write the [`status`](Self::status) before you return the [error](Self::into_result).
#[derive(derive_more::Debug)]
#[debug("Rolled({status:?}, has_work_left: {has_work_left}, error: {error:?})")]
pub struct Rolled {
    /// Children created.
    pub created: usize,
    /// Victims that were deleted or evicted, or that had gone by themselves.
    pub deleted: usize,
    /// Children that are draining, and are not being deleted yet.
    pub draining: usize,
    /// Surplus children that stay because they are protected, undecodable or refused to retire.
    pub shortfall: usize,
    /// Victims whose eviction a PodDisruptionBudget is holding up, among those that were tried.
    pub blocked: usize,
    /// Whether a child is still to be created or removed. Those of the `shortfall` count only for an owner that
    /// is being deleted, so that its finalizer waits for them.
    pub has_work_left: bool,

    pub(super) work_status: WorkStatus,
    /// All but the conditions.
    pub(super) status: RolloutStatus,
    pub(super) error: Option<Error>,
    /// Whether any child of the spec's revision is available.
    pub(super) has_available_update: bool,
    key_counts: KeyCounts,
    pub(super) is_complete: bool,
    is_paused: bool,
    has_minimum_availability: bool,
    progress_deadline: Option<SignedDuration>,
    pass: Arc<Pass>,
}

impl Rolled {
    /// Counts as of the time when the work `began`, so that a child which the planner took for unavailable
    /// wakes the owner.
    pub(super) fn new<V: View>(judge: &Judge<'_, V>, work: Effort, began: Timestamp) -> Self {
        let call = judge.call;
        let writer = &judge.call.claim.writer;
        let counts = judge.count(began, |entry| call.covers(entry));
        let key_counts = judge.count_keys(began);
        if let Some(wait) = counts.next_change {
            let elapsed = clock::now().duration_since(began).unsigned_abs();
            writer.pass.wake_after(wait.saturating_sub(elapsed));
        }
        let is_count_known = call.mistake.is_none() && call.shape.is_some();
        if is_count_known && !writer.pass.ended.is_cancelled() {
            update_metrics(judge, &counts, began);
        }

        let wanted = call.wanted();
        let available = key_counts.map_or(counts.available, |keys| {
            keys.available.unsigned_abs() as usize
        });
        let limits = Limits {
            max_surge: 0,
            max_unavailable: if judge.has_revisions {
                call.resolved_strategy().max_unavailable
            } else {
                0
            },
        };
        // A single keyed child has to go for its replacement, but nothing is available meanwhile.
        let minimum = limits
            .floor(wanted)
            .max(usize::from(key_counts.is_some() && wanted > 0));
        let planned = work.standing.planned_total.max(wanted);
        let draining = work.draining.max(counts.draining);
        // Once its finalizer is gone, the garbage collector would take those that have refused to go.
        let is_emptying = writer.owner.deleting && !writer.owner.is_orphaning;
        let holds_up_deletion = is_emptying && work.standing.shortfall + draining > 0;
        let selector = writer.owner.selector.as_ref().map(ToString::to_string);
        Self {
            work_status: WorkStatus::default(),
            created: work.created,
            deleted: work.deleted,
            draining,
            shortfall: work.standing.shortfall,
            blocked: work.blocked,
            has_work_left: !work.standing.is_reached || holds_up_deletion,
            status: RolloutStatus {
                group_restarts: None,
                observed_generation: writer.pass.generation(),
                replicas: as_i32(counts.replicas),
                updated_replicas: as_i32(counts.updated),
                ready_replicas: as_i32(counts.ready),
                available_replicas: as_i32(counts.available),
                unavailable_replicas: as_i32(planned.saturating_sub(available)),
                terminating_replicas: as_i32(counts.terminating),
                update_revision: judge.updated.clone().unwrap_or_default(),
                selector: selector.unwrap_or_default(),
                ..RolloutStatus::default()
            },
            error: work.error.map(|error| writer.pass.unless_lasting(error)),
            has_available_update: counts.updated_and_available > 0,
            key_counts: key_counts.unwrap_or_default(),
            is_complete: work.standing.is_reached && available >= wanted,
            is_paused: call.paused,
            has_minimum_availability: available >= minimum && is_count_known,
            progress_deadline: call.progress_deadline,
            pass: writer.pass.clone(),
        }
    }

    /// Whether the replicas are available, and nothing is left to replace. Children that are
    /// protected, or held by a partition or by `OnDelete`, may still be outdated. For work: whether it has the condition `Complete`.
    pub fn is_complete(&self) -> bool {
        self.is_complete
    }

    /// The status to write. `previous` is the owner's stored one, which tells whether there has been
    /// progress and holds other writers' conditions. The owner is woken at the progress deadline.
    pub fn status(&self, previous: Option<&RolloutStatus>) -> RolloutStatus {
        let none = RolloutStatus::default();
        let previous = previous.unwrap_or(&none);
        let mut conditions = previous.conditions.clone();
        let (reason, message) = if self.has_minimum_availability {
            ("MinimumReplicasAvailable", "enough replicas are available")
        } else {
            (
                "MinimumReplicasUnavailable",
                "too few replicas are available",
            )
        };
        let available = Condition::new(AVAILABLE, self.has_minimum_availability, reason, message);
        for condition in [available, self.progressing(previous)] {
            conditions.insert(condition.with_observed_generation(self.status.observed_generation));
        }
        conditions.report("ReplicaFailure", self.error.as_ref());
        if self.is_complete || self.is_paused {
            conditions.remove(RECONCILING);
        } else {
            conditions.set(
                RECONCILING,
                true,
                "RollingOut",
                "some replicas are outdated, missing or unavailable",
            );
        }
        self.report_stall(&mut conditions);
        RolloutStatus {
            conditions,
            ..self.status.clone()
        }
    }

    /// The status to write after [`run_to`](crate::Children::run_to). A result counts only once it is stored there.
    pub fn work_status(&self) -> &WorkStatus {
        &self.work_status
    }

    /// The counts by key. Without keys, they are zero.
    pub fn key_counts(&self) -> KeyCounts {
        self.key_counts
    }

    /// The report, or else why the call could not do all that it should have.
    pub fn into_result(mut self) -> Result<Self, Error> {
        match self.error.take() {
            Some(error) => Err(error),
            None => Ok(self),
        }
    }

    /// Helm, Flux and other tools that follow the kstatus conventions do not read `Progressing` in a custom
    /// resource. They give up when they see this. A `Stalled` that has another cause is left as it is.
    fn report_stall(&self, conditions: &mut Conditions) {
        let has_timed_out = |type_| conditions.get(type_).map(|it| it.reason() == TIMED_OUT);
        let is_stalled = has_timed_out(PROGRESSING) == Some(true) && !self.is_paused;
        match has_timed_out(STALLED) {
            None if is_stalled => conditions.set(STALLED, true, TIMED_OUT, NO_PROGRESS),
            Some(true) if !is_stalled => conditions.remove(STALLED),
            _ => {}
        }
    }

    fn progressing(&self, previous: &RolloutStatus) -> Condition {
        let counts = &self.status;
        let now = clock::now();
        let before = previous.conditions.get(PROGRESSING);
        let reason = before.map_or("", |it| it.reason());
        let is_new_revision =
            before.is_none() || counts.update_revision != previous.update_revision;
        let new = |status: Option<bool>, reason, message: &str| {
            Condition::new(PROGRESSING, status, reason, message).with_last_update_time(now)
        };

        if self.is_paused {
            let kept = before.filter(|_| reason == PAUSED || reason == TIMED_OUT);
            return kept
                .cloned()
                .unwrap_or_else(|| new(None, PAUSED, "the rollout is paused"));
        }
        // Once a revision is rolled out, scaling it or losing a child starts no deadline.
        let stays_complete = reason == COMPLETE && !is_new_revision;
        if let Some(before) = before
            && stays_complete
            && (self.is_complete || counts.replicas == counts.updated_replicas)
        {
            return before.clone();
        }
        if self.is_complete {
            return new(Some(true), COMPLETE, "the rollout is complete");
        }

        let stands_still = !is_new_revision && !stays_complete && !has_progressed(previous, counts);
        let (condition, since) = if is_new_revision && counts.updated_replicas == 0 {
            (
                new(Some(true), "NewReplicaSetCreated", "a rollout has begun"),
                now,
            )
        } else if stands_still && reason == PAUSED {
            (
                new(None, "DeploymentResumed", "the rollout is resumed"),
                now,
            )
        } else if stands_still
            && let Some(before) = before
            && let Some(time) = before.last_update_time()
        {
            (before.clone(), time)
        } else {
            (
                new(
                    Some(true),
                    "ReplicaSetUpdated",
                    "the rollout is progressing",
                ),
                now,
            )
        };
        if let Some(deadline) = self.progress_deadline {
            let left = deadline - now.duration_since(since);
            if left.is_positive() {
                self.pass.wake_after(left.unsigned_abs());
            } else if reason != TIMED_OUT {
                return new(Some(false), TIMED_OUT, NO_PROGRESS);
            }
        }
        condition
    }
}

/// The metrics are of all the owner's children, and add up the groups that this reconcile has scaled.
fn update_metrics<V: View>(judge: &Judge<'_, V>, counts: &Counts, now: Timestamp) {
    let call = judge.call;
    let writer = &judge.call.claim.writer;
    let is_of_all = (call.group.is_everything() && call.naming.is_none()) || call.groups.is_some();
    let counts = if is_of_all {
        counts
    } else {
        &judge.count(now, |_| true)
    };
    let mut by_group = call.claim.wanted.lock();
    by_group.insert(call.group.clone(), call.wanted());
    let wanted = by_group.values().copied().fold(0, usize::saturating_add);
    let [wanted, active, ready] =
        [wanted, counts.replicas, counts.ready].map(|count| as_i32(count).into());
    writer
        .metrics()
        .replicas(&writer.owner.key.clone().into(), wanted, active, ready);
}

fn has_progressed(before: &RolloutStatus, after: &RolloutStatus) -> bool {
    let outdated = |it: &RolloutStatus| it.replicas.saturating_sub(it.updated_replicas);
    after.updated_replicas > before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
        || outdated(after) < outdated(before)
}

/// An error that the reconciler never asks for still shows as an event, and is retried if that can help.
impl Drop for Rolled {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.pass.report(error);
        }
    }
}
