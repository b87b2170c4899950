//! The kit's one error. A test can only report it, so it is a message and nothing more.

use std::fmt;

/// The result of anything in the kit that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What failed and why, with the end of a program's log where that helps.
#[derive(Clone)]
pub struct Error(String);

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Self {
        Self(message.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

// `unwrap` and a test's `?` print with `Debug`, where escaping would make a log unreadable.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

pub(crate) trait Context<T> {
    /// Turns a failure into "cannot {action}: {cause}".
    fn cannot(self, action: impl fmt::Display) -> Result<T>;
}

impl<T, E: fmt::Display> Context<T> for Result<T, E> {
    fn cannot(self, action: impl fmt::Display) -> Result<T> {
        self.map_err(|cause| Error(format!("cannot {action}: {cause}")))
    }
}
