//! The first two limits: how many children may exist, and how many must stay available.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    check::Shape,
    period::{Period, victim},
    spec::Spec,
    updates::{updates_begun, works},
};
use crate::simulation::{server::Object, write::Write};

pub fn judge_create(period: &Period<'_>, write: &Write, pod: &Object) -> Result<(), String> {
    if let Some(key) = period.check.key_of(pod) {
        return judge_keyed_create(period, write, &key);
    }
    let children = period.active_children();
    let count = children
        .filter(|pod| period.was_child_throughout(pod))
        .count();
    let most = period.most(Spec::ceiling);
    if period.is_pool() && count > most {
        return Err(format!(
            "{write} makes {count} Pods, and maxSurge allows {most}"
        ));
    }
    Ok(())
}

fn judge_keyed_create(period: &Period<'_>, write: &Write, key: &str) -> Result<(), String> {
    if matches!(period.check.shape, Shape::Ordinals) && !period.keys.at_times.contains(key) {
        return Err(format!("{write} is for an ordinal that is not wanted"));
    }
    let surge = period.most(|spec| spec.max_surge);
    // Without a surge, a terminating Pod holds its key too.
    let holds_its_key = |pod: &&Object| {
        let counts = pod.is_active() || (surge == 0 && !pod.is_finished());
        counts && period.was_child_throughout(pod)
    };
    let mut counts = BTreeMap::<_, usize>::new();
    let holders = period.children().filter(holds_its_key);
    for key in holders.filter_map(|pod| period.check.key_of(pod)) {
        *counts.entry(key).or_default() += 1;
    }
    let surging = counts.values().filter(|count| **count > 1).count();
    match counts.get(key) {
        None | Some(1) => Ok(()),
        Some(2) if surging <= surge => Ok(()),
        Some(_) => Err(format!(
            "{write} leaves the keys with {counts:?} Pods, and maxSurge is {surge}"
        )),
    }
}

pub fn judge_removal(period: &Period<'_>, write: &Write, pod: &Object) -> Result<(), String> {
    if !was_available(period, pod, write) {
        return Ok(());
    }
    let ready = apparently_ready(period, write);
    let mut left = ready.len();
    if !period.is_pool() {
        let keys = ready.into_iter().filter_map(|pod| period.check.key_of(pod));
        let served = BTreeSet::from_iter(keys);
        let is_missed = |key| period.keys.throughout.contains(&key) && !served.contains(&key);
        if !period.check.key_of(pod).is_some_and(is_missed) {
            return Ok(());
        }
        left = served.len();
    }
    let fewest = period.least(Spec::floor);
    if left < fewest {
        return Err(format!(
            "{write} leaves {left} ready, and maxUnavailable asks for {fewest}"
        ));
    }
    Ok(())
}

/// Whether `pod` had been ready for the longest `minReadySeconds` that may have applied, when the
/// controller decided on `write`.
fn was_available(period: &Period<'_>, pod: &Object, write: &Write) -> bool {
    let decided = period.world.first_sent(write);
    let seconds = period.most(|spec| spec.min_ready_seconds);
    let became_ready = period.world.history(pod).iter().find(|pod| works(pod));
    let has_lasted = |pod: &Object| decided.duration_since(pod.stored_at()).as_secs() >= seconds;
    works(pod) && became_ready.is_some_and(has_lasted)
}

/// The ready children, and those that a step took out after the controller had first decided on
/// `write` or that the watch had not shown by then.
fn apparently_ready<'a>(period: &Period<'a>, write: &Write) -> Vec<&'a Object> {
    let world = period.world;
    let decided = world.first_sent(write);
    // An earlier removal has long been shown, unless a storage restore has undone it.
    let removed = period.writes().iter().chain([write]).filter_map(victim);
    let removed = Vec::from_iter(
        removed
            .filter(|pod| works(pod))
            .map(|pod| (pod.uid(), updates_begun(pod))),
    );
    let as_last_ready = |history: &'a [Object]| {
        let is_ready = |pod: &Object| works(pod) && period.is_child(pod);
        let at = history.iter().rposition(is_ready)?;
        let is_unseen = |next: &Object| world.shown_at(next).is_none_or(|at| at >= decided);
        let seems_ready = history.get(at + 1).is_none_or(is_unseen);
        (seems_ready && !removed.contains(&(history[at].uid(), updates_begun(&history[at]))))
            .then_some(&history[at])
    };
    let histories = world.histories("Pod").into_iter();
    histories.filter_map(as_last_ready).collect()
}
