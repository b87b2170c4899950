//! What came of one scaling.

use crate::Error;

/// What one call of [`Children::scale_to`](super::Children::scale_to) did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scaled {
    /// Children created.
    pub created: usize,
    /// Victims that were deleted or evicted, or that had gone by themselves.
    pub deleted: usize,
    /// Victims that are still draining.
    pub draining: usize,
    /// Surplus children that stay because they are protected, undecodable or refused to retire.
    pub shortfall: usize,
    /// Victims whose eviction a PodDisruptionBudget is holding up, among those that were tried.
    pub blocked: usize,
    /// Whether the call stopped at its limit, or to let other owners have a turn. The owner is then
    /// reconciled again for the rest.
    pub has_work_left: bool,
}

pub(crate) struct Finished {
    pub result: Result<Scaled, Error>,
    /// Whether no child is missing, and none that can be removed is left to remove.
    pub is_reached: bool,
    /// How many children there are meant to be for now. A surge makes it more than the replicas.
    pub planned_total: usize,
}

impl Finished {
    /// For a scaling that did not get as far as counting.
    pub fn without_work(result: Result<Scaled, Error>) -> Self {
        Self {
            result,
            is_reached: false,
            planned_total: 0,
        }
    }
}
