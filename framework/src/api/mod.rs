//! Requests to the API server, and what an answer or its absence proves.

mod objects;

use std::fmt;

use futures::{FutureExt, future::BoxFuture};
use http_body_util::BodyExt;
use kube::{client::Body, core::Status};

pub(crate) use objects::{Attempt, Edit, Objects};

use crate::{DecodeError, error::describe};

pub(crate) type Request = http::Request<Vec<u8>>;

/// Carries one request and its reply's body. The seam at which schedules run without I/O.
pub(crate) trait Transport: Send + Sync {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<String, ApiError>>;
}

impl Transport for kube::Client {
    fn call(&self, request: Request) -> BoxFuture<'_, Result<String, ApiError>> {
        async move { text(open(self, request).await?).await }.boxed()
    }
}

/// The body of a successful reply. Unlike kube's own helpers, this never logs a body.
pub(crate) async fn open(client: &kube::Client, request: Request) -> Result<Body, ApiError> {
    let (head, body) = client.send(request.map(Body::from)).await?.into_parts();
    if head.status.is_success() {
        return Ok(body);
    }
    // A proxy's error page is no `Status`. It gets no reason, so it never proves an absence.
    let status: Status = serde_json::from_str(&text(body).await?).unwrap_or_default();
    Err(ApiError::Status(
        status.with_code(head.status.as_u16()).boxed(),
    ))
}

async fn text(body: Body) -> Result<String, ApiError> {
    let bytes = body.collect().await?.to_bytes();
    String::from_utf8(bytes.into()).map_err(|error| ApiError::NoAnswer(error.to_string()))
}

/// Why a request gave no result.
#[derive(Clone, Debug)]
pub(crate) enum ApiError {
    /// The server, or something before it, answered with an error.
    Status(Box<Status>),
    /// No readable answer came.
    NoAnswer(String),
    /// The request could not be built, so it was never sent.
    Unsent(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status(status) => Some(status.code),
            _ => None,
        }
    }

    pub fn has_reason(&self, reason: &str) -> bool {
        matches!(self, Self::Status(status) if status.reason == reason)
    }

    pub fn has_cause(&self, reason: &str) -> bool {
        let Self::Status(status) = self else {
            return false;
        };
        status
            .details
            .iter()
            .flat_map(|details| &details.causes)
            .any(|c| c.reason == reason)
    }

    /// Whether the write may have committed, or may yet.
    pub fn leaves_doubt(&self) -> bool {
        match self {
            Self::Status(status) => matches!(status.code, 408 | 429 | 499..),
            Self::NoAnswer(_) => true,
            Self::Unsent(_) => false,
        }
    }

    /// Takes a random name out of the message, so that the same refusal reads the same.
    pub fn masking(mut self, name: &str, mask: &str) -> Self {
        if let Self::Status(status) = &mut self {
            status.message = status.message.replace(name, mask);
        }
        self
    }

    pub fn in_full(&self) -> String {
        match self {
            Self::Status(status) if !status.message.is_empty() && !is_denial(status) => {
                status.message.clone()
            }
            _ => self.to_string(),
        }
    }

    pub fn into_status(self) -> Option<Box<Status>> {
        match self {
            Self::Status(status) => Some(status),
            _ => None,
        }
    }
}

fn is_denial(status: &Status) -> bool {
    status.code == 403 && status.message.contains("is forbidden: User \"")
}

/// Validation and admission messages can quote any part of an object, such as an environment
/// value, so only messages known to quote none are printed.
impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let status = match self {
            Self::Status(status) => status,
            Self::NoAnswer(cause) | Self::Unsent(cause) => return f.write_str(cause),
        };
        if is_denial(status) {
            return write!(
                f,
                "{}; grant what the `rbac` command prints",
                status.message
            );
        }
        if status.code == 403 && status.message.contains("is forbidden: exceeded quota") {
            return f.write_str(&status.message);
        }
        let standard = http::StatusCode::from_u16(status.code).ok();
        let standard = standard
            .and_then(|code| code.canonical_reason())
            .unwrap_or_default();
        let reason = if status.reason.is_empty() {
            standard
        } else {
            &status.reason
        };
        write!(f, "the API server answered {} {reason}", status.code)?;
        let causes = status.details.iter().flat_map(|details| &details.causes);
        causes
            .filter(|cause| !cause.field.is_empty())
            .try_for_each(|c| write!(f, ", {}", c.field))
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status(status),
            kube::Error::SerdeError(error) => DecodeError::from(error).into(),
            kube::Error::Service(error) => Self::NoAnswer(describe(&*error)),
            error => Self::NoAnswer(describe(&error)),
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
