//! Moving a kind's objects to its stored version, and refusing to run without a version that is still stored.

mod dropped;
mod managers;
mod rewrite;

pub(crate) use dropped::{DroppedVersion, ensure_no_stored_version_is_dropped};
pub(crate) use managers::forget_dropped_versions;
pub(crate) use rewrite::{Kind, migrate};
