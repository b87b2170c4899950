//! What came of one call of `scale_to`, `roll_to`, `keep_each` or `run_to`.

use std::sync::Arc;

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Resource;

use super::{
    delivery::Delivery,
    executor::Effort,
    judge::{Counts, Judge, KeyCounts, as_i32},
};
use crate::{
    Error, View,
    api::status::{RevisionStatus, RolloutStatus},
    api::work::WorkStatus,
    clock,
    plan::Limits,
    writer::Pass,
};

/// With the update revision, so many are in a status at most.
const MAX_LISTED_REVISIONS: usize = 16;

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
    /// How many replicas of the update revision are available, and how many are wanted in all.
    pub(super) updated_and_available: usize,
    pub(super) wanted: usize,
    pub(super) delivery: Delivery,
    key_counts: KeyCounts,
    pub(super) is_complete: bool,
    pub(super) is_paused: bool,
    pub(super) has_minimum_availability: bool,
    pub(super) progress_deadline: Option<SignedDuration>,
    pub(super) pass: Arc<Pass>,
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
                revisions: by_revision(judge, &counts),
                waiting_for: counts
                    .unavailable
                    .as_ref()
                    .map(|(name, _)| format!("{}/{name}", V::Resource::kind(&())))
                    .unwrap_or_default(),
                observed_request: writer.pass.requests().requested_at.clone(),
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
            updated_and_available: counts.updated_and_available,
            wanted,
            delivery: Delivery::default(),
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
}

/// Empty while no replica is outdated. The update revision comes last.
fn by_revision<V: View>(judge: &Judge<'_, V>, counts: &Counts) -> Vec<RevisionStatus> {
    let updated = judge
        .updated
        .as_ref()
        .filter(|_| !counts.outdated.is_empty());
    let updated_counts = [counts.updated, counts.updated_and_available];
    let all = counts
        .outdated
        .iter()
        .take(MAX_LISTED_REVISIONS - 1)
        .chain(updated.zip(Some(&updated_counts)));
    let status = |(id, [active, available]): (&String, &[usize; 2])| RevisionStatus {
        revision: id.clone(),
        replicas: as_i32(*active),
        available_replicas: as_i32(*available),
    };
    all.map(status).collect()
}

/// The metrics are of all the owner's children, and add up the groups that this reconcile has scaled.
fn update_metrics<V: View>(judge: &Judge<'_, V>, counts: &Counts, now: Timestamp) {
    let call = judge.call;
    let writer = &judge.call.claim.writer;
    let is_of_all = !counts.is_partial || call.groups.is_some();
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

/// An error that the reconciler never asks for still shows as an event, and is retried if that can help.
impl Drop for Rolled {
    fn drop(&mut self) {
        if let Some(error) = self.error.take() {
            self.pass.report(error);
        }
    }
}
