//! The one path of every write: check the pause, record, send, settle, report.

use std::ops::ControlFlow::{self, Break, Continue};

use tokio::time::Instant;

use super::{
    handle::Writer,
    pass::reconcile_ended,
    records::{Intent, OwnerState, write_pause},
    write::{Aim, Write},
};
use crate::{
    Error, View,
    api::object::Entry,
    client::{ApiError, Attempt, Objects},
    informer::{Source, Ticket},
    ownership::Claimant,
};

impl<V: View> Writer<V> {
    /// The write is recorded before it is sent, so one that is cancelled or gets no answer stays unconfirmed.
    /// Whatever the answer shows goes straight into the store.
    pub async fn send(&self, write: Write<'_>) -> Result<Attempt<V>, Error> {
        let aim = write.aim();
        self.pass.ensure_caches_valid()?;
        let pause = match aim {
            // A create backs off by its purpose, a dependent by its name, and an eviction by its budget.
            Aim::New(_) | Aim::Existing(_, Intent::Apply | Intent::Evict(_)) => None,
            Aim::Existing(target, intent) => Some((&target.uid, intent.verb())),
        };
        if let Some((child, verb)) = pause {
            self.ensure_not_paused(child, verb)?;
        }
        let ticket = match self.record(aim)? {
            Continue(ticket) => ticket,
            Break(newer) => return Ok(Attempt::Conflict(newer)),
        };
        let answer = write.transmit(self.kind.cache.objects()).await;
        let result = self.settle(aim, &ticket, answer);
        self.report_confirmed();
        match (pause, &result) {
            (Some((child, verb)), Ok(Attempt::Applied(_))) => self.end_pause(child, verb),
            (Some((child, verb)), Err(error)) if !error.is_conflict() => {
                self.pass
                    .wake_at(self.pause(child, verb, error, write_pause));
            }
            _ => {}
        }
        result
    }

    /// Breaks with what the store has under the name, if that shows that the write would conflict.
    fn record(&self, aim: Aim<'_>) -> Result<ControlFlow<Option<Entry<V>>, Ticket>, Error> {
        let now = Instant::now();
        self.kind.cache.with(|store, owners| {
            let held = store.get(aim.key());
            let state = owners.get_mut(&self.owner);
            match aim {
                // This is checked under the lock, so that the next pass either sees the reserved name
                // or has already caused this create to be refused.
                Aim::New(new) if new.prefix.is_some() && self.pass.ended.is_cancelled() => {
                    return Err(reconcile_ended());
                }
                Aim::New(new) if held.is_some() => {
                    state.map(|state| state.unreserve(&new.key.name));
                    return Ok(Break(held.cloned()));
                }
                Aim::New(new) => {
                    if let Some(state) = state {
                        state.sending_create(new.reservation.clone(), now);
                    }
                }
                Aim::Existing(target, intent) => {
                    // These two can be aimed at an object that only a live read has shown.
                    let may_be_absent = target.hidden || intent == Intent::Apply;
                    if !held.map_or(may_be_absent, |held| held.meta().is_same_version(target)) {
                        return Ok(Break(held.cloned()));
                    }
                    if let Some(state) = state {
                        state.unconfirmed.sending(target, intent, now);
                    }
                }
            }
            Ok(Continue(store.ticket(aim.key())))
        })
    }

    fn settle(
        &self,
        aim: Aim<'_>,
        ticket: &Ticket,
        answer: Result<Attempt<V>, ApiError>,
    ) -> Result<Attempt<V>, Error> {
        let attempt = answer.map_err(|error| {
            let is_rejected = !error.may_have_committed();
            let error = aim.failure::<V>(error);
            self.tracked(|state| match aim {
                Aim::New(new) if is_rejected => state.create_rejected(&new.key.name, &error),
                Aim::Existing(target, _) if is_rejected => state.unconfirmed.had_no_effect(target),
                _ => {}
            });
            error
        })?;
        let created = match (aim, &attempt) {
            (Aim::New(_), Attempt::Applied(created)) => created.as_ref(),
            _ => None,
        };
        let source = created.map_or(Source::Other, |_| Source::Creation);
        let cache = &self.kind.cache;
        let found = attempt.found().cloned();
        let accepted = cache.reply(ticket, self.owner.uid(), found, source, |owners| {
            if let Some(state) = owners.get_mut(&self.owner) {
                self.record_outcome(state, aim, &attempt);
            }
        });
        if let Some(created) = created.filter(|_| accepted.is_err()) {
            self.list_again_unless_known(created);
        }
        accepted?;
        // Only now has the store told the owner of a holder that an earlier create of ours has made.
        if let (Aim::New(new), Attempt::Conflict(_)) = (aim, &attempt) {
            self.tracked(|state| state.unreserve(&new.key.name));
        }
        aim.ensure_effect(&self.owner, &attempt)?;
        Ok(attempt)
    }

    fn record_outcome(&self, state: &mut OwnerState<V>, aim: Aim<'_>, attempt: &Attempt<V>) {
        let after = attempt.found().map(Entry::meta);
        let is_applied = matches!(attempt, Attempt::Applied(_));
        match (aim, after) {
            // The store tells the owner of a new child by itself, but not if a list has skipped the
            // child's whole life, or the child does not have our reference.
            (Aim::New(new), Some(created)) if is_applied => {
                state.child_appeared(created, Source::Creation, Instant::now());
                state.wake_after_create(&new.key);
            }
            (Aim::New(_), _) => {}
            // A patch that changes nothing keeps the version, so an earlier write can still commit.
            (Aim::Existing(target, intent), _)
                if is_applied && !after.is_some_and(|after| after.is_same_version(target)) =>
            {
                state
                    .unconfirmed
                    .applied(self.owner.uid(), target, intent, after);
            }
            (Aim::Existing(target, _), _) => state.unconfirmed.had_no_effect(target),
        }
    }

    /// The cache has refused the reply to a create. Usually the name is still reserved, which keeps the count
    /// right. It is not if the client repeated the create after a 429, and the first copy's child has come and gone.
    fn list_again_unless_known(&self, created: &Entry<V>) {
        let cache = &self.kind.cache;
        let created = created.meta();
        let is_known = cache.with(|store, owners| {
            let cached = store.get(&created.key);
            let state = owners.get_mut(&self.owner);
            cached.is_some_and(|cached| cached.meta().uid == created.uid)
                || state.is_none_or(|state| state.unconfirmed.is_create(created.name()))
        });
        if !is_known {
            cache.list_again();
        }
    }
}

/// For a controller with a runtime of its own, which has no cache of ours and so no records.
pub(crate) async fn send_unrecorded<V: View>(
    objects: &Objects<V>,
    owner: &Claimant,
    write: Write<'_>,
) -> Result<Attempt<V>, Error> {
    let aim = write.aim();
    let answer = write.transmit(objects).await;
    let attempt = answer.map_err(|error| aim.failure::<V>(error))?;
    aim.ensure_effect(owner, &attempt)?;
    Ok(attempt)
}
