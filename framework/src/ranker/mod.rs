//! The trait that chooses which children go first, and the rules that work for any kind. Authors find
//! them in [`ranking`](crate::ranking), beside the rules for Pods.

mod chain;
mod column;
mod cost;
mod deletion_ranker;
mod request;
mod rules;
#[cfg(test)]
mod tests;
mod tournament;

pub use chain::Chain;
pub(crate) use column::{Column, First, dense_ranks};
pub use cost::{Cost, OnFailure};
pub use deletion_ranker::{DeletionRanker, Fallback, RankError, Ranking, Timeout, Victim, choose};
pub use request::Request;
pub(crate) use rules::counted;
pub use rules::{by_key, named_first, newest_first, oldest_first, pack_by, prepared, spread_by};
