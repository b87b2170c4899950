//! What the server holds. The other files add the verbs, and `dispatch` chooses among them.

use std::sync::Arc;

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::Value;

use super::{
    kinds::{Kind, Kinds},
    object::{Key, Object},
    rejection::{Rejection, Result},
    request::Request,
    store::Store,
};

/// A manager's webhooks.
pub struct Webhooks {
    pub functions: workload_sdk::webhook::Webhooks,
    /// The output of `Manager::webhooks_yaml`.
    pub configurations: Vec<Value>,
    /// Whether the manager's roles allow a function's read.
    pub may_read: Box<dyn Fn(&Request) -> bool + Send + Sync>,
}

pub struct Server {
    pub kinds: Arc<Kinds>,
    pub store: Store,
    pub webhooks: Option<Arc<Webhooks>>,
    /// Who a webhook is told has sent the request.
    pub user: &'static str,
    /// For UIDs and generated names.
    pub(super) rng: Rng,
}

impl Server {
    pub fn new(kinds: Arc<Kinds>, now: Timestamp, rng: Rng) -> Self {
        let store = Store::new(now);
        Self {
            kinds,
            store,
            webhooks: None,
            user: "controller",
            rng,
        }
    }

    /// The object of a built-in kind with this name.
    pub fn find(&self, kind: &str, namespace: &str, name: &str) -> Option<&Object> {
        self.store
            .get(&Key::new(self.kinds.named(kind)?, namespace, name))
    }

    /// Every object of a built-in kind.
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Object> {
        let kind = self.kinds.named(kind);
        kind.into_iter().flat_map(|kind| self.store.of_kind(kind))
    }

    pub(super) fn existing(&self, kind: &Kind, key: &Key) -> Result<Object> {
        let found = self.store.get(key).cloned();
        found.ok_or_else(|| Rejection::not_found(kind, &key.name))
    }
}
