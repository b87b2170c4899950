//! The order in which the planner considers its steps.

use super::{
    creation::create_missing,
    goal::{Allowed, Goal, Shape, WANTED},
    keys::Survey,
    needs::Needs,
    pool::Pool,
    progress::Progress,
    removal::{cancel_unwanted, continue_draining, remove_victims, unfinishable_updates},
    snapshot::Snapshot,
    step::{Standing, Step},
};
use crate::View;

/// The next step. Draining victims come first, because one that refuses to go counts again and so
/// changes how many replicas there are too many or too few.
pub(crate) fn plan<V: View>(goal: &Goal, seen: &Snapshot<V>, progress: &Progress<V>) -> Step<V> {
    let Progress { removal, creation } = progress;
    if goal.allowed == Allowed::Nothing {
        return Step::Done(standing(goal, seen, progress));
    }
    if let Some(step) = continue_draining(seen, removal) {
        return step;
    }
    let needs = needs(goal, seen, progress);
    let mut victims = needs.victims();
    victims.splice(..0, unfinishable_updates(seen));
    let remove = remove_victims(victims, seen, removal);
    // Storing them again changes the revision's version, and so keeps the earlier write from committing.
    let relies_on_shares_in_doubt =
        seen.stored.is_in_doubt && matches!(remove, Some(Step::Remove(_)));
    if goal.rollout.has_history()
        && !removal.storing_failed
        && let Some(shares) = needs.shares_before(remove.as_ref())
        && (shares != seen.stored.shares
            || seen.stored.made_for != WANTED
            || relies_on_shares_in_doubt)
    {
        return Step::Record(shares);
    }
    if let Some(Step::Remove(batch)) = &remove {
        let to_update = needs.to_update(batch);
        if !to_update.is_empty() {
            return Step::Update(to_update);
        }
    }
    let remove = remove.or_else(|| cancel_unwanted(seen, removal));
    let create = || {
        let may_create = goal.allowed == Allowed::Everything;
        may_create.then(|| create_missing(goal, needs.missing(), seen, creation))?
    };
    match remove {
        // Replicas that are missing must not wait for the removals that are left over.
        Some(Step::Requeue) => create().unwrap_or(Step::Requeue),
        Some(step) => step,
        None => {
            create().unwrap_or_else(|| Step::Done(standing_after_drains(&*needs, seen, progress)))
        }
    }
}

pub(crate) fn standing<V>(goal: &Goal, seen: &Snapshot<V>, progress: &Progress<V>) -> Standing {
    standing_after_drains(&*needs(goal, seen, progress), seen, progress)
}

/// The standing that the `needs` give, unless a replica is still draining.
fn standing_after_drains<V>(
    needs: &dyn Needs<V>,
    seen: &Snapshot<V>,
    progress: &Progress<V>,
) -> Standing {
    let mut standing = needs.standing();
    standing.is_reached &= progress.draining_count(seen) == 0;
    standing
}

pub(super) fn needs<'a, V>(
    goal: &'a Goal,
    seen: &'a Snapshot<V>,
    progress: &'a Progress<V>,
) -> Box<dyn Needs<V> + 'a> {
    let rollout = &goal.rollout;
    match &goal.shape {
        Shape::Pool(wanted) => Box::new(Pool::new(*wanted, rollout, seen, progress)),
        Shape::Keyed(keyed) => Box::new(Survey::new(keyed, rollout, seen, &progress.removal)),
    }
}
