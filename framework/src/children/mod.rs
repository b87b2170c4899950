//! What a reconciler calls on its children: look, create, delete, patch and release. To keep a number of
//! them, see [`rollout`](crate::rollout).
//!
//! Every write is recorded before it is sent, so a later reconcile never repeats it for want of a
//! watch event, and every write to an existing child holds only for the version that was read.

mod claim;
mod edit;
mod handle;
mod listing;
mod prerequisites;
mod removal;
mod standalone;
mod template;

pub(crate) use claim::Claim;
pub use edit::{Patch, Release};
pub use handle::Children;
pub(crate) use listing::Listing;
pub(crate) use prerequisites::making;
pub use removal::{Removal, RemovalReason, Retire};
pub(crate) use template::Recipe;
pub use template::Template;
