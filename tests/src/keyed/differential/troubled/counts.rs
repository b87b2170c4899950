//! What each count in a status means, as a function of the object's own spec and Pods. The built-in
//! kinds are held to it as ours are, but for the differences that `docs/rollouts.md` lists. No history
//! sets `minReadySeconds`, so ready is available.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};

use super::{
    Kind,
    snapshot::{PodState, Snapshot},
};

/// A field of the status, and the values that it may have.
pub type Count = (&'static str, RangeInclusive<usize>);

fn exactly(field: &'static str, value: usize) -> Count {
    (field, value..=value)
}

pub fn reported(side: &Snapshot, field: &str) -> usize {
    side.status()[field].as_u64().unwrap_or(0) as usize
}

pub fn ensure_true(side: &Snapshot) -> Result<()> {
    for (field, allowed) in expected(side) {
        let reported = reported(side, field);
        ensure!(
            allowed.contains(&reported),
            "{field} is {reported}, but the Pods come to {allowed:?}"
        );
    }
    Ok(())
}

pub fn expected(side: &Snapshot) -> Vec<Count> {
    match side.kind {
        Kind::Deployment => of_deployment(side),
        Kind::StatefulSet => of_stateful_set(side),
        Kind::DaemonSet => of_daemon_set(side),
    }
}

pub fn terminating(side: &Snapshot) -> usize {
    side.count(|pod| pod.is_terminating && !pod.has_failed)
}

fn of_deployment(side: &Snapshot) -> Vec<Count> {
    let active = side.count(PodState::is_active);
    let updated = side.count(|pod| pod.is_active() && side.is_updated(pod));
    // While `Recreate` waits for old Pods, ours counts the replicas that are still to come.
    let replicas = side.spec()["replicas"].as_u64().filter(|_| side.is_ours());
    let planned = active.max(replicas.unwrap_or(0) as usize);
    vec![
        exactly("replicas", active),
        exactly("updatedReplicas", updated),
        exactly("readyReplicas", side.working()),
        exactly("availableReplicas", side.working()),
        exactly("unavailableReplicas", planned - side.working()),
        exactly("terminatingReplicas", terminating(side)),
    ]
}

fn of_stateful_set(side: &Snapshot) -> Vec<Count> {
    let current_revision = side.status()["currentRevision"].as_str();
    let ready = side.count(|pod| pod.is_ready);
    let updated = side.count(|pod| !pod.is_terminating && side.is_updated(pod));
    let current =
        side.count(|pod| !pod.is_terminating && pod.revision.as_deref() == current_revision);
    vec![
        exactly("replicas", side.pods.len()),
        exactly("updatedReplicas", updated),
        exactly("currentReplicas", current),
        exactly("readyReplicas", ready),
        exactly("availableReplicas", ready),
    ]
}

fn of_daemon_set(side: &Snapshot) -> Vec<Count> {
    let desired = side.wanted_nodes.len();
    let mut nodes: Vec<_> = side.pods.iter().filter_map(|pod| pod.key).collect();
    nodes.dedup();
    let (scheduled, misscheduled): (Vec<_>, Vec<_>) = nodes
        .into_iter()
        .partition(|node| side.wanted_nodes.contains(node));

    // For the built-in, a node counts as its oldest Pod does. Creation times are whole seconds, so several may tie.
    let oldest: Vec<_> = scheduled
        .iter()
        .map(|node| oldest_on(side, *node))
        .collect();
    let nodes_where = |holds: &dyn Fn(&PodState) -> bool| {
        let surely = oldest.iter().filter(|pods| pods.iter().copied().all(holds));
        let maybe = oldest.iter().filter(|pods| pods.iter().copied().any(holds));
        surely.count()..=maybe.count()
    };
    let nodes_with_any = |holds: &dyn Fn(&PodState) -> bool| {
        let has_one = |node: &&usize| side.count(|pod| pod.key == Some(**node) && holds(pod)) > 0;
        scheduled.iter().filter(has_one).count()
    };
    let (ready, updated) = if side.is_ours() {
        let ready = nodes_with_any(&PodState::is_working);
        let updated = scheduled.len() - nodes_with_any(&|pod| !side.is_updated(pod));
        (ready..=ready, updated..=updated)
    } else {
        let ready = nodes_where(&|pod| pod.is_ready);
        (ready, nodes_where(&|pod| side.is_updated(pod)))
    };
    let unavailable = desired - ready.end()..=desired - ready.start();
    vec![
        exactly("desiredNumberScheduled", desired),
        exactly("currentNumberScheduled", scheduled.len()),
        exactly("numberMisscheduled", misscheduled.len()),
        ("updatedNumberScheduled", updated),
        ("numberReady", ready.clone()),
        ("numberAvailable", ready),
        ("numberUnavailable", unavailable),
    ]
}

fn oldest_on(side: &Snapshot, node: usize) -> Vec<&PodState> {
    let pods = side.pods.iter().filter(|pod| pod.key == Some(node));
    let earliest = pods.clone().map(|pod| &pod.created).min();
    pods.filter(|pod| Some(&pod.created) == earliest).collect()
}
