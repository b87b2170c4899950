//! A change to an existing object, before it is aimed at one version.

use super::Meta;
use serde_json::{Map, Value};

/// A patch, before its preconditions are added.
#[derive(Clone, Default)]
pub(crate) struct Edit {
    pub body: Map<String, Value>,
    pub subresource: Option<String>,
    pub style: Style,
}

#[derive(Clone, Default)]
pub(crate) enum Style {
    #[default]
    Merge,
    /// A merge patch by this field manager.
    MergeBy(String),
    Strategic,
    /// A forced server-side apply, by this field manager.
    Apply(String),
}

impl Edit {
    /// Also takes a finalizer off. This replaces the whole list, so it needs the precondition of `object`'s version.
    pub fn without_finalizer(self, object: &Meta, finalizer: &str) -> Self {
        let others = object.finalizers().iter().filter(|name| *name != finalizer);
        self.with_metadata("finalizers", Value::from_iter(others.cloned()))
    }

    pub fn metadata(field: &str, value: Value) -> Self {
        Self::default().with_metadata(field, value)
    }

    pub fn with_metadata(mut self, field: &str, value: Value) -> Self {
        let metadata = self.body.entry("metadata").or_insert(Value::Null);
        if !metadata.is_object() {
            *metadata = Value::Object(Map::new());
        }
        metadata[field] = value;
        self
    }
}
