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
        PatchType::Strategic if !is_plain(patch) => {
            let what = "strategic merge patches that contain lists or directives";
            return Err(Rejection::unmodelled(what));
        }
        PatchType::Merge | PatchType::Strategic => json_patch::merge(&mut document, patch),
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

/// Whether a strategic merge patch means the same as a JSON merge patch.
fn is_plain(patch: &Value) -> bool {
    match patch {
        Value::Array(_) => false,
        Value::Object(fields) => fields
            .iter()
            .all(|(name, field)| !name.starts_with('$') && is_plain(field)),
        _ => true,
    }
}
