//! Named objects that an owner should have, such as a Service, kept so by server-side apply.
//!
//! The controller [declares the kinds](crate::Controller::keeps), and each reconcile
//! [declares the objects](crate::Context::dependents).

mod clashes;
mod companions;
mod declared;
mod growth;
mod keeper;
mod kind;
mod refusal;
mod set;
mod view;

pub(crate) use companions::{AnyCompanions, Companions, KeyInUse};
pub use companions::{Retention, RetentionPolicy};
pub use declared::Dependent;
pub(crate) use growth::Growth;
pub(crate) use kind::{AnyKind, Kind, ManagedBy};
pub use set::Dependents;
pub(crate) use view::Applied;
