//! Explains a write that the server gave up on, since its answer does not say who set the limit.

use std::time::Duration;

use bytes::Bytes;
use http::{
    HeaderValue, Response, StatusCode,
    header::{CONTENT_LENGTH, CONTENT_TYPE},
};
use http_body_util::Full;

use super::{
    format::status_in,
    transport::{Reply, boxed, collected},
};
use crate::BoxError;

/// Why the write had only the time `given`, and the flag that changes this.
pub(super) fn advice(given: Duration, longest: Duration, request_timeout: Duration) -> String {
    if given < longest {
        format!(
            "a write ran out of the {given:?} that --leader-elect-lease-duration leaves for it; \
             the Lease is being lengthened, so that later writes get {longest:?}"
        )
    } else if given < request_timeout {
        format!("a write ran out of the {given:?} that the API server allows at most")
    } else {
        format!("a write ran out of the {given:?} that --request-timeout allows")
    }
}

/// Adds `advice` to the message of the `Status` in `reply`, which conditions and events show.
pub(super) async fn append(reply: Reply, advice: &str) -> Result<Reply, BoxError> {
    let mut reply = collected(reply).await?;
    if let Some(mut status) = status_in(&reply) {
        status.message = format!("{} ({advice})", status.message);
        *reply.body_mut() = serde_json::to_vec(&status)?.into();
        let headers = reply.headers_mut();
        headers.remove(CONTENT_LENGTH);
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    }
    Ok(boxed(reply.map(Full::new)))
}

/// The API server's handler and its time-out end at the same moment. If the handler is the first to begin its answer,
/// the server hangs up instead of sending this.
pub(super) fn in_place_of_a_hang_up() -> Reply {
    let status = r#"{"kind":"Status","status":"Failure","code":504,"reason":"Timeout","message":"the API server hung up"}"#;
    let mut reply = Response::new(Full::new(Bytes::from_static(status.as_bytes())));
    *reply.status_mut() = StatusCode::GATEWAY_TIMEOUT;
    boxed(reply)
}
