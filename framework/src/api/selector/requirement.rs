//! One term of a selector: what it matches and how it prints.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use super::{
    error::{Cause, SelectorError, quoted},
    syntax,
};
use crate::api::labels::value_of;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Requirement {
    pub key: String,
    pub test: Test,
}

/// No set is empty. `Equals` and `NotEquals` hold one value; they differ from `In` and `NotIn`
/// only in print, as they do in Kubernetes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Test {
    Equals(BTreeSet<String>),
    In(BTreeSet<String>),
    NotEquals(BTreeSet<String>),
    NotIn(BTreeSet<String>),
    Exists,
    DoesNotExist,
    GreaterThan(i64),
    LessThan(i64),
}

impl Requirement {
    /// One entry of `matchLabels`.
    pub fn equals(key: &str, value: &str) -> Result<Self, SelectorError> {
        let here = |cause: Cause| cause.at(format!("matchLabels[{}]", quoted(key)));
        let value = syntax::value(value).map_err(here)?;
        Ok(Self {
            key: syntax::key(key).map_err(here)?,
            test: Test::Equals([value].into()),
        })
    }

    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        let label = value_of(labels, &self.key);
        let among = |values: &BTreeSet<String>| label.is_some_and(|label| values.contains(label));
        let number = || label.and_then(|label| label.parse::<i64>().ok());
        match &self.test {
            Test::Equals(values) | Test::In(values) => among(values),
            Test::NotEquals(values) | Test::NotIn(values) => !among(values),
            Test::Exists => label.is_some(),
            Test::DoesNotExist => label.is_none(),
            Test::GreaterThan(bound) => number().is_some_and(|number| number > *bound),
            Test::LessThan(bound) => number().is_some_and(|number| number < *bound),
        }
    }

    pub fn required_label(&self) -> Option<(&str, Option<&BTreeSet<String>>)> {
        match &self.test {
            Test::Equals(values) | Test::In(values) => Some((&self.key, Some(values))),
            Test::Exists | Test::GreaterThan(_) | Test::LessThan(_) => Some((&self.key, None)),
            Test::NotEquals(_) | Test::NotIn(_) | Test::DoesNotExist => None,
        }
    }
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = &self.key;
        let (open, values, close) = match &self.test {
            Test::Equals(values) => ("=", values, ""),
            Test::NotEquals(values) => ("!=", values, ""),
            Test::In(values) => (" in (", values, ")"),
            Test::NotIn(values) => (" notin (", values, ")"),
            Test::Exists => return write!(f, "{key}"),
            Test::DoesNotExist => return write!(f, "!{key}"),
            Test::GreaterThan(bound) => return write!(f, "{key}>{bound}"),
            Test::LessThan(bound) => return write!(f, "{key}<{bound}"),
        };
        write!(f, "{key}{open}")?;
        write_list(f, values.iter())?;
        f.write_str(close)
    }
}

pub(super) fn write_list(
    f: &mut fmt::Formatter<'_>,
    items: impl Iterator<Item = impl fmt::Display>,
) -> fmt::Result {
    let mut separator = "";
    for item in items {
        write!(f, "{separator}{item}")?;
        separator = ",";
    }
    Ok(())
}
