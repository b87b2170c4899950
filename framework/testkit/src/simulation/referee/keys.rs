//! The third limit and the shares of keys.

use std::collections::BTreeSet;

use k8s_openapi::jiff::SignedDuration;

use super::{
    baseline::Baseline, check::Shape, holders::Holders, period::Period, spec::Spec, updates::works,
};
use crate::simulation::{server::Object, write::Write};

/// With generated names, a child that has been unready for five minutes goes regardless of the
/// third limit. A slow reconcile may see it so for a little longer than the watch does.
const LONG_UNREADY: SignedDuration = SignedDuration::from_mins(4);

/// The holders lose a key if the controller removes its child, or leaves it with a child of another
/// revision only. Returns how many keys they were to keep.
pub fn judge_places(holders: &Holders<'_>, moment: Moment) -> Result<usize, String> {
    let period = holders.period;
    let key_of = |pod: &Object| period.check.key_of(pod);
    let excused = excused_keys(holders);
    let held = holders
        .baseline
        .children
        .iter()
        .filter(|pod| holders.include(pod));
    let held = held.filter_map(|pod| {
        let key = key_of(pod)?;
        let revision = period.check.revision_of(pod);
        let is_left = holders.baseline.leaves_key_to(&key, revision) != Some(false);
        (is_left && period.keys.throughout.contains(&key) && !excused.contains(&key)).then_some(key)
    });
    let held = BTreeSet::from_iter(held);

    let (mut lost, mut kept) = (BTreeSet::new(), BTreeSet::new());
    if moment == Moment::Settled {
        let (own, others): (Vec<_>, Vec<_>) = period
            .active_children()
            .partition(|pod| holders.include(pod));
        kept.extend(own.into_iter().filter_map(key_of));
        lost.extend(
            others
                .into_iter()
                .filter_map(key_of)
                .filter(|key| !kept.contains(key)),
        );
    }
    if holders.are_outdated {
        let removals = period.removals().filter(|(pod, _)| holders.include(pod));
        let removals = removals.filter(|(pod, write)| !was_duplicate(period, pod, write));
        lost.extend(removals.filter_map(|(pod, _)| key_of(pod)));
    }
    lost.retain(|key| held.contains(key));

    let on_trial = period.most(|spec: &Spec| spec.replicas - spec.reserved());
    // A key that was waiting for its child to come back is not on trial either.
    let is_vacant = |key: &str| {
        let is_left_to = |id: &&str| holders.baseline.leaves_key_to(key, id) == Some(true);
        !held.contains(key) && holders.revisions.iter().any(is_left_to)
    };
    let keys = period.keys.throughout.difference(&excused);
    // Nor is an ordered key that has been waiting for its first child throughout.
    let lives = period.lives();
    let is_unstarted = |key: &String| {
        is_ordered(period)
            && lives
                .iter()
                .all(|life| key_of(&life[0]).as_ref() != Some(key))
    };
    let keys: Vec<_> = keys
        .filter(|key| !is_vacant(key) && !is_unstarted(key))
        .collect();
    // A rollback in between gives them keys that were on trial, and a later rollout may take others.
    let latest = Baseline::take(period);
    let awaits_them = |key: &str| {
        let is_left_to = |id: &&str| {
            latest
                .as_ref()
                .and_then(|latest| latest.leaves_key_to(key, id))
                == Some(true)
        };
        holders.revisions.iter().any(is_left_to)
            && period
                .active_children()
                .all(|pod| key_of(pod).as_deref() != Some(key))
    };
    let is_regained =
        |key: &&&String| !held.contains(**key) && (kept.contains(**key) || awaits_them(key));
    let regained = keys.iter().filter(is_regained).count();
    // A key whose own successor has been ready is rightly lost, however many others are on trial.
    let has_ready_successor = |key: &&String| {
        let mut versions = lives.iter().copied().flatten();
        versions.any(|pod| !holders.include(pod) && works(pod) && key_of(pod).as_ref() == Some(key))
    };
    let unchallenged = held.len() - held.iter().filter(has_ready_successor).count();
    let fewest = match period.least(Spec::reserved) {
        0 => 0,
        _ => keys
            .len()
            .saturating_sub(on_trial + holders.rivals + regained)
            .min(unchallenged),
    };
    if held.len() - lost.len() < fewest {
        return Err(format!(
            "of the keys {held:?} of {}, {lost:?} are lost, and the third limit and the shares \
             keep {fewest}",
            holders.name
        ));
    }
    Ok(fewest)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Moment {
    /// A key may still be waiting for its old child to come back beside a new one.
    Removal,
    Settled,
}

/// `pod` is of a revision that the owner has left behind.
pub fn judge_return(
    period: &Period<'_>,
    baseline: &Baseline,
    write: &Write,
    pod: &Object,
) -> Result<(), String> {
    let key = period.check.key_of(pod);
    let Some(key) = key.filter(|key| period.keys.throughout.contains(key)) else {
        return Ok(());
    };
    if period.most(|spec| spec.has_partition) {
        return Ok(());
    }
    let revision = period.check.revision_of(pod);
    let had_it = revision == baseline.wanted
        || baseline.in_force.as_deref() == Some(revision)
        || baseline.leaves_key_to(&key, revision) == Some(true)
        || baseline
            .children
            .iter()
            .any(|other| is_twin(period, pod, other));
    let gave_it_up = period.removals().any(|(other, removal)| {
        is_twin(period, pod, other)
            && removal.sent_at() < write.sent_at()
            && !was_duplicate(period, other, removal)
            && !was_unseen_at_a_new_revision(period, removal)
    });
    if !had_it || gave_it_up {
        return Err(format!(
            "{write} wins back the key {key} for the outdated revision {revision}"
        ));
    }
    Ok(())
}

/// Whether another revision came into force before the watch had shown the effect of `removal`. Its rollout then
/// begins with that child still there.
fn was_unseen_at_a_new_revision(period: &Period<'_>, removal: &Write) -> bool {
    let shown = removal.after().and_then(|pod| period.world.shown_at(pod));
    let unseen = removal.sent_at()..=shown.unwrap_or(period.world.now());
    period.writes().iter().any(|write| {
        write.resource() == "controllerrevisions"
            && write.body()["revision"].is_number()
            && unseen.contains(&write.sent_at())
    })
}

/// Whether the two have the same key and revision.
fn is_twin(period: &Period<'_>, pod: &Object, other: &Object) -> bool {
    let check = period.check;
    check.revision_of(pod) == check.revision_of(other) && check.key_of(pod) == check.key_of(other)
}

/// Whether the key had another child that may have been worth more, when `removal` was sent.
fn was_duplicate(period: &Period<'_>, pod: &Object, removal: &Write) -> bool {
    period.lives().into_iter().any(|life| {
        let other = &life[0];
        let is_over = |version: &Object| {
            let shown = period.world.shown_at(version);
            !version.is_active() && shown.is_some_and(|at| at < period.world.first_sent(removal))
        };
        other.uid() != pod.uid()
            && is_twin(period, pod, other)
            && other.stored_at() <= removal.sent_at()
            && !life.iter().any(is_over)
    })
}

/// The keys that the exceptions to the third limit may have applied to.
fn excused_keys(holders: &Holders<'_>) -> BTreeSet<String> {
    let period = holders.period;
    let lives = period.lives();
    let revision_of = |life: &'_ [Object]| period.check.revision_of(&life[0]).to_owned();
    let is_known_to_work = |revision: &str| {
        let works = |life: &&[Object]| {
            revision_of(life) == revision && life.iter().all(works) && period.is_latest(life)
        };
        holders.baseline.has_completed(revision) || lives.iter().any(works)
    };
    let has_generated_names = matches!(period.check.shape, Shape::Keyed { .. });
    // Keys that wait behind such a child have not been tried with a new template, and are not on trial.
    let is_ordered_release = !holders.are_outdated && is_ordered(period);
    let spares_no_long_unready = has_generated_names || is_ordered_release;
    let is_excused = |life: &&&[Object]| {
        holders.include(&life[0])
            && (!is_known_to_work(&revision_of(life))
                || (spares_no_long_unready && seemed_long_unready(period, life)))
    };
    let excused = lives.iter().filter(is_excused);
    excused
        .filter_map(|life| period.check.key_of(&life[0]))
        .collect()
}

fn is_ordered(period: &Period<'_>) -> bool {
    matches!(period.check.shape, Shape::Ordinals)
        && period.owner["spec"]["podManagementPolicy"] != "Parallel"
}

fn seemed_long_unready(period: &Period<'_>, life: &[Object]) -> bool {
    let world = period.world;
    let mut since = None;
    for pod in world.history(&life[0]) {
        if pod.is_active() && !works(pod) {
            since.get_or_insert(pod.stored_at());
        } else if let Some(since) = since.take() {
            let until = world.shown_at(pod).unwrap_or(world.now());
            if until >= world.settled_at() && until.duration_since(since) >= LONG_UNREADY {
                return true;
            }
        }
    }
    since.is_some_and(|since| world.now().duration_since(since) >= LONG_UNREADY)
}
