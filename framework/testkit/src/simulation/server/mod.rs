//! An API server that keeps its objects in memory. It is synchronous, does no I/O and reads no clock.
//!
//! Its rules follow `k8s.io/apiserver`'s generic registry. A request that needs anything else is
//! answered with [`Rejection::Unmodelled`], which fails the run.

mod answer;
mod apply;
mod delete;
mod eviction;
mod filter;
mod kinds;
mod list;
mod object;
mod patch;
mod pods;
mod quantity;
mod rejection;
mod request;
mod scale;
mod schema;
mod store;
mod validation;
mod watch;
mod write;

use std::sync::Arc;

use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

pub(super) use answer::Answer;
pub(super) use delete::{DeleteOptions, FOREGROUND, ORPHAN};
pub(super) use kinds::{Kind, Kinds};
pub(super) use object::Key;
pub use object::Object;
pub(super) use pods::{is_valid_pod, set_condition};
pub(super) use rejection::Rejection;
pub(super) use request::{Request, Subresource, Verb};
pub(super) use store::{Change, Store};
pub(super) use watch::Watch;

type Result<T> = std::result::Result<T, Rejection>;

pub(super) struct Server {
    pub kinds: Arc<Kinds>,
    pub store: Store,
    /// For UIDs and generated names.
    rng: Rng,
}

impl Server {
    pub fn new(kinds: Arc<Kinds>, now: Timestamp, rng: Rng) -> Self {
        let store = Store::new(now);
        Self { kinds, store, rng }
    }

    pub fn serve(&mut self, request: &Request) -> Result<Answer> {
        if request.is_dry_run() {
            self.serve_dry_run(request)
        } else {
            self.dispatch(request)
        }
    }

    /// Carries out a create or an eviction, and takes it back before anyone can see it.
    fn serve_dry_run(&mut self, request: &Request) -> Result<Answer> {
        if request.verb != Verb::Create {
            return Err(Rejection::unmodelled(format!("a dry run of {request}")));
        }
        if request.parameter("dryRun").is_some_and(|it| it != "All") {
            let message = "dryRun: the only supported value is \"All\"";
            return Err(Rejection::new(422, "Invalid", message));
        }
        let version = self.store.version();
        let answer = self.dispatch(request);
        self.store.undo_after(version);
        match answer? {
            Answer::Object(code, object) => {
                let mut unstored = object.json().clone();
                let no_version = json!({ "metadata": { "resourceVersion": null } });
                json_patch::merge(&mut unstored, &no_version);
                Ok(Answer::Json(code, unstored))
            }
            other => Ok(other),
        }
    }

    fn dispatch(&mut self, request: &Request) -> Result<Answer> {
        let stored = |object| Answer::Object(200, object);
        match (request.verb, request.subresource) {
            (Verb::List, _) => list::page(&self.store, request),
            (Verb::Watch, _) => Watch::open(&self.store, request).map(Answer::Watch),
            (Verb::Create, Some(Subresource::Eviction)) => self.evict(request),
            (Verb::Create, None) => self.serve_create(request),
            (Verb::Get | Verb::Update | Verb::Patch, Some(Subresource::Scale)) => {
                self.serve_scale(request)
            }
            (Verb::Get, None | Some(Subresource::Status)) => {
                self.existing(&request.kind, &request.key).map(stored)
            }
            (Verb::Update, None | Some(Subresource::Status)) => self.serve_update(request),
            (Verb::Patch, None) if request.is_apply() => self.serve_apply(request),
            (Verb::Patch, None | Some(Subresource::Status)) => {
                self.serve_patch(request).map(stored)
            }
            (Verb::Delete, None) => self.serve_delete(request),
            _ => Err(Rejection::unmodelled(request)),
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

    fn existing(&self, kind: &Kind, key: &Key) -> Result<Object> {
        let found = self.store.get(key).cloned();
        found.ok_or_else(|| Rejection::not_found(kind, &key.name))
    }
}
