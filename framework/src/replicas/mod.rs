//! Keeping a set of replicas: `scale_to`, `roll_to`, `keep_each` and `run_to`.
//!
//! All four have one [`builder`], which fills in a [`call`]. That becomes a goal for the planner, and the
//! [`executor`] carries out the planner's steps. A rollout first chooses its revision, in [`roll`], and work
//! first counts its results, in [`run`]. What came
//! of the call is one [`report`].

mod blueprint;
mod builder;
mod call;
mod check;
mod conditions;
mod delivery;
mod exclusion;
mod executor;
mod finished;
mod group;
mod in_place;
mod judge;
mod keys;
mod naming;
mod per_key;
mod ranking;
mod report;
mod retiring;
pub(crate) mod revisions;
mod roll;
mod run;
mod scale;
mod stopwatch;
mod work_options;

pub use builder::{KeepEach, Replicas, RollTo, Rolls, RunTo, ScaleTo};
pub use check::{StepCheck, StepReached};
pub use group::{GROUP, MEMBER, MemberLoss};
pub use judge::KeyCounts;
pub use keys::Keys;
pub(crate) use keys::negative_count;
pub use report::Rolled;
pub use revisions::Revision;
