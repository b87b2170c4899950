//! One reconcile of one owner.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;

use super::{
    owner::{Owner, OwnerView},
    shared::{OwnerRecord, Shared},
};
use crate::{
    Child,
    informer::Round,
    writer::{Pass, PassSetup},
};

pub(super) struct Reconcile<O> {
    pub controller: Arc<Shared<O>>,
    /// The part that the writers of its children share.
    pub pass: Arc<Pass>,
    /// The owner as the reconcile found it, then as its own writes left it.
    owner: Mutex<Child<OwnerView<O>>>,
    has_dependents: AtomicBool,
}

impl<O: Owner> Reconcile<O> {
    pub fn new(controller: Arc<Shared<O>>, owner: Child<OwnerView<O>>, round: Round) -> Self {
        let shared = controller.clone();
        let found = owner.clone();
        let is_owner_unchanged = move || {
            shared
                .cached_owner(&found.identity().key)
                .is_some_and(|now| {
                    let named = now.installation(&shared.annotation);
                    let ours = shared.installation.as_ref().map(|it| &*it.name);
                    let is_taken = ours.is_some()
                        && ![None, ours, found.installation(&shared.annotation)].contains(&named);
                    !is_taken
                        && now.uid() == found.uid()
                        && now.generation == found.generation
                        && now.is_deleting() == found.is_deleting()
                        && now.is_orphaning() == found.is_orphaning()
                })
        };
        let conflicts_since = controller
            .records
            .lock()
            .get(&owner.identity().key)
            .and_then(|it| it.conflicts_since);
        let pass = Pass::new(PassSetup {
            conflicts_since,
            owner: owner.identity().key.clone(),
            generation: owner.generation,
            requests: owner.requests(),
            round,
            is_owner_unchanged: Box::new(is_owner_unchanged),
            gate: controller.gate.clone(),
            queue: controller.queue.clone(),
            stop: controller.stop.clone(),
        });
        Self {
            controller,
            pass: Arc::new(pass),
            owner: Mutex::new(owner),
            has_dependents: AtomicBool::new(false),
        }
    }

    pub fn owner(&self) -> Child<OwnerView<O>> {
        self.owner.lock().clone()
    }

    pub fn wrote_owner(&self, written: Child<OwnerView<O>>) {
        *self.owner.lock() = written;
    }

    /// `None` once the owner has been forgotten.
    pub fn record<T>(&self, action: impl FnOnce(&mut OwnerRecord) -> T) -> Option<T> {
        let owner = self.owner();
        self.controller
            .records
            .lock()
            .get_mut(&owner.identity().key)
            .map(action)
    }

    /// True only the first time.
    pub fn begin_dependents(&self) -> bool {
        !self.has_dependents.swap(true, Relaxed)
    }

    pub fn publish(&self, warning: bool, reason: &str, note: String) {
        let owner = self.owner();
        let controller = &self.controller;
        let regarding = ObjectReference {
            api_version: Some(O::api_version(&()).into()),
            kind: Some(O::kind(&()).into()),
            namespace: Some(owner.identity().namespace().into()),
            name: Some(owner.name().into()),
            uid: Some(owner.uid().into()),
            ..Default::default()
        };
        let now = (controller.clock)();
        controller
            .events
            .publish(&regarding, &controller.name, warning, reason, note, now);
    }
}
