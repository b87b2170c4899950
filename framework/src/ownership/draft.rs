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
    template.map_or_else(ObjectMeta::default, |template| ObjectMeta {
        labels: template.labels.clone(),
        annotations: template.annotations.clone(),
        finalizers: template.finalizers.clone(),
        ..ObjectMeta::default()
    })
}

/// A child that lacks only its name. It is serialised once, however many children are made of it.
pub(crate) struct Draft {
    labels: BTreeMap<String, String>,
    /// The JSON that follows the name: the rest of the metadata, and then the other fields.
    after_name: String,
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
        Self::build(
            object,
            owner,
            Some(&owner.reference),
            Vec::from_iter(labels),
        )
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
        Self::build(object, owner, None, Vec::from_iter(labels))
    }

    fn build<K>(
        object: &K,
        owner: &Claimant,
        reference: Option<&OwnerReference>,
        more_labels: Vec<(String, String)>,
    ) -> Result<Arc<Self>, Error>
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
        if !more_labels.is_empty() {
            metadata.labels.get_or_insert_default().extend(more_labels);
        }
        let after_name = json_after_name(&metadata, object).map_err(Error::other)?;
        Ok(Arc::new(Self {
            labels: metadata.labels.unwrap_or_default(),
            after_name: json_as_go_writes_it(after_name),
        }))
    }

    pub fn labels(&self) -> &BTreeMap<String, String> {
        &self.labels
    }

    pub fn body(&self, name: &str, prefix: Option<&str>) -> Vec<u8> {
        let mut start = format!(r#"{{"metadata":{{"name":{},"#, Value::from(name));
        if let Some(prefix) = prefix {
            start += &format!(
                r#""generateName":{},"#,
                Value::from(as_generate_name(prefix))
            );
        }
        [start.as_bytes(), self.after_name.as_bytes()].concat()
    }
}

/// `metadata` takes the place of the `object`'s own. It has no name, but at least one other field.
fn json_after_name(metadata: &ObjectMeta, object: &impl Serialize) -> serde_json::Result<String> {
    let whole = serde_json::to_string(object)?;
    let mut fields: BTreeMap<String, &RawValue> = serde_json::from_str(&whole)?;
    fields.remove("metadata");
    let mut json = serde_json::to_string(metadata)?.split_off("{".len());
    for (key, value) in fields {
        json.extend([",", &Value::from(key).to_string(), ":", value.get()]);
    }
    Ok(json + "}")
}
