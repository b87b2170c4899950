//! The conditions that follow from a rollout's report, and from the status before it.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::{
    delivery::{CHECK_FAILED, NO_PROGRESS, TIMED_OUT},
    report::Rolled,
};
use crate::{
    Condition, Conditions,
    api::{
        conditions::{RECONCILING, STALLED},
        status::{HELD_BACK, ROLLED_OUT, RolloutStatus},
    },
    clock,
};

const AVAILABLE: &str = "Available";
const PROGRESSING: &str = "Progressing";

// These two are a Deployment's reasons, because that is what tools look for.
const COMPLETE: &str = "NewReplicaSetAvailable";
const PAUSED: &str = "DeploymentPaused";
const AT_A_STEP: &str = "StepReached";
const WAITS_FOR_OTHERS: &str = "WaitingForOthers";

impl Rolled {
    /// The status to write. `previous` is the owner's stored one, which tells whether there has been
    /// progress and holds other writers' conditions. The owner is woken at the progress deadline.
    ///
    /// | Condition | Meaning |
    /// |---|---|
    /// | `Available` | True while at least `replicas - maxUnavailable` are available. `keep_each` also needs at least one |
    /// | `Progressing` | True during progress and after completion, `Unknown` while paused, and false after the deadline |
    /// | `RolledOut` | True once this generation is fully out |
    /// | `ReplicaFailure` | Present while a create, a removal or the storing of a revision fails |
    /// | `Reconciling` | Present until the rollout is complete or paused, so that `helm upgrade --wait` waits |
    /// | `Stalled` | Present once the rollout has failed, so that `helm upgrade --wait` fails then |
    ///
    /// `Progressing` uses a Deployment's reasons.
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
        let progressing = self.progressing(previous);
        let rolled_out = self.rolled_out(&progressing);
        for condition in [available, progressing, rolled_out] {
            conditions.insert(condition.with_observed_generation(self.status.observed_generation));
        }
        conditions.report("ReplicaFailure", self.error.as_ref());
        if self.is_complete || self.is_paused {
            conditions.remove(RECONCILING);
        } else if let Some((reason, message)) = &self.delivery.wait {
            conditions.set(RECONCILING, true, reason, message);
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

    /// Helm, Flux and other tools that follow the kstatus conventions do not read `Progressing` in a custom
    /// resource. They give up when they see this. A `Stalled` that has another cause is left as it is.
    fn report_stall(&self, conditions: &mut Conditions) {
        if conditions
            .get(STALLED)
            .is_some_and(|stalled| !is_failure(stalled))
        {
            return;
        }
        match conditions
            .get(PROGRESSING)
            .filter(|progressing| self.stalls(progressing))
            .cloned()
        {
            Some(failure) => conditions.set(STALLED, true, failure.reason(), failure.message()),
            None => conditions.remove(STALLED),
        }
    }

    /// A pause suspends the deadline, but a revision that has failed stays so.
    fn stalls(&self, progressing: &Condition) -> bool {
        is_failure(progressing) && (!self.is_paused || self.delivery.failure.is_some())
    }

    /// If it is false, it names what is most in the way.
    fn rolled_out(&self, progressing: &Condition) -> Condition {
        let status = &self.status;
        let not_yet =
            |reason: &str, message: &str| Condition::new(ROLLED_OUT, false, reason, message);
        let outdated = status.replicas - status.updated_replicas;
        let growth = &self.delivery.growth;
        if self.stalls(progressing) {
            not_yet(progressing.reason(), progressing.message())
        } else if let Some(error) = self
            .error
            .as_ref()
            .filter(|error| !error.is_conflict() && !self.is_complete)
        {
            not_yet(error.reason(), error.message())
        } else if self.is_paused && (outdated > 0 || status.step.is_some()) {
            not_yet("Paused", "the rollout is paused")
        } else if let Some((reason, message)) = &self.delivery.wait {
            not_yet(reason, message)
        } else if !self.is_complete && self.blocked > 0 {
            not_yet(
                "EvictionBlocked",
                "a disruption budget holds up the next replica",
            )
        } else if !self.is_complete {
            let (available, wanted) = (self.updated_and_available.min(self.wanted), self.wanted);
            not_yet(
                "RollingOut",
                &format!("{available} of {wanted} replicas are updated and available"),
            )
        } else if let Some(error) = &growth.error {
            not_yet(error.reason(), error.message())
        } else if let Some(first) = growth.claims.first() {
            not_yet(
                "ClaimsGrowing",
                &format!("volume claims such as {first} are still growing"),
            )
        } else if outdated > 0 {
            let message = format!(
                "{outdated} of {} replicas stay outdated, by a partition, OnDelete or protection",
                status.replicas
            );
            not_yet(HELD_BACK, &message)
        } else if status.undone_revision.is_empty() {
            Condition::new(
                ROLLED_OUT,
                true,
                ROLLED_OUT,
                "all replicas are updated and available",
            )
        } else {
            let message = format!(
                "all replicas have the revision {}, in place of the spec's",
                status.update_revision
            );
            Condition::new(ROLLED_OUT, true, "Undone", message)
        }
    }

    fn progressing(&self, previous: &RolloutStatus) -> Condition {
        let counts = &self.status;
        let now = clock::now();
        let before = previous.conditions.get(PROGRESSING);
        let reason = before.map_or("", |it| it.reason());
        let is_new_revision = before.is_none()
            || counts.update_revision != previous.update_revision
            || !previous.failed_revision.is_empty();
        let new = |status: Option<bool>, reason: &str, message: &str| {
            Condition::new(PROGRESSING, status, reason, message).with_last_update_time(now)
        };
        let steady = |status: Option<bool>, reason: &str, message: &str| {
            let kept =
                before.filter(|before| before.reason() == reason && before.message() == message);
            kept.cloned()
                .unwrap_or_else(|| new(status, reason, message))
        };

        if let Some(failure) = &self.delivery.failure {
            let (failed, update) = (&counts.failed_revision, &counts.update_revision);
            let outcome = if failed == update {
                String::new()
            } else {
                format!(", and is rolled back to {update}")
            };
            return steady(
                Some(false),
                &failure.reason,
                &format!(
                    "the revision {failed} has failed{outcome}: {}",
                    failure.message
                ),
            );
        }
        if self.is_paused {
            let kept = before.filter(|_| {
                reason == PAUSED || (reason == TIMED_OUT && previous.failed_revision.is_empty())
            });
            return kept
                .cloned()
                .unwrap_or_else(|| new(None, PAUSED, "the rollout is paused"));
        }
        if self.delivery.wait.is_some() {
            return steady(Some(true), AT_A_STEP, "the rollout waits at a step");
        }
        if self.delivery.is_blameless && !self.is_complete {
            return steady(
                Some(true),
                WAITS_FOR_OTHERS,
                "the rollout waits for replicas that it may not touch",
            );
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

        let has_waited =
            [AT_A_STEP, WAITS_FOR_OTHERS].contains(&reason) || counts.step != previous.step;
        let stands_still =
            !is_new_revision && !stays_complete && !has_waited && !has_progressed(previous, counts);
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
        let Some(deadline) = self.progress_deadline else {
            return condition;
        };
        let left = deadline - now.duration_since(since);
        if left.is_positive() && condition.reason() != TIMED_OUT {
            self.pass.wake_after(left.unsigned_abs());
            return condition;
        }
        if let Some(missed) = &self.delivery.missed_deadline {
            missed.store(true, Relaxed);
            self.pass.wake_after(Duration::from_secs(1));
        }
        steady(Some(false), TIMED_OUT, NO_PROGRESS)
    }
}

fn is_failure(condition: &Condition) -> bool {
    [TIMED_OUT, CHECK_FAILED].contains(&condition.reason())
}

fn has_progressed(before: &RolloutStatus, after: &RolloutStatus) -> bool {
    // An author may count more among the `replicas`, as a StatefulSet counts failed Pods, which would look like progress in every pass.
    let outdated = |status: &RolloutStatus| {
        let others = status
            .revisions
            .iter()
            .filter(|it| it.revision != status.update_revision);
        others.map(|it| i64::from(it.replicas)).sum::<i64>()
    };
    after.updated_replicas > before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
        || outdated(after) < outdated(before)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_loss_of_an_outdated_replica_is_progress_and_not_an_authors_own_count() {
        let status = |replicas: i32, outdated: i32| {
            let revisions = json!([{ "revision": "old", "replicas": outdated }]);
            serde_json::from_value(
                json!({ "replicas": replicas, "updateRevision": "new", "revisions": revisions }),
            )
            .unwrap()
        };
        assert!(!has_progressed(&status(3, 2), &status(2, 2)));
        assert!(has_progressed(&status(2, 2), &status(1, 1)));
    }
}
