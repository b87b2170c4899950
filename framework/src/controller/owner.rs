//! An owner as its cache holds it. One that does not fit its type can still be told so.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use k8s_openapi::{ClusterResourceScope, NamespaceResourceScope};
use kube::{Resource, ResourceExt};
use parking_lot::Mutex;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};
use serde_json::{Value, value::RawValue};

use crate::{
    DecodeError, View,
    api::object::{Entry, decode},
    api::requests::{self, RECONCILED_BY, Requests},
    informer::Change,
};

/// Any kind that a controller can reconcile, namespaced or cluster-scoped. Implemented for all of them.
pub trait Owner: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static {}

impl<O: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static> Owner for O {}

/// The scopes that the children of an owner of scope `S` can have.
#[diagnostic::on_unimplemented(
    message = "only a cluster-scoped owner can have cluster-scoped children"
)]
pub trait ChildScope<S>: Sealed {}

/// No other crate can name this.
pub trait Sealed {}

impl Sealed for NamespaceResourceScope {}
impl Sealed for ClusterResourceScope {}

impl<S> ChildScope<S> for NamespaceResourceScope {}
impl ChildScope<ClusterResourceScope> for ClusterResourceScope {}

/// Decoded, an object takes several times the size of its JSON, and most owners are idle. So the JSON is
/// kept compressed, and is decoded for a pass.
pub(super) struct OwnerView<O> {
    compressed: Box<[u8]>,
    decoded: Mutex<Weak<O>>,
    decoded_for_good: OnceLock<Option<Arc<O>>>,
    pub generation: i64,
    pub finalizers: Vec<String>,
    /// The annotations that are for the framework.
    own_annotations: BTreeMap<String, String>,
    status: Option<Box<RawValue>>,
}

impl<O: Owner> OwnerView<O> {
    /// This costs nothing while an earlier result is still held somewhere.
    pub fn decode(&self) -> Result<Arc<O>, DecodeError> {
        if let Some(object) = self.decoded.lock().upgrade() {
            return Ok(object);
        }
        let json = lz4_flex::decompress_size_prepended(&self.compressed);
        let json = json.map_err(|error| DecodeError::new(error.to_string()))?;
        let mut object: O = decode(&String::from_utf8_lossy(&json))?;
        if !self.own_annotations.is_empty() {
            // A reconciler may copy the annotations into a template, and neither a handover nor a command must replace a child.
            object
                .annotations_mut()
                .retain(|key, _| !is_for_the_framework(key));
            object.meta_mut().annotations.take_if(|all| all.is_empty());
        }
        let object = Arc::new(object);
        *self.decoded.lock() = Arc::downgrade(&object);
        Ok(object)
    }

    /// For a caller that goes through all the owners again and again. `None` if it does not decode.
    pub fn decode_for_good(&self) -> Option<&O> {
        self.decoded_for_good
            .get_or_init(|| self.decode().ok())
            .as_deref()
    }
}

impl<O> OwnerView<O> {
    /// A second delete can ask for this, to save the children.
    pub fn is_orphaning(&self) -> bool {
        self.finalizers.iter().any(|name| name == "orphan")
    }

    pub fn installation(&self, annotation: &str) -> Option<&str> {
        self.own_annotations.get(annotation).map(String::as_str)
    }

    pub fn requests(&self) -> Requests {
        Requests::in_annotations(&self.own_annotations)
    }

    fn status_json(&self) -> &str {
        self.status.as_deref().map_or("null", RawValue::get)
    }

    /// As stored, with any fields that `O` does not know.
    pub fn status(&self) -> Value {
        serde_json::from_str(self.status_json()).unwrap_or_default()
    }

    pub fn status_mentions(&self, word: &str) -> bool {
        self.status_json().contains(word)
    }

    pub fn has_same_status(&self, other: &Self) -> bool {
        self.status_json() == other.status_json() || self.status() == other.status()
    }
}

fn is_for_the_framework(annotation: &str) -> bool {
    annotation.starts_with(RECONCILED_BY) || annotation.starts_with(requests::PREFIX)
}

/// A new status is nearly always the one that the last pass wrote.
pub(super) fn is_only_a_new_status<O>(change: &Change<OwnerView<O>>) -> bool {
    let [before, after] =
        [&change.before, &change.after].map(|it| it.as_ref().and_then(Entry::child));
    let is_new_status = before.zip(after).is_some_and(|(a, b)| {
        a.generation == b.generation
            && a.own_annotations == b.own_annotations
            && a.status_json() != b.status_json()
    });
    is_new_status && !change.identity_changed()
}

impl<O: Owner> View for OwnerView<O> {
    type Resource = O;

    const MAY_REPORT_READINESS: bool = false;
}

impl<'de, O: Owner> Deserialize<'de> for OwnerView<O> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Common<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
            status: Option<Box<RawValue>>,
        }
        #[derive(Deserialize)]
        struct Metadata<'a> {
            #[serde(borrow)]
            annotations: Option<BTreeMap<String, &'a RawValue>>,
            generation: Option<i64>,
            finalizers: Option<Vec<String>>,
        }
        let json = <&RawValue>::deserialize(deserializer)?.get();
        let Common { metadata, status } = serde_json::from_str(json).map_err(D::Error::custom)?;
        let annotations = metadata.annotations.into_iter().flatten();
        let own_annotations = annotations
            .filter(|(key, _)| is_for_the_framework(key))
            .filter_map(|(key, name)| Some((key, serde_json::from_str(name.get()).ok()?)));
        Ok(Self {
            own_annotations: own_annotations.collect(),
            compressed: lz4_flex::compress_prepend_size(json.as_bytes())[..].into(),
            decoded: Mutex::default(),
            decoded_for_good: OnceLock::new(),
            generation: metadata.generation.unwrap_or_default(),
            finalizers: metadata.finalizers.unwrap_or_default(),
            status,
        })
    }
}
