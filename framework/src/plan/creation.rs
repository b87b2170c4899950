//! The steps that create missing replicas.

use std::collections::HashMap;

use super::{
    goal::{Goal, RevisionIndex, WANTED},
    needs::Missing,
    progress::CreationProgress,
    snapshot::{KeyHistory, Snapshot},
    step::{Body, CreateBatch, Identity, MAX_PER_CALL, NewReplica, Step},
};

pub(super) fn create_missing<V>(
    goal: &Goal,
    missing: Vec<Missing<'_>>,
    seen: &Snapshot<V>,
    progress: &CreationProgress,
) -> Option<Step<V>> {
    missing.into_iter().find_map(|missing| match missing {
        Missing::Any(revision, count) => next_batch(revision, count, seen, progress, |size| {
            let reserved = seen.reserved_names.iter().cloned().map(Identity::Reserved);
            // An earlier create under a reserved name may win, with another revision than is wanted now.
            // A rollout must see that before it goes on.
            let must_wait = goal.rollout.has_history() && !seen.reserved_names.is_empty();
            let fresh = std::iter::repeat_n(Identity::Fresh, if must_wait { 0 } else { size });
            let body = Body::Of(revision);
            let identities = reserved.chain(fresh).take(size);
            CreateBatch {
                revision,
                replicas: Vec::from_iter(identities.map(|identity| NewReplica { identity, body })),
                waiting: Vec::new(),
            }
        }),
        Missing::Keyed(replicas) => {
            let mut due = in_order_of_promise(replicas, &seen.keys, progress);
            next_batch(WANTED, due.len(), seen, progress, |size| {
                let waiting = due.split_off(size);
                CreateBatch {
                    revision: WANTED,
                    replicas: due.into_iter().cloned().collect(),
                    waiting: Vec::from_iter(
                        waiting.into_iter().filter_map(NewReplica::key).cloned(),
                    ),
                }
            })
        }
    })
}

/// Creates in batches of 1, 2, 4 and so on, so that a create which cannot succeed is sent once and
/// not hundreds of times. `batch` is given the size of the next one.
fn next_batch<V>(
    revision: RevisionIndex,
    missing: usize,
    seen: &Snapshot<V>,
    progress: &CreationProgress,
    batch: impl FnOnce(usize) -> CreateBatch,
) -> Option<Step<V>> {
    if missing == 0 {
        return None;
    }
    // The allowance is at most what was missing at the check. So a replica that fails or vanishes
    // during this call is replaced only by the next, which checks again.
    let Some(allowance) = progress.by_revision.get(&revision) else {
        return Some(Step::CheckBeforeCreating { revision, missing });
    };
    if progress.created == MAX_PER_CALL {
        return Some(Step::Requeue);
    }
    let size = 2usize
        .saturating_pow(allowance.batches)
        .min(allowance.left.min(missing))
        .min(MAX_PER_CALL - progress.created);
    if size == 0 {
        None
    } else if progress.created >= seen.turn.length {
        Some(Step::GiveWay)
    } else {
        Some(Step::Create(batch(size)))
    }
}

/// Leaves out the keys that are backing off, and those that this call has tried. A call stops creating at
/// its first failure, so the keys that are likely to fail go last. Otherwise they would starve a key that
/// has just lost its replica.
fn in_order_of_promise<'a>(
    replicas: &'a [NewReplica],
    history: &KeyHistory,
    progress: &CreationProgress,
) -> Vec<&'a NewReplica> {
    let failed: HashMap<_, _> = history.failed.iter().zip(1usize..).collect();
    let mut due = Vec::new();
    for replica in replicas {
        let Some(key) = replica.key() else { continue };
        let is_behind_a_failure = history.behind_a_failure.contains(key);
        let backs_off =
            history.paused.contains(key) || (history.back_off_together && is_behind_a_failure);
        if !backs_off && !progress.tried_keys.contains(key) {
            due.push(((failed.get(key), is_behind_a_failure), replica));
        }
    }
    due.sort_by_key(|(likelihood_of_failure, _)| *likelihood_of_failure);
    due.into_iter().map(|(_, replica)| replica).collect()
}
