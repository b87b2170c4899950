//! Carries out the planner's steps for one call of `scale_to`, `roll_to` or `keep_each`. It decides
//! nothing about how many children come or go, or which.

mod creating;
mod removing;
mod turn;

use std::collections::BTreeMap;

use serde::Serialize;

use self::turn::Turn;
use super::{
    handle::Children,
    keyed::KeyPauses,
    outcome::{Finished, Scaled},
    policy::{Policy, Removal},
    sources::Sources,
};
use crate::{
    Error, State, View,
    api::object::{Entry, Name},
    plan::{
        Goal, Identity, Member, Progress, RevisionIndex, Role, Shares, Snapshot, Step,
        StoredShares, WANTED, is_reached, plan, planned_total, shortfall,
    },
    tracking::{DRAIN_POLL, NAMESPACE_TERMINATING, Purpose},
};

pub(super) struct Executor<'a, 'p, 'b, O, V: View> {
    children: &'a Children<O, V>,
    policy: &'a Policy<'p, O, V>,
    sources: &'a Sources<'b, V::Resource>,
    purpose: Purpose,
    goal: Goal,
    seen: Snapshot<V>,
    progress: Progress<V>,
    key_pauses: KeyPauses,
    turn: Turn,
    has_work_left: bool,
    blocked: usize,
    /// For each revision of a pool that this call has sent creates for, whether all succeeded.
    creates_succeeded: BTreeMap<RevisionIndex, bool>,
    removal_error: Option<Error>,
    creation_error: Option<Error>,
}

impl<'a, 'p, 'b, O: Send + Sync, V: View> Executor<'a, 'p, 'b, O, V>
where
    V::Resource: Serialize,
{
    pub fn new(
        children: &'a Children<O, V>,
        goal: Goal,
        policy: &'a Policy<'p, O, V>,
        sources: &'a Sources<'b, V::Resource>,
    ) -> Self {
        let mut seen = Snapshot::new(std::iter::empty());
        seen.shares = sources.shares.map(|it| it.stored()).unwrap_or_default();
        Self {
            children,
            policy,
            sources,
            key_pauses: KeyPauses::default(),
            turn: Turn::default(),
            has_work_left: false,
            blocked: 0,
            purpose: Purpose::Group(policy.group.clone()),
            goal,
            seen,
            progress: Progress::default(),
            creates_succeeded: BTreeMap::new(),
            removal_error: None,
            creation_error: None,
        }
    }

    pub async fn run(mut self) -> Finished {
        let children = self.children;
        if self.policy.retire.is_none() {
            children.tracked(|state| state.retiring.unmark_group(&self.policy.group));
        }
        if self.policy.removal == Removal::Evict {
            // This makes the series exist before the first eviction.
            children.kind.metrics.evictions();
        }
        self.update_snapshot(None);
        if let Err(error) = children.ensure_count_is_whole() {
            return Finished::without_work(Err(error));
        }
        if self.goal.keyed.is_some() {
            let (pauses, mut history) = children.key_pauses(self.policy, self.seen.active());
            history.unconfirmed = std::mem::take(&mut self.seen.keys.unconfirmed);
            self.key_pauses = pauses;
            self.seen.keys = history;
        }
        while children.pass.is_current() {
            let mut victims = Vec::new();
            match self.next_step() {
                Step::Record(shares) => self.store_shares(shares).await,
                Step::Rank(request) => self.rank(request).await,
                Step::Remove(batch) => victims = self.remove(batch).await,
                Step::CheckBeforeCreating { revision, missing } => {
                    self.check_before_creating(revision, missing).await;
                }
                Step::CancelRemoval(spared) => self.cancel_removals(spared).await,
                Step::Create(batch) => self.create(batch).await,
                Step::CreateKeyed { batch, waiting } => self.create_keyed(batch, waiting).await,
                Step::Requeue => {
                    self.has_work_left = true;
                    children.pass.continue_later();
                    break;
                }
                Step::GiveUp => {
                    self.removal_failed(Error::conflict("the victims keep changing"));
                    break;
                }
                Step::Done => break,
            }
            self.update_snapshot(Some(victims));
        }
        self.finish()
    }

    /// The planner's next step, unless it is time to give way to other owners. Removals and creates each
    /// have a turn, so that missing children do not wait for removals that are left over.
    fn next_step(&mut self) -> Step<V> {
        let pass = &*self.children.pass;
        let mut step = plan(&self.goal, &self.seen, &self.progress);
        if let Step::Rank(request) = &step {
            self.turn
                .plan_removals(self.progress.deleted_count() + request.count);
        }
        if matches!(step, Step::Rank(_) | Step::Remove(_))
            && (self.turn).ends_for_removals(pass, self.progress.deleted_count())
        {
            self.progress.put_off_removals();
            step = plan(&self.goal, &self.seen, &self.progress);
        }
        if let Step::CheckBeforeCreating { missing, .. } = step {
            self.turn.plan_creates(missing);
        }
        if self.turn.has_ended_for_creates() {
            pass.gave_way_while_creating(self.progress.created_count());
            return Step::Requeue;
        }
        step
    }

    async fn store_shares(&mut self, shares: Shares) {
        let stored = match self.sources.shares {
            Some(store) => store.store(&shares).await,
            None => Ok(()),
        };
        match stored {
            Ok(()) => {
                self.seen.shares = StoredShares {
                    shares,
                    made_for: WANTED,
                };
            }
            Err(error) => {
                self.progress.record_failed_storing();
                self.removal_failed(error);
            }
        }
    }

    /// Looks again at the children that have changed and at those `touched` by the last step, whose
    /// role may have changed although they have not. With `None`, it looks at all.
    fn update_snapshot(&mut self, touched: Option<Vec<Name>>) {
        let refreshed = self.children.refresh();
        let listing = self.children.listing();
        match refreshed.changed.zip(touched) {
            Some((changed, touched)) => {
                for name in changed.iter().chain(&touched) {
                    let member = listing.children.get(name).and_then(|it| self.member(it));
                    self.seen.set(name, member);
                }
            }
            None => {
                let members = listing.children.values().filter_map(|it| self.member(it));
                let mut seen = Snapshot::new(members);
                seen.keys = std::mem::take(&mut self.seen.keys);
                seen.shares = std::mem::take(&mut self.seen.shares);
                self.seen = seen;
            }
        }
        let reserved = listing
            .reserved
            .iter()
            .filter(|it| it.serves(&self.purpose));
        self.seen.reserved_names = reserved.map(|it| it.name().clone()).collect();
        self.seen.unconfirmed_deletes = refreshed.unconfirmed_deletes;
        self.seen.keys.unconfirmed = refreshed.unconfirmed_keys;
    }

    /// A child as the planner sees it, by the author's `within`, `classify` and `protect`.
    fn member(&self, entry: &Entry<V>) -> Option<Member<V>> {
        let (policy, meta) = (self.policy, entry.meta());
        if !policy.group.matches(meta.labels()) {
            return None;
        }
        let mut state = policy.state(entry);
        let mut identity = None;
        if let Some(naming) = &policy.naming {
            let is_finished = matches!(state, State::Succeeded | State::Failed);
            let key = self.children.key_of(policy, entry)?.into();
            identity = Some(Identity { key, is_finished });
            // A finished child is removed before its key gets another. One that is protected or is
            // being deleted matters only if it has the very name that the next must have.
            let is_protected = || entry.child().is_some_and(|it| (policy.protect)(it));
            if is_finished && (naming.fixes_names() || !(meta.is_deleting() || is_protected())) {
                state = if meta.is_deleting() {
                    State::Draining
                } else {
                    State::Active
                };
            }
        }
        let role = match (entry.child().filter(|it| !it.is_deleting()), state) {
            (Some(child), _) if policy.retire.is_some() => {
                self.children.role_with_retire(policy, child, state)
            }
            (Some(child), State::Active) if !(policy.protect)(child) => Some(Role::Candidate),
            (_, State::Active) => Some(Role::NotRemovable),
            _ => None,
        };
        Some(Member {
            role: role.or((state == State::Draining).then_some(Role::Terminating))?,
            traits: (policy.traits)(entry),
            identity,
            entry: entry.clone(),
        })
    }

    fn finish(mut self) -> Finished {
        let children = self.children;
        let scaled = Scaled {
            created: self.progress.created_count(),
            deleted: self.progress.deleted_count(),
            draining: self.progress.draining_count(&self.seen),
            blocked: self.blocked,
            has_work_left: self.has_work_left,
            shortfall: shortfall(&self.goal, &self.seen, &self.progress),
        };
        if scaled.draining > 0 {
            children.wake_after(DRAIN_POLL);
        }
        self.finish_creating();
        let planned_total = planned_total(&self.goal, &self.seen, &self.progress);
        let is_reached = is_reached(&self.goal, &self.seen, &self.progress);
        let result = match (self.removal_error, self.creation_error) {
            (Some(error), _) => Err(children.fail(error)),
            (None, Some(error)) if error.reason() != NAMESPACE_TERMINATING => Err(error),
            _ => Ok(scaled),
        };
        Finished {
            result,
            is_reached,
            planned_total,
        }
    }
}
