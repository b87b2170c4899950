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
mod parse;
mod requirement;
mod syntax;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

pub use error::{Position, SelectorError};
pub use filter::Filter;
use requirement::Requirement;

/// A valid label selector: requirements that must all hold. Cheap to clone.
///
/// It prints in canonical form, with keys and values sorted and repeats removed. Two selectors
/// are equal when they print the same.
///
/// ```
/// use std::collections::BTreeMap;
/// use workload_sdk::Selector;
///
/// let selector: Selector = "tier in (web, api), !canary".parse()?;
/// assert_eq!(selector.to_string(), "!canary,tier in (api,web)");
/// assert!(selector.matches(&BTreeMap::from([("tier".into(), "web".into())])));
/// # Ok::<(), workload_sdk::SelectorError>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Selector(Arc<[Requirement]>);

impl Selector {
    /// The most bytes that are read: of the string form, or of a structured form's keys and
    /// values with one more for each. At 2 MiB it is above the size of object that etcd stores.
    pub const MAX_SIZE: usize = error::MAX_SIZE;

    fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_unstable();
        requirements.dedup();
        Self(requirements.into())
    }

    /// The selector with no requirement, which matches any labels.
    pub fn everything() -> Self {
        Self::new(Vec::new())
    }

    /// Whether the selector has no requirement.
    pub fn is_everything(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether an object with these labels is selected.
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    /// The selector that matches what both do.
    #[must_use]
    pub fn and(&self, other: &Selector) -> Selector {
        Self::new([&*self.0, &*other.0].concat())
    }

    /// Each key that a match must carry, with its allowed values if they are limited. A key comes
    /// once for each requirement on it.
    pub(crate) fn required_labels(
        &self,
    ) -> impl Iterator<Item = (&str, Option<&BTreeSet<String>>)> {
        self.0.iter().filter_map(Requirement::required_label)
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        requirement::write_list(f, self.0.iter())
    }
}

impl fmt::Debug for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Selector").field(&self.to_string()).finish()
    }
}
