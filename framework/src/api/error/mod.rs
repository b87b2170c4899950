//! The error of a reconcile's calls, and what it tells the runtime about retrying.

pub(crate) mod status;

use std::{
    cmp::Ordering,
    error::Error as StdError,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use kube::core::Status;

use crate::{DecodeError, SelectorError};

/// Any error that an author's code returns to the framework.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// Something that a reconcile tried did not happen.
///
/// A reconciler may return this or any error that wraps it. `Display` is safe to log: it leaves
/// out server messages that can quote the object. [`message`](Self::message) has them.
#[derive(Clone)]
pub struct Error(Arc<Inner>);

struct Inner {
    reason: &'static str,
    /// What `Display` prints.
    summary: String,
    message: String,
    status: Option<Box<Status>>,
    source: Option<BoxError>,
    reported: AtomicBool,
}

/// How an error is retried, where that is not with the usual back-off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    Never,
    /// It is a conflict, and does not count as a failure.
    OnFreshData,
}

/// Carries a [`Retry`] in the source chain, because that survives any wrapping by an author's own
/// error type. A `#[error(transparent)]` wrapper hides the [`Error`] itself.
#[derive(Debug, thiserror::Error)]
#[error("{}", match .retry {
    Retry::Never => "not retried until something changes",
    Retry::OnFreshData => "retried on fresh data",
})]
struct RetryMarker {
    retry: Retry,
    source: Option<BoxError>,
}

impl Retry {
    /// The outermost error that says anything decides.
    pub fn of(error: &(dyn StdError + 'static)) -> Option<Self> {
        chain(error).find_map(|error| match error.downcast_ref() {
            Some(kube::Error::Api(status)) if status.code == 409 => Some(Self::OnFreshData),
            _ => error.downcast_ref().map(|it: &RetryMarker| it.retry),
        })
    }
}

impl Error {
    /// Wraps any error. The reconcile is retried with back-off.
    pub fn other(error: impl Into<BoxError>) -> Self {
        Self::caused("ReconcileError", "", error.into())
    }

    /// Wraps an error that no retry can cure. The owner waits for its next change, and has the
    /// condition `Stalled` until a reconcile ends well.
    pub fn terminal(error: impl Into<BoxError>) -> Self {
        Inner::caused("TerminalError", "", error.into()).retried(Some(Retry::Never))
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

    /// Whether the call was dropped because what it rested on has changed, which includes any 409
    /// in a [`kube::Error`]. Returned from a reconciler, such an error runs it again and does not
    /// count as a failure.
    pub fn is_conflict(&self) -> bool {
        Retry::of(self) == Some(Retry::OnFreshData)
    }

    /// Whether the API server has found an object invalid or has denied it. A full quota is not that.
    pub(crate) fn is_refusal(&self) -> bool {
        let status = self
            .status()
            .filter(|status| !status::exceeds_quota(status));
        status.is_some_and(|status| matches!(status.code, 400 | 403 | 422))
    }

    pub(crate) fn is_terminal(&self) -> bool {
        Retry::of(self) == Some(Retry::Never)
    }

    /// Which of several errors to show: a failure before a conflict, and then the alphabetically
    /// first message, so that a condition does not change from pass to pass.
    pub(crate) fn reporting_order(&self, other: &Self) -> Ordering {
        (self.is_conflict(), self.message()).cmp(&(other.is_conflict(), other.message()))
    }

    /// True only the first time, for this error and all its clones. An error is handed out again
    /// throughout the pause that it caused, and should still make only one event.
    pub(crate) fn take_unreported(&self) -> bool {
        !self.0.reported.swap(true, Relaxed)
    }

    /// Whatever a reconciler has returned, in the form that is shown on its owner.
    pub(crate) fn for_the_owner(error: &(dyn StdError + 'static)) -> Self {
        let ours = chain(error).find_map(|it| it.downcast_ref::<Self>());
        let retry = Retry::of(error);
        let described = describe(error);
        let mut inner = match ours {
            Some(ours) => Inner::plain(
                ours.reason(),
                described.replace(&ours.0.summary, ours.message()),
            ),
            None if retry == Some(Retry::Never) => Inner::plain("TerminalError", described),
            None => Inner::plain("ReconcileError", described),
        };
        inner.reported = ours.is_some_and(|it| !it.take_unreported()).into();
        inner.retried(retry)
    }

    /// The same error, no longer retried, with `advice` at its end.
    pub(crate) fn for_good(&self, advice: &str) -> Self {
        let mut inner = Inner::plain(self.reason(), format!("{}{advice}", self.message()));
        inner.summary = format!("{}{advice}", self.0.summary);
        inner.status = self.0.status.clone();
        inner.retried(Some(Retry::Never))
    }

    /// A conflict as a failure like any other, because fresh data has not cured it.
    pub(crate) fn as_lasting(&self) -> Self {
        let mut inner = Inner::plain("LastingConflict", self.message().to_owned());
        inner.summary.clone_from(&self.0.summary);
        inner.retried(None)
    }

    /// The same error, with only what is safe to log as its message.
    pub(crate) fn without_quotes(&self) -> Self {
        let mut inner = Inner::plain(self.reason(), self.0.summary.clone());
        inner.status = self.0.status.clone();
        inner.retried(Retry::of(self))
    }

    /// An error that is retried with back-off.
    pub(crate) fn new(reason: &'static str, message: impl Into<String>) -> Self {
        Self(Arc::new(Inner::plain(reason, message.into())))
    }

    /// An error that no retry can cure.
    pub(crate) fn invalid(reason: &'static str, message: impl Into<String>) -> Self {
        Inner::plain(reason, message.into()).retried(Some(Retry::Never))
    }

    pub(crate) fn conflict(message: impl Into<String>) -> Self {
        Inner::plain("Conflict", message.into()).retried(Some(Retry::OnFreshData))
    }

    pub(crate) fn caused(reason: &'static str, prefix: &str, source: BoxError) -> Self {
        Self(Arc::new(Inner::caused(reason, prefix, source)))
    }

    /// The API server answered with `status`. `action` reads as "cannot {action}".
    pub(crate) fn refused(reason: &'static str, action: &str, status: Box<Status>) -> Self {
        Self(Arc::new(Inner::refused(reason, action, status)))
    }
}

impl Inner {
    fn plain(reason: &'static str, message: String) -> Self {
        Self {
            reason,
            summary: message.clone(),
            message,
            status: None,
            source: None,
            reported: AtomicBool::new(false),
        }
    }

    fn caused(reason: &'static str, prefix: &str, source: BoxError) -> Self {
        let mut inner = Self::plain(reason, format!("{prefix}{}", describe(&*source)));
        if let Some(ours) = source.downcast_ref::<Error>() {
            inner.message = format!("{prefix}{}", ours.message());
            inner.status = ours.0.status.clone();
        }
        inner.source = Some(source);
        inner
    }

    fn refused(reason: &'static str, action: &str, status: Box<Status>) -> Self {
        Self {
            reason,
            summary: format!("cannot {action}: {}", status::safe_to_log(&status)),
            message: format!("cannot {action}: {}", status::in_full(&status)),
            status: Some(status),
            source: None,
            reported: AtomicBool::new(false),
        }
    }

    /// The finished error. With `None`, its source decides how it is retried.
    fn retried(mut self, retry: Option<Retry>) -> Error {
        if let Some(retry) = retry {
            let source = self.source.take();
            self.source = Some(Box::new(RetryMarker { retry, source }));
        }
        Error(Arc::new(self))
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
        self.0.source.as_deref().map(|source| source as _)
    }
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        let reason = "ReconcileError";
        let action = "complete a request";
        let mut inner = match &error {
            kube::Error::Api(status) => Inner::refused(reason, action, status.clone()),
            other => Inner::plain(reason, format!("cannot {action}: {}", safe_cause(other))),
        };
        inner.source = Some(error.into());
        Self(Arc::new(inner))
    }
}

impl From<SelectorError> for Error {
    fn from(error: SelectorError) -> Self {
        Inner::caused("InvalidSelector", "", error.into()).retried(Some(Retry::Never))
    }
}

/// Why a request failed, without any part of the object that it was about.
pub(crate) fn safe_cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status::safe_to_log(status),
        kube::Error::SerdeError(error) => {
            format!("unreadable reply: {}", DecodeError::without_values(error))
        }
        kube::Error::Service(error) => describe(&**error),
        error => describe(error),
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
    for error in chain(error).filter(|error| !error.is::<RetryMarker>()) {
        // An outer error that gave the safe form of this one left the rest out on purpose.
        let given_safely = |error| !line.is_empty() && line.contains(&safe_cause(error));
        if error.downcast_ref().is_some_and(given_safely) {
            break;
        }
        let text = error.to_string();
        if !line.contains(&text) {
            line += if line.is_empty() { "" } else { ": " };
            line += &text;
        }
    }
    line
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error(transparent)]
    struct Transparent(Error);

    fn answered(code: u16) -> Error {
        let status = Status::failure("the value hunter2 is wrong", "Reason").with_code(code);
        kube::Error::Api(status.boxed()).into()
    }

    #[test]
    fn kept_source_stays_out_of_the_log() {
        let error = answered(422);
        assert!(error.source().unwrap().is::<kube::Error>());
        assert!(error.message().contains("hunter2"));
        for logged in [
            describe(&Transparent(error.clone())),
            describe(&Error::terminal(error.clone())),
            describe(&error),
        ] {
            assert_eq!(
                logged,
                "cannot complete a request: the API server answered 422 Reason"
            );
        }
    }

    #[test]
    fn outermost_error_decides_the_retry() {
        assert!(!answered(422).is_conflict());
        assert!(Error::other(Transparent(answered(409))).is_conflict());
        let terminal = Error::terminal(answered(409));
        assert!(chain(&terminal).any(|error| error.is::<kube::Error>()));
        assert_eq!(Retry::of(&Transparent(terminal)), Some(Retry::Never));
    }
}
