//! The protobuf messages that all built-in kinds share.
//!
//! They declare only the fields that are read, and `prost` skips the rest without looking inside.
//! Text is declared as bytes, because the API server does not ensure that it is valid UTF-8.

use std::borrow::Cow;

use bytes::Bytes;
use k8s_openapi::{apimachinery::pkg::apis::meta::v1 as meta, jiff::Timestamp};
use prost::Message;
use serde::{Deserialize, Deserializer};

use super::DecodeError;

/// What every reply, and the object of every watch event, starts with.
pub(crate) const PREFIX: &[u8] = b"k8s\0";

/// One object's message, without its envelope. No other crate can name this type.
#[derive(Clone, Debug)]
pub struct Protobuf(pub(crate) Bytes);

impl Protobuf {
    pub(crate) fn from_envelope(body: &Bytes) -> Result<Self, DecodeError> {
        #[derive(Message)]
        struct Envelope {
            #[prost(bytes = "bytes", tag = "2")]
            raw: Bytes,
        }
        if !body.starts_with(PREFIX) {
            return Err(DecodeError("the protobuf prefix is missing".into()));
        }
        Ok(Self(Envelope::decode(body.slice(PREFIX.len()..))?.raw))
    }

    pub(crate) fn decode<M: Message + Default>(&self) -> Result<M, DecodeError> {
        Ok(M::decode(self.0.clone())?)
    }
}

/// The message names fields and never their values.
impl From<prost::DecodeError> for DecodeError {
    fn from(error: prost::DecodeError) -> Self {
        Self(error.to_string())
    }
}

/// The text as the API server would have put it in JSON.
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

#[derive(Message, Deserialize)]
#[serde(from = "String")]
pub(crate) struct Time {
    /// Absent in a time that is not set, or that does not parse.
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

impl From<String> for Time {
    fn from(text: String) -> Self {
        let seconds = text.parse().ok().map(Timestamp::as_second);
        Self { seconds }
    }
}

impl Time {
    pub fn is_set(&self) -> bool {
        self.seconds.is_some()
    }

    pub fn timestamp(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.seconds?).ok()
    }
}

#[derive(Message)]
pub(crate) struct MapEntry {
    #[prost(bytes = "bytes", tag = "1")]
    pub key: Bytes,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

#[derive(Message)]
pub(super) struct Object {
    #[prost(message, required, tag = "1")]
    pub metadata: ObjectMeta,
}

#[derive(Message)]
pub(super) struct ObjectMeta {
    #[prost(bytes = "bytes", tag = "1")]
    pub name: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub namespace: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    pub uid: Bytes,
    #[prost(bytes = "bytes", tag = "6")]
    pub resource_version: Bytes,
    #[prost(message, required, tag = "8")]
    pub creation_timestamp: Time,
    #[prost(message, required, tag = "9")]
    pub deletion_timestamp: Time,
    /// Each is a [`MapEntry`], left encoded because siblings share one decoded copy.
    #[prost(bytes = "bytes", repeated, tag = "11")]
    pub labels: Vec<Bytes>,
    /// Each is an [`OwnerReference`], left encoded for the same reason.
    #[prost(bytes = "bytes", repeated, tag = "13")]
    pub owner_references: Vec<Bytes>,
    #[prost(bytes = "bytes", repeated, tag = "14")]
    pub finalizers: Vec<Bytes>,
}

#[derive(Message)]
pub(super) struct OwnerReference {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    name: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    uid: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    api_version: Bytes,
    #[prost(bool, optional, tag = "6")]
    controller: Option<bool>,
    #[prost(bool, optional, tag = "7")]
    block_owner_deletion: Option<bool>,
}

impl From<OwnerReference> for meta::OwnerReference {
    fn from(owner: OwnerReference) -> Self {
        Self {
            api_version: text(&owner.api_version).into(),
            kind: text(&owner.kind).into(),
            name: text(&owner.name).into(),
            uid: text(&owner.uid).into(),
            controller: owner.controller,
            block_owner_deletion: owner.block_owner_deletion,
        }
    }
}

/// What a bookmark and the reply to a delete are read for, in protobuf or in JSON.
#[derive(Message, Deserialize)]
#[serde(default)]
pub(super) struct Brief {
    #[prost(message, optional, tag = "1")]
    pub metadata: Option<Lifecycle>,
}

#[derive(Message, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Lifecycle {
    #[prost(string, tag = "6")]
    pub resource_version: String,
    #[prost(message, optional, tag = "9")]
    deletion_timestamp: Option<Time>,
    #[prost(int64, optional, tag = "10")]
    deletion_grace_period_seconds: Option<i64>,
    #[prost(string, repeated, tag = "14")]
    #[serde(deserialize_with = "list")]
    finalizers: Vec<String>,
}

impl Lifecycle {
    /// Whether the object has been deleted, and stays for a grace period or a finalizer.
    pub fn lingers(&self) -> bool {
        let is_deleting = self.deletion_timestamp.as_ref().is_some_and(Time::is_set);
        is_deleting && (self.deletion_grace_period_seconds > Some(0) || !self.finalizers.is_empty())
    }
}

/// Reads a JSON list that may be null.
pub(crate) fn list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    json: D,
) -> Result<Vec<T>, D::Error> {
    Ok(Option::deserialize(json)?.unwrap_or_default())
}

/// Reads JSON text that may be null.
pub(crate) fn json_text<'de, D: Deserializer<'de>>(json: D) -> Result<Bytes, D::Error> {
    Ok(Option::<String>::deserialize(json)?
        .unwrap_or_default()
        .into())
}
