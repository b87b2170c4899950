//! JSON or protobuf: which of them a request asks for, and the replies that are no view in either.

use bytes::Bytes;
use http::{HeaderValue, Response, header::ACCEPT};
use kube::core::{
    Status,
    response::{StatusCause, StatusDetails, StatusSummary},
};
use prost::Message;

use crate::{
    DecodeError, View,
    api::object::{Encoded, Format, protobuf::text},
};

/// Asks for the whole object as protobuf, if `V` can be decoded from it. A view of metadata is for any kind,
/// but only in a Pod's protobuf can the values be found that must be masked in a warning.
pub(crate) fn for_view<V: View>(mut request: http::Request<Vec<u8>>) -> http::Request<Vec<u8>> {
    if V::FROM_PROTOBUF.is_some() && !V::METADATA_ONLY {
        let formats = "application/vnd.kubernetes.protobuf, application/json";
        let formats = HeaderValue::from_static(formats);
        request.headers_mut().insert(ACCEPT, formats);
    }
    request
}

/// Likewise for a list or a watch, which can also do with metadata alone. `kind` is the one that the
/// server is then to answer with.
pub(crate) fn for_many<V: View>(
    mut request: http::Request<Vec<u8>>,
    kind: &str,
) -> http::Request<Vec<u8>> {
    if !V::METADATA_ONLY {
        return for_view::<V>(request);
    }
    let metadata = format!("as={kind};g=meta.k8s.io;v=v1");
    let mut formats = format!("application/json;{metadata}, application/json");
    if V::FROM_PROTOBUF.is_some() {
        formats.insert_str(
            0,
            &format!("application/vnd.kubernetes.protobuf;{metadata}, "),
        );
    }
    let formats = HeaderValue::try_from(formats).ok();
    request.headers_mut().extend(formats.map(|it| (ACCEPT, it)));
    request
}

/// The `Status` of a refusal, or of a watch's last event.
pub(crate) fn status(object: &Encoded<'_>) -> Result<Status, DecodeError> {
    match object {
        Encoded::Json(json) => Ok(serde_json::from_str(json)?),
        Encoded::Protobuf(message) => message.decode::<StatusMessage>().map(Status::from),
    }
}

/// The object that is the whole of `reply`.
pub(super) fn object_in(reply: &Response<Bytes>) -> Result<Encoded<'_>, DecodeError> {
    Encoded::of(Format::of(reply.headers()), reply.body())
}

/// `None` if `reply` holds no `Status`, such as a proxy's error page.
pub(super) fn status_in(reply: &Response<Bytes>) -> Option<Status> {
    status(&object_in(reply).ok()?).ok()
}

#[derive(Message)]
struct StatusMessage {
    #[prost(bytes = "bytes", tag = "3")]
    message: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    reason: Bytes,
    #[prost(message, optional, tag = "5")]
    details: Option<DetailsMessage>,
    #[prost(int32, tag = "6")]
    code: i32,
}

#[derive(Message)]
struct DetailsMessage {
    #[prost(bytes = "bytes", tag = "1")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    group: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    kind: Bytes,
    #[prost(message, repeated, tag = "4")]
    causes: Vec<CauseMessage>,
    #[prost(uint32, tag = "5")]
    retry_after_seconds: u32,
    #[prost(bytes = "bytes", tag = "6")]
    uid: Bytes,
}

#[derive(Message)]
struct CauseMessage {
    #[prost(bytes = "bytes", tag = "1")]
    reason: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    message: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    field: Bytes,
}

impl From<StatusMessage> for Status {
    fn from(status: StatusMessage) -> Self {
        let cause = |cause: &CauseMessage| StatusCause {
            reason: text(&cause.reason).into(),
            message: text(&cause.message).into(),
            field: text(&cause.field).into(),
        };
        let details = status.details.map(|details| StatusDetails {
            name: text(&details.name).into(),
            group: text(&details.group).into(),
            kind: text(&details.kind).into(),
            uid: text(&details.uid).into(),
            causes: details.causes.iter().map(cause).collect(),
            retry_after_seconds: details.retry_after_seconds,
        });
        Self {
            status: Some(StatusSummary::Failure),
            code: status.code.try_into().unwrap_or_default(),
            message: text(&status.message).into(),
            reason: text(&status.reason).into(),
            details,
            ..Self::default()
        }
    }
}
