//! What the framework remembers about each owner's children between reconciles. No I/O.
//!
//! The built-in controllers keep *expectations*: how many creates and deletes the watch has yet to
//! show, given up after five minutes. Here each write is recorded by name before it is sent, and
//! only evidence ends the record, or else the limit of 512 reserved names.
//!
//! [`Owners`] holds an [`OwnerState`] for each owner. It sits under the same lock as the informer's
//! store, so that [`observe`] sees the children and the writes to them at one instant. Read apart,
//! a create that landed between the two reads would be in neither, and would be made twice.

mod altered;
mod change_log;
mod create_backoff;
mod memory;
mod observation;
mod owner;
mod owners;
mod pauses;
mod purpose;
mod recent;
mod rechecks;
mod reserved;
#[cfg(test)]
mod tests;
mod unconfirmed;

pub(crate) use change_log::Cursor;
pub(crate) use create_backoff::NAMESPACE_TERMINATING;
pub(super) use create_backoff::Permit;
pub(crate) use memory::Memory;
pub(super) use observation::observe;
pub(crate) use observation::{Observation, Observed, Writes};
pub(super) use owner::OwnerState;
pub(crate) use owner::Wake;
pub(crate) use owners::{Cache, new_cache};
pub(super) use pauses::eviction_pause;
pub(crate) use pauses::{Pauses, write_pause};
pub(crate) use purpose::Purpose;
pub(crate) use reserved::Reservation;
pub(super) use unconfirmed::ConfirmedWrite;
pub(crate) use unconfirmed::Intent;
