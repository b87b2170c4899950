//! One reconcile of one owner, as its writers see it.

use std::{
    any::Any,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    journal::Journal,
    kind::{AnyChildKind, ChildKind},
    records::{ConfirmedWrite, NAMESPACE_TERMINATING},
};
use crate::{
    Error, View,
    api::object::{Key, Name},
    api::requests::Requests,
    informer::{Round, SyncGate, being_relisted},
    ownership::Claimant,
    queue::Queue,
};

/// A conflict that fresh data has not cured in this time is a failure.
const LASTING: Duration = Duration::from_secs(10);

pub(crate) struct PassSetup {
    pub owner: Key,
    /// The owner's generation and the caches' round when the pass began.
    pub generation: i64,
    pub round: Round,
    pub requests: Requests,
    /// Whether the owners' cache still shows the same spec, and no deletion that the pass does not know of.
    pub is_owner_unchanged: Box<dyn Fn() -> bool + Send + Sync>,
    /// Since when every pass of this owner has ended in a conflict.
    pub conflicts_since: Option<Instant>,
    pub gate: Arc<SyncGate>,
    pub queue: Arc<Queue>,
    pub stop: CancellationToken,
}

/// Gathers what the reconcile has done and wants, in a journal that the controller takes when it ends.
pub(crate) struct Pass {
    setup: PassSetup,
    /// Each view that the controller has children of, with the owner as its claimant.
    kinds: OnceLock<Vec<(Arc<dyn AnyChildKind>, Claimant)>>,
    journal: Mutex<Journal>,
    holds_back_removals: AtomicBool,
    /// Cancelled when the reconciler has returned or has been dropped.
    pub ended: CancellationToken,
}

impl Pass {
    pub fn new(setup: PassSetup) -> Self {
        Self {
            setup,
            kinds: OnceLock::new(),
            journal: Mutex::default(),
            holds_back_removals: AtomicBool::new(false),
            ended: CancellationToken::new(),
        }
    }

    /// The generation that the reconciler is given, whatever the pass's writes have shown since.
    pub fn generation(&self) -> i64 {
        self.setup.generation
    }

    /// What the `rollout` commands had asked for when the pass began.
    pub fn requests(&self) -> &Requests {
        &self.setup.requests
    }

    pub fn round(&self) -> Round {
        self.setup.round
    }

    pub fn set_kinds(&self, kinds: Vec<(Arc<dyn AnyChildKind>, Claimant)>) {
        self.kinds.get_or_init(|| kinds);
    }

    /// False for an owner that cannot be handed to its reconciler.
    pub fn has_kinds(&self) -> bool {
        self.kinds.get().is_some()
    }

    pub(super) fn kind<V: View>(&self) -> Option<(Arc<ChildKind<V>>, &Claimant)> {
        let mut kinds = self.kinds.get()?.iter();
        kinds.find_map(|(kind, owner)| {
            let kind: Arc<dyn Any + Send + Sync> = kind.clone();
            Some((kind.downcast().ok()?, owner))
        })
    }

    /// The namespaces in which the owner has a child of this view, or may have one outside the filter.
    /// `None` if the controller has no such children.
    pub fn namespaces_with<V: View>(&self) -> Option<Vec<Name>> {
        let (kind, owner) = self.kind::<V>()?;
        Some(kind.namespaces_with_children(owner))
    }

    /// Brings the caches up to date with all of the owner's children and dependents.
    pub async fn catch_up(&self) -> Result<(), Error> {
        for (kind, owner) in self.kinds.get().into_iter().flatten() {
            kind.catch_up(owner).await?;
        }
        Ok(())
    }

    /// Whether the owner's child of this name exists or may be about to, among those that are no Secret or ConfigMap.
    pub fn may_have_child(&self, child: &Key) -> bool {
        let mut kinds = self.kinds.get().into_iter().flatten();
        kinds.any(|(kind, owner)| kind.may_have_child(owner.uid(), child))
    }

    /// The same for a child that is outside its cache's filter, as each is when the filter is new.
    pub async fn has_hidden_child(&self, child: &Key) -> Result<bool, Error> {
        for (kind, _) in self.kinds.get().into_iter().flatten() {
            if kind.has_hidden(child).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The same error, unless it is a conflict and the owner has long had nothing but those.
    pub fn unless_lasting(&self, error: Error) -> Error {
        if !error.is_conflict() {
            return error;
        }
        self.journal.lock().has_conflict = true;
        match self.setup.conflicts_since {
            Some(since) if since.elapsed() >= LASTING && self.ensure_current().is_ok() => {
                self.fail(error.as_lasting())
            }
            _ => error,
        }
    }

    /// Fails with a conflict once the owner's spec has moved on, its deletion has begun, or the manager is
    /// stopping.
    pub fn ensure_current(&self) -> Result<(), Error> {
        if self.setup.stop.is_cancelled() {
            return Err(Error::conflict("the controller is stopping"));
        }
        self.ensure_caches_valid()?;
        if !(self.setup.is_owner_unchanged)() {
            return Err(Error::conflict("the owner has changed"));
        }
        Ok(())
    }

    /// Fails with a conflict once the caches have had to be listed again, because what the pass has
    /// read from them may have been lost in a storage restore.
    pub fn ensure_caches_valid(&self) -> Result<(), Error> {
        if self.setup.gate.completed() != Some(self.setup.round) {
            return Err(being_relisted());
        }
        Ok(())
    }

    pub fn take_journal(&self) -> Journal {
        std::mem::take(&mut self.journal.lock())
    }

    /// `noun` is the child's kind, such as `pod`.
    pub(super) fn confirmed(&self, write: ConfirmedWrite, noun: String, name: &str) {
        tracing::debug!(?write, kind = noun, name);
        self.journal.lock().confirmed(write, noun, name);
    }

    /// Shows `error` as an event, without having the pass retried.
    pub fn warn(&self, error: &Error) {
        if error.reason() != NAMESPACE_TERMINATING {
            self.journal.lock().warn(error);
        }
    }

    /// Shows `error` as an event, has the pass retried whatever the reconciler returns, and hands the error
    /// back. In a terminating namespace it does neither, since that takes no events and the owner is about to go.
    pub fn fail(&self, error: Error) -> Error {
        self.warn(&error);
        self.journal.lock().retry |= error.reason() != NAMESPACE_TERMINATING;
        error
    }

    /// Like [`fail`](Self::fail), but a terminal error is only shown.
    pub fn report(&self, error: Error) {
        if error.is_terminal() {
            self.warn(&error);
        } else {
            self.fail(error);
        }
    }

    /// Fails with the one of these errors that is to be shown, if there is any.
    pub fn fail_with_first(&self, errors: impl IntoIterator<Item = Error>) -> Result<(), Error> {
        match errors.into_iter().min_by(Error::reporting_order) {
            Some(error) => Err(self.fail(error)),
            None => Ok(()),
        }
    }

    /// Has the owner reconciled again after `delay` at the latest.
    pub fn wake_after(&self, delay: Duration) {
        let soonest = &mut self.journal.lock().wake_after;
        *soonest = Some(soonest.map_or(delay, |soonest| soonest.min(delay)));
    }

    pub fn wake_at(&self, time: Instant) {
        self.wake_after(time.saturating_duration_since(Instant::now()));
    }

    /// Marks the pass as bulk work, and returns after how many writes it must give way to other owners.
    pub fn turn_length(&self) -> usize {
        self.setup.queue.turn_length(&self.setup.owner)
    }

    /// Has the owner reconciled again when other owners have had their turn.
    pub fn continue_later(&self) {
        self.setup.queue.continue_later(&self.setup.owner);
    }

    /// Records that a call has left children uncreated for the sake of other owners.
    pub fn gave_way_while_creating(&self, created: usize) {
        let completes_a_call = self
            .setup
            .queue
            .completes_a_call(&self.setup.owner, created);
        self.holds_back_removals
            .fetch_or(!completes_a_call, Relaxed);
    }

    pub fn holds_back_removals(&self) -> bool {
        self.holds_back_removals.load(Relaxed)
    }
}

/// The error of a call that rests on a count, when it is made after its reconcile has ended.
pub(crate) fn reconcile_ended() -> Error {
    Error::invalid(
        "ReconcileEnded",
        "the reconcile that claimed these children has ended, and the next may be counting them; \
         await this call inside the reconciler",
    )
}
