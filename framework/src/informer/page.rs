//! Cuts one page of a list into its items as it arrives, so that memory follows the largest item and not
//! the size of the page.

use bytes::{Buf, Bytes, BytesMut};
use prost::{
    Message,
    encoding::{WireType, decode_key, decode_varint},
};
use serde::{Deserialize, de::IgnoredAny};

use super::wire::{Frame, LONGEST_MESSAGE};
use crate::{
    DecodeError,
    api::object::{Format, parse_version, protobuf::PREFIX},
};

/// A protobuf field's number and length take no more than this.
const LONGEST_FIELD_HEADER: usize = 20;

#[derive(PartialEq, Message, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ListMeta {
    #[prost(string, tag = "2")]
    resource_version: String,
    /// The token for the next page. Empty on the last.
    #[prost(string, tag = "3")]
    #[serde(rename = "continue", default)]
    pub next_page: String,
}

impl ListMeta {
    pub fn version(&self) -> Result<u64, DecodeError> {
        parse_version(&self.resource_version)
    }
}

/// What the unread bytes begin with.
#[derive(Clone, Copy, PartialEq)]
enum Position {
    JsonStart,
    JsonKey,
    JsonValue(JsonField),
    JsonItem,
    ProtobufPrefix,
    /// A field of the protobuf envelope, before the one that holds the list.
    Envelope,
    /// A field of the protobuf list, of which so many bytes are left.
    List(usize),
    /// The whole list has been read. Whatever follows it is of no interest.
    End,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum JsonField {
    Items,
    Metadata,
    #[serde(other)]
    Other,
}

/// What one step of reading came to.
enum Read {
    Item(Frame),
    Other,
    NeedsMore,
}

pub(super) struct Page {
    unread: BytesMut,
    position: Position,
    metadata: Option<ListMeta>,
    /// A JSON value is scanned from its start each time, so the next try waits for this many bytes.
    wanted: usize,
}

impl Page {
    pub fn new(format: Format) -> Self {
        Self {
            unread: BytesMut::new(),
            position: match format {
                Format::Json => Position::JsonStart,
                Format::Protobuf => Position::ProtobufPrefix,
            },
            metadata: None,
            wanted: 0,
        }
    }

    /// `None` stands for the end of the body.
    pub fn push(&mut self, received: Option<&[u8]>) {
        match received {
            Some(_) if self.position == Position::End => {}
            Some(bytes) => self.unread.extend_from_slice(bytes),
            None => self.wanted = 0,
        }
    }

    /// `None` until a whole item has been pushed.
    pub fn pop(&mut self) -> Result<Option<Frame>, DecodeError> {
        loop {
            let read = match self.position {
                Position::End => Read::NeedsMore,
                Position::ProtobufPrefix => match self.unread.get(..PREFIX.len()) {
                    None => Read::NeedsMore,
                    Some(PREFIX) => self.skip(PREFIX.len(), Position::Envelope),
                    Some(_) => return Err(DecodeError::new("the reply is not a list")),
                },
                Position::Envelope | Position::List(_) => self.read_protobuf()?,
                _ => self.read_json()?,
            };
            match read {
                Read::Item(item) => return Ok(Some(item)),
                Read::NeedsMore => return Ok(None),
                Read::Other => {}
            }
        }
    }

    /// Fails for a page that is not whole, since each missing item would be taken for a deleted object.
    pub fn finish(self) -> Result<ListMeta, DecodeError> {
        let metadata = self.metadata.filter(|_| self.position == Position::End);
        metadata.ok_or_else(|| DecodeError::new("the list is incomplete"))
    }

    fn skip(&mut self, bytes: usize, then: Position) -> Read {
        self.unread.advance(bytes);
        self.position = then;
        Read::Other
    }

    fn read_json(&mut self) -> Result<Read, DecodeError> {
        use {JsonField::*, Position::*};
        let Some(first) = self.unread.first() else {
            return Ok(Read::NeedsMore);
        };
        let after_punctuation = match (self.position, first) {
            (same, b' ' | b'\t' | b'\r' | b'\n' | b',' | b':') => Some(same),
            (JsonStart, b'{') | (JsonItem, b']') => Some(JsonKey),
            (JsonValue(Items), b'[') => Some(JsonItem),
            (JsonKey, b'}') => Some(End),
            _ => None,
        };
        if let Some(next) = after_punctuation {
            return Ok(self.skip(1, next));
        }
        let Some(value) = self.json_value()? else {
            return Ok(Read::NeedsMore);
        };
        self.position = match self.position {
            JsonItem => return Ok(Read::Item(Frame::Json(value))),
            JsonKey => JsonValue(serde_json::from_slice(&value)?),
            JsonValue(Metadata) => {
                self.metadata = serde_json::from_slice(&value)?;
                JsonKey
            }
            JsonValue(field) if field == Other || value == "null" => JsonKey,
            _ => return Err(DecodeError::new("the reply is not a list")),
        };
        Ok(Read::Other)
    }

    fn json_value(&mut self) -> Result<Option<Bytes>, DecodeError> {
        if self.unread.len() < self.wanted {
            return Ok(None);
        }
        // A number that is cut off after one of these would count as malformed, and not as incomplete.
        let last = self.unread.iter().rposition(|it| !b"-+.eE".contains(it));
        let text = &self.unread[..last.map_or(0, |it| it + 1)];
        let mut values = serde_json::Deserializer::from_slice(text).into_iter::<IgnoredAny>();
        let length = match values.next() {
            Some(Err(error)) if !error.is_eof() => return Err(error.into()),
            // Something follows every value, and until then a number may have more digits to come.
            Some(Ok(_)) => Some(values.byte_offset()).filter(|it| *it < text.len()),
            _ if text.len() > LONGEST_MESSAGE => {
                return Err(DecodeError::new("an item of the list is too long"));
            }
            _ => None,
        };
        self.wanted = if length.is_some() {
            0
        } else {
            2 * self.unread.len()
        };
        Ok(length.map(|it| self.unread.split_to(it).freeze()))
    }

    fn read_protobuf(&mut self) -> Result<Read, DecodeError> {
        if self.position == Position::List(0) {
            return Ok(self.skip(0, Position::End));
        }
        let mut rest = &self.unread[..];
        let header = decode_key(&mut rest).and_then(|key| Ok((key, decode_varint(&mut rest)?)));
        let (number, length) = match header {
            Ok(((number, WireType::LengthDelimited), length)) => (number, length),
            Err(_) if self.unread.len() < LONGEST_FIELD_HEADER => return Ok(Read::NeedsMore),
            _ => return Err(DecodeError::new("the reply is not a list")),
        };
        let header = self.unread.len() - rest.len();
        let length = length.try_into().unwrap_or(usize::MAX);
        let next = match self.position {
            Position::Envelope if number == 2 => {
                return Ok(self.skip(header, Position::List(length)));
            }
            _ if length > LONGEST_MESSAGE => None,
            Position::List(left) => left.checked_sub(header + length).map(Position::List),
            same => Some(same),
        };
        let next = next.ok_or_else(|| DecodeError::new(format!("a field of {length} bytes")))?;
        if rest.len() < length {
            return Ok(Read::NeedsMore);
        }
        self.skip(header, next);
        let content = self.unread.split_to(length).freeze();
        match (next, number) {
            (Position::List(_), 1) => self.metadata = Some(ListMeta::decode(content)?),
            (Position::List(_), 2) => return Ok(Read::Item(Frame::Protobuf(content))),
            _ => {}
        }
        Ok(Read::Other)
    }
}
