//! What the cache keeps of a dependent: enough to tell that it has changed.

use std::marker::PhantomData;

use kube::Resource;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

use crate::{
    View,
    api::object::{Digest, digest_of},
};

/// On a dependent that may be replaced, a hash of the declaration that it was last given.
pub(super) const MADE_FROM: &str = "workload-sdk/declaration";

pub(crate) struct Applied<K> {
    /// Of everything that an apply could change, and of the UID.
    pub digest: Digest,
    /// The value of the annotation [`MADE_FROM`].
    pub made_from: Option<String>,
    kind: PhantomData<fn() -> K>,
}

impl<K: Resource<DynamicType = ()> + Send + Sync + 'static> View for Applied<K> {
    type Resource = K;

    const MAY_REPORT_READINESS: bool = false;

    fn same_as(&self, earlier: &Self) -> bool {
        self.digest == earlier.digest
    }
}

impl<'de, K> Deserialize<'de> for Applied<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut object = Map::deserialize(deserializer)?;
        // The items of a list lack the first two.
        object.retain(|name, _| !["apiVersion", "kind", "status"].contains(&&**name));
        if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
            metadata.retain(|name, _| !["resourceVersion", "managedFields"].contains(&&**name));
        }
        let annotation = |it: &Value| Some(it["annotations"][MADE_FROM].as_str()?.to_owned());
        Ok(Self {
            made_from: object.get("metadata").and_then(annotation),
            digest: digest_of(object.into()),
            kind: PhantomData,
        })
    }
}
