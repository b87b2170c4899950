//! The disruption controller. It keeps the status of each PodDisruptionBudget, which evictions spend.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::jiff::Timestamp;
use serde_json::{Map, Value, json};

use crate::simulation::server::{Change, Key, Object, Server};

/// An eviction that has not deleted its Pod within this time no longer counts against the budget.
const DELETION_TIMEOUT: Duration = Duration::from_secs(120);

/// The real controller watches no owners, so scaling one leaves its budget as it is until a Pod changes.
pub fn affected(change: &Change, server: &Server) -> Vec<Key> {
    let (object, kind) = (&change.after, change.after.definition());
    if kind.is("PodDisruptionBudget") {
        return vec![object.key().clone()];
    }
    if !kind.is("Pod") {
        return Vec::new();
    }
    let budgets = server.all("PodDisruptionBudget");
    let budgets = budgets.filter(|budget| Server::covers(budget, object));
    budgets.map(|it| it.key().clone()).collect()
}

/// Returns when the first of the pending evictions times out.
pub fn sync(budget: &Object, server: &mut Server) -> Option<Duration> {
    let pods: Vec<_> = server
        .all("Pod")
        .filter(|it| Server::covers(budget, it))
        .collect();
    let (mut disrupted, mut timeouts) = (Map::new(), Vec::new());
    for pod in pods.iter().filter(|pod| !pod.is_deleting()) {
        let evicted = &budget["status"]["disruptedPods"][pod.name()];
        if let Some(left) = time_left(evicted, server.store.now) {
            disrupted.insert(pod.name().into(), evicted.clone());
            timeouts.push(left);
        }
    }
    let is_healthy = |pod: &&&Object| pod.is_ready() && !disrupted.contains_key(pod.name());
    let healthy = pods.iter().filter(is_healthy).count() as i64;

    let mut new = budget.draft();
    let reason = if let Some((expected, desired)) = targets(&budget["spec"], &pods, server) {
        let allowed = if expected > 0 {
            (healthy - desired).max(0)
        } else {
            0
        };
        new.body["status"] = json!({
            "observedGeneration": budget.metadata().generation,
            "expectedPods": expected,
            "desiredHealthy": desired,
            "currentHealthy": healthy,
            "disruptionsAllowed": allowed,
        });
        if !disrupted.is_empty() {
            new.body["status"]["disruptedPods"] = disrupted.into();
        }
        if allowed > 0 {
            "SufficientPods"
        } else {
            "InsufficientPods"
        }
    } else {
        // The other counts, and the generation that they are for, stay as they were.
        for field in ["expectedPods", "desiredHealthy", "currentHealthy"] {
            new.body["status"][field] = json!(budget["status"][field].as_i64().unwrap_or(0));
        }
        new.body["status"]["disruptionsAllowed"] = json!(0);
        "SyncFailed"
    };
    new.body["status"]["conditions"] = json!([condition(budget, reason, server)]);
    server.store.replace(budget, new);
    timeouts.into_iter().min()
}

fn condition(budget: &Object, reason: &str, server: &Server) -> Value {
    let status = if reason == "SufficientPods" {
        "True"
    } else {
        "False"
    };
    let earlier = &budget["status"]["conditions"][0];
    let since = if earlier["status"] == status {
        earlier["lastTransitionTime"].clone()
    } else {
        json!(server.store.time())
    };
    json!({
        "type": "DisruptionAllowed", "status": status, "reason": reason, "message": "",
        "lastTransitionTime": since,
    })
}

fn time_left(evicted: &Value, now: Timestamp) -> Option<Duration> {
    let evicted: Timestamp = evicted.as_str()?.parse().ok()?;
    let age = Duration::try_from(now.duration_since(evicted)).ok()?;
    DELETION_TIMEOUT
        .checked_sub(age)
        .filter(|left| !left.is_zero())
}

/// How many Pods there should be, and how many of them must stay healthy. `None` if that depends on
/// an owner whose replicas cannot be read.
fn targets(spec: &Value, pods: &[&Object], server: &Server) -> Option<(i64, i64)> {
    if let Some(least) = spec["minAvailable"].as_i64() {
        return Some((pods.len() as i64, least));
    }
    let mut replicas = BTreeMap::new();
    for pod in pods.iter().filter(|pod| pod.controller().is_some()) {
        let owner = controller_of(pod, server)?;
        let deployment = controller_of(owner, server).filter(|it| it.definition().is("Deployment"));
        let owner = deployment.unwrap_or(owner);
        let wanted = owner
            .json()
            .pointer(&owner.definition().scale.as_ref()?.wanted)?;
        replicas.insert(owner.uid(), wanted.as_i64()?);
    }
    let expected: i64 = replicas.values().sum();
    let scaled = |amount: &Value| {
        let percent = || amount.as_str()?.strip_suffix('%')?.parse::<i64>().ok();
        amount
            .as_i64()
            .or_else(|| Some((expected * percent()? + 99) / 100))
    };
    match scaled(&spec["maxUnavailable"]) {
        Some(most) => Some((expected, (expected - most).max(0))),
        None => scaled(&spec["minAvailable"]).map_or(Some((0, 0)), |it| Some((expected, it))),
    }
}

fn controller_of<'a>(object: &Object, server: &'a Server) -> Option<&'a Object> {
    let reference = object.controller()?;
    let kind = server.kinds.of(&reference.api_version, &reference.kind)?;
    // The real controller asks for the owner's scale in the Pod's namespace, whatever its kind.
    if !kind.namespaced {
        return None;
    }
    let owner = server
        .store
        .get(&Key::new(kind, object.namespace(), &reference.name));
    owner.filter(|owner| owner.uid() == reference.uid)
}
