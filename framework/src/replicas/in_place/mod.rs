//! Which outdated children can be given the wanted revision in place, and the patch that does it.
//!
//! The planner chooses an update as it does a removal, and counts it so. For a Pod, that patch is only the first of
//! [several steps](crate::api::object::in_place), which the executor takes in this pass and in later ones.

mod change;
mod pod_difference;
mod updates;

pub(super) use updates::{Refused, Updates};
