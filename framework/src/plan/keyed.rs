//! The steps for a goal that wants one child for each key. The [`Survey`] says what is due, and this
//! makes batches of it.

use std::collections::{HashMap, HashSet};

use super::{
    creation::in_growing_batches,
    goal::WANTED,
    progress::{CreationProgress, Outcome, RemovalProgress},
    removal::{BATCH, Pool, has_stopped},
    snapshot::{Member, Snapshot},
    step::{MAX_PER_CALL, Step},
    survey::Survey,
};
use crate::{View, ranker::Victim};

pub(super) fn remove_from_keys<V: View>(
    survey: &Survey<'_, V>,
    seen: &Snapshot<V>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    if has_stopped(progress) {
        return None;
    }
    let free = remove_each(survey.free_to_go.iter().copied(), progress);
    if free.is_some() {
        return free;
    }
    if !survey.is_ranked {
        // One whose removal fails keeps its place in the line, and so its share of the budget.
        let next = survey.replaceable.iter().take(survey.budget);
        return remove_each(next.map(|member| (*member, "last-key")), progress);
    }
    let names: HashSet<_> = survey.replaceable.iter().map(|it| it.name()).collect();
    let admits = &|member: &Member<V>| names.contains(member.name());
    let failed = progress.candidates_with(seen, Outcome::is_failure);
    let budget = (survey.budget).saturating_sub(failed.filter(|it| admits(it)).count());
    Pool {
        admits,
        seen,
        progress,
    }
    .remove(budget.min(names.len()))
}

/// Each member comes with the name of the rule that chose it.
fn remove_each<'a, V: View>(
    members: impl Iterator<Item = (&'a Member<V>, &'static str)>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    let mut untried = members
        .filter_map(|(member, rule)| Some(Victim::new(member.as_candidate()?, rule)))
        .filter(|victim| progress.may_try(victim.child()))
        .peekable();
    untried.peek()?;
    Some(
        match MAX_PER_CALL.saturating_sub(progress.candidates_tried) {
            left if left == 0 || progress.is_put_off => Step::Requeue,
            left => Step::Remove(untried.take(left.min(BATCH)).collect()),
        },
    )
}

pub(super) fn create_for_keys<V>(
    survey: &Survey<'_, V>,
    seen: &Snapshot<V>,
    progress: &CreationProgress,
) -> Option<Step<V>> {
    let keys = &seen.keys;
    let backs_off = |key| {
        keys.paused.contains(key) || (keys.back_off_together && keys.behind_a_failure.contains(key))
    };
    let due = survey.to_create.iter();
    let due = due.filter(|it| !backs_off(&it.key) && !progress.tried_keys.contains(&it.key));
    let mut due: Vec<_> = due.cloned().collect();
    // A call stops creating at its first failure, so the keys that are likely to fail go last. Otherwise
    // they would starve a key that has just lost its child.
    let failed: HashMap<_, _> = keys.failed.iter().zip(1usize..).collect();
    due.sort_by_key(|it| {
        let is_behind_a_failure = keys.behind_a_failure.contains(&it.key);
        (failed.get(&it.key).copied(), is_behind_a_failure)
    });
    in_growing_batches(WANTED, due.len(), progress, |size| {
        let waiting = due.split_off(size);
        Step::CreateKeyed {
            batch: due,
            waiting: waiting.into_iter().map(|create| create.key).collect(),
        }
    })
}
