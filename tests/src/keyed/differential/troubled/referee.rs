//! Compares the two sides once both are at rest.

use anyhow::{Result, ensure};

use super::{Kind, counts, snapshot::Snapshot};
use crate::keyed::workload::condition;

pub struct Referee {
    /// Whether both sides have had the same Pods and template since they last completed a rollout.
    /// `currentRevision` and the `Progressing` condition remember that far back.
    have_same_past: bool,
}

impl Referee {
    pub fn new() -> Self {
        Self {
            have_same_past: true,
        }
    }

    pub fn ensure_not_behind(ours: &Snapshot, built_in: &Snapshot) -> Result<()> {
        ensure!(
            ours.working() >= built_in.working(),
            "we have {} working Pods, and the built-in has {}",
            ours.working(),
            built_in.working()
        );
        Ok(())
    }

    /// If both sides have the same Pods, their counts and conditions must be equal.
    pub fn ensure_same_status(&self, ours: &Snapshot, built_in: &Snapshot) -> Result<()> {
        if ours.words() != built_in.words() {
            return Ok(());
        }
        let have_same_template = have_same_template(ours, built_in);
        let have_same_past = self.have_same_past && can_remember_alike(ours, built_in);
        for (field, _) in counts::expected(ours) {
            let is_comparable = match field {
                "updatedReplicas" => have_same_template,
                "updatedNumberScheduled" => have_same_template && !has_node_with_two_pods(ours),
                "numberReady" | "numberAvailable" | "numberUnavailable" => {
                    !has_node_with_two_pods(ours)
                }
                "unavailableReplicas" => !is_waiting_to_recreate(ours),
                "currentReplicas" => have_same_past,
                _ => true,
            };
            let [our_count, their_count] =
                [ours, built_in].map(|side| counts::reported(side, field));
            ensure!(
                our_count == their_count || !is_comparable,
                "with the same Pods, our {field} is {our_count} and the built-in's is {their_count}"
            );
        }

        if ours.kind == Kind::Deployment {
            let types = [
                ("Available", true),
                ("ReplicaFailure", have_same_template),
                ("Progressing", have_same_past),
            ];
            for (type_, is_comparable) in types {
                let [our_state, their_state] = [ours, built_in].map(|side| state(side, type_));
                ensure!(
                    our_state == their_state || !is_comparable,
                    "with the same Pods, our {type_} is {our_state:?} and the built-in's is {their_state:?}"
                );
            }
        }
        Ok(())
    }

    pub fn remember(&mut self, ours: &Snapshot, built_in: &Snapshot) {
        let are_alike = ours.words() == built_in.words() && can_remember_alike(ours, built_in);
        let is_complete = ours.is_complete() && ours.spec()["paused"] != true;
        self.have_same_past = are_alike && (self.have_same_past || is_complete);
    }
}

/// The built-in then goes by the older Pod alone.
fn has_node_with_two_pods(side: &Snapshot) -> bool {
    (side.wanted_nodes.iter()).any(|node| side.words_at(*node).len() > 1)
}

/// The built-in then reports no replica as unavailable.
fn is_waiting_to_recreate(side: &Snapshot) -> bool {
    side.spec()["strategy"]["type"] == "Recreate" && counts::terminating(side) > 0
}

/// They differ after an edit that the built-in has refused.
fn have_same_template(ours: &Snapshot, built_in: &Snapshot) -> bool {
    let image = "/template/spec/containers/0/image";
    ours.spec().pointer(image) == built_in.spec().pointer(image)
}

/// A built-in StatefulSet never advances `currentRevision` under `OnDelete`, and calls its first
/// revision current even if no Pod of it has ever worked.
fn can_remember_alike(ours: &Snapshot, built_in: &Snapshot) -> bool {
    let differ_by_design = ours.kind == Kind::StatefulSet
        && (ours.spec()["updateStrategy"]["type"] == "OnDelete"
            || ours.status()["currentRevision"].is_null());
    have_same_template(ours, built_in) && !differ_by_design && !may_have_missed_a_rollout(built_in)
}

/// Under `Recreate`, a built-in Deployment now and then keeps the condition of its last complete rollout,
/// although no Pod of the new one has ever worked.
fn may_have_missed_a_rollout(built_in: &Snapshot) -> bool {
    built_in.spec()["strategy"]["type"] == "Recreate"
        && built_in.spec()["replicas"] != 0
        && built_in.working() == 0
        && state(built_in, "Progressing") == Some(("True", "NewReplicaSetAvailable"))
}

/// A condition's status and reason. Timing decides among the three reasons of a rollout under way.
fn state<'a>(side: &'a Snapshot, type_: &str) -> Option<(&'a str, &'a str)> {
    let condition = condition(side.status(), type_);
    let reason = match condition["reason"].as_str()? {
        "NewReplicaSetCreated" | "FoundNewReplicaSet" => "ReplicaSetUpdated",
        reason => reason,
    };
    Some((condition["status"].as_str()?, reason))
}
