//! Which objects are an owner's children, and the adopt/orphan helper that makes it so.
//!
//! [`Context::claim`](crate::Context::claim) does all of this for a controller on the SDK's
//! runtime. [`Claimant`] is the same logic for any other, on plain `k8s_openapi` objects.

mod claimant;
mod claimed;
mod draft;
mod names;
#[cfg(test)]
mod tests;

pub(crate) use claimant::{CHILD, CONFLICT_RETRIES, MANAGED_BY, SELECTED_BY, labelled_children};
pub use claimant::{Claimant, Decision};
pub use claimed::Claimed;
pub(crate) use draft::{Draft, inherited_metadata};
pub(crate) use names::{LONGEST_PREFIX, derive_name, generate_name, short_hash};
