//! One reconcile of one owner.

use std::{
    any::{Any, TypeId},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use super::{
    journal::Journal,
    owner::{Owner, OwnerView},
    shared::Shared,
};
use crate::{
    Child, Error, children,
    informer::{Round, being_relisted},
    ownership::Claimant,
    tracking::ConfirmedWrite,
};

pub(super) struct Pass<O> {
    pub controller: Arc<Shared<O>>,
    /// The owner as the pass found it, then as the pass's own writes left it.
    owner: Mutex<Child<OwnerView<O>>>,
    /// The owner's generation and the caches' round when the pass began.
    generation: i64,
    round: Round,
    claimants: OnceLock<Vec<Claimant>>,
    journal: Mutex<Journal>,
    has_dependents: AtomicBool,
    holds_back_removals: AtomicBool,
    ended: CancellationToken,
}

impl<O: Owner> Pass<O> {
    pub fn new(controller: Arc<Shared<O>>, owner: Child<OwnerView<O>>, round: Round) -> Self {
        Self {
            controller,
            generation: owner.generation,
            owner: Mutex::new(owner),
            round,
            claimants: OnceLock::new(),
            journal: Mutex::default(),
            has_dependents: AtomicBool::new(false),
            holds_back_removals: AtomicBool::new(false),
            ended: CancellationToken::new(),
        }
    }

    pub fn owner(&self) -> Child<OwnerView<O>> {
        self.owner.lock().clone()
    }

    /// The generation that the reconciler is given, whatever the pass's writes have shown since.
    pub fn generation(&self) -> i64 {
        self.generation
    }

    pub fn wrote_owner(&self, written: Child<OwnerView<O>>) {
        *self.owner.lock() = written;
    }

    /// One for each of the controller's child views, in the same order.
    pub fn set_claimants(&self, claimants: Vec<Claimant>) {
        self.claimants.get_or_init(|| claimants);
    }

    /// False for an owner that cannot be handed to its reconciler.
    pub fn has_claimants(&self) -> bool {
        self.claimants.get().is_some()
    }

    /// True only the first time.
    pub fn begin_dependents(&self) -> bool {
        !self.has_dependents.swap(true, Relaxed)
    }

    pub fn take_journal(&self) -> Journal {
        std::mem::take(&mut self.journal.lock())
    }

    pub fn publish(&self, warning: bool, reason: &str, note: String) {
        let (owner, controller) = (self.owner(), &self.controller);
        let regarding = ObjectReference {
            api_version: Some(O::api_version(&()).into()),
            kind: Some(O::kind(&()).into()),
            namespace: Some(owner.identity().namespace().into()),
            name: Some(owner.name().into()),
            uid: Some(owner.uid().into()),
            ..Default::default()
        };
        let now = (controller.clock)();
        (controller.events).publish(&regarding, &controller.name, warning, reason, note, now);
    }
}

impl<O: Owner> children::Pass for Pass<O> {
    fn confirmed(&self, write: ConfirmedWrite, noun: String, name: &str) {
        tracing::debug!(?write, kind = noun, name);
        self.journal.lock().confirmed(write, noun, name);
    }

    fn child_kind(&self, kind: TypeId) -> Option<(Arc<dyn Any + Send + Sync>, Claimant)> {
        let kinds = self.controller.child_views.iter().map(|view| view.kind());
        let (kind, claimant) = kinds
            .zip(self.claimants.get()?)
            .find(|(it, _)| (**it).type_id() == kind)?;
        Some((kind, claimant.clone()))
    }

    fn warn(&self, error: &Error) {
        self.journal.lock().warn(error);
    }

    fn failed(&self, error: &Error) {
        let mut journal = self.journal.lock();
        journal.warn(error);
        journal.retry = true;
    }

    fn wake_after(&self, delay: Duration) {
        let soonest = &mut self.journal.lock().wake_after;
        *soonest = Some(soonest.map_or(delay, |soonest| soonest.min(delay)));
    }

    fn ask_to_go_on(&self, writes: usize) -> bool {
        (self.controller.queue).ask_to_go_on(&self.owner().identity().key, writes)
    }

    fn gave_way_while_creating(&self, created: usize) {
        let (queue, owner) = (&self.controller.queue, self.owner());
        if !queue.completes_a_call(&owner.identity().key, created) {
            self.holds_back_removals.store(true, Relaxed);
        }
    }

    fn holds_back_removals(&self) -> bool {
        self.holds_back_removals.load(Relaxed)
    }

    fn continue_later(&self) {
        self.controller
            .queue
            .continue_later(&self.owner().identity().key);
    }

    fn is_current(&self) -> bool {
        let seen = self.owner();
        let cached = self.controller.cached_owner(&seen.identity().key);
        !self.controller.stop.is_cancelled()
            && self.ensure_caches_valid().is_ok()
            && cached.is_some_and(|now| {
                now.uid() == seen.uid() && now.generation == self.generation && !now.is_deleting()
            })
    }

    fn ensure_caches_valid(&self) -> Result<(), Error> {
        if self.controller.gate.completed() == Some(self.round) {
            return Ok(());
        }
        Err(being_relisted())
    }

    fn ended(&self) -> &CancellationToken {
        &self.ended
    }
}
