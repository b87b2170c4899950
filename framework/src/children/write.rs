//! The one path by which an existing child is patched or deleted.

use tokio::time::Instant;

use super::handle::Children;
use crate::{
    Error, Meta, View,
    client::{ApiError, Attempt},
    informer::Source,
    object::{Edit, Entry, noun},
    tracking::{Intent, eviction_pause, write_pause},
};

/// The reason of the error when a disruption budget refuses an eviction.
pub(super) const EVICTION_BLOCKED: &str = "EvictionBlocked";

/// The reason of a failure, and the verb for its message.
pub(super) fn words_for(intent: Intent) -> (&'static str, &'static str) {
    match intent {
        Intent::Adopt => ("FailedAdopt", "adopt"),
        Intent::Release => ("FailedRelease", "release"),
        Intent::Patch => ("FailedPatch", "patch"),
        Intent::Apply => ("FailedApply", "update"),
        Intent::Delete(_) => ("FailedDelete", "delete"),
        Intent::Evict(_) => ("FailedEvict", "evict"),
    }
}

pub(super) fn write_error<V: View>(error: ApiError, intent: Intent, target: &Meta) -> Error {
    let (reason, verb) = words_for(intent);
    let reason = if error.is_blocked_by_budget() {
        EVICTION_BLOCKED
    } else {
        reason
    };
    error.into_error(reason, &format!("{verb} {} {}", noun::<V>(), target.name()))
}

impl<O, V: View> Children<O, V> {
    /// Sends `edit`, or without one the removal that `intent` names, for exactly this version of `target`.
    pub(crate) async fn write(
        &self,
        target: &Meta,
        intent: Intent,
        edit: Option<Edit>,
    ) -> Result<Attempt<V>, Error> {
        let (_, verb) = words_for(intent);
        self.pass.ensure_caches_valid()?;
        self.ensure_not_paused(target, verb)?;

        let (cache, owner) = (&self.kind.cache, &self.claimant);
        let recorded = cache.with(|store, owners| {
            let held = store.get(&target.key);
            // These two can be aimed at an object that only a live read has shown.
            let may_be_absent = target.hidden || intent == Intent::Apply;
            if !held.map_or(may_be_absent, |it| it.meta().is_same_version(target)) {
                return Err(held.cloned());
            }
            if let Some(state) = owners.get_mut(owner) {
                state.unconfirmed.sending(target, intent, Instant::now());
            }
            Ok(store.ticket(&target.key))
        });
        let ticket = match recorded {
            Ok(ticket) => ticket,
            // The store has a newer version, so the precondition would fail.
            Err(newer) => return Ok(Attempt::Conflict(newer)),
        };

        let answer = match (edit, intent) {
            (Some(edit), _) => cache.objects().patch(target, edit).await,
            (None, Intent::Evict(_)) => cache.objects().evict(target).await,
            (None, _) => cache.objects().delete(target).await,
        };
        let attempt = answer.map_err(|error| {
            if error.is_blocked_by_budget() {
                self.kind.metrics.evictions().blocked.inc();
            }
            if !error.may_have_committed() {
                self.tracked(|state| state.unconfirmed.had_no_effect(target));
            }
            let error = write_error::<V>(error, intent, target);
            // A dependent pauses by its name, and only if a retry can help.
            if intent == Intent::Apply {
                error
            } else {
                self.pause(target, verb, error)
            }
        })?;

        let found = attempt.found().cloned();
        cache.reply(&ticket, owner.uid(), found, Source::Other, |owners| {
            let Some(state) = owners.get_mut(owner) else {
                return;
            };
            let after = attempt.found().map(Entry::meta);
            // A patch that changes nothing keeps the version, so an earlier write can still commit.
            let moved = !after.is_some_and(|after| after.is_same_version(target));
            if matches!(attempt, Attempt::Applied(_)) && moved {
                state
                    .unconfirmed
                    .applied(owner.uid(), target, intent, after);
            } else {
                state.unconfirmed.had_no_effect(target);
            }
        })?;
        Ok(attempt)
    }

    /// Fails with the last error of `verb` on this child, until the pause after it is over.
    pub(super) fn ensure_not_paused(&self, child: &Meta, verb: &'static str) -> Result<(), Error> {
        let key = (child.uid.clone(), verb);
        match self.tracked(|state| state.write_pauses.get(&key, Instant::now())) {
            Some(Some((until, error))) => {
                self.wake_at(until);
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Starts the pause after a failure of `verb` on this child, and hands the error back.
    pub(super) fn pause(&self, child: &Meta, verb: &'static str, error: Error) -> Error {
        let (key, now) = ((child.uid.clone(), verb), Instant::now());
        let length = if error.reason() == EVICTION_BLOCKED {
            eviction_pause
        } else {
            write_pause
        };
        if let Some(until) =
            self.tracked(|it| it.write_pauses.start(key, error.clone(), now, length))
        {
            self.wake_at(until);
        }
        error
    }

    /// After a success, the next failure starts from the shortest pause again.
    pub(super) fn end_pause(&self, child: &Meta, verb: &'static str) {
        self.tracked(|state| state.write_pauses.end(&(child.uid.clone(), verb)));
    }
}
