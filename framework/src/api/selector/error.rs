//! Why a selector was refused, and where.

use std::fmt;

/// A selector that is malformed, or has no equivalent in the form asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at {position}: {cause}")]
pub struct SelectorError {
    /// A column of the string form, or a field such as `matchExpressions[1].values[0]`.
    position: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("expected {expected}, found {found}")]
    Unexpected {
        expected: &'static str,
        found: String,
    },
    #[error("key {0} {1}")]
    Key(String, &'static str),
    #[error("value {0} {1}")]
    Value(String, &'static str),
    #[error("In and NotIn need at least one value")]
    NoValues,
    #[error("Exists and DoesNotExist take no values")]
    HasValues,
    #[error("`>` and `<` exist only in the string form")]
    StringFormOnly,
}

impl Cause {
    pub fn at(self, position: impl fmt::Display) -> SelectorError {
        SelectorError {
            position: position.to_string(),
            cause: self,
        }
    }

    /// `offset` counts bytes from 0.
    pub fn at_offset(self, offset: usize) -> SelectorError {
        self.at(format_args!("column {}", offset + 1))
    }
}

/// A user's text, escaped and cut short, since errors end up in logs and conditions.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
