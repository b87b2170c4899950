//! Named objects that an owner should have, such as a Service, kept so by server-side apply.
//!
//! The controller [declares the kinds](crate::Controller::keeps), and each reconcile
//! [declares the objects](crate::Context::dependents).
//!
//! | When | Then |
//! |---|---|
//! | The object does not exist | It is created, with a controller reference and the label `workload-sdk/managed-by` |
//! | Someone removes that label | It is put back |
//! | Someone edits the key of a list's item, such as a Service's port number | The declared item is put back in its place |
//! | A volume, a volume claim, a namespace or a CRD is no longer listed | It is released, and is taken back if it is listed again |
//! | The owner is deleted with `--cascade=orphan` and applied again | It takes the object back, which it knows by the annotation `workload-sdk/made-for` |
//! | The reconciler returns before it awaits the list | Nothing is applied or deleted |
//! | Only the object's status has changed | No request is sent, even if defaults or webhooks have added fields |
//! | The controller restarts | The new process applies each object once |
//! | The API server finds the object invalid, as when its schema lacks a field | The error is terminal, and names the field |
//! | An admission policy denies the write, or a name, a port or an address is taken | The write is retried |
//!
//! Retries wait 0.2 s, doubling to 60 s. Repeated repairs back off in the same way, which keeps a fight with another
//! controller slow. A write that got no answer may still commit later, and is undone if it is no longer wanted by then. A
//! late delete cannot remove an object that has been listed again.
//!
//! Each write is an event on the owner: `SuccessfulCreate`, `SuccessfulUpdate`, `Adopted` or `SuccessfulDelete`. When a
//! Secret is refused, events and conditions name the fields at fault, and leave out the API server's message, which could
//! quote the data. `Context::claim` ignores dependents, so a controller can both keep and scale objects of one kind.
//!
//! # Limits
//!
//! - Kubernetes knows a writer only by its name. The field manager and the value of `workload-sdk/managed-by` are both
//!   `MANAGER.CONTROLLER`, or a hash if that is no valid label value. If you rename either, the existing objects count as
//!   another controller's until you [adopt](Dependent::adopt) them, and fields that you stop setting are not removed.
//! - Kubernetes cannot list an owner's objects, only those of a kind and a label. So an object that you no longer list
//!   stays until its owner is deleted if you stop calling `keeps` for its kind in the same release, or if it lost its
//!   label while the controller was down.

mod clashes;
mod companions;
mod declared;
mod growth;
mod keeper;
mod kind;
mod refusal;
mod retention;
mod set;
mod view;

pub(crate) use companions::{AnyCompanions, Companions, KeyInUse};
pub use declared::Dependent;
pub(crate) use growth::Growth;
pub(crate) use kind::{AnyKind, Kind, ManagedBy};
pub use retention::{Retention, RetentionPolicy};
pub use set::Dependents;
pub(crate) use view::Applied;
