//! Carries out the planner's steps for one call. It decides nothing about how many children come or go, or which.

mod creating;
mod observing;
mod removing;
mod retire;
mod run;
mod state;

pub(super) use run::execute;
pub(super) use state::{Sources, Work};
