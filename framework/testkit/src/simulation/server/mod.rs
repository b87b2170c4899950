//! An API server that keeps its objects in memory. It is synchronous, does no I/O and reads no clock.
//!
//! Its rules follow `k8s.io/apiserver`'s generic registry. A request that needs anything else is
//! answered with [`Rejection::Unmodelled`], which fails the run.

mod answer;
mod apply;
mod delete;
mod dispatch;
mod eviction;
mod filter;
mod kinds;
mod list;
mod lists;
mod object;
mod patch;
mod pods;
mod quantity;
mod rejection;
mod request;
mod scale;
mod schema;
mod state;
mod store;
mod validation;
mod watch;
mod webhooks;
mod write;

pub(super) use answer::Answer;
pub(super) use delete::{DeleteOptions, FOREGROUND, ORPHAN};
pub(super) use kinds::{Kind, Kinds};
pub(super) use object::Key;
pub use object::Object;
pub(super) use pods::{is_valid_pod, set_condition};
pub(super) use rejection::Rejection;
pub(super) use request::{Request, Subresource, Verb};
pub(super) use state::{Server, Webhooks};
pub(super) use store::Change;
pub(super) use watch::Watch;
