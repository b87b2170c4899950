//! Carries out the planner's steps for one call. It tells the planner what each child may be used for, and leaves it
//! to decide how many come or go, and which.

mod creating;
mod finishing;
mod groups;
mod observing;
mod removing;
mod retire;
mod run;
mod state;
mod updating;

pub(super) use run::execute;
pub(super) use state::{Effort, Sources};
