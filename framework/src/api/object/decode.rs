//! JSON or protobuf to identity and view. Siblings share one copy of their namespace, labels and owners.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderMap, header::CONTENT_TYPE};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use prost::Message;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use super::{
    Child, DecodeError, Entry, Key, Meta, View,
    in_place::InPlace,
    protobuf::{self, MapEntry, Protobuf, text},
    readiness,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Json,
    Protobuf,
}

impl Format {
    /// What a reply's `Content-Type` says. The server may answer in JSON whatever it was asked for.
    pub fn of(headers: &HeaderMap) -> Self {
        let protobuf = b"application/vnd.kubernetes.protobuf";
        match headers.get(CONTENT_TYPE) {
            Some(named) if named.as_bytes().starts_with(protobuf) => Self::Protobuf,
            _ => Self::Json,
        }
    }
}

/// One object as the API server sent it.
#[derive(Clone, Debug)]
pub(crate) enum Encoded<'a> {
    Json(&'a str),
    Protobuf(Protobuf),
}

impl<'a> Encoded<'a> {
    /// The object that is the whole `body` of a reply.
    pub fn of(format: Format, body: &'a Bytes) -> Result<Self, DecodeError> {
        match format {
            Format::Json => Self::json(body),
            Format::Protobuf => Protobuf::from_envelope(body).map(Self::Protobuf),
        }
    }

    pub fn json(body: &'a [u8]) -> Result<Self, DecodeError> {
        let json = str::from_utf8(body).map_err(|error| DecodeError(error.to_string()))?;
        Ok(Self::Json(json))
    }

    pub fn lifecycle(&self) -> Result<protobuf::Lifecycle, DecodeError> {
        let brief: protobuf::Brief = match self {
            Self::Json(json) => serde_json::from_str(json)?,
            Self::Protobuf(message) => message.decode()?,
        };
        Ok(brief.metadata.unwrap_or_default())
    }

    fn view<V: View>(&self) -> Result<V, DecodeError> {
        match (self, V::FROM_PROTOBUF) {
            (Self::Json(json), _) => decode(json),
            (Self::Protobuf(message), Some(decode)) => decode(message),
            (Self::Protobuf(_), None) => Err(DecodeError("expected JSON, not protobuf".into())),
        }
    }
}

/// Decodes `json`. Only a failure pays for a second pass, which finds the field's path.
pub(crate) fn decode<T: DeserializeOwned>(json: &str) -> Result<T, DecodeError> {
    serde_json::from_str(json).or_else(|_| {
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(json))
            .map_err(|error| DecodeError::at(&error.path().to_string(), error.inner()))
    })
}

#[derive(Deserialize)]
struct RawObject<'a> {
    #[serde(borrow)]
    metadata: RawMeta<'a>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RawMeta<'a> {
    #[serde(borrow)]
    name: Cow<'a, str>,
    #[serde(borrow, default)]
    uid: Cow<'a, str>,
    resource_version: Option<&'a str>,
    creation_timestamp: Option<&'a str>,
    deletion_timestamp: Option<IgnoredAny>,
    namespace: Option<&'a RawValue>,
    labels: Option<&'a RawValue>,
    owner_references: Option<&'a RawValue>,
    finalizers: Option<&'a RawValue>,
}

/// Decodes objects, remembering the parts that the next one is likely to repeat.
#[derive(Default)]
pub(crate) struct Decoder {
    namespaces: Shared<Arc<str>>,
    labels: Shared<Arc<BTreeMap<String, String>>>,
    owners: Shared<Arc<Vec<OwnerReference>>>,
    finalizers: Shared<Arc<Vec<String>>>,
}

impl Decoder {
    pub fn meta(&mut self, object: &Encoded<'_>) -> Result<Meta, DecodeError> {
        match object {
            Encoded::Json(json) => self.meta_of_json(json),
            Encoded::Protobuf(message) => self.meta_of_protobuf(message),
        }
    }

    fn meta_of_json(&mut self, json: &str) -> Result<Meta, DecodeError> {
        let RawObject { metadata } = serde_json::from_str(json)?;
        Ok(Meta {
            key: Key {
                namespace: self.namespaces.of_json(metadata.namespace, "\"\"")?,
                name: metadata.name.into(),
            },
            uid: metadata.uid.into(),
            version: metadata.resource_version.map_or(Ok(0), parse_version)?,
            created: metadata
                .creation_timestamp
                .and_then(|time| time.parse::<Timestamp>().ok()),
            deleting: metadata.deletion_timestamp.is_some(),
            hidden: false,
            reported_ready: None,
            in_place: None,
            labels: self.labels.of_json(metadata.labels, "{}")?,
            owners: self.owners.of_json(metadata.owner_references, "[]")?,
            finalizers: metadata
                .finalizers
                .map(|all| self.finalizers.of_json(Some(all), "[]"))
                .transpose()?,
        })
    }

    fn meta_of_protobuf(&mut self, message: &Protobuf) -> Result<Meta, DecodeError> {
        let protobuf::Object { metadata } = message.decode()?;
        if metadata.name.is_empty() {
            return Err(DecodeError("missing field `name`".into()));
        }
        let field = std::slice::from_ref(&metadata.namespace);
        let decode_namespace = || Ok(text(&metadata.namespace).into());
        let namespace = self.namespaces.of_fields(field, decode_namespace);
        let labels = self.labels.of_fields(&metadata.labels, || {
            let pair = |it: MapEntry| (text(&it.key).into(), text(&it.value).into());
            decode_each(&metadata.labels, pair)
        });
        let owners = self.owners.of_fields(&metadata.owner_references, || {
            decode_each(&metadata.owner_references, protobuf::OwnerReference::into)
        });
        let finalizers = (!metadata.finalizers.is_empty()).then(|| {
            let names = metadata.finalizers.iter().map(|name| text(name).into());
            self.finalizers
                .of_fields(&metadata.finalizers, || Ok(Arc::new(names.collect())))
        });
        Ok(Meta {
            key: Key {
                namespace: namespace?,
                name: text(&metadata.name).into(),
            },
            uid: text(&metadata.uid).into(),
            version: parse_version(&text(&metadata.resource_version))?,
            created: metadata.creation_timestamp.timestamp(),
            deleting: metadata.deletion_timestamp.is_set(),
            hidden: false,
            reported_ready: None,
            in_place: None,
            labels: labels?,
            owners: owners?,
            finalizers: finalizers.transpose()?,
        })
    }

    /// Fails only if the identity does not decode.
    pub fn entry<V: View>(&mut self, json: &str) -> Result<Entry<V>, DecodeError> {
        Ok(Entry::new(self.meta_of_json(json)?, &Encoded::Json(json)))
    }
}

fn decode_each<M: Message + Default, T, C: FromIterator<T>>(
    fields: &[Bytes],
    convert: impl Fn(M) -> T,
) -> Result<Arc<C>, DecodeError> {
    let decoded = fields.iter().map(|it| M::decode(it.clone()).map(&convert));
    Ok(Arc::new(decoded.collect::<Result<_, _>>()?))
}

impl<V: View> Child<V> {
    /// Takes the view of an object that was fetched some other way, such as from a kube `Store`.
    pub fn from_resource(object: &V::Resource) -> Result<Self, DecodeError>
    where
        V::Resource: Serialize,
    {
        match Decoder::default().entry(&serde_json::to_string(object)?)? {
            Entry::Decoded(child) => Ok(child),
            Entry::Undecodable(broken) => Err(broken.1.clone()),
        }
    }
}

impl<V: View> Entry<V> {
    pub fn new(mut meta: Meta, object: &Encoded<'_>) -> Self {
        let is_pod = super::is_pod::<V>();
        if let Encoded::Json(json) = object
            && V::MAY_REPORT_READINESS
            && !is_pod
        {
            meta.reported_ready = readiness::reported_in(json);
        }
        if is_pod && !V::METADATA_ONLY {
            let state = match object {
                Encoded::Json(json) => InPlace::in_json(json),
                Encoded::Protobuf(message) => InPlace::in_protobuf(message),
            };
            meta.in_place = state.map(Arc::new);
        }
        let decode = || object.view().inspect(|view: &V| _ = view.state());
        // A view is an author's code, and a panic here would end the watch of every object.
        let panicked = |_| {
            Err(DecodeError::new(
                "the view panicked; see the controller's log",
            ))
        };
        match catch_unwind(AssertUnwindSafe(decode)).unwrap_or_else(panicked) {
            Ok(view) => Self::Decoded(Child::new(meta, view)),
            Err(error) => Self::Undecodable(Arc::new((meta, error))),
        }
    }
}

/// Versions are compared as numbers, as every etcd-backed API server allows.
pub(crate) fn parse_version(version: &str) -> Result<u64, DecodeError> {
    version
        .parse()
        .map_err(|_| DecodeError(format!("resourceVersion {version:?} is not a number")))
}

/// Decoded values by their encoding. Forgets everything when full, which only costs sharing.
#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
struct Shared<T> {
    values: foldhash::HashMap<Box<[u8]>, T>,
    bytes: usize,
}

impl<T: Clone + DeserializeOwned> Shared<T> {
    const MAX_BYTES: usize = 256 * 1024;

    fn of_json(&mut self, json: Option<&RawValue>, absent: &str) -> Result<T, DecodeError> {
        let json = json.map_or(absent, RawValue::get);
        self.get(json.as_bytes(), || decode(json))
    }

    /// The value of a repeated protobuf field.
    fn of_fields(
        &mut self,
        fields: &[Bytes],
        decode: impl FnOnce() -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        // The zero keeps these keys apart from JSON, and the lengths keep them apart from each other.
        let mut key = Vec::with_capacity(256);
        key.push(0);
        for field in fields {
            key.extend(field.len().to_ne_bytes());
            key.extend_from_slice(field);
        }
        self.get(&key, decode)
    }

    fn get(
        &mut self,
        encoded: &[u8],
        decode: impl FnOnce() -> Result<T, DecodeError>,
    ) -> Result<T, DecodeError> {
        if let Some(value) = self.values.get(encoded) {
            return Ok(value.clone());
        }
        let value = decode()?;
        if self.bytes > Self::MAX_BYTES {
            *self = Self::default();
        }
        self.bytes += encoded.len();
        self.values.insert(encoded.into(), value.clone());
        Ok(value)
    }
}
