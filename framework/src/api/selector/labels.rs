//! The selector itself: what it matches and how it prints.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use super::{
    error::SelectorError,
    requirement::{self, Requirement},
};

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
pub struct Selector(pub(super) Arc<[Requirement]>);

impl Selector {
    pub(super) fn new(mut requirements: Vec<Requirement>) -> Self {
        requirements.sort_unstable();
        requirements.dedup();
        Self(requirements.into())
    }

    /// The selector with no requirement, which matches any labels.
    pub fn everything() -> Self {
        Self::new(Vec::new())
    }

    /// The selector `key=value`. Unlike parsing a formatted string, it cannot take a value for
    /// further requirements.
    ///
    /// ```
    /// use workload_sdk::Selector;
    ///
    /// assert_eq!(Selector::equals("revision", "7")?, "revision=7".parse()?);
    /// assert!(Selector::equals("revision", "7,tier=db").is_err());
    /// # Ok::<(), workload_sdk::SelectorError>(())
    /// ```
    pub fn equals(key: &str, value: &str) -> Result<Self, SelectorError> {
        Ok(Self::new(vec![Requirement::equals(key, value)?]))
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
