//! The steps that remove children.

use super::{
    needs::Needs,
    progress::{Outcome, RemovalProgress},
    snapshot::{Member, Presence, Role, Snapshot},
    step::{MAX_PER_CALL, RankRequest, Step},
};
use crate::{Child, View, ranker::Victim};

/// The most victims that are removed on one count of the children.
pub(super) const BATCH: usize = 24;
/// How often one call ranks again because its victims have changed.
const MAX_REPEATED_RANKINGS: usize = 3;

/// Asks again about the victims that earlier passes left draining, whatever the goal is now. Those
/// that have waited longest come first, in case there are more than one call may ask about.
pub(super) fn continue_draining<V>(
    seen: &Snapshot<V>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    let mut due = Vec::new();
    for member in seen.draining() {
        if let Role::Draining {
            rule,
            due: true,
            last_asked,
        } = member.role
            && let Some(child) = member.entry.child().filter(|it| progress.may_try(it))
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

/// Takes victims from each quota in turn. The ranker chooses within a quota.
pub(super) fn remove_excess<V: View>(
    needs: &Needs,
    seen: &Snapshot<V>,
    progress: &RemovalProgress<V>,
) -> Option<Step<V>> {
    if has_stopped(progress) {
        return None;
    }
    let taken: Vec<_> = spoken_for(seen, progress)
        .map(|member| seen.cautious_traits(member))
        .collect();
    needs.removals.iter().find_map(|quota| {
        let size = seen.count(|it| it.presence == Presence::Candidate && quota.covers(it.traits));
        if size == 0 && seen.unconfirmed_deletes.is_empty() {
            return None;
        }
        let used = taken.iter().filter(|traits| quota.is_used_by(**traits));
        let admits = &|member: &Member<V>| quota.covers(seen.cautious_traits(member));
        Pool {
            admits,
            seen,
            progress,
        }
        .remove(quota.count.saturating_sub(used.count()))
    })
}

/// An unconfirmed removal spends budget for as long as it can commit. If the child is now meant to
/// stay, the rollout could wait for ever, so the removal is made to fail.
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
pub(super) fn has_stopped<V>(progress: &RemovalProgress<V>) -> bool {
    progress.ranking_failed || progress.failures_in_a_row >= BATCH
}

/// The active children that this call will not try again, but that are still going to go or may:
/// those whose removal has failed, and those with an unconfirmed delete that must now stay. Each
/// keeps its share of the excess, so that no other child goes in its place.
fn spoken_for<'a, V>(
    seen: &'a Snapshot<V>,
    progress: &'a RemovalProgress<V>,
) -> impl Iterator<Item = &'a Member<V>> {
    let failed = progress.candidates_with(seen, Outcome::is_failure);
    let staying = seen
        .with_unconfirmed_delete()
        .filter(|member| match member.role {
            Role::NotRemovable | Role::Refusing => true,
            Role::Candidate => progress.has_refused(member),
            Role::Draining { .. } | Role::Terminating => false,
        });
    failed.chain(staying)
}

/// The candidates that a ranker may choose from.
pub(super) struct Pool<'a, V> {
    pub admits: &'a dyn Fn(&Member<V>) -> bool,
    pub seen: &'a Snapshot<V>,
    pub progress: &'a RemovalProgress<V>,
}

impl<'a, V: View> Pool<'a, V> {
    /// The next step towards removing `count` of them. `None` if there is none to take.
    pub fn remove(&self, count: usize) -> Option<Step<V>> {
        let progress = self.progress;
        if count == 0 {
            return None;
        }
        let count = count.min(MAX_PER_CALL.saturating_sub(progress.candidates_tried));
        if count == 0 {
            return Some(Step::Requeue);
        }
        let step = self.remove_within_limit(count)?;
        Some(if progress.is_put_off {
            Step::Requeue
        } else {
            step
        })
    }

    fn remove_within_limit(&self, count: usize) -> Option<Step<V>> {
        let (progress, batch) = (self.progress, self.next_batch(count));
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

    fn child_of(&self, member: &'a Member<V>) -> Option<&'a Child<V>> {
        member.as_candidate().filter(|_| (self.admits)(member))
    }

    /// The next victims that need no new ranking, at most `count` of them.
    fn next_batch(&self, mut count: usize) -> Vec<Victim<V>> {
        let (seen, progress) = (self.seen, self.progress);
        // An unconfirmed delete may still commit. If another child went in its place, both might go.
        let mut batch: Vec<_> = (seen.unconfirmed_deletes.iter())
            .filter_map(|(name, rule)| Some(Victim::new(self.child_of(seen.get(name)?)?, rule)))
            .filter(|victim| progress.may_try(victim.child()))
            .take(count.min(BATCH))
            .collect();

        for victim in &progress.pending_victims {
            if batch.len() >= count.min(BATCH) {
                break;
            }
            let as_ranked = victim.child();
            let is_still_there = |it: &&Member<V>| {
                it.entry.meta().uid() == as_ranked.uid()
                    && it.class().is_active()
                    && !seen.unconfirmed_deletes.contains_key(it.name())
            };
            let Some(member) = seen.get(as_ranked.name()).filter(is_still_there) else {
                continue;
            };
            match self.child_of(member) {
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
        let (mut candidates, mut siblings) = (Vec::new(), Vec::new());
        for member in self.seen.members().filter(|it| it.class().is_active()) {
            match (
                self.progress.outcomes.get(member.name()),
                self.child_of(member),
            ) {
                (None, Some(child)) => candidates.push(child.clone()),
                (Some(outcome), _) if outcome.is_failure() => {}
                _ => siblings.extend(member.entry.child().cloned()),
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
