//! Looking up one label, which every pass does several times for every child.

use std::collections::BTreeMap;

/// An object has few labels, and comparing their lengths rules out most of them. `get` would fetch each key's text
/// from memory.
pub(crate) fn value_of<'a>(labels: &'a BTreeMap<String, String>, key: &str) -> Option<&'a str> {
    let (_, value) = labels.iter().find(|(found, _)| *found == key)?;
    Some(value)
}
