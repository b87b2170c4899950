//! A change to an existing object, before it is aimed at one version.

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
