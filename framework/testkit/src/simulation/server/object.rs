//! One stored version of an object, and the draft from which the next version is made.

use std::{
    borrow::Cow,
    collections::BTreeMap,
    fmt,
    ops::Index,
    sync::{Arc, OnceLock},
};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
    jiff::Timestamp,
};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::kinds::Kind;
use crate::error::{Context, Result};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub kind: usize,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(kind: &Kind, namespace: &str, name: &str) -> Self {
        Self {
            kind: kind.id,
            namespace: if kind.namespaced { namespace } else { "" }.into(),
            name: name.into(),
        }
    }
}

/// An object that is yet to be stored.
#[derive(Clone, Debug)]
pub struct Draft {
    pub metadata: ObjectMeta,
    /// A JSON object with every field but `metadata`.
    pub body: Value,
    /// Empty in a draft that no apply has made. The stored object's are then kept.
    pub applied: Arc<Configurations>,
}

/// What each field manager has last applied.
pub type Configurations = BTreeMap<String, Value>;

impl Draft {
    /// Drops the metadata's empty lists and maps, which the API server never stores.
    pub fn tidy(&mut self) {
        let metadata = &mut self.metadata;
        metadata.labels.take_if(|it| it.is_empty());
        metadata.annotations.take_if(|it| it.is_empty());
        metadata.finalizers.take_if(|it| it.is_empty());
        metadata.owner_references.take_if(|it| it.is_empty());
        metadata.generate_name.take_if(|it| it.is_empty());
        metadata.name.take_if(|it| it.is_empty());
        metadata.uid.take_if(|it| it.is_empty());
        metadata.resource_version.take_if(|it| it.is_empty());
        metadata.managed_fields = None;
    }
}

/// One version of an object in the simulated API server. It never changes, and is cheap to clone.
///
/// Index it to read a field as JSON, as in `set["spec"]["replicas"]`. A missing field is null.
#[derive(Clone)]
pub struct Object(Arc<Stored>);

struct Stored {
    kind: Arc<Kind>,
    key: Key,
    metadata: ObjectMeta,
    json: Value,
    applied: Arc<Configurations>,
    text: OnceLock<String>,
    version: u64,
    stored_at: Timestamp,
    gone: bool,
}

impl Object {
    /// Its kind, such as `Pod`.
    pub fn kind(&self) -> &str {
        &self.0.kind.name
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.0.key.name
    }

    /// Its namespace, which is empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        &self.0.key.namespace
    }

    /// Its UID.
    pub fn uid(&self) -> &str {
        self.0.metadata.uid.as_deref().unwrap_or_default()
    }

    /// All of its metadata.
    pub fn metadata(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    /// The value of one label.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    /// The reference to the owner that controls it.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owners().iter().find(|it| it.controller == Some(true))
    }

    /// Whether it has a deletion timestamp.
    pub fn is_deleting(&self) -> bool {
        self.0.metadata.deletion_timestamp.is_some()
    }

    /// Whether this is the entry that ends the [history](crate::simulation::World::history) of an
    /// object that no longer exists.
    pub fn is_gone(&self) -> bool {
        self.0.gone
    }

    /// Whether it exists, is not being deleted, and its phase is neither `Failed` nor `Succeeded`.
    pub fn is_active(&self) -> bool {
        !self.is_gone() && !self.is_deleting() && !self.is_finished()
    }

    /// Whether it is [active](Self::is_active) and its `Ready` condition is true.
    pub fn is_ready(&self) -> bool {
        self.is_active() && self.has_condition("Ready")
    }

    /// When this version was stored, by the simulated clock.
    pub fn stored_at(&self) -> Timestamp {
        self.0.stored_at
    }

    /// The whole object.
    pub fn json(&self) -> &Value {
        &self.0.json
    }

    /// The object as its Rust type, such as `Pod`.
    pub fn parse<K: DeserializeOwned>(&self) -> Result<K> {
        let type_name = std::any::type_name::<K>();
        K::deserialize(self.json()).cannot(format_args!("read {self} as {type_name}"))
    }
}

impl Object {
    pub(super) fn new(
        kind: &Arc<Kind>,
        mut draft: Draft,
        version: u64,
        stored_at: Timestamp,
        gone: bool,
    ) -> Self {
        draft.metadata.resource_version = Some(version.to_string());
        let Draft {
            metadata,
            mut body,
            applied,
        } = draft;
        body["metadata"] = json!(metadata);
        let namespace = metadata.namespace.as_deref().unwrap_or_default();
        let name = metadata.name.as_deref().unwrap_or_default();
        Self(Arc::new(Stored {
            kind: kind.clone(),
            key: Key::new(kind, namespace, name),
            metadata,
            json: body,
            applied,
            text: OnceLock::new(),
            version,
            stored_at,
            gone,
        }))
    }

    pub(crate) fn draft(&self) -> Draft {
        let fields = self.fields().map(|(name, it)| (name.clone(), it.clone()));
        Draft {
            metadata: self.0.metadata.clone(),
            body: Value::Object(fields.collect()),
            applied: self.0.applied.clone(),
        }
    }

    pub(super) fn applied(&self) -> &Arc<Configurations> {
        &self.0.applied
    }

    /// Whether any top-level field but `metadata` and the `ignored` ones has another value.
    pub(super) fn differs_from(&self, draft: &Draft, ignored: &[&str]) -> bool {
        let fields = self
            .fields()
            .chain(draft.body.as_object().into_iter().flatten());
        let mut names = fields.map(|(name, _)| name.as_str());
        names.any(|name| !ignored.contains(&name) && self[name] != draft.body[name])
    }

    /// Every top-level field but `metadata`.
    fn fields(&self) -> impl Iterator<Item = (&String, &Value)> {
        let fields = self.0.json.as_object().into_iter().flatten();
        fields.filter(|(name, _)| *name != "metadata")
    }

    pub(crate) fn definition(&self) -> &Arc<Kind> {
        &self.0.kind
    }

    pub(crate) fn key(&self) -> &Key {
        &self.0.key
    }

    pub(crate) fn version(&self) -> u64 {
        self.0.version
    }

    fn text(&self) -> &str {
        let serialize = || serde_json::to_string(&self.0.json).unwrap_or_default();
        self.0.text.get_or_init(serialize)
    }

    pub(crate) fn labels(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.0.metadata.labels.as_ref().unwrap_or(&NONE)
    }

    pub(crate) fn owners(&self) -> &[OwnerReference] {
        let owners = self.0.metadata.owner_references.as_deref();
        owners.unwrap_or_default()
    }

    pub(crate) fn has_finalizer(&self, name: &str) -> bool {
        let mut finalizers = self.0.metadata.finalizers.iter().flatten();
        finalizers.any(|it| it == name)
    }

    pub(crate) fn is_finished(&self) -> bool {
        let phase = self["status"]["phase"].as_str();
        matches!(phase, Some("Failed" | "Succeeded"))
    }

    pub(crate) fn has_condition(&self, name: &str) -> bool {
        let conditions = self["status"]["conditions"].as_array();
        let mut conditions = conditions.into_iter().flatten();
        conditions.any(|it| it["type"] == name && it["status"] == "True")
    }

    /// The JSON to send: all of it, or a `PartialObjectMetadata`.
    pub(super) fn encode(&self, metadata_only: bool) -> Cow<'_, str> {
        if !metadata_only {
            return self.text().into();
        }
        let partial = json!({
            "kind": "PartialObjectMetadata",
            "apiVersion": "meta.k8s.io/v1",
            "metadata": self["metadata"],
        });
        partial.to_string().into()
    }
}

impl Index<&str> for Object {
    type Output = Value;

    fn index(&self, field: &str) -> &Value {
        &self.0.json[field]
    }
}

/// Its kind and name, as in `Pod web-x7k2p`.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" | "default" => write!(f, "{} {}", self.kind(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
        }
    }
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text())
    }
}
