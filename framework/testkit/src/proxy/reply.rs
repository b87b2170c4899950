//! Answers that the proxy gives in the API server's place.

use std::io;

use bytes::Bytes;
use http::StatusCode;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http_body_util::BodyExt;
use http_body_util::combinators::UnsyncBoxBody;
use kube::client::Body;
use serde_json::json;

/// A made-up failure. A bare status code converts into one.
#[derive(Clone, Debug)]
pub struct Reply {
    status: Option<StatusCode>,
    retry_after: Option<u32>,
    message: String,
}

impl Reply {
    /// A Kubernetes `Status` with this code and the reason that usually goes with it.
    ///
    /// # Panics
    ///
    /// If `code` is not an HTTP status code.
    #[track_caller]
    pub fn status(code: u16) -> Self {
        let Ok(status) = StatusCode::from_u16(code) else {
            panic!("{code} is not an HTTP status code");
        };
        Self {
            status: Some(status),
            retry_after: None,
            message: format!("{status} from the fault proxy"),
        }
    }

    /// No answer: the connection is closed.
    pub fn hang_up() -> Self {
        Self {
            status: None,
            retry_after: None,
            message: String::new(),
        }
    }

    /// Adds a `Retry-After` header.
    #[must_use]
    pub fn retry_after(mut self, seconds: u32) -> Self {
        self.retry_after = Some(seconds);
        self
    }

    /// Replaces the status's message.
    #[must_use]
    pub fn message(mut self, message: impl Into<String>) -> Self {
        self.message = message.into();
        self
    }

    pub(super) fn response(&self) -> Option<http::Response<Body>> {
        let status = self.status?;
        let reason = match status.as_u16() {
            422 => "Invalid".to_owned(),
            500 => "InternalError".to_owned(),
            504 => "Timeout".to_owned(),
            _ => status
                .canonical_reason()
                .unwrap_or_default()
                .replace(' ', ""),
        };
        let mut body = json!({
            "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure",
            "code": status.as_u16(), "reason": reason, "message": self.message,
        });
        let mut response = http::Response::builder()
            .status(status)
            .header(CONTENT_TYPE, "application/json");
        if let Some(seconds) = self.retry_after {
            body["details"] = json!({"retryAfterSeconds": seconds});
            response = response.header(RETRY_AFTER, seconds);
        }
        response.body(body.to_string().into_bytes().into()).ok()
    }
}

impl From<u16> for Reply {
    #[track_caller]
    fn from(code: u16) -> Self {
        Self::status(code)
    }
}

pub(super) type Response = http::Response<UnsyncBoxBody<Bytes, io::Error>>;

pub(super) fn boxed(response: http::Response<Body>) -> Response {
    response.map(|body| body.map_err(io::Error::other).boxed_unsync())
}
