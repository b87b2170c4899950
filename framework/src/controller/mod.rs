//! A controller: its declaration, and the queue and workers that run it.

mod action;
mod caches;
mod cause;
mod child_views;
mod context;
mod declaration;
mod environment;
mod error;
mod journal;
mod lines;
mod next_run;
mod owner;
mod pass;
mod queue;
mod quiet_writes;
mod readers;
mod related;
mod run;
mod shared;
mod stalled;
mod start;
mod status;
mod subscriptions;
mod worker;

pub use action::Action;
pub use context::Context;
pub use declaration::Controller;
pub(crate) use environment::Environment;
pub(crate) use error::StartError;
pub use owner::{ChildScope, Owner};
pub(crate) use run::{Runnable, run};
