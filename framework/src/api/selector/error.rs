//! Why a selector was refused, and where.

use std::fmt;

pub(super) const MAX_SIZE: usize = 2 << 20;

/// A selector that is malformed, too large, or has no equivalent in the form asked for.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid selector at {position}: {cause}")]
pub struct SelectorError {
    position: Position,
    cause: Cause,
}

impl SelectorError {
    /// Where the fault is.
    pub fn position(&self) -> &Position {
        &self.position
    }
}

/// A place in a selector.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Position {
    /// A byte offset into the string form, from 0. It prints as a column, from 1.
    Offset(usize),
    /// A part of a structured form, such as `matchExpressions[1].values[0]`.
    Field(String),
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offset(offset) => write!(f, "column {}", offset + 1),
            Self::Field(field) => f.write_str(field),
        }
    }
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
    #[error("the selector is over the limit of {MAX_SIZE} bytes")]
    TooLarge,
}

impl Cause {
    pub fn at_offset(self, offset: usize) -> SelectorError {
        SelectorError {
            position: Position::Offset(offset),
            cause: self,
        }
    }

    pub fn at_field(self, field: impl fmt::Display) -> SelectorError {
        SelectorError {
            position: Position::Field(field.to_string()),
            cause: self,
        }
    }
}

/// A user's text, escaped and cut short, since errors end up in logs and conditions.
pub(super) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
