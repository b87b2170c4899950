//! The error of a reconcile's calls, and what it tells the runtime about retrying.

use std::{error::Error as StdError, fmt, sync::Arc};

use kube::core::Status;

use crate::{BoxError, Conditions, api::ApiError, selector::SelectorError};

/// Something that a reconcile tried did not happen.
///
/// A reconciler may return this or any error that wraps it. `Display` is safe to log: it leaves
/// out server messages that can quote the object. [`message`](Self::message) has them.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    reason: &'static str,
    summary: String,
    message: String,
    status: Option<Box<Status>>,
    retry: Option<Retry>,
    source: Option<BoxError>,
}

/// Stands in the source chain, where it survives any wrapping by the author's own error type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Retry {
    #[error("not retried until something changes")]
    Never,
    #[error("retried on fresh data")]
    OnFreshData,
}

impl Retry {
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        chain(error).find_map(|error| error.downcast_ref().copied())
    }
}

impl Error {
    /// Wraps any error. The reconcile is retried with back-off.
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self::caused("ReconcileError", "", error.into())
    }

    /// Wraps an error that no retry can cure. The owner waits for its next change.
    pub fn terminal(error: impl Into<BoxError>) -> Self {
        Self::plain(
            "TerminalError",
            describe(&*error.into()),
            Some(Retry::Never),
        )
    }

    /// One word in CamelCase for a condition or an event, such as `FailedCreate`.
    pub fn reason(&self) -> &'static str {
        self.0.reason
    }

    /// The whole story for the object's owner, with the API server's own words.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The API server's answer, if it refused a request.
    pub fn status(&self) -> Option<&Status> {
        self.0.status.as_deref()
    }

    /// Whether the call was dropped because what it rested on has changed. Returned from a
    /// reconciler, such an error runs it again and does not count as a failure.
    pub fn is_conflict(&self) -> bool {
        self.0.retry == Some(Retry::OnFreshData)
    }

    pub(crate) fn new(reason: &'static str, message: String) -> Self {
        Self::plain(reason, message, None)
    }

    pub(crate) fn invalid(reason: &'static str, message: String) -> Self {
        Self::plain(reason, message, Some(Retry::Never))
    }

    pub(crate) fn conflict(message: String) -> Self {
        Self::plain("Conflict", message, Some(Retry::OnFreshData))
    }

    fn plain(reason: &'static str, message: String, retry: Option<Retry>) -> Self {
        let summary = message.clone();
        Self(Arc::new(Inner {
            reason,
            summary,
            message,
            status: None,
            retry,
            source: None,
        }))
    }

    pub(crate) fn caused(reason: &'static str, prefix: &str, source: BoxError) -> Self {
        let summary = format!("{prefix}{}", describe(&*source));
        let (message, status) = match source.downcast_ref::<Self>() {
            Some(ours) => (format!("{prefix}{}", ours.message()), ours.0.status.clone()),
            None => (summary.clone(), None),
        };
        let retry = Retry::of(&*source);
        Self(Arc::new(Inner {
            reason,
            summary,
            message,
            status,
            retry,
            source: Some(source),
        }))
    }

    /// `action` reads as "cannot {action}".
    pub(crate) fn api(reason: &'static str, action: &str, error: ApiError) -> Self {
        Self(Arc::new(Inner {
            reason,
            summary: format!("cannot {action}: {error}"),
            message: format!("cannot {action}: {}", error.in_full()),
            status: error.into_status(),
            retry: None,
            source: None,
        }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.summary)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {self}", self.reason())
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        match (&self.0.source, &self.0.retry) {
            (Some(source), _) => Some(&**source),
            (None, Some(retry)) => Some(retry),
            (None, None) => None,
        }
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::api("ReconcileError", "complete a request", error.into())
    }
}

impl From<SelectorError> for Error {
    fn from(error: SelectorError) -> Self {
        Self::invalid("InvalidSelector", describe(&error))
    }
}

impl Conditions {
    /// Shows `error` as a true condition of the given type, or removes that condition.
    ///
    /// A [conflict](Error::is_conflict) says nothing either way and leaves it as it is.
    pub fn report(&mut self, type_: &str, error: Option<&Error>) {
        match error {
            Some(error) if error.is_conflict() => {}
            Some(error) => {
                self.set(type_, true, error.reason(), error.message());
            }
            None => {
                self.remove(type_);
            }
        }
    }
}

fn chain<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

/// An error and its causes on one line, without those that an outer one already quotes.
pub(crate) fn describe(error: &(dyn StdError + 'static)) -> String {
    let mut line = String::new();
    for error in chain(error).filter(|error| !error.is::<Retry>()) {
        let text = error.to_string();
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
    }
    line
}
