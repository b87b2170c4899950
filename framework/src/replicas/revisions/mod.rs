//! Revisions: the templates that an owner has had, stored as ControllerRevisions.
//!
//! Whether a child is current is decided by comparing the owner's template with the stored one, after
//! both have been through the same decoder. A hash only names a revision, and is never computed again
//! to find it. Otherwise a new version of the SDK, of k8s-openapi or of Kubernetes that writes a
//! template differently would restart every Pod.

mod format;
mod history;
mod key;
mod likeness;
mod lookup;
mod memory;
mod revision;

pub(super) use format::{Course, Failure, normalise};
#[cfg(feature = "cli")]
pub(crate) use format::{Data, id_of, selector_for_name};
pub(crate) use format::{StoredRevision, selector_for};
pub(super) use history::{Chosen, History};
pub(crate) use key::key_permission;
pub(super) use likeness::{as_stored, as_template};
pub(super) use lookup::Lookup;
pub use revision::Revision;
