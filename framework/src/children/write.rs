//! The one path by which an existing child is patched or deleted.

use std::time::Duration;

use tokio::time::Instant;

use super::handle::Children;
use crate::{
    Error, Meta, View,
    api::object::{Edit, Entry, noun},
    client::{ApiError, Attempt},
    informer::Source,
    tracking::{Intent, write_pause},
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
    error.into_error(reason, &format!("{verb} {} {}", noun::<V>(), target.name()))
}

impl<O, V: View> Children<O, V> {
    /// Sends `edit`, or without one a delete, for exactly this version of `target`.
    pub(crate) async fn write(
        &self,
        target: &Meta,
        intent: Intent,
        edit: Option<Edit>,
    ) -> Result<Attempt<V>, Error> {
        let (_, verb) = words_for(intent);
        self.pass.ensure_caches_valid()?;
        self.ensure_not_paused(target, verb)?;
        let objects = self.kind.cache.objects();
        let request = async {
            match edit {
                Some(edit) => objects.patch(target, edit).await,
                None => objects.delete(target).await,
            }
        };
        let answer = self.send_recorded(target, intent, request).await?;
        answer.map_err(|error| {
            let error = write_error::<V>(error, intent, target);
            // A dependent pauses by its name, and only if a retry can help.
            if intent == Intent::Apply {
                error
            } else {
                self.pause(target, verb, error)
            }
        })
    }

    /// Records the write, runs `request`, and records what came of it. The inner error is the request's.
    pub(super) async fn send_recorded(
        &self,
        target: &Meta,
        intent: Intent,
        request: impl Future<Output = Result<Attempt<V>, ApiError>>,
    ) -> Result<Result<Attempt<V>, ApiError>, Error> {
        self.pass.ensure_caches_valid()?;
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
            Err(newer) => return Ok(Ok(Attempt::Conflict(newer))),
        };

        let attempt = match request.await {
            Ok(attempt) => attempt,
            Err(error) => {
                if !error.may_have_committed() {
                    self.tracked(|state| state.unconfirmed.had_no_effect(target));
                }
                return Ok(Err(error));
            }
        };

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
        Ok(Ok(attempt))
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
        self.pause_for(child, verb, error, write_pause)
    }

    /// Likewise, with a `length` that is given the number of repeats.
    pub(super) fn pause_for(
        &self,
        child: &Meta,
        verb: &'static str,
        error: Error,
        length: fn(u32) -> Duration,
    ) -> Error {
        let (key, now) = ((child.uid.clone(), verb), Instant::now());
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
