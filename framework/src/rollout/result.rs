//! What came of one call of `roll_to` or `keep_each`, and the conditions that follow from it.

use std::{fmt, sync::Arc};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::counts::KeyCounts;
use crate::{
    Conditions, Error,
    api::status::RolloutStatus,
    children::{Pass, Scaled},
    clock,
};

const AVAILABLE: &str = "Available";
const PROGRESSING: &str = "Progressing";
const RECONCILING: &str = "Reconciling";
const STALLED: &str = "Stalled";
/// The field of `Progressing` that the deadline runs from.
const LAST_UPDATE: &str = "lastUpdateTime";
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
        if self.has_minimum_availability {
            conditions.set(
                AVAILABLE,
                true,
                "MinimumReplicasAvailable",
                "enough replicas are available",
            );
        } else {
            conditions.set(
                AVAILABLE,
                false,
                "MinimumReplicasUnavailable",
                "too few replicas are available",
            );
        }
        self.report_progress(previous, &mut conditions);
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
        for type_ in [AVAILABLE, PROGRESSING] {
            conditions.set_observed_generation(type_, self.counts.observed_generation);
        }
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

    fn report_progress(&self, previous: &RolloutStatus, conditions: &mut Conditions) {
        let (counts, now) = (&self.counts, clock::now());
        let before = previous.conditions.get(PROGRESSING);
        let reason = before.map_or("", |it| it.reason());
        let is_new_revision =
            before.is_none() || counts.update_revision != previous.update_revision;
        let mut set = |status, reason, message: &str| {
            conditions.set_status(PROGRESSING, status, reason, message.to_owned());
            conditions.set_field(PROGRESSING, LAST_UPDATE, format!("{now:.0}").into());
        };

        if self.is_paused {
            if reason != PAUSED && reason != TIMED_OUT {
                set("Unknown", PAUSED, "the rollout is paused");
            }
            return;
        }
        // Once a revision is rolled out, scaling it or losing a child starts no deadline.
        let stays_complete = reason == COMPLETE && !is_new_revision;
        if stays_complete && (self.is_complete || counts.replicas == counts.updated_replicas) {
            return;
        }
        if self.is_complete {
            return set("True", COMPLETE, "the rollout is complete");
        }

        let last_update =
            before.and_then(|it| it.field(LAST_UPDATE)?.as_str()?.parse::<Timestamp>().ok());
        let mut since = now;
        if is_new_revision && counts.updated_replicas == 0 {
            set("True", "NewReplicaSetCreated", "a rollout has begun");
        } else if reason == PAUSED && !is_new_revision && !has_progressed(previous, counts) {
            set("Unknown", "DeploymentResumed", "the rollout is resumed");
        } else if let Some(time) = last_update
            .filter(|_| !is_new_revision && !stays_complete && !has_progressed(previous, counts))
        {
            since = time;
        } else {
            set("True", "ReplicaSetUpdated", "the rollout is progressing");
        }
        let Some(deadline) = self.progress_deadline else {
            return;
        };
        let left = deadline - now.duration_since(since);
        if left.is_positive() {
            self.pass.wake_after(left.unsigned_abs());
        } else if reason != TIMED_OUT {
            set("False", TIMED_OUT, NO_PROGRESS);
        }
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
