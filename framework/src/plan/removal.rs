//! The steps that remove children.

use super::{
    needs::{Admits, Victims},
    progress::{Outcome, RemovalProgress},
    snapshot::{Replica, Role, Snapshot},
    step::{MAX_PER_CALL, RankRequest, Step},
};
use crate::{Child, View, ranker::Victim};

/// The most victims that are removed on one count of the children.
const BATCH: usize = 24;
/// How often one call ranks again because its victims have changed.
const MAX_REPEATED_RANKINGS: usize = 3;

/// Asks again about the victims that earlier passes left draining, whatever the goal is now. Those
/// that have waited longest come first, in case there are more than one call may ask about.
pub(super) fn continue_draining<V>(
    seen: &Snapshot<V>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    let mut due = Vec::new();
    for replica in seen.draining() {
        if let Role::Draining {
            rule,
            due: true,
            last_asked,
        } = replica.role
            && let Some(child) = replica.entry.child().filter(|it| progress.may_try(it))
        {
            due.push((last_asked, Victim::new(child, rule)));
        }
    }
    due.sort_by_key(|(last_asked, _)| *last_asked);
    due.truncate(
        MAX_PER_CALL
            .saturating_sub(progress.draining_tried)
            .min(BATCH),
    );
    let batch: Vec<_> = due.into_iter().map(|(_, victim)| victim).collect();
    (!batch.is_empty()).then_some(Step::Remove(batch))
}

/// These count as unavailable already, so removing them costs nothing.
pub(super) fn unfinishable_updates<V>(seen: &Snapshot<V>) -> Option<Victims<'_, V>> {
    (seen.count(|class| class.traits.must_be_replaced) > 0).then(|| {
        let replicas = seen
            .replicas()
            .filter(|replica| replica.traits.must_be_replaced);
        Victims::Named(replicas.map(|replica| (replica, "not-in-place")).collect())
    })
}

/// Takes from each set of `victims` in turn.
pub(super) fn remove_victims<V: View>(
    victims: Vec<Victims<'_, V>>,
    seen: &Snapshot<V>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    if has_stopped(progress) {
        return None;
    }
    let left = MAX_PER_CALL.saturating_sub(progress.candidates_tried);
    // With none left, this only finds out whether there is more to do.
    let most = left.max(1);
    let step = victims.into_iter().find_map(|victims| match victims {
        Victims::Named(named) => {
            let untried = named
                .into_iter()
                .filter_map(|(replica, rule)| Some(Victim::new(replica.as_candidate()?, rule)))
                .filter(|victim| progress.may_try(victim.child()));
            let batch: Vec<_> = untried.take(most.min(BATCH)).collect();
            (!batch.is_empty()).then_some(Step::Remove(batch))
        }
        Victims::Ranked { count: 0, .. } => None,
        Victims::Ranked { admits, count } => {
            let choice = Choice {
                admits: &admits,
                seen,
                progress,
            };
            choice.next_step(count.min(most))
        }
    })?;
    let turn = seen.turn;
    let has_had_its_turn = progress.count(Outcome::Gone) + progress.count(Outcome::Updated)
        >= turn.length
        && turn.is_ranking_repaid;
    if left == 0 || has_had_its_turn || turn.holds_back_removals {
        return Some(Step::Requeue);
    }
    Some(step)
}

/// An unconfirmed removal spends budget for as long as it can commit. If the child is now meant to
/// stay, it could still be lost, and a rollout could wait for ever. So the removal is made to fail.
pub(super) fn cancel_unwanted<V>(
    seen: &Snapshot<V>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    let active = seen
        .with_unconfirmed_delete()
        .filter(|it| it.class().is_active());
    let untried = active.filter_map(|it| it.entry.child().filter(|it| progress.may_try(it)));
    let batch: Vec<_> = untried.take(BATCH).cloned().collect();
    (!batch.is_empty() && !has_stopped(progress)).then_some(Step::CancelRemoval(batch))
}

/// After a whole batch of failures, more of the same would fail too.
fn has_stopped<V>(progress: &RemovalProgress<V>) -> bool {
    progress.ranking_failed || progress.failures_in_a_row >= BATCH
}

/// The candidates that a ranker may choose from.
struct Choice<'a, V> {
    admits: &'a Admits<'a, V>,
    seen: &'a Snapshot<V>,
    progress: &'a RemovalProgress<V>,
}

impl<'a, V: View> Choice<'a, V> {
    /// The next step towards removing `count` of them. `None` if there is none to take.
    fn next_step(&self, count: usize) -> Option<Step<V>> {
        let progress = self.progress;
        let batch = self.next_batch(count);
        if !batch.is_empty() {
            return Some(Step::Remove(batch));
        }
        // After a failure the pass is retried anyway, so leave the next ranking to that.
        if progress.failed_since_ranking {
            return None;
        }
        let request = self.rank_request(count)?;
        let is_repeat = !progress.pending_victims.is_empty();
        if is_repeat && progress.repeated_rankings >= MAX_REPEATED_RANKINGS {
            return Some(Step::GiveUp);
        }
        Some(Step::Rank(request))
    }

    fn child_of(&self, replica: &'a Replica<V>) -> Option<&'a Child<V>> {
        replica.as_candidate().filter(|_| (self.admits)(replica))
    }

    /// The next victims that need no new ranking, at most `count` of them.
    fn next_batch(&self, mut count: usize) -> Vec<Victim<V>> {
        let seen = self.seen;
        let progress = self.progress;
        // An unconfirmed delete may still commit. If another child went in its place, both might go.
        let mut batch: Vec<_> = seen
            .unconfirmed_deletes
            .iter()
            .filter_map(|(name, rule)| Some(Victim::new(self.child_of(seen.get(name)?)?, rule)))
            .filter(|victim| progress.may_try(victim.child()))
            .take(count.min(BATCH))
            .collect();

        for victim in &progress.pending_victims {
            if batch.len() >= count.min(BATCH) {
                break;
            }
            let as_ranked = victim.child();
            let is_still_there = |it: &&Replica<V>| {
                it.entry.meta().uid() == as_ranked.uid()
                    && it.class().is_active()
                    && !seen.unconfirmed_deletes.contains_key(it.name())
            };
            let Some(replica) = seen.get(as_ranked.name()).filter(is_still_there) else {
                continue;
            };
            match self.child_of(replica) {
                Some(current) if self.ranking_still_holds(as_ranked, current) => {
                    batch.push(Victim::new(current, victim.rule()));
                }
                // Only a new ranking can say who should go in this one's place.
                _ => count -= 1,
            }
        }
        batch
    }

    fn ranking_still_holds(&self, as_ranked: &Child<V>, current: &Child<V>) -> bool {
        let changed_before = self.progress.changed_after_ranking.contains(current.uid());
        self.progress.may_try(current) && (changed_before || current.looks_like(as_ranked))
    }

    /// `None` if there is no child left to choose.
    fn rank_request(&self, count: usize) -> Option<RankRequest<V>> {
        let mut candidates = Vec::new();
        let mut siblings = Vec::new();
        for replica in self.seen.replicas().filter(|it| it.class().is_active()) {
            match (
                self.progress.outcomes.get(replica.name()),
                self.child_of(replica),
            ) {
                (None, Some(child)) => candidates.push(child.clone()),
                (Some(outcome), _) if outcome.is_failure() => {}
                _ => siblings.extend(replica.entry.child().cloned()),
            }
        }
        // One spare for each refusal so far keeps the number of rankings logarithmic.
        let count = (count + self.progress.count(Outcome::Refused)).min(candidates.len());
        (count > 0).then_some(RankRequest {
            candidates,
            siblings,
            count,
        })
    }
}
