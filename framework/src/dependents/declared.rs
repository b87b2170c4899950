//! One dependent as the author has declared it, and the request that is made from it.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::api::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::{
    DecodeError, Error,
    api::object::Name,
    ownership::{Claimant, MANAGED_BY},
};

/// One object for [`Dependents::keep`](super::Dependents::keep), with options. Without any, give the
/// object itself.
#[must_use]
// The object is not printed, since it may be a Secret.
#[derive(derive_more::Debug)]
#[debug("Dependent")]
pub struct Dependent {
    json: serde_json::Result<Value>,
    adopts: bool,
    replaces: bool,
}

impl Dependent {
    /// `object` is a resource type such as `Service`, or JSON with an `apiVersion` and a `kind`. It may
    /// also be an `Option` or a list of those.
    ///
    /// Set only the fields that you mean to manage. Nulls and the status are left out.
    pub fn new(object: impl Serialize) -> Self {
        Self {
            json: serde_json::to_value(object),
            adopts: false,
            replaces: false,
        }
    }

    /// Takes over an object of this name that has no controller, whoever made it. It is then deleted with the owner.
    /// By default, only one that this controller has made for an owner of the same name is taken back.
    ///
    /// It also takes one that a controller of another name keeps for the same owner, as after a renaming.
    pub fn adopt(mut self) -> Self {
        self.adopts = true;
        self
    }

    /// Deletes the object and creates it again when a change touches an immutable field, provided that a
    /// dry run finds the new one valid. Other managers' fields are lost with it, and a kind that holds data, such as a
    /// volume claim, is never replaced. By default such a change is a
    /// terminal error.
    ///
    /// Any 422 from the API server's own validation counts as that, but not an admission policy's. An object is
    /// never replaced for the declaration that it was made from, which an annotation on it records.
    ///
    /// The dry run fails for a Service that keeps a fixed `nodePort` or address, because the old Service still holds it.
    pub fn replace_if_immutable(mut self) -> Self {
        self.replaces = true;
        self
    }
}

impl<T: Serialize> From<T> for Dependent {
    fn from(object: T) -> Self {
        Self::new(object)
    }
}

/// A dependent that has been checked.
pub(crate) struct Declared {
    pub api_version: String,
    pub kind: String,
    pub namespace: Option<String>,
    pub name: Name,
    pub adopts: bool,
    pub replaces: bool,
    metadata: ObjectMeta,
    fields: Map<String, Value>,
}

pub(super) fn invalid(cause: impl fmt::Display) -> Error {
    Error::invalid("InvalidDependent", cause.to_string())
}

impl Dependent {
    pub(super) fn check(self) -> Result<Vec<Declared>, Error> {
        let objects = match self.json.map_err(malformed)? {
            Value::Array(objects) => objects,
            object => vec![object],
        };
        let objects = objects.into_iter().filter(|it| !it.is_null());
        objects
            .map(|it| Declared::new(it, self.adopts, self.replaces))
            .collect()
    }
}

fn malformed(error: serde_json::Error) -> Error {
    invalid(format!(
        "a dependent is malformed: {}",
        DecodeError::from(error)
    ))
}

impl Declared {
    fn new(object: Value, adopts: bool, replaces: bool) -> Result<Self, Error> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Object {
            api_version: String,
            kind: String,
            metadata: ObjectMeta,
            #[serde(flatten)]
            fields: Map<String, Value>,
        }
        let Object {
            api_version,
            kind,
            metadata,
            mut fields,
        } = serde_json::from_value(without_nulls(object)).map_err(malformed)?;
        let name = metadata.name.as_deref().unwrap_or_default();
        // The name becomes a segment of the URL.
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._:@".contains(c);
        if name.trim_matches('.').is_empty() || !name.chars().all(is_plain) {
            return Err(invalid(format!(
                "a dependent {kind} needs a valid metadata.name, and not {name:?}"
            )));
        }
        fields.remove("status");
        if (&*api_version, &*kind) == ("v1", "Secret") {
            move_string_data(&mut fields);
        }
        Ok(Self {
            api_version,
            kind,
            namespace: metadata.namespace.clone().filter(|it| !it.is_empty()),
            name: name.into(),
            adopts,
            replaces,
            metadata,
            fields,
        })
    }

    /// The whole request, without its preconditions. `manager` is the keeping controller.
    pub fn body(&self, owner: &Claimant, manager: &str) -> Map<String, Value> {
        let given = self.metadata.clone();
        let mut labels = given.labels.unwrap_or_default();
        labels.insert(MANAGED_BY.into(), manager.into());
        let mut references = given.owner_references.unwrap_or_default();
        references.retain(|it| it.uid != owner.uid());
        references.push(owner.reference().clone());
        let metadata = ObjectMeta {
            name: given.name,
            labels: Some(labels),
            annotations: given.annotations,
            finalizers: given.finalizers,
            owner_references: Some(references),
            ..ObjectMeta::default()
        };
        let mut body = self.fields.clone();
        body.insert("apiVersion".into(), json!(self.api_version));
        body.insert("kind".into(), json!(self.kind));
        body.insert("metadata".into(), json!(metadata));
        body
    }
}

/// A null would make us the manager of a field that the author has left unset.
fn without_nulls(json: Value) -> Value {
    match json {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(name, value)| (name, without_nulls(value)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// The API server would store `stringData` as `data` that no manager owns, so a dropped key would stay.
fn move_string_data(secret: &mut Map<String, Value>) {
    let is_text = |plain: &&Map<String, Value>| plain.values().all(Value::is_string);
    let plain = secret.get("stringData").and_then(Value::as_object);
    // Anything else is malformed, and the API server says how.
    if let Some(plain) = plain.filter(is_text).cloned()
        && let Value::Object(data) = secret.entry("data").or_insert(json!({}))
    {
        let encode = |text: Value| STANDARD.encode(text.as_str().unwrap_or_default()).into();
        data.extend(plain.into_iter().map(|(key, text)| (key, encode(text))));
        secret.remove("stringData");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn none_is_no_object_and_a_result_is_a_mistake() {
        assert!(Dependent::new(None::<Value>).check().unwrap().is_empty());
        assert!(Dependent::new(Err::<Value, _>("failed")).check().is_err());
    }

    #[test]
    fn name_cannot_change_the_url() {
        let named = |name: &str| {
            let object =
                json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name } });
            Dependent::new(object).check().is_ok()
        };
        assert!(named("web.v1-settings") && named("system:reader"));
        for name in ["", "..", "a/b", "a?force=false", "a%2Fb", "a b", "a#"] {
            assert!(!named(name), "{name}");
        }
    }
}
