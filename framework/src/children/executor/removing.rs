//! The steps that rank and remove children.

use std::time::Duration;

use serde::Serialize;
use tokio::time::Instant;
use tracing::Instrument;

use super::Executor;
use crate::{
    Child, DeletionRanker, Error, State, View,
    api::object::{Entry, Name},
    children::{
        concurrency::{REQUESTS_AT_ONCE, concurrently},
        retire::RETIRE,
        write::{EVICTION_BLOCKED, words_for},
    },
    plan::{Outcome, RankRequest, Role},
    ranker::{RankError, Request, Victim, choose},
};

const RANKER_TIMEOUT: Duration = Duration::from_secs(30);

impl<O: Send + Sync, V: View> Executor<'_, '_, '_, O, V>
where
    V::Resource: Serialize,
{
    pub(super) async fn rank(&mut self, request: RankRequest<V>) {
        let started = Instant::now();
        let has_choice = request.count < request.candidates.len();
        let victims = match self.policy.ranker.filter(|_| has_choice) {
            Some(ranker) => self.ask_ranker(ranker, &request).await,
            None => {
                let all = request.candidates.iter();
                Ok(all.map(|child| Victim::new(child, "all")).collect())
            }
        };
        self.turn.ranked(started);
        match victims {
            Ok(victims) => self.progress.record_ranking(victims, &self.seen),
            Err(error) => {
                self.progress.record_failed_ranking();
                let error = Error::caused("FailedRank", "nothing is deleted: ", error.into());
                self.removal_failed(error);
            }
        }
    }

    async fn ask_ranker(
        &self,
        ranker: &dyn DeletionRanker<O, V>,
        wanted: &RankRequest<V>,
    ) -> Result<Vec<Victim<V>>, RankError> {
        let (kind, count) = (&self.children.kind, wanted.count);
        let cached = || {
            kind.cache
                .with(|store, _| store.decoded(None).cloned().collect())
        };
        let request = Request::new(&*self.children.owner, &wanted.candidates, count)
            .with_siblings(&wanted.siblings)
            .with_cache(&cached);
        let span = tracing::info_span!("rank", candidates = wanted.candidates.len(), count);
        let started = Instant::now();
        let ranking = tokio::time::timeout(RANKER_TIMEOUT, choose(ranker, &request));
        let ranking = ranking.instrument(span).await;
        let ranking = ranking.unwrap_or(Err(RankError::TimedOut(RANKER_TIMEOUT)));
        let failures = request.failures() + u64::from(ranking.is_err());
        kind.metrics.ranker_failures.inc_by(failures);
        kind.metrics
            .ranker_time
            .observe(started.elapsed().as_secs_f64());
        ranking
    }

    /// Returns the victims' names.
    pub(super) async fn remove(&mut self, victims: Vec<Victim<V>>) -> Vec<Name> {
        let this = &*self;
        let remove = |victim| async move { (this.remove_victim(&victim).await, victim) };
        let mut names = Vec::new();
        for ((outcome, error), victim) in concurrently(REQUESTS_AT_ONCE, victims, remove).await {
            if let Some(error) = error {
                self.removal_failed(error);
            }
            self.progress
                .record_removal(victim.child(), outcome, &self.seen);
            names.push(victim.child().identity().key.name.clone());
        }
        names
    }

    async fn remove_victim(&self, victim: &Victim<V>) -> (Outcome, Option<Error>) {
        let (children, target) = (self.children, victim.child().identity());
        // `protect` and `classify` may read more than the child, and time alone makes one available.
        let is_as_planned = self
            .member(&Entry::Decoded(victim.child().clone()))
            .is_some_and(|it| {
                matches!(it.role, Role::Candidate | Role::Draining { .. })
                    && self.seen.traits_of(target.name()) == Some(it.traits)
            });
        if !is_as_planned {
            return (Outcome::Changed, None);
        }
        let intent = self.policy.intent(victim.rule());
        let mut verbs = [RETIRE, words_for(intent).1].into_iter();
        if let Err(error) = verbs.try_for_each(|verb| children.ensure_not_paused(target, verb)) {
            return (Outcome::Paused, Some(error));
        }
        // A child that has ended has nothing left to drain, and could not answer.
        let has_ended = matches!(victim.child().state(), State::Succeeded | State::Failed);
        let result = match self.policy.retire.as_ref().filter(|_| !has_ended) {
            Some(retire) => children.retire(self.policy, &**retire, victim).await,
            None => match children.delete_once(target, intent).await {
                Ok(None) => Ok(Outcome::Gone),
                Ok(Some(_)) => Ok(Outcome::Changed),
                Err(error) => Err(error),
            },
        };
        result.map_or_else(|error| (Outcome::Failed, Some(error)), |it| (it, None))
    }

    pub(super) async fn cancel_removals(&mut self, spared: Vec<Child<V>>) {
        let children = self.children;
        let cancel = |child: Child<V>| async move {
            (children.cancel_removal(child.identity()).await, child)
        };
        for (result, child) in concurrently(REQUESTS_AT_ONCE, spared, cancel).await {
            self.progress.record_cancellation(&child);
            if let Err(error) = result {
                self.removal_failed(error);
            }
        }
    }

    pub(super) fn removal_failed(&mut self, error: Error) {
        // A disruption budget that does its job is no failure. Its pause wakes the owner.
        if error.reason() == EVICTION_BLOCKED {
            self.blocked += 1;
            return self.children.pass.warn(&error);
        }
        let errors = self.removal_error.take().into_iter().chain([error]);
        self.removal_error = errors.min_by(Error::reporting_order);
    }
}
