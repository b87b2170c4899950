//! Label selectors that accept, match and print what the API server's own do.
//!
//! | String form | Structured form | Matches when the label |
//! |---|---|---|
//! | `k=v`, `k==v` | `matchLabels` | has that value |
//! | `k in (a,b)` | `In` | has one of the values |
//! | `k!=v`, `k notin (a,b)` | `NotIn` | is missing or has another value |
//! | `k` | `Exists` | is present |
//! | `!k` | `DoesNotExist` | is missing |
//! | `k>1`, `k<1` | none | is an integer above or below the bound |

mod convert;
mod error;
mod filter;
mod labels;
mod parse;
mod requirement;
mod syntax;
#[cfg(test)]
mod tests;

pub use error::SelectorError;
pub use filter::Filter;
pub use labels::Selector;
