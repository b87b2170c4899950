//! Applying a patch to a document. Each type of patch is one arm.

use serde::Deserialize;
use serde_json::Value;

use super::{
    rejection::{Rejection, Result},
    request::{PatchType, Request},
};

/// The API server checks this before it looks for the object.
pub fn check_type(request: &Request) -> Result<()> {
    if matches!(request.patch_type, PatchType::Strategic) && request.kind.schema.is_some() {
        let message = "a custom resource does not take strategic merge patches";
        return Err(Rejection::new(415, "UnsupportedMediaType", message));
    }
    Ok(())
}

pub fn apply(request: &Request, mut document: Value) -> Result<Value> {
    let patch = &*request.body;
    match request.patch_type {
        PatchType::Strategic => merge_strategically(&mut document, patch)?,
        PatchType::Merge => json_patch::merge(&mut document, patch),
        PatchType::Apply => {
            return Err(Rejection::unmodelled("server-side apply of a subresource"));
        }
        PatchType::Json => {
            let operations = json_patch::Patch::deserialize(patch);
            let operations = operations.map_err(Rejection::bad_request)?;
            json_patch::patch(&mut document, &operations)
                .map_err(|error| Rejection::new(422, "Invalid", error.to_string()))?;
        }
    }
    Ok(document)
}

/// Only the lists of containers and of conditions are known here, and no directive.
fn merge_strategically(document: &mut Value, patch: &Value) -> Result<()> {
    let unmodelled = || {
        Rejection::unmodelled(
            "strategic merge patches that contain lists or directives, but for containers and conditions",
        )
    };
    let Value::Object(fields) = patch else {
        *document = patch.clone();
        return Ok(());
    };
    if !document.is_object() {
        *document = Value::Object(Default::default());
    }
    for (name, field) in fields {
        let key = match (&**name, field) {
            _ if name.starts_with('$') => return Err(unmodelled()),
            ("containers" | "initContainers", Value::Array(_)) => "name",
            ("conditions", Value::Array(_)) => "type",
            (_, Value::Array(_)) => return Err(unmodelled()),
            (_, Value::Null) => {
                document.as_object_mut().and_then(|all| all.remove(name));
                continue;
            }
            _ => {
                merge_strategically(&mut document[name], field)?;
                continue;
            }
        };
        let mut items = document[name].as_array().cloned().unwrap_or_default();
        for change in field.as_array().into_iter().flatten() {
            match items.iter_mut().find(|item| item[key] == change[key]) {
                Some(item) => merge_strategically(item, change)?,
                None => items.insert(0, change.clone()),
            }
        }
        document[name] = items.into();
    }
    Ok(())
}
