//! The order in which the planner considers its steps.

use super::{
    creation::create_missing,
    goal::{Goal, WANTED},
    keyed::{create_for_keys, remove_from_keys},
    needs::needs,
    progress::Progress,
    removal::{cancel_unwanted, continue_draining, remove_excess},
    snapshot::{Presence, Snapshot},
    step::Step,
    survey::Survey,
};
use crate::View;

/// The next step. Draining victims come first, because one that refuses to go counts again and so
/// changes how many children there are too many or too few.
pub(crate) fn plan<V: View>(goal: &Goal, seen: &Snapshot<V>, progress: &Progress<V>) -> Step<V> {
    let Progress { removal, creation } = progress;
    if let Some(step) = continue_draining(seen, removal) {
        return step;
    }
    let (shares, remove, create) = match Survey::of(goal, seen, removal) {
        Some(survey) => {
            let remove = remove_from_keys(&survey, seen, removal);
            // Which keys give way is not known until they have been ranked.
            let is_ranking = matches!(remove, Some(Step::Rank(_)));
            let shares = (!is_ranking).then(|| survey.shares_before(remove.as_ref()));
            (shares, remove, create_for_keys(&survey, seen, creation))
        }
        None => {
            let needs = needs(goal, seen, removal);
            let remove = remove_excess(&needs, seen, removal);
            let create = create_missing(goal, &needs, seen, creation);
            (needs.shares, remove, create)
        }
    };
    if let Some(shares) = shares.filter(|_| !removal.storing_failed)
        && (shares != seen.shares.shares || seen.shares.made_for != WANTED)
    {
        return Step::Record(shares);
    }
    let cancel = || cancel_unwanted(seen, removal).filter(|_| goal.rollout.is_some());
    match remove.or_else(cancel) {
        // Children that are missing must not wait for the removals that are left over.
        Some(Step::Requeue) => create.unwrap_or(Step::Requeue),
        Some(step) => step,
        None => create.unwrap_or(Step::Done),
    }
}

/// Whether no child is missing, and none that can be removed is left to remove.
pub(crate) fn is_reached<V>(goal: &Goal, seen: &Snapshot<V>, progress: &Progress<V>) -> bool {
    if progress.draining_count(seen) > 0 {
        return false;
    }
    if let Some(survey) = Survey::of(goal, seen, &progress.removal) {
        return survey.is_reached;
    }
    let has_removable = |revision| {
        let refused = progress.removal.refused(seen);
        let refused = refused.filter(|member| member.traits.revision == revision);
        let candidates =
            seen.count(|it| it.presence == Presence::Candidate && it.traits.revision == revision);
        candidates > refused.count()
    };
    let in_excess = needs(goal, seen, &progress.removal).in_excess;
    seen.active() >= goal.replicas && !in_excess.into_iter().any(has_removable)
}

/// How many children there are meant to be for now: the replicas, and a pool's surge while it is in use.
pub(crate) fn planned_total<V>(goal: &Goal, seen: &Snapshot<V>, progress: &Progress<V>) -> usize {
    if goal.keyed.is_some() {
        return goal.replicas;
    }
    let shares = needs(goal, seen, &progress.removal)
        .shares
        .unwrap_or_default();
    let counts = shares.shares.values().map(|share| share.count as usize);
    counts.sum::<usize>().max(goal.replicas)
}

/// How many surplus children stay because none of them can be removed.
pub(crate) fn shortfall<V>(goal: &Goal, seen: &Snapshot<V>, progress: &Progress<V>) -> usize {
    if let Some(survey) = Survey::of(goal, seen, &progress.removal) {
        return survey.shortfall;
    }
    let surplus = seen.active().saturating_sub(goal.replicas);
    let candidates = seen.count(|it| it.presence == Presence::Candidate);
    surplus.saturating_sub(candidates - progress.removal.refused(seen).count())
}
