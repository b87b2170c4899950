//! What work that runs to completion needs: which results count, how it ends, and which children it wants now.
//!
//! A result is counted exactly once, in three steps that a crash or a lost reply may separate:
//!
//! 1. The child's UID goes into the owner's status. An indexed success needs only its index there.
//! 2. A later pass finds it in the stored status, and takes the child's finalizer off.
//! 3. Once the cache shows no finalizer, the UID gives way to a count.
//!
//! So a child that has the finalizer and is not in the status is always a new result.

mod backoff;
mod demand;
mod ledger;
mod terms;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use demand::Demand;
pub(crate) use ledger::Ledger;
pub(crate) use terms::{Failures, Run, SuccessRule, Terms};
