//! Brings the planner's snapshot up to date.

use tokio::time::Instant;

use super::state::Executor;
use crate::{
    Child, State, View,
    api::object::{Entry, Name},
    plan::{Replica, Role, Turn},
    replicas::retiring::{DRAIN_POLL, Retiring},
    writer::Purpose,
};

impl<V: View> Executor<'_, V> {
    /// The back-off of the keys is read only here, at the start of a call.
    pub(super) fn observe_all(&mut self) {
        let call = self.call;
        call.claim.refresh();
        if let Some((_, stored)) = &self.sources.shares {
            self.seen.stored = stored.clone();
        }
        self.observe_every_child();
        if call.naming.is_some() {
            let key_of = |child| call.key_of(&Entry::Decoded(child)).map(Name::from);
            (self.key_pauses, self.seen.keys) = self.writer.key_pauses(
                self.seen.active(),
                &|child| call.state_for_backoff(child),
                key_of,
            );
        }
        self.observe_writes();
    }

    /// Looks again at the children that have changed and at those `touched` by the last step, whose
    /// role may have changed although they have not.
    pub(super) fn observe_changes(&mut self, touched: Vec<Name>) {
        // A change to one member can change which other one stands for its group.
        match self
            .call
            .claim
            .refresh()
            .filter(|_| self.call.groups.is_none())
        {
            Some(changed) => {
                let listing = self.call.claim.listing();
                for name in changed.iter().chain(&touched) {
                    let replica = listing
                        .children
                        .get(name)
                        .and_then(|entry| self.replica(entry));
                    self.seen.set(name, replica);
                }
            }
            None => self.observe_every_child(),
        }
        self.observe_writes();
    }

    fn observe_every_child(&mut self) {
        self.call.regroup(&self.seen.stored.shares);
        let listing = self.call.claim.listing();
        let replicas = self
            .call
            .children_in(&listing)
            .filter_map(|entry| self.replica(entry));
        let replicas: Vec<_> = replicas.collect();
        self.seen.set_all(replicas.into_iter());
    }

    fn observe_writes(&mut self) {
        let listing = self.call.claim.listing();
        let purpose = self.purpose();
        let reserved = listing
            .writes
            .reserved
            .iter()
            .filter(|name| name.serves(&purpose));
        self.seen.reserved_names = reserved.map(|name| name.name().clone()).collect();
        let of_its_replica = |(name, rule): (&Name, &&'static str)| {
            let group = listing
                .children
                .get(name)
                .and_then(|child| self.call.group_of(child.meta()));
            (
                group.map_or_else(
                    || name.clone(),
                    |group| group.speaker.meta().key.name.clone(),
                ),
                *rule,
            )
        };
        self.seen.unconfirmed_deletes = listing
            .writes
            .unconfirmed_deletes
            .iter()
            .map(of_its_replica)
            .collect();
        self.observe_broken_groups();
        self.seen.keys.unconfirmed = listing.writes.unconfirmed_keys.clone();
        self.seen.turn = Turn {
            length: self.turn_length(),
            is_ranking_repaid: Instant::now() >= self.ranking_repaid_at,
            holds_back_removals: self.writer.pass.holds_back_removals(),
        };
    }

    pub(super) fn turn_length(&self) -> usize {
        if self.progress.is_bulk_work() {
            self.writer.pass.turn_length()
        } else {
            usize::MAX
        }
    }

    /// What a pool's creates are for.
    pub(super) fn purpose(&self) -> Purpose {
        Purpose::Group(self.call.group.clone())
    }

    /// A child as the planner sees it, by the author's `within`, `classified_by` and `protect`.
    pub(super) fn replica(&self, entry: &Entry<V>) -> Option<Replica<V>> {
        let call = self.call;
        let is_deleting = entry.meta().is_deleting();
        if !call.covers(entry) || call.has_lost_its_place(entry) {
            return None;
        }
        let mut state = call.state(entry);
        if call.over.is_some() && (is_deleting || state.has_ended()) {
            // It may have ended since the ledger was made, so it keeps its place until the next one.
            state = State::Draining;
        }
        let is_leaving =
            is_deleting || (call.over.is_some() && call.claim.state(entry).has_ended());
        let key = call.key_of(entry);
        let is_finished = state.has_ended();
        if let Some((keyed, key)) = self.goal.shape.keyed().zip(key) {
            // A finished child is removed before its key gets another. One that is protected or is
            // being deleted matters only if it has the very name that the next must have.
            if is_finished && (keyed.fixes_names || !(is_deleting || call.protects(entry))) {
                state = if is_deleting {
                    State::Draining
                } else {
                    State::Active
                };
            }
            // With no `retire` to ask, a draining child goes with its key as an active one does.
            if state == State::Draining
                && !is_deleting
                && call.retire.is_none()
                && !keyed.keeps(key)
            {
                state = State::Active;
            }
        }
        let role = match (entry.child().filter(|_| !is_leaving), state) {
            (Some(child), _) if call.retire.is_some() => self.role_with_retire(child, state),
            (Some(_), State::Active) if !call.protects(entry) => Some(Role::Candidate),
            (_, State::Active) => Some(Role::NotRemovable),
            _ => None,
        };
        Some(Replica {
            role: role.or((state == State::Draining).then_some(Role::Terminating))?,
            traits: (self.sources.traits)(entry),
            key: key.map(Name::from),
            is_finished,
            group: call.group_of(entry.meta()).map(|group| group.facts()),
            entry: entry.clone(),
        })
    }

    /// The role of a child that is in this `state`, and is not being deleted.
    fn role_with_retire(&self, child: &Child<V>, state: State) -> Option<Role> {
        let meta = child.identity();
        let now = Instant::now();
        let (mark, draining, refused) = self.writer.remember(|retiring: &mut Retiring<V>| {
            let draining = retiring.recently_draining(meta, now);
            (
                retiring.mark_of(meta),
                draining,
                retiring.recently_refused(meta, now),
            )
        })?;
        let rule = mark.map(|mark| mark.rule);
        let is_draining = state == State::Draining || self.call.is_labelled_as_draining(meta);
        let rule = rule.or(is_draining.then_some("draining"));
        if rule.is_none() && state != State::Active {
            return None;
        }
        let if_active = |role| (state == State::Active).then_some(role);
        if self.call.protects(&Entry::Decoded(child.clone())) {
            self.writer
                .remember(|retiring: &mut Retiring<V>| retiring.unmark(meta));
            return if_active(Role::NotRemovable);
        }
        if let Some((until, as_asked)) = refused
            && child.looks_like(&as_asked)
        {
            self.ask_again_at(until);
            return if_active(Role::Refusing);
        }
        Some(rule.map_or(Role::Candidate, |rule| Role::Draining {
            rule,
            last_asked: mark.map(|mark| mark.last_asked),
            due: !draining.is_some_and(|as_asked| child.looks_like(&as_asked)),
        }))
    }

    /// The pauses of many children end at slightly different times. A pass for each would cost the
    /// square of their number, so the owner is woken for them at most once a second.
    pub(super) fn ask_again_at(&self, time: Instant) {
        self.writer
            .pass
            .wake_at(time.max(Instant::now() + DRAIN_POLL));
    }
}
