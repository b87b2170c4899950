//! What came of one call of `roll_to` or `keep_each`, and the conditions that follow from it.

use std::{fmt, sync::Arc};

use k8s_openapi::jiff::SignedDuration;

use super::counts::KeyCounts;
use crate::{
    Condition, Conditions, Error,
    api::status::RolloutStatus,
    children::{Pass, Scaled},
    clock,
};

const AVAILABLE: &str = "Available";
const PROGRESSING: &str = "Progressing";
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
// These are a Deployment's reasons, because that is what tools look for.
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";
const NO_PROGRESS: &str = "the rollout has made no progress within its deadline";

/// The result of [`Children::roll_to`](crate::Children::roll_to) or
/// [`keep_each`](crate::Children::keep_each). It has counts even after a failure, so
/// write the [`status`](Self::status) before you return the [error](Self::into_result).
#[must_use = "the rollout may have failed"]
pub struct Rolled {
    /// All but the conditions.
    pub(super) counts: RolloutStatus,
    pub(super) key_counts: KeyCounts,
    pub(super) result: Result<Scaled, Error>,
    pub(super) is_complete: bool,
    pub(super) is_paused: bool,
    pub(super) has_minimum_availability: bool,
    pub(super) progress_deadline: Option<SignedDuration>,
    pub(super) pass: Arc<dyn Pass>,
}

impl Rolled {
    /// Whether the replicas are available, and nothing is left to replace. Children that are
    /// protected, or held by a partition or by `OnDelete`, may still be outdated.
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
            conditions.insert(condition.with_observed_generation(self.counts.observed_generation));
        }
        conditions.report("ReplicaFailure", self.result.as_ref().err());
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
            ..self.counts.clone()
        }
    }

    /// The counts by key. After `roll_to`, which has no keys, they are zero.
    pub fn key_counts(&self) -> KeyCounts {
        self.key_counts
    }

    /// What this call did, or why it could not do all of it.
    pub fn into_result(self) -> Result<Scaled, Error> {
        self.result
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
        let (counts, now) = (&self.counts, clock::now());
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

fn has_progressed(before: &RolloutStatus, after: &RolloutStatus) -> bool {
    let outdated = |it: &RolloutStatus| it.replicas.saturating_sub(it.updated_replicas);
    after.updated_replicas > before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
        || outdated(after) < outdated(before)
}

impl fmt::Debug for Rolled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rolled")
            .field("counts", &self.counts)
            .field("result", &self.result)
            .finish_non_exhaustive()
    }
}
