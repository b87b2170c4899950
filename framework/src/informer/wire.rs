//! The events of a watch, in JSON and in protobuf.

use bytes::{Buf, Bytes, BytesMut};
use kube::core::Status;
use prost::Message;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::{
    DecodeError,
    api::object::{Encoded, Format, parse_version, protobuf::Protobuf},
    client::format::status,
};

/// Ten times the largest object that etcd stores by default, and client-go's limit too.
pub(super) const LONGEST_MESSAGE: usize = 16 << 20;

/// One whole event of a watch or one item of a list, not yet read.
pub(super) enum Frame {
    Json(Bytes),
    Protobuf(Bytes),
}

impl Frame {
    /// For an item of a list.
    pub fn object(&self) -> Result<Encoded<'_>, DecodeError> {
        match self {
            Self::Json(json) => Encoded::json(json),
            Self::Protobuf(message) => Ok(Encoded::Protobuf(Protobuf(message.clone()))),
        }
    }
}

/// Cuts the body of a watch into events. In JSON each is a line, and in protobuf each follows its
/// length.
pub(super) struct Frames {
    format: Format,
    unread: BytesMut,
    /// How much of `unread` is known to hold no line break.
    searched: usize,
}

impl Frames {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            unread: BytesMut::new(),
            searched: 0,
        }
    }

    pub fn push(&mut self, received: &[u8]) {
        self.unread.extend_from_slice(received);
    }

    /// `None` until a whole event has been pushed.
    pub fn pop(&mut self) -> Result<Option<Frame>, DecodeError> {
        if self.format == Format::Protobuf {
            return Ok(self.pop_message()?.map(Frame::Protobuf));
        }
        let Some(end) = memchr::memchr(b'\n', &self.unread[self.searched..]) else {
            self.searched = self.unread.len();
            if self.searched > LONGEST_MESSAGE {
                return Err(DecodeError::new(format!(
                    "an event of over {LONGEST_MESSAGE} bytes"
                )));
            }
            return Ok(None);
        };
        let length = std::mem::take(&mut self.searched) + end + 1;
        Ok(Some(Frame::Json(self.unread.split_to(length).freeze())))
    }

    fn pop_message(&mut self) -> Result<Option<Bytes>, DecodeError> {
        let Some((length, rest)) = self.unread.split_first_chunk() else {
            return Ok(None);
        };
        let length = u32::from_be_bytes(*length) as usize;
        if length > LONGEST_MESSAGE {
            return Err(DecodeError::new(format!("an event of {length} bytes")));
        }
        if rest.len() < length {
            return Ok(None);
        }
        self.unread.advance(size_of::<u32>());
        Ok(Some(self.unread.split_to(length).freeze()))
    }
}

/// One watch event. An object is still encoded.
pub(super) enum Event<'a> {
    Added(Encoded<'a>),
    Modified(Encoded<'a>),
    Deleted(Encoded<'a>),
    Bookmark(u64),
    Error(Box<Status>),
}

impl<'a> Event<'a> {
    pub fn parse(frame: &'a Frame) -> Result<Self, DecodeError> {
        match frame {
            Frame::Json(line) => {
                let EventJson { kind, object } = serde_json::from_slice(line)?;
                Self::of(kind.as_bytes(), Encoded::Json(object.get()))
            }
            Frame::Protobuf(message) => {
                let EventMessage { kind, object } = EventMessage::decode(message.clone())?;
                let object = Protobuf::from_envelope(&object.raw)?;
                Self::of(&kind, Encoded::Protobuf(object))
            }
        }
    }

    fn of(kind: &[u8], object: Encoded<'a>) -> Result<Self, DecodeError> {
        Ok(match kind {
            b"ADDED" => Self::Added(object),
            b"MODIFIED" => Self::Modified(object),
            b"DELETED" => Self::Deleted(object),
            b"BOOKMARK" => Self::Bookmark(parse_version(&object.lifecycle()?.resource_version)?),
            _ => Self::Error(status(&object)?.boxed()),
        })
    }
}

#[derive(Deserialize)]
struct EventJson<'a> {
    #[serde(rename = "type")]
    kind: &'a str,
    object: &'a RawValue,
}

#[derive(Message)]
struct EventMessage {
    #[prost(bytes = "bytes", tag = "1")]
    kind: Bytes,
    #[prost(message, required, tag = "2")]
    object: RawExtension,
}

#[derive(Message)]
struct RawExtension {
    #[prost(bytes = "bytes", tag = "1")]
    raw: Bytes,
}
