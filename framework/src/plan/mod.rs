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
mod goal;
mod keyed;
#[cfg(test)]
mod keyed_tests;
mod needs;
mod planner;
mod progress;
mod removal;
#[cfg(test)]
mod rollout_tests;
mod snapshot;
mod step;
mod survey;
#[cfg(test)]
mod tests;

pub(crate) use goal::{Goal, Keyed, Mode, Rollout};
pub(crate) use planner::{is_reached, plan, shortfall};
pub(crate) use progress::{Outcome, Progress};
pub(crate) use snapshot::{Identity, Member, Role, Snapshot, Traits};
pub(crate) use step::{Body, CreateBatch, KeyedCreate, MAX_PER_CALL, RankRequest, Step};
