//! Containing a panic in an author's function, and the forms of an answer.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;

/// An extension on the answer to a request in which an author's function has panicked.
#[derive(Clone, Copy)]
pub(crate) struct Panicked;

/// Notes the panics of one request.
#[derive(Default)]
pub(super) struct Panics(AtomicBool);

impl Panics {
    /// Returns what to tell the user. The panic's own message may quote the object, and the panic hook has printed it.
    pub fn record(&self) -> String {
        self.0.store(true, Relaxed);
        "the function has panicked; see the controller's log".into()
    }

    pub fn mark(&self, response: &mut Response<String>) {
        if self.0.load(Relaxed) {
            response.extensions_mut().insert(Panicked);
        }
    }
}

pub(super) fn json_response(review: &impl Serialize) -> Response<String> {
    match serde_json::to_string(review) {
        Ok(json) => response(StatusCode::OK, "application/json", json),
        Err(error) => text_response(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}

/// The type is that of Prometheus' text format, which anything else reads as plain text.
pub(crate) fn text_response(status: StatusCode, text: impl Into<String>) -> Response<String> {
    response(
        status,
        "text/plain; version=0.0.4; charset=utf-8",
        text.into(),
    )
}

fn response(status: StatusCode, content_type: &'static str, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}
