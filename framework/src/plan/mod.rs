//! Decides what one call of `scale_to`, `roll_to`, `keep_each` or `run_to` does next. No I/O, and no clock.
//!
//! The executor in `replicas` repeats three things until the planner says to stop:
//!
//! 1. It brings the [`Snapshot`] of the replicas up to date.
//! 2. It asks [`plan`] for the next [`Step`] towards the [`Goal`].
//! 3. It carries the step out, and records what came of it in the [`Progress`].
//!
//! So the replicas are counted again before each batch of writes. One is removed only while there still is
//! a surplus, and created only while one is still missing.
//!
//! Within [`plan`], the goal's [`Shape`] says what it [needs](needs::Needs): [`pool`] for replicas that are
//! all alike, and [`keys`] for those with an identity. Each takes a census, and [`limits`] says how much room
//! that leaves. [`removal`] and [`creation`] then make batches of the needs, whatever the shape. [`work`] turns
//! the results of finished children into one of those two shapes. A new kind of goal does likewise, or is a new
//! `Shape` with its own `Needs`, and gets a method in `replicas/builder.rs`. If it needs a new kind of
//! [`Step`], that gets a file in `replicas/executor`.

mod creation;
#[cfg(test)]
mod fixtures;
mod goal;
#[cfg(test)]
mod keyed_tests;
mod keys;
mod limits;
mod needs;
mod planner;
mod pool;
mod progress;
mod removal;
#[cfg(test)]
mod rollout_tests;
mod shares;
mod snapshot;
mod step;
#[cfg(test)]
mod tests;
pub(crate) mod work;

pub(crate) use goal::{
    Allowed, Goal, KeySet, Keyed, KnownRevision, RevisionIndex, Rollout, Shape, StepHold, UNKNOWN,
    WANTED,
};
pub(crate) use limits::Limits;
pub(crate) use planner::{plan, standing};
pub(crate) use progress::{Outcome, Progress};
pub(crate) use shares::{Shares, StoredShares};
pub(crate) use snapshot::{GroupFacts, KeyHistory, Replica, Role, Snapshot, Traits, Turn};
pub(crate) use step::{
    Body, CreateBatch, Identity, MAX_PER_CALL, NewReplica, RankRequest, Standing, Step,
};
