//! What follows the work on the children: moving `currentRevision` on, and dropping old revisions.

use crate::{
    Error, State, View,
    api::object::Entry,
    clock,
    plan::MAX_PER_CALL,
    replicas::{finished::delete_finished_pods, judge::Judge, report::Rolled, revisions::History},
};

pub(super) async fn tidy<V: View>(
    judge: &Judge<'_, V>,
    history: &History,
    wanted: &str,
    report: &Rolled,
) -> Result<(), Error> {
    // The owner has left this namespace, and is not reconciled for it again once the last child is gone.
    if judge.call.claim.is_unwanted
        && judge.call.claim.count_active() == 0
        && report.error.is_none()
    {
        for id in history.ids() {
            history.delete(&id).await?;
        }
        return Ok(());
    }
    if report.error.is_none() && is_rolled_out(judge, report) {
        history.mark_rolled_out(wanted).await?;
    }
    if history.current().is_none() {
        find_first_current(judge, history).await?;
    }
    // They may be what fills the quota, so a failed create is no reason to keep them.
    delete_finished_pods(judge.call).await?;
    if report.error.is_none() {
        prune(judge, history, wanted).await?;
        if report.is_complete() {
            delete_keyless(judge, history).await?;
        }
    }
    Ok(())
}

/// Whether the wanted revision becomes `currentRevision`.
fn is_rolled_out<V: View>(judge: &Judge<'_, V>, report: &Rolled) -> bool {
    // Outdated children that a strategy holds back mean that the earlier revision is still
    // needed. Those that are merely protected do not.
    let replaces_all = judge.call.resolved_strategy().mode.replaces_all();
    report.is_complete()
        && report.updated_and_available > 0
        && report.status.step.is_none()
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

    for id in history.beyond_limit(wanted, call.history_limit) {
        let mut own = claim.entries(|entry| judge.revision_of(entry) == Some(&id));
        if !own.iter().all(|entry| call.is_dead(entry)) {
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

/// A child that this rollout has made and that has lost its key has been replaced by now. Any other child without
/// a key may be one that the author keeps beside them.
async fn delete_keyless<V: View>(judge: &Judge<'_, V>, history: &History) -> Result<(), Error> {
    let call = judge.call;
    if call.naming.is_none() || call.paused {
        return Ok(());
    }
    let mut keyless = call.claim.entries(|entry| {
        entry.child().is_some() && call.key_of(entry).is_none() && !call.protects(entry)
    });
    keyless.retain(|entry| {
        history
            .ids()
            .iter()
            .any(|id| judge.revision_of(entry) == Some(id))
    });
    let writer = &call.claim.writer;
    for child in keyless.iter().take(MAX_PER_CALL) {
        writer.pass.ensure_current()?;
        writer
            .remove(child.meta(), call.removal_by("no-key"), |_| false)
            .await?;
    }
    Ok(())
}
