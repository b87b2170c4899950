//! A view of an object's metadata alone.

use std::{collections::BTreeMap, marker::PhantomData};

use kube::Resource;
use prost::Message;
use serde::{Deserialize, Deserializer};

use super::{
    DecodeError, FromProtobuf, View,
    protobuf::{MapEntry, Protobuf, text},
};

/// It holds the whole object, and so a Secret's data too.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// A view of any kind `K` for which the API server sends only metadata.
///
/// Name, labels and owners are on the [`Child`](crate::Child) that holds it. Every new version of the
/// object counts as a change, since the view cannot tell what has changed.
#[derive(derive_more::Debug)]
#[debug("MetadataView")]
pub struct MetadataView<K> {
    annotations: BTreeMap<String, String>,
    generation: Option<i64>,
    kind: PhantomData<fn() -> K>,
}

impl<K> MetadataView<K> {
    /// `metadata.annotations`, without the copy of the object that `kubectl apply` keeps there.
    pub fn annotations(&self) -> &BTreeMap<String, String> {
        &self.annotations
    }

    /// `metadata.generation`, for a kind that has one.
    pub fn generation(&self) -> Option<i64> {
        self.generation
    }
}

impl<K: Resource<DynamicType = ()> + Send + Sync + 'static> View for MetadataView<K> {
    type Resource = K;

    const METADATA_ONLY: bool = true;
    const FROM_PROTOBUF: FromProtobuf<Self> = Some(Self::from_protobuf);
}

impl<K> MetadataView<K> {
    fn from_protobuf(message: &Protobuf) -> Result<Self, DecodeError> {
        #[derive(Message)]
        struct Object {
            #[prost(message, required, tag = "1")]
            metadata: Fields,
        }
        #[derive(Message)]
        struct Fields {
            #[prost(int64, tag = "7")]
            generation: i64,
            #[prost(message, repeated, tag = "12")]
            annotations: Vec<MapEntry>,
        }
        let Object { metadata } = message.decode()?;
        let annotations = metadata
            .annotations
            .iter()
            .filter(|it| it.key != LAST_APPLIED);
        let pair = |it: &MapEntry| (text(&it.key).into(), text(&it.value).into());
        Ok(Self {
            annotations: annotations.map(pair).collect(),
            generation: Some(metadata.generation).filter(|it| *it != 0),
            kind: PhantomData,
        })
    }
}

impl<'de, K> Deserialize<'de> for MetadataView<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Object {
            metadata: Fields,
        }
        #[derive(Deserialize)]
        struct Fields {
            annotations: Option<BTreeMap<String, String>>,
            generation: Option<i64>,
        }
        let Object { metadata } = Object::deserialize(deserializer)?;
        let annotations = metadata.annotations.into_iter().flatten();
        Ok(Self {
            annotations: annotations.filter(|(key, _)| key != LAST_APPLIED).collect(),
            generation: metadata.generation,
            kind: PhantomData,
        })
    }
}
