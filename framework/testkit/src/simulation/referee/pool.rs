//! The third limit and the shares of a pool.

use super::{
    baseline::Baseline,
    holders::Holders,
    period::Period,
    spec::Spec,
    updates::{begins_an_update, is_being_updated},
};
use crate::simulation::{server::Object, write::Write};

/// Once the controller has settled, every place that the holders were to keep has its child.
/// Returns how many places that is.
pub fn judge_places(holders: &Holders<'_>) -> Result<usize, String> {
    let children = holders.period.active_children();
    let count = children.filter(|pod| holders.include(pod)).count();
    let fewest = fewest_places(holders);
    if count < fewest {
        return Err(format!(
            "{count} Pods are left of {}, and the third limit and the shares keep {fewest}",
            holders.name
        ));
    }
    Ok(fewest)
}

/// Each removal takes a place, so a child that is removed and then made again is caught here.
pub fn judge_removal(holders: &Holders<'_>, write: &Write) -> Result<(), String> {
    let period = holders.period;
    if !holders.are_outdated || !shares_only_fall(period) {
        return Ok(());
    }
    let removals = period.removals();
    let removed = removals.filter(|(pod, _)| holders.include(pod)).count();
    let places = |revision: &&str| most_places(period, holders.baseline, revision);
    let places: usize = holders.revisions.iter().map(places).sum();
    let allowed = places.saturating_sub(fewest_places(holders));
    if removed > allowed {
        return Err(format!(
            "{write} brings the outdated Pods that were removed to {removed}, and the third limit \
             allows {allowed}"
        ));
    }
    Ok(())
}

/// `pod` is of a revision that the owner has left behind.
pub fn judge_return(
    period: &Period<'_>,
    baseline: &Baseline,
    write: &Write,
    pod: &Object,
) -> Result<(), String> {
    if !shares_only_fall(period) {
        return Ok(());
    }
    let revision = period.check.revision_of(pod);
    let is_alike = |other: &Object| period.check.revision_of(other) == revision;
    let decided = period.world.first_sent(write);
    let removals = period.removals();
    let given_up = removals.filter(|(pod, removal)| {
        // A Pod whose update has failed is replaced in the revision that it was to get.
        let may_fall_back = is_being_updated(pod) && !begins_an_update(removal);
        is_alike(pod) && removal.sent_at() < decided && !may_fall_back
    });
    let most = most_places(period, baseline, revision).saturating_sub(given_up.count());
    let children = period.active_children();
    let count = children
        .filter(|pod| is_alike(pod) && period.was_child_throughout(pod))
        .count();
    if count > most {
        return Err(format!(
            "{write} wins back a place: the outdated revision {revision} has {count} Pods, and its \
             share was down to {most}"
        ));
    }
    Ok(())
}

/// Scaling and a partition can each give an outdated revision more places.
fn shares_only_fall(period: &Period<'_>) -> bool {
    period.least(|spec| spec.replicas) == period.most(|spec| spec.replicas)
        && !period.most(|spec| spec.has_partition)
}

fn children_at(baseline: &Baseline, period: &Period<'_>, revision: &str) -> usize {
    let children = baseline.children.iter();
    children
        .filter(|pod| period.check.revision_of(pod) == revision)
        .count()
}

fn most_places(period: &Period<'_>, baseline: &Baseline, revision: &str) -> usize {
    let share = if revision == baseline.wanted {
        period.most(|spec| spec.replicas)
    } else {
        baseline.share(revision).unwrap_or(0)
    };
    share.max(children_at(baseline, period, revision))
}

/// The controller may have skipped any version of the spec but the first and the last, so this is
/// the least that any way through them leaves.
fn fewest_places(holders: &Holders<'_>) -> usize {
    let places = |revision: &&str| {
        let children = children_at(holders.baseline, holders.period, revision);
        children.min(holders.baseline.share(revision).unwrap_or(children))
    };
    let at_first: usize = holders.revisions.iter().map(places).sum();
    let specs = &holders.period.specs;
    let mut fewest = Vec::new();
    for spec in specs {
        let earlier = specs.iter().zip(&fewest);
        let scaled = earlier.map(|(from, places)| after_scaling(holders, *places, from, spec));
        let reserved = spec.reserved().saturating_sub(holders.rivals);
        fewest.push(scaled.min().unwrap_or(at_first).min(reserved));
    }
    fewest.pop().unwrap_or(0)
}

/// The fewest places that proportional scaling can make of `places`.
fn after_scaling(holders: &Holders<'_>, places: usize, from: &Spec, to: &Spec) -> usize {
    if from.replicas == to.replicas {
        return places;
    }
    let baseline = holders.baseline;
    let period = holders.period;
    let totals = holders
        .revisions
        .iter()
        .filter_map(|revision| baseline.share_total(revision));
    let surge = period.most(|spec| spec.max_surge);
    let total = totals.fold(from.replicas + surge, usize::max).max(1);
    // Each revision's share may have been rounded up by half a place, and may now be rounded down.
    let has_children = |revision: &&&str| children_at(baseline, period, revision) > 0;
    let rounded = holders.revisions.iter().filter(has_children).count();
    let half_places = (2 * places).saturating_sub(rounded);
    let proportional = half_places * to.ceiling() / (2 * total);
    let proportional = proportional.saturating_sub(holders.rivals + rounded.saturating_sub(1));
    if to.replicas < from.replicas {
        proportional
    } else if holders.are_outdated {
        proportional.max(places)
    } else {
        places
    }
}
