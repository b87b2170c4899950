//! The steps that rank and remove children.

use tokio::time::Instant;

use super::{retire::RETIRE, state::Executor};
use crate::{
    Child, Error, State, View,
    api::object::{Entry, Name},
    plan::{Outcome, RankRequest, Role},
    ranker::Victim,
    writer::IsStillDue,
    writer::{EVICTION_BLOCKED, REQUESTS_AT_ONCE, concurrently},
};

impl<V: View> Executor<'_, V> {
    pub(super) async fn rank(&mut self, request: RankRequest<V>) {
        self.progress.record_victims_wanted(request.count);
        // A slow ranking is part of the bulk work that it leads to.
        self.turn_length();
        let started = Instant::now();
        let has_choice = request.count < request.candidates.len();
        let victims = match self.call.ranker.as_ref().filter(|_| has_choice) {
            Some(ranker) => ranker.rank(&request, self.writer).await,
            None => Ok(request
                .candidates
                .iter()
                .map(|child| Victim::new(child, "all"))
                .collect()),
        };
        self.ranking_repaid_at = Instant::now() + started.elapsed();
        match victims {
            Ok(victims) => self.progress.record_ranking(victims, &self.seen),
            Err(error) => {
                self.progress.record_failed_ranking();
                let error = Error::caused("FailedRank", "nothing is deleted: ", error.into());
                self.removal_errors.push(error);
            }
        }
    }

    /// Returns the victims' names.
    pub(super) async fn remove(&mut self, victims: Vec<Victim<V>>) -> Vec<Name> {
        let this = &*self;
        let batch = Vec::from_iter(
            victims
                .iter()
                .map(|victim| victim.child().identity().key.name.clone()),
        );
        let is_still_due = &|| this.others_are_as_planned(&batch);
        let remove =
            |victim| async move { (this.remove_replica(&victim, is_still_due).await, victim) };
        for ((outcome, error), victim) in concurrently(REQUESTS_AT_ONCE, victims, remove).await {
            match error {
                // A disruption budget that does its job is no failure. Its pause wakes the owner.
                Some(error) if error.reason() == EVICTION_BLOCKED => {
                    self.blocked += 1;
                    self.writer.pass.warn(&error);
                }
                error => self.removal_errors.extend(error),
            }
            self.progress
                .record_removal(victim.child(), outcome, &self.seen);
        }
        batch
    }

    /// Whether the cache still shows the replicas that are to outlast the `batch` as active, and as ready as they were.
    fn others_are_as_planned(&self, batch: &[Name]) -> bool {
        let claim = self.call.claim;
        let is_ready = |entry: &Entry<V>| {
            entry
                .child()
                .is_some_and(|child| claim.counts_as_ready(child))
        };
        let is_active = |entry: &Entry<V>| {
            claim.state(entry) == State::Active && self.writer.owner.keeps(entry.meta())
        };
        let children = &claim.listing().children;
        let mut others = children
            .iter()
            .filter(|(name, planned)| is_active(planned) && !batch.contains(name));
        others.all(|(name, planned)| {
            self.writer
                .cached(name)
                .is_some_and(|now| is_active(&now) && (is_ready(&now) || !is_ready(planned)))
        })
    }

    /// The author's functions may read more than the child, and time alone makes one available.
    pub(super) fn is_still_as_planned(&self, victim: &Victim<V>) -> bool {
        self.replica(&Entry::Decoded(victim.child().clone()))
            .is_some_and(|replica| {
                matches!(replica.role, Role::Candidate | Role::Draining { .. })
                    && self.seen.traits_of(victim.child().name()) == Some(replica.traits)
            })
    }

    async fn remove_replica(
        &self,
        victim: &Victim<V>,
        is_still_due: IsStillDue<'_>,
    ) -> (Outcome, Option<Error>) {
        if !self.is_still_as_planned(victim) {
            return (Outcome::Changed, None);
        }
        match self.call.group_of(victim.child().identity()) {
            Some(group) => self.remove_group(&group, victim, is_still_due).await,
            None => self.remove_child(victim, is_still_due).await,
        }
    }

    pub(super) async fn remove_child(
        &self,
        victim: &Victim<V>,
        is_still_due: IsStillDue<'_>,
    ) -> (Outcome, Option<Error>) {
        let writer = self.writer;
        let target = victim.child().identity();
        let intent = self.call.removal_by(victim.rule());
        let mut verbs = [RETIRE, intent.verb()].into_iter();
        if let Err(error) = verbs.try_for_each(|verb| writer.ensure_not_paused(&target.uid, verb)) {
            return (Outcome::Paused, Some(error));
        }
        // A child that has ended has nothing left to drain, and could not answer.
        let has_ended = victim.child().state().has_ended();
        let result = match self.call.retire.as_ref().filter(|_| !has_ended) {
            Some(retire) => self.retire(&**retire, victim).await,
            None => {
                let survivor = writer.remove_once(target, intent, is_still_due).await;
                survivor.map(|survivor| survivor.map_or(Outcome::Gone, |_| Outcome::Changed))
            }
        };
        match result {
            Ok(outcome) => (outcome, None),
            Err(error) => (Outcome::Failed, Some(error)),
        }
    }

    pub(super) async fn cancel_removals(&mut self, spared: Vec<Child<V>>) {
        let (call, writer) = (self.call, self.writer);
        let cancel = |child: Child<V>| async move {
            let mut result = writer.cancel_removal(child.identity()).await;
            if let Some(group) = call.group_of(child.identity()) {
                for member in group
                    .members
                    .values()
                    .filter(|member| member.meta().uid() != child.uid())
                {
                    result = result.and(writer.cancel_removal(member.meta()).await);
                }
            }
            (result, child)
        };
        for (result, child) in concurrently(REQUESTS_AT_ONCE, spared, cancel).await {
            self.progress.record_cancellation(&child);
            self.removal_errors.extend(result.err());
        }
    }
}
