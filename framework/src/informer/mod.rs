//! The cache of one view, and the list and watch that feed it. It knows nothing of owners.
//!
//! It differs from client-go's informer in two ways. The reply to a write or a live read goes
//! straight into the [`Store`], which then ignores older watch events for that name. And after an
//! outage all of a manager's informers list again behind one [`SyncGate`], because the cluster's
//! storage may have been restored from a backup in the meantime.
//!
//! An object's identity is decoded apart from its view, so a child whose view does not decode still counts.
//! An author's code, including the methods of a view, never runs under the lock of a store. Two views of
//! one kind of child would each release and delete the other's, so an owner kind may have only one.

mod ahead;
mod error;
mod feed;
mod index;
mod page;
mod reflector;
mod requests;
mod shared;
mod store;
#[cfg(test)]
mod store_tests;
mod sync;
mod wire;
#[cfg(test)]
mod wire_tests;

pub(crate) use error::FirstListError;
pub(crate) use reflector::Reflector;
pub(crate) use requests::list_once;
pub(crate) use shared::{Handler, Informer};
pub(crate) use store::{Change, Source, Store, Ticket};
pub(crate) use sync::{Round, SyncGate, being_relisted};
