//! The only code that writes a child, a dependent, a companion or a revision.
//!
//! A [`Writer`] belongs to one reconcile, one owner and one view. Every [`Write`] takes the same path through
//! [`Writer::send`]: check the pause, record, send, settle, report. The [`records`] that this leaves are private to
//! this folder, so no caller can forget a stage. What a reconcile has done is gathered in its [`Pass`].
//!
//! A new kind of request is a new variant of [`Write`]. A new reason to patch is a new [`Intent`], which decides
//! what is recorded and reported. Only where there are no records is a `Write` sent another way: by
//! [`send_unrecorded`], for controllers that have no cache of ours, and for the [`finalizer`] of an ownerless child.

mod backoff;
mod concurrency;
mod create;
mod delete;
mod evict;
mod evictions;
mod finalizer;
mod handle;
mod journal;
mod kind;
mod pass;
mod rechecks;
mod records;
mod selection;
mod send;
mod transfer;
mod write;

pub(crate) use backoff::{KeyPauses, REPEATED_FAILURE};
pub(crate) use concurrency::{CREATES_AT_ONCE, REQUESTS_AT_ONCE, concurrently};
pub(crate) use create::Expected;
pub(crate) use evict::{EVICTION_BLOCKED, IsStillDue};
pub(crate) use handle::Writer;
pub(crate) use kind::{AnyChildKind, ChildKind};
pub(crate) use pass::{Pass, PassSetup, reconcile_ended};
pub(crate) use records::{
    Cache, Intent, Memory, NAMESPACE_TERMINATING, Observed, Pauses, Purpose, Reservation, Writes,
    new_cache, write_pause,
};
pub(crate) use send::send_unrecorded;
pub(crate) use transfer::Transfers;
pub(crate) use write::{FAILED_CREATE, NewObject, Write, changed};
