//! A controller: its declaration, and the queue and workers that run it.

mod action;
mod caches;
mod child_views;
mod context;
mod declaration;
mod environment;
mod error;
mod installation;
mod next_run;
mod owner;
mod quiet_writes;
mod readers;
mod reconcile;
mod related;
mod responsibility;
mod run;
mod shared;
mod stalled;
mod start;
mod status;
mod strays;
mod subscriptions;
mod worker;

pub use action::Action;
pub use context::Context;
pub use declaration::Controller;
pub(crate) use environment::{Election, Environment};
pub(crate) use error::StartError;
pub(crate) use installation::Installation;
pub use owner::{ChildScope, Owner};
pub(crate) use run::{Runnable, run};
