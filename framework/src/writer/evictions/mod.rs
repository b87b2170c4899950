//! What a controller's evictions share, whichever owner they are for.

mod history;
mod queue;

pub(super) use history::{BudgetFacts, EvictionHistory};
pub(super) use queue::EvictionQueue;
