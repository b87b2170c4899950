//! What a reconciler calls on its children: look, create, delete, patch, release and scale.
//!
//! Every write is recorded before it is sent, so a later reconcile never repeats it for want of a
//! watch event, and every write to an existing child holds only for the version that was read.

mod blueprint;
mod claim;
mod companions;
mod concurrency;
mod create;
mod create_checks;
mod dry_run;
mod edit;
mod evict;
mod executor;
mod handle;
mod keyed;
mod kind;
mod listing;
mod naming;
mod outcome;
mod policy;
mod readiness;
mod remove;
mod retire;
mod scale;
mod sources;
mod standalone;
mod takeover;
mod template;
mod transfer;
mod turns;
mod write;

pub(crate) use blueprint::{Blueprint, PerKey};
pub(crate) use companions::{AnyCompanions, Companions, KeyInUse};
pub use companions::{Retention, RetentionPolicy};
pub(crate) use create::Wording;
pub(crate) use dry_run::{Likeness, check_admission, compare_new};
pub use edit::{Patch, Release};
pub use handle::Children;
pub(crate) use handle::Pass;
pub(crate) use kind::ChildKind;
pub(crate) use naming::Naming;
pub(crate) use outcome::Finished;
pub use outcome::Scaled;
pub(crate) use policy::Policy;
pub use policy::{Removal, Retire};
pub(crate) use readiness::Readiness;
pub use scale::Scale;
pub(crate) use scale::negative_count;
pub(crate) use sources::{ShareStore, Sources};
pub(crate) use takeover::take_over;
pub use template::Template;
pub(crate) use transfer::confirm_owner_alive;
