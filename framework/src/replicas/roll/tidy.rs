//! What follows the work on the children: moving `currentRevision` on, and dropping old revisions.

use crate::{
    Error, State, View,
    api::object::Entry,
    clock,
    plan::MAX_PER_CALL,
    replicas::{judge::Judge, report::Rolled, revisions::History},
};

pub(super) async fn tidy<V: View>(
    judge: &Judge<'_, V>,
    history: &History,
    wanted: &str,
    report: &Rolled,
) -> Result<(), Error> {
    if report.error.is_none() && is_rolled_out(judge, report) {
        history.mark_rolled_out(wanted).await?;
    }
    if history.current().is_none() {
        find_first_current(judge, history).await?;
    }
    if report.error.is_none() {
        prune(judge, history, wanted).await?;
    }
    Ok(())
}

/// Whether the wanted revision becomes `currentRevision`.
fn is_rolled_out<V: View>(judge: &Judge<'_, V>, report: &Rolled) -> bool {
    // Outdated children that a strategy holds back mean that the earlier revision is still
    // needed. Those that are merely protected do not.
    let replaces_all = judge.call.resolved_strategy().mode.replaces_all();
    report.is_complete()
        && report.has_available_update
        && !judge.call.paused
        && (replaces_all || report.status.updated_replicas == report.status.replicas)
}

/// Until a rollout has completed, the first revision that shows itself to work stands in for it.
async fn find_first_current<V: View>(judge: &Judge<'_, V>, history: &History) -> Result<(), Error> {
    let claim = judge.call.claim;
    for id in history.ids() {
        let own = claim.entries(|entry| {
            judge.revision_of(entry) == Some(&id) && claim.state(entry) == State::Active
        });
        if own
            .iter()
            .any(|entry| judge.traits(entry, clock::now()).available)
        {
            return history.mark_first_to_work(&id).await;
        }
        // A later revision is a canary beside this one, and must complete its rollout.
        if !own.is_empty() {
            break;
        }
    }
    Ok(())
}

/// Deletes the revisions beyond the history's limit, each after its dead children. One stays while it
/// has any other child.
async fn prune<V: View>(
    judge: &Judge<'_, V>,
    history: &History,
    wanted: &str,
) -> Result<(), Error> {
    let call = judge.call;
    let claim = judge.call.claim;

    // A child that only the author's `classified_by` calls finished may hold data, and is left to the author.
    let is_dead = |entry: &Entry<V>| {
        entry.state().has_ended() && claim.state(entry).has_ended() && !call.protects(entry)
    };
    for id in history.beyond_limit(wanted, call.history_limit) {
        let mut own = claim.entries(|entry| judge.revision_of(entry) == Some(&id));
        if !own.iter().all(is_dead) {
            continue;
        }
        own.retain(|entry| !entry.meta().is_deleting());
        for child in own.iter().filter_map(Entry::child).take(MAX_PER_CALL) {
            claim.delete(child).await?;
        }
        if own.len() <= MAX_PER_CALL {
            history.delete(&id).await?;
        }
    }
    Ok(())
}
