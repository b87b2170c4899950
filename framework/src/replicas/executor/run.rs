//! The loop: observe, plan, and carry out one step.

use std::collections::BTreeMap;

use serde::Serialize;
use tokio::time::Instant;

use super::state::{Effort, Executor, Sources};
use crate::{
    Error, View,
    children::Removal,
    plan::{
        Allowed, Goal, Progress, Rollout, Shape, Shares, Snapshot, Standing, Step, StoredShares,
        WANTED, plan, standing,
    },
    replicas::{
        call::Call,
        exclusion::alone,
        naming::Naming,
        retiring::{DRAIN_POLL, Retiring},
    },
    writer::{KeyPauses, NAMESPACE_TERMINATING, reconcile_ended},
};

pub(in crate::replicas) async fn execute<'a, V: View<Resource: Serialize>>(
    call: &'a Call<'a, V>,
    shape: Shape,
    rollout: Rollout,
    sources: &'a Sources<'a, V>,
) -> Effort {
    let writer = &call.claim.writer;
    let allowed = match (writer.owner.deleting, writer.owner.is_orphaning) {
        (false, _) if call.only_removes => Allowed::Removals,
        (false, _) => Allowed::Everything,
        (true, false) => Allowed::Removals,
        (true, true) => Allowed::Nothing,
    };
    let executor = Executor {
        call,
        writer,
        sources,
        goal: Goal {
            shape,
            rollout,
            allowed,
        },
        seen: Snapshot::new(std::iter::empty()),
        progress: Progress::default(),
        key_pauses: KeyPauses::default(),
        ranking_repaid_at: Instant::now(),
        blocked: 0,
        restarts: Vec::new(),
        creates_succeeded: BTreeMap::new(),
        removal_errors: Vec::new(),
        creation_errors: Vec::new(),
    };
    let work = alone(writer, &call.group, executor.run());
    let work = writer.pass.ended.run_until_cancelled(work).await;
    let work = work.unwrap_or_else(|| Err(reconcile_ended())).flatten();
    work.unwrap_or_else(|error| Effort::none(Some(error)))
}

impl<V: View<Resource: Serialize>> Executor<'_, V> {
    async fn run(mut self) -> Result<Effort, Error> {
        let call = self.call;
        let writer = self.writer;
        if call.retire.is_none() {
            writer.remember(|retiring: &mut Retiring<V>| retiring.unmark_group(&call.group));
        }
        if call.removal == Removal::Evict {
            // This makes the series exist before the first eviction.
            writer.metrics().evictions();
        }
        let unlabelled = self.unlabel_spared_children().await;
        self.removal_errors.extend(unlabelled.err());
        self.observe_all();
        call.claim.ensure_count_is_whole()?;
        self.ensure_keys_are_readable()?;
        if self.continue_updates().await {
            self.observe_all();
        }
        let outcome = self.take_steps().await;
        if self.progress.created_count() > 0 && outcome.is_ok() {
            writer.recheck_owner_ahead().await;
        }
        Ok(self.finish(outcome))
    }

    /// A child whose key cannot be read may hold any key, so no key may get another.
    fn ensure_keys_are_readable(&self) -> Result<(), Error> {
        if matches!(self.call.naming, Some(Naming::Read(_)))
            && let Some(child) = self
                .call
                .claim
                .entries(|entry| entry.child().is_none())
                .first()
        {
            let name = child.meta().name();
            let message = format!("{name} does not fit the view, so its key is not known");
            return Err(self.writer.pass.fail(Error::new("Undecodable", message)));
        }
        Ok(())
    }

    /// Fails if there is more to do, but the pass is no longer current.
    async fn take_steps(&mut self) -> Result<Standing, Error> {
        let pass = &self.writer.pass;
        loop {
            let step = plan(&self.goal, &self.seen, &self.progress);
            if matches!(step, Step::Done(_)) {
                pass.ensure_caches_valid()?;
            } else {
                pass.ensure_current()?;
            }
            let mut victims = Vec::new();
            match step {
                Step::Record(shares) => self.store_shares(shares).await,
                Step::Rank(request) => self.rank(request).await,
                Step::Remove(batch) => victims = self.remove(batch).await,
                Step::Update(batch) => victims = self.update(batch).await,
                Step::CancelRemoval(spared) => self.cancel_removals(spared).await,
                Step::CheckBeforeCreating { revision, missing } => {
                    self.check_before_creating(revision, missing).await;
                }
                Step::Create(batch) => self.create(batch).await,
                Step::Requeue | Step::GiveWay => {
                    if matches!(step, Step::GiveWay) {
                        pass.gave_way_while_creating(self.progress.created_count());
                    }
                    pass.continue_later();
                    return Ok(self.standing());
                }
                Step::GiveUp => return Err(Error::conflict("the victims keep changing")),
                Step::Done(standing) => return Ok(standing),
            }
            self.observe_changes(victims);
        }
    }

    async fn store_shares(&mut self, shares: Shares) {
        if let Some((history, _)) = self.sources.shares
            && let Err(error) = history
                .store_shares(&self.goal.rollout.revisions[WANTED].id, &shares)
                .await
        {
            self.progress.record_failed_storing();
            self.seen.stored.is_in_doubt = history.are_shares_in_doubt();
            return self.removal_errors.push(error);
        }
        self.seen.stored = StoredShares {
            shares,
            made_for: WANTED,
            is_in_doubt: false,
        };
    }

    fn standing(&self) -> Standing {
        standing(&self.goal, &self.seen, &self.progress)
    }

    fn finish(mut self, outcome: Result<Standing, Error>) -> Effort {
        let standing = outcome
            .as_ref()
            .map_or_else(|_| self.standing(), |standing| *standing);
        let pass = &self.writer.pass;
        let draining = self.progress.draining_count(&self.seen);
        if draining > 0 && self.goal.allowed != Allowed::Nothing {
            pass.wake_after(DRAIN_POLL);
        }
        self.finish_creating();
        self.report_restarts();
        let removal_error = pass.fail_with_first(self.removal_errors).err();
        // A failed create has been reported, and its pause wakes the owner.
        let creation_error = self
            .creation_errors
            .into_iter()
            .min_by(Error::reporting_order);
        let creation_error = creation_error.filter(|error| error.reason() != NAMESPACE_TERMINATING);
        let interruption = outcome.err().map(|error| pass.fail(error));
        Effort {
            created: self.progress.created_count(),
            deleted: self.progress.deleted_count(),
            draining,
            blocked: self.blocked,
            standing,
            error: removal_error.or(creation_error).or(interruption),
        }
    }
}
