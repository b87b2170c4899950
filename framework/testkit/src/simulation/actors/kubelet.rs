//! Every node's kubelet. It writes the status that a Pod's [`PodBehavior`] asks for, and finishes
//! deletions.

use std::{net::Ipv4Addr, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use crate::{
    PodBehavior,
    error::{Context, Result},
    simulation::server::{Change, DeleteOptions, Key, Object, Server, set_condition},
};

/// The annotation that makes a Pod fail its readiness probe until the time that it holds.
pub const UNREADY_UNTIL: &str = "workload-sdk-testkit/unready-until";

pub fn affected(change: &Change, server: &Server) -> Vec<Key> {
    let object = &change.after;
    if object.definition().is("Node") {
        let pods = server.all("Pod");
        let hosted = pods.filter(|pod| pod["spec"]["nodeName"] == object.name());
        hosted.map(|pod| pod.key().clone()).collect()
    } else if object.definition().is("Pod") && needs_attention(object, server) {
        vec![object.key().clone()]
    } else {
        Vec::new()
    }
}

fn needs_attention(pod: &Object, server: &Server) -> bool {
    !matches!(work(pod, server), Ok(None)) || next_change(pod, server.store.now).is_some()
}

/// Returns when to look at the Pod again.
pub fn sync(pod: &Object, server: &mut Server) -> Result<Option<Duration>> {
    match work(pod, server)? {
        Some(Work::FinishDeletion) => drop(server.delete(pod, &DeleteOptions::at_once())),
        Some(Work::Report { phase, ready }) => report(pod, phase, ready, server),
        Some(Work::NoteGeneration) => note_generation(pod, server),
        None => {}
    }
    Ok(next_change(pod, server.store.now))
}

/// When a failing probe passes again, or the Pod's time to run is over.
fn next_change(pod: &Object, now: Timestamp) -> Option<Duration> {
    let ends_in = time_left(pod, now)
        .ok()
        .flatten()
        .filter(|_| pod.is_active() && pod["status"]["phase"] == "Running");
    probe_fails_for(pod, now).into_iter().chain(ends_in).min()
}

fn asked_behavior(pod: &Object) -> Result<PodBehavior, String> {
    let annotations = pod.metadata().annotations.as_ref();
    let annotation = annotations.and_then(|it| it.get(PodBehavior::KEY));
    let asked = annotation
        .map(String::as_str)
        .or(pod.label(PodBehavior::KEY));
    Ok(asked
        .map(PodBehavior::parse)
        .transpose()?
        .unwrap_or_default())
}

fn time_left(pod: &Object, now: Timestamp) -> Result<Option<Duration>, String> {
    let started = pod["status"]["startTime"]
        .as_str()
        .and_then(|time| time.parse().ok());
    asked_behavior(pod)?.time_left(
        pod.metadata().annotations.as_ref(),
        started.unwrap_or(now),
        now,
    )
}

fn probe_fails_for(pod: &Object, now: Timestamp) -> Option<Duration> {
    let until = pod.metadata().annotations.as_ref()?.get(UNREADY_UNTIL)?;
    let left = until.parse::<Timestamp>().ok()?.duration_since(now);
    Duration::try_from(left).ok().filter(|left| !left.is_zero())
}

enum Work {
    FinishDeletion,
    /// As a real kubelet does, this comes while the containers still are as they were.
    NoteGeneration,
    /// `ready` is said of the containers.
    Report {
        phase: &'static str,
        ready: bool,
    },
}

fn work(pod: &Object, server: &Server) -> Result<Option<Work>> {
    // A restore can fall between the two steps of a deletion. In a real cluster, the kubelet or the
    // Pod garbage collector then takes the second.
    let metadata = pod.metadata();
    if !pod.is_gone()
        && metadata.deletion_grace_period_seconds == Some(0)
        && metadata.finalizers.is_none()
    {
        return Ok(Some(Work::FinishDeletion));
    }
    // Whoever has put a finalizer on a Pod that runs to completion is waiting for its last phase. If it has no node, a
    // cluster's Pod garbage collector gives it that.
    let is_being_killed = pod.is_deleting()
        && !pod.is_gone()
        && !pod.is_finished()
        && pod["spec"]["restartPolicy"] != "Always"
        && metadata.finalizers.is_some();
    let node = pod["spec"]["nodeName"].as_str();
    if pod.is_gone()
        || (!is_being_killed && node.and_then(|it| server.find("Node", "", it)).is_none())
    {
        return Ok(None);
    }
    let behavior = match time_left(pod, server.store.now).cannot(format_args!("run {pod}"))? {
        Some(_) => PodBehavior::Ready,
        None => asked_behavior(pod).cannot(format_args!("run {pod}"))?,
    };
    let (phase, ready) = match behavior {
        PodBehavior::Manual => return Ok(None),
        _ if is_being_killed => ("Failed", false),
        PodBehavior::Ready => ("Running", probe_fails_for(pod, server.store.now).is_none()),
        PodBehavior::Unready => ("Running", false),
        PodBehavior::Pending => ("Pending", false),
        PodBehavior::Failed => ("Failed", false),
        PodBehavior::Succeeded => ("Succeeded", false),
    };
    if pod.is_deleting() && !is_being_killed {
        // With no grace period left, only finalizers hold the Pod.
        let waiting = pod.metadata().deletion_grace_period_seconds != Some(0);
        return Ok(waiting.then_some(Work::FinishDeletion));
    }
    if pod.is_finished() {
        return Ok(None);
    }
    if pod["status"]["observedGeneration"]
        .as_i64()
        .is_some_and(|seen| Some(seen) < metadata.generation)
        && !pod.is_deleting()
    {
        return Ok(Some(Work::NoteGeneration));
    }
    let reported = pod["status"]["phase"] == phase
        && pod.is_ready() == (ready && gates_are_open(pod))
        && container_statuses(pod, phase, ready)
            .is_none_or(|statuses| pod["status"]["containerStatuses"] == statuses);
    Ok((!reported).then_some(Work::Report { phase, ready }))
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn gates_are_open(pod: &Object) -> bool {
    items(&pod["spec"]["readinessGates"]).all(|gate| {
        items(&pod["status"]["conditions"]).any(|condition| {
            condition["type"] == gate["conditionType"] && condition["status"] == "True"
        })
    })
}

/// A container restarts when its image changes. To keep a run quick, only a Pod with a readiness gate shows its containers.
fn container_statuses(pod: &Object, phase: &str, ready: bool) -> Option<Value> {
    pod["spec"].get("readinessGates")?;
    let status = |(position, container): (usize, &Value)| {
        let earlier = &pod["status"]["containerStatuses"][position];
        let restarts = earlier["restartCount"].as_u64().map_or(0, |count| {
            count + u64::from(earlier["image"] != container["image"])
        });
        json!({
            "name": container["name"], "image": container["image"], "imageID": "", "ready": ready,
            "restartCount": restarts, "containerID": format!("simulated://{restarts}"),
            "state": { if phase == "Running" { "running" } else { "waiting" }: {} },
        })
    };
    Some(
        items(&pod["spec"]["containers"])
            .enumerate()
            .map(status)
            .collect(),
    )
}

fn note_generation(pod: &Object, server: &mut Server) {
    let mut new = pod.draft();
    new.body["status"]["observedGeneration"] = json!(pod.metadata().generation);
    if pod
        .metadata()
        .annotations
        .as_ref()
        .is_some_and(|all| all.contains_key(PodBehavior::NO_ROOM_KEY))
    {
        set_condition(
            &mut new.body,
            "PodResizePending",
            true,
            Some("Deferred"),
            &server.store.time(),
        );
    }
    server.store.replace(pod, new);
}

fn report(pod: &Object, phase: &str, ready: bool, server: &mut Server) {
    let (now, mut new) = (server.store.time(), pod.draft());
    let mut status = json!({ "phase": phase, "observedGeneration": pod.metadata().generation });
    if let Some(statuses) = container_statuses(pod, phase, ready) {
        status["containerStatuses"] = statuses;
        set_condition(&mut new.body, "ContainersReady", ready, None, &now);
    }
    if pod["status"]["startTime"].is_null() {
        status["startTime"] = json!(now);
    }
    if pod["status"]["podIP"].is_null() && phase != "Pending" {
        // The version at which the Pod starts is unique, so it serves as an address in 10.0.0.0/8.
        let host = (server.store.version() % (1 << 24)) as u32;
        status["podIP"] = json!(Ipv4Addr::from_bits(10 << 24 | host));
    }
    json_patch::merge(&mut new.body, &json!({ "status": status }));
    set_condition(
        &mut new.body,
        "Ready",
        ready && gates_are_open(pod),
        None,
        &now,
    );
    server.store.replace(pod, new);
}
