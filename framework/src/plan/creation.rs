//! The steps that create missing children.

use super::{
    goal::{Goal, RevisionIndex},
    needs::Needs,
    progress::CreationProgress,
    snapshot::Snapshot,
    step::{CreateBatch, MAX_PER_CALL, Step},
};

/// Creates in batches of 1, 2, 4 and so on, so that a create which cannot succeed is sent once and
/// not hundreds of times. `batch` is given the size of the next one.
pub(super) fn in_growing_batches<V>(
    revision: RevisionIndex,
    missing: usize,
    progress: &CreationProgress,
    batch: impl FnOnce(usize) -> Step<V>,
) -> Option<Step<V>> {
    if missing == 0 {
        return None;
    }
    // The allowance is at most what was missing at the check. So a child that fails or vanishes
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
    (size > 0).then(|| batch(size))
}

pub(super) fn create_missing<V>(
    goal: &Goal,
    needs: &Needs,
    seen: &Snapshot<V>,
    progress: &CreationProgress,
) -> Option<Step<V>> {
    needs.creates.iter().find_map(|&(revision, missing)| {
        in_growing_batches(revision, missing, progress, |count| {
            let reserved: Vec<_> = seen.reserved_names.iter().take(count).cloned().collect();
            // An earlier create under a reserved name may win, with another revision than is wanted now.
            // A rollout must see that before it goes on.
            let must_wait = goal.rollout.is_some() && !reserved.is_empty();
            let new = if must_wait { 0 } else { count - reserved.len() };
            Step::Create(CreateBatch {
                reserved,
                new,
                revision,
            })
        })
    })
}
