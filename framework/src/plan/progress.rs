//! What one call of `scale_to`, `roll_to` or `keep_each` has done so far. It lasts only as long as that call.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};

use super::{
    goal::RevisionIndex,
    snapshot::{Replica, Snapshot},
};
use crate::{
    Child, View,
    api::object::{Name, Uid},
    ownership::CONFLICT_RETRIES,
    ranker::Victim,
};

/// A call that creates and removes no more replicas than this never gives way.
const SMALL_WORKLOAD: usize = 24;

/// What came of one attempt to remove a victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// It was deleted, or had gone by itself.
    Gone,
    /// It has been given the wanted revision in place.
    Updated,
    /// It differs from the snapshot, so its removal must be planned again.
    Changed,
    /// `retire` answered that it is on its way out, or answered `Delete` and every delete conflicted.
    Draining,
    /// `retire` answered that it stays.
    Refused,
    /// A request or `retire` ended in an error.
    Failed,
    /// Nothing was tried, because the pause after an earlier failure has not ended.
    Paused,
    /// Its unconfirmed removal was cancelled, or that was tried. It stays.
    Spared,
}

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(crate) struct Progress<V> {
    pub(super) removal: RemovalProgress<V>,
    pub(super) creation: CreationProgress,
}

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(super) struct RemovalProgress<V> {
    /// The victims of the latest ranking that have no final outcome yet, as they were when ranked.
    pub pending_victims: VecDeque<Victim<V>>,
    /// How many rankings had to be repeated because their victims changed.
    pub repeated_rankings: usize,
    /// Whether the removal of a victim of the latest ranking has failed.
    pub failed_since_ranking: bool,
    pub ranking_failed: bool,
    /// Whether new shares could not be stored. The call then goes on by the stored ones.
    pub storing_failed: bool,
    /// How many replicas the call has set out to remove, those that are gone included.
    planned: usize,
    /// The last outcome of each victim, unless that was `Changed`.
    pub outcomes: HashMap<Name, Outcome>,
    /// Whether any victim has refused. Until then, no replica's name needs to be looked up for that.
    has_any_refused: bool,
    /// How often each victim's outcome has been `Changed` since the latest ranking.
    pub conflicts: HashMap<Uid, usize>,
    /// Victims that changed after an earlier ranking. If one is chosen again, further changes do
    /// not save it, or a child that never stops changing would never be removed.
    pub changed_after_ranking: HashSet<Uid>,
    /// How many victims have been tried that were draining already, and how many others.
    pub draining_tried: usize,
    pub candidates_tried: usize,
    /// How many of the latter have failed or been paused since the last one that went better.
    pub failures_in_a_row: usize,
}

#[derive(Default)]
pub(super) struct CreationProgress {
    /// For each revision that has been checked. All the creates for keys count as the wanted one's.
    pub by_revision: BTreeMap<RevisionIndex, Allowance>,
    pub created: usize,
    /// How many replicas the call has set out to create.
    planned: usize,
    /// The keys that this call has sent a create for. It sends no second one.
    pub tried_keys: HashSet<Name>,
}

#[derive(Default)]
pub(super) struct Allowance {
    /// How many more children this call may create.
    pub left: usize,
    /// How many batches it has sent.
    pub batches: u32,
}

impl<V: View> Progress<V> {
    /// Records the answer to a `Step::Rank` that was planned on `seen`.
    pub fn record_ranking(&mut self, victims: Vec<Victim<V>>, seen: &Snapshot<V>) {
        let removal = &mut self.removal;
        let left_over = std::mem::replace(&mut removal.pending_victims, victims.into());
        removal.repeated_rankings += usize::from(!left_over.is_empty());
        for as_ranked in left_over.iter().map(Victim::child) {
            if let Some(current) = seen.candidate(as_ranked.name())
                && (!current.looks_like(as_ranked) || removal.out_of_retries(current))
            {
                let uid = as_ranked.identity().uid.clone();
                removal.changed_after_ranking.insert(uid);
            }
        }
        removal.failed_since_ranking = false;
        removal.conflicts.clear();
    }

    pub fn record_failed_ranking(&mut self) {
        self.removal.ranking_failed = true;
    }

    pub fn record_failed_storing(&mut self) {
        self.removal.storing_failed = true;
    }

    /// Call this before a `Step::Rank` is carried out.
    pub fn record_victims_wanted(&mut self, count: usize) {
        self.removal.planned = self.removal.planned.max(self.deleted_count() + count);
    }

    /// Records what came of one victim of a `Step::Remove` or a `Step::Update` that was planned on `seen`.
    pub fn record_removal(&mut self, victim: &Child<V>, outcome: Outcome, seen: &Snapshot<V>) {
        let removal = &mut self.removal;
        let meta = victim.identity();
        if outcome == Outcome::Changed {
            *removal.conflicts.entry(meta.uid.clone()).or_default() += 1;
            return;
        }
        removal.outcomes.insert(meta.key.name.clone(), outcome);
        removal.has_any_refused |= outcome == Outcome::Refused;
        let is_it = |pending: &Victim<V>| pending.child().uid() == victim.uid();
        if let Some(at) = removal.pending_victims.iter().position(is_it) {
            removal.pending_victims.remove(at);
            removal.failed_since_ranking |= outcome.is_failure();
        }
        let was_tried = usize::from(outcome != Outcome::Paused);
        if seen.candidate(victim.name()).is_none() {
            removal.draining_tried += was_tried;
        } else if outcome.is_failure() {
            removal.candidates_tried += was_tried;
            removal.failures_in_a_row += 1;
        } else {
            removal.candidates_tried += 1;
            removal.failures_in_a_row = 0;
        }
    }

    /// Records that a `Step::CancelRemoval` has dealt with this child.
    pub fn record_cancellation(&mut self, child: &Child<V>) {
        let name = child.identity().key.name.clone();
        self.removal.outcomes.insert(name, Outcome::Spared);
    }

    /// Records the answer to `Step::CheckBeforeCreating`: how many children may be created.
    pub fn record_allowance(&mut self, revision: RevisionIndex, count: usize) {
        self.creation.by_revision.entry(revision).or_default().left = count;
        self.creation.planned = self.creation.planned.saturating_add(count);
    }

    pub fn record_tried_key(&mut self, key: Name) {
        self.creation.tried_keys.insert(key);
    }

    /// Records what came of a `Step::Create`. After any failure, the allowance is used up.
    pub fn record_creates(&mut self, revision: RevisionIndex, created: usize, any_failed: bool) {
        self.creation.created += created;
        let allowance = self.creation.by_revision.entry(revision).or_default();
        allowance.batches += 1;
        allowance.left = allowance.left.saturating_sub(created);
        if any_failed {
            allowance.left = 0;
        }
    }
}

impl<V> Progress<V> {
    /// Whether the call has so much to create and remove that it takes turns with other owners.
    pub fn is_bulk_work(&self) -> bool {
        let removals = self.removal.planned.max(self.deleted_count());
        removals.saturating_add(self.creation.planned) > SMALL_WORKLOAD
    }

    pub fn has_failed_to_store(&self) -> bool {
        self.removal.storing_failed
    }

    pub fn created_count(&self) -> usize {
        self.creation.created
    }

    pub fn deleted_count(&self) -> usize {
        self.removal.count(Outcome::Gone)
    }

    /// How many victims are draining, other than those that have just refused to go.
    pub fn draining_count(&self, seen: &Snapshot<V>) -> usize {
        let draining = seen.draining();
        draining.filter(|it| !self.removal.has_refused(it)).count()
    }
}

impl CreationProgress {
    /// False once this call may create no more of this revision.
    pub fn may_try(&self, revision: RevisionIndex) -> bool {
        self.by_revision
            .get(&revision)
            .is_none_or(|allowance| allowance.left > 0)
    }
}

impl Outcome {
    pub(super) fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Paused)
    }
}

impl<V> RemovalProgress<V> {
    pub fn count(&self, outcome: Outcome) -> usize {
        self.outcomes.values().filter(|it| **it == outcome).count()
    }

    /// The replicas that are still candidates, and have had a `wanted` outcome.
    pub fn candidates_with<'a>(
        &'a self,
        seen: &'a Snapshot<V>,
        wanted: impl Fn(Outcome) -> bool,
    ) -> impl Iterator<Item = &'a Replica<V>> {
        let named = self
            .outcomes
            .iter()
            .filter(move |(_, outcome)| wanted(**outcome));
        let replicas = named.filter_map(|(name, _)| seen.get(name));
        replicas.filter(|it| it.as_candidate().is_some())
    }

    /// The candidates that have refused to retire during this call.
    pub fn refused<'a>(&'a self, seen: &'a Snapshot<V>) -> impl Iterator<Item = &'a Replica<V>> {
        self.candidates_with(seen, |outcome| outcome == Outcome::Refused)
    }

    pub fn has_refused(&self, replica: &Replica<V>) -> bool {
        self.has_any_refused && self.outcomes.get(replica.name()) == Some(&Outcome::Refused)
    }

    /// Whether this call may still send something for `child`.
    pub fn may_try(&self, child: &Child<V>) -> bool {
        !self.outcomes.contains_key(child.name()) && !self.out_of_retries(child)
    }

    fn out_of_retries(&self, child: &Child<V>) -> bool {
        let conflicts = self.conflicts.get(child.uid());
        conflicts.is_some_and(|count| *count > CONFLICT_RETRIES)
    }
}
