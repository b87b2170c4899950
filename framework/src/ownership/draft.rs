//! A new child, from an author's object to the body of its create.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, api::ObjectMeta};
use serde::Serialize;
use serde_json::{Value, value::RawValue};

use super::{
    Claimant, MANAGED_BY,
    claimant::{CHILD, SELECTED_BY},
    names::as_generate_name,
};
use crate::{Error, api::object::json_as_go_writes_it};

/// What a child takes from a template's metadata.
pub(crate) fn inherited_metadata(template: Option<&ObjectMeta>) -> ObjectMeta {
    let ObjectMeta {
        labels,
        annotations,
        finalizers,
        ..
    } = template.cloned().unwrap_or_default();
    ObjectMeta {
        labels,
        annotations,
        finalizers,
        ..ObjectMeta::default()
    }
}

/// A child that lacks only its name. All but its metadata is serialised once.
pub(crate) struct Draft {
    metadata: ObjectMeta,
    /// The other fields, each with a comma before it.
    rest: String,
}

impl Draft {
    pub fn new<K>(object: &K, owner: &Claimant) -> Result<Arc<Self>, Error>
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        Self::labelled(object, owner, None)
    }

    /// With more labels.
    pub fn labelled<K>(
        object: &K,
        owner: &Claimant,
        labels: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Arc<Self>, Error>
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        Ok(Self::build(object, owner, Some(&owner.reference))?.with_labels(labels))
    }

    /// An object in the owner's namespace that the owner does not control, and so outlives it.
    pub fn unowned<K>(
        object: &K,
        owner: &Claimant,
        labels: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Arc<Self>, Error>
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        Ok(Self::build(object, owner, None)?.with_labels(labels))
    }

    fn with_labels(mut self, labels: impl IntoIterator<Item = (String, String)>) -> Arc<Self> {
        for (key, value) in labels {
            self.metadata
                .labels
                .get_or_insert_default()
                .insert(key, value);
        }
        Arc::new(self)
    }

    fn build<K>(
        object: &K,
        owner: &Claimant,
        reference: Option<&OwnerReference>,
    ) -> Result<Self, Error>
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        let given = object.meta();
        let ours = &*owner.key.namespace;
        if let Some(other) = given
            .namespace
            .as_deref()
            .filter(|it| !it.is_empty() && *it != ours)
        {
            let kind = K::kind(&()).to_lowercase();
            let message = format!("a new {kind} names the namespace {other:?}, and not {ours:?}");
            return Err(Error::invalid("InvalidNamespace", message));
        }
        let others = given
            .owner_references
            .iter()
            .flatten()
            .filter(|it| it.uid != owner.uid());
        let mut metadata = ObjectMeta {
            namespace: Some(owner.key.namespace.to_string()).filter(|it| !it.is_empty()),
            owner_references: Some(others.chain(reference).cloned().collect()),
            ..inherited_metadata(Some(given))
        };
        // The owner may itself be a dependent, and its labels may have been copied to this child.
        if let Some(labels) = &mut metadata.labels {
            labels.remove(MANAGED_BY);
        }
        if owner.labels_its_children() {
            metadata
                .labels
                .get_or_insert_default()
                .insert(CHILD.into(), "true".into());
        }
        if let Some(selector) = owner.whole_selector().filter(|_| reference.is_some()) {
            metadata
                .annotations
                .get_or_insert_default()
                .insert(SELECTED_BY.into(), selector.to_string());
        }
        let whole = serde_json::to_string(object).map_err(Error::other)?;
        let mut fields: BTreeMap<String, &RawValue> =
            serde_json::from_str(&whole).map_err(Error::other)?;
        fields.remove("metadata");
        let rest: String = fields
            .into_iter()
            .map(|(key, value)| format!(",{}:{value}", Value::from(key)))
            .collect();
        let rest = json_as_go_writes_it(rest);
        Ok(Self { metadata, rest })
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        static NONE: BTreeMap<String, String> = BTreeMap::new();
        self.metadata.labels.as_ref().unwrap_or(&NONE)
    }

    pub fn body(&self, name: &str, prefix: Option<&str>) -> serde_json::Result<Vec<u8>> {
        let metadata = serde_json::to_string(&ObjectMeta {
            name: Some(name.to_owned()),
            generate_name: prefix.map(as_generate_name),
            ..self.metadata.clone()
        })?;
        Ok([r#"{"metadata":"#, &metadata, &self.rest, "}"]
            .concat()
            .into_bytes())
    }
}
