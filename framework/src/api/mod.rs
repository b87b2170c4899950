//! What an author's own types are made of: selectors, views, errors, conditions, strategies and the status
//! of a rollout. No I/O.

pub(crate) mod callback;
pub(crate) mod conditions;
pub(crate) mod error;
pub(crate) mod indexes;
pub(crate) mod labels;
pub(crate) mod object;
pub(crate) mod quantity;
pub(crate) mod requests;
pub mod selector;
pub(crate) mod status;
pub(crate) mod strategy;
mod strategy_schema;
pub(crate) mod work;
