//! Decides what one call of `scale_to`, `roll_to` or `keep_each` does next. No I/O, and no clock.
//!
//! The executor in `children` repeats three things until the planner says to stop:
//!
//! 1. It brings the [`Snapshot`] of the children up to date.
//! 2. It asks [`plan`] for the next [`Step`] towards the [`Goal`].
//! 3. It carries the step out, and records what came of it in the [`Progress`].
//!
//! So the children are counted again before each batch of writes. A child is removed only while
//! there still is a surplus, and created only while one is still missing.

mod creation;
mod division;
#[cfg(test)]
mod fixtures;
mod goal;
mod keyed;
#[cfg(test)]
mod keyed_tests;
mod needs;
mod place;
mod planner;
mod progress;
mod proportion;
mod removal;
#[cfg(test)]
mod rollout_tests;
mod shares;
mod snapshot;
mod step;
mod surge;
mod survey;
#[cfg(test)]
mod tests;
mod trial;

pub(crate) use goal::{Goal, Keyed, KnownRevision, Mode, RevisionIndex, Rollout, UNKNOWN, WANTED};
pub(crate) use planner::{is_reached, plan, planned_total, shortfall};
pub(crate) use progress::{Outcome, Progress};
pub(crate) use shares::{Shares, StoredShares};
pub(crate) use snapshot::{Identity, KeyHistory, Member, Role, Snapshot, Traits};
pub(crate) use step::{Body, CreateBatch, KeyedCreate, MAX_PER_CALL, RankRequest, Step};
