//! Sending one request, and what its answer, or the lack of one, proves.

use std::fmt;

use bytes::Bytes;
use http::Response;
use kube::{Client, client::Body, core::Status};

use super::{format::status_in, transport::collected};
use crate::{
    DecodeError, Error,
    api::error::{describe, safe_cause, status},
};

type Request = http::Request<Vec<u8>>;

/// An extension on the response to a request that was sent again, after a 429 or with more time.
#[derive(Clone, Copy)]
pub(super) struct Resent;

/// Whether a write that is answered with this code may have reached storage, or may yet.
pub(super) fn may_commit_later(code: u16) -> bool {
    matches!(code, 408 | 429 | 499..)
}

/// The body of a successful reply to a request that asks for nothing but JSON.
pub(crate) async fn fetch(client: &Client, request: Request) -> Result<Bytes, ApiError> {
    Ok(collected(open(client, request).await?).await?.into_body())
}

/// A successful reply. Unlike kube's own helpers, this never logs a body.
pub(crate) async fn open(client: &Client, request: Request) -> Result<Response<Body>, ApiError> {
    let reply = client.send(request.map(Body::from)).await?;
    if reply.status().is_success() {
        return Ok(reply);
    }
    let reply = collected(reply).await?;
    // A proxy's error page is no `Status`. It gets no reason, so it never proves an absence.
    let status = status_in(&reply).unwrap_or_default();
    Err(ApiError::Status {
        status: status.with_code(reply.status().as_u16()).boxed(),
        was_resent: reply.extensions().get::<Resent>().is_some(),
    })
}

/// Why a request gave no result. `Display` is safe to log.
#[derive(Clone, Debug)]
pub(crate) enum ApiError {
    /// The server, or something before it, answered with an error.
    Status {
        status: Box<Status>,
        /// It answers a repeat of the request, and says nothing of what the first may have done.
        was_resent: bool,
    },
    /// No readable answer came.
    NoAnswer(String),
    /// The request could not be built, so it was never sent.
    Unsent(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(status.code),
            _ => None,
        }
    }

    pub fn has_reason(&self, reason: &str) -> bool {
        matches!(self, Self::Status { status, .. } if status.reason == reason)
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        self.cause(reason).is_some()
    }

    /// The message of the cause with this reason.
    fn cause(&self, reason: &str) -> Option<&str> {
        let Self::Status { status, .. } = self else {
            return None;
        };
        let mut causes = status.details.iter().flat_map(|details| &details.causes);
        Some(&causes.find(|cause| cause.reason == reason)?.message)
    }

    /// Whether a PodDisruptionBudget refused an eviction.
    pub fn is_blocked_by_budget(&self) -> bool {
        self.budget_cause().is_some()
    }

    /// Why it did, in the server's words. They name the budget.
    pub fn budget_cause(&self) -> Option<&str> {
        self.cause("DisruptionBudget")
            .filter(|_| self.code() == Some(429))
    }

    /// Whether this is the server's own conflict over a Pod's precondition, and not a webhook's or a budget's.
    pub fn is_failed_precondition(&self) -> bool {
        let Self::Status { status, .. } = self else {
            return false;
        };
        // The server names the kind or the resource, depending on where it finds the conflict.
        let kind = status.details.as_ref().map(|details| &*details.kind);
        status.code == 409
            && matches!(kind, Some("Pod" | "pods"))
            && !status::is_from_webhook(status)
    }

    /// Whether the write may have committed, or may yet.
    pub fn may_have_committed(&self) -> bool {
        match self {
            _ if self.is_blocked_by_budget() => false,
            Self::Status { status, .. }
                if status::is_under_several_budgets(status)
                    || status::misfits_the_schema(status) =>
            {
                false
            }
            Self::Status { status, was_resent } => *was_resent || may_commit_later(status.code),
            Self::NoAnswer(_) => true,
            Self::Unsent(_) => false,
        }
    }

    /// Whether the server has looked at the request and said no.
    pub fn is_refusal(&self) -> bool {
        self.code().is_some() && !self.may_have_committed()
    }

    /// Whether the server, or its storage, may be down.
    pub fn suggests_outage(&self) -> bool {
        matches!(self, Self::NoAnswer(_)) || self.code() >= Some(500)
    }

    /// With the server's own words, which only a request that carries no user's object may log.
    pub fn in_full(&self) -> String {
        match self {
            Self::Status { status, .. } => status::in_full(status),
            other => other.to_string(),
        }
    }

    /// Takes a random name out of the message, so that the same refusal reads the same.
    pub fn masking(mut self, name: &str, mask: &str) -> Self {
        if let Self::Status { status, .. } = &mut self {
            status.message = status.message.replace(name, mask);
        }
        self
    }

    /// `action` reads as "cannot {action}".
    pub fn into_error(self, reason: &'static str, action: &str) -> Error {
        match self {
            Self::Status { status, .. } => Error::refused(reason, action, status),
            Self::NoAnswer(cause) | Self::Unsent(cause) => {
                Error::new(reason, format!("cannot {action}: {cause}"))
            }
        }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Status { status, .. } => f.write_str(&status::safe_to_log(status)),
            Self::NoAnswer(cause) | Self::Unsent(cause) => f.write_str(cause),
        }
    }
}

impl From<Box<Status>> for ApiError {
    fn from(status: Box<Status>) -> Self {
        Self::Status {
            status,
            was_resent: false,
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => status.into(),
            error => Self::NoAnswer(safe_cause(&error)),
        }
    }
}

impl From<kube::core::request::Error> for ApiError {
    fn from(error: kube::core::request::Error) -> Self {
        Self::Unsent(describe(&error))
    }
}

impl From<DecodeError> for ApiError {
    fn from(error: DecodeError) -> Self {
        Self::NoAnswer(format!("unreadable reply: {error}"))
    }
}
