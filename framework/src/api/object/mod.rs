//! An object as the framework holds it: an identity that always decodes, and a view of the rest.

mod child;
pub(crate) mod comparable;
mod decode;
mod digest;
mod edit;
mod entry;
mod error;
mod escape;
pub(crate) mod in_place;
mod meta;
mod metadata;
mod name;
mod number;
pub(crate) mod protobuf;
mod readiness;
pub(crate) mod spreading;
mod view;

pub use child::Child;
pub(crate) use decode::{Decoder, Encoded, Format, decode, parse_version};
pub use digest::DataDigest;
pub(crate) use digest::{Digest, digest_of};
pub(crate) use edit::{Edit, Style};
pub(crate) use entry::Entry;
pub use error::DecodeError;
pub(crate) use escape::{json_as_go_writes_it, json_as_yaml};
pub use meta::Meta;
pub(crate) use meta::{Key, Name, Uid};
pub use metadata::MetadataView;
pub(crate) use name::{check_dns_label, check_dns_subdomain};
pub(crate) use number::plain_number;
pub(crate) use view::{FromProtobuf, is_configuration, is_namespaced, is_pod, noun};
pub use view::{State, View};
