//! What is served in place of an object that cannot be converted.
//!
//! The API server fails a whole list or watch for one such object. So it gets one that has the metadata and no spec, which no
//! controller can decode and act on. Writes of it are refused. In case one is stored all the same, as by a deletion that waits
//! for a finalizer, an annotation holds the original. This is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::conditions::shorten;

/// Holds a [`Record`] as JSON.
const UNCONVERTED: &str = "conversion.workload-sdk/unconverted";
/// The API server's limit for all of an object's annotations.
const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
const MAX_CAUSE_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
struct Record {
    cause: String,
    /// Without its metadata. It is left out if it does not fit.
    original: Option<Map<String, Value>>,
}

pub(super) fn stand_in(object: &Value, api_version: &str, cause: String) -> Value {
    let mut stand_in = json!({ "apiVersion": api_version, "kind": object["kind"], "metadata": object["metadata"] });
    if record_of(object).is_some() {
        return stand_in;
    }
    let mut original = object.as_object().cloned().unwrap_or_default();
    original.remove("metadata");
    let cause = shorten(cause, MAX_CAUSE_BYTES);
    for original in [
        Some(original).filter(|original| original.contains_key("spec")),
        None,
    ] {
        let record = Record {
            cause: cause.clone(),
            original,
        };
        if annotate(&mut stand_in, UNCONVERTED, json!(record).to_string()) {
            break;
        }
    }
    stand_in
}

/// The object that a stand-in was made for, with the stand-in's metadata.
pub(super) fn original_of(stand_in: &Value) -> Option<Value> {
    let mut original = record_of(stand_in)?.original?;
    original.insert("metadata".into(), stand_in["metadata"].clone());
    let mut original = Value::Object(original);
    take_annotation(&mut original, UNCONVERTED);
    Some(original)
}

/// `None` for an object that is no stand-in.
pub(crate) fn cause_of_stand_in(object: &Value) -> Option<String> {
    record_of(object).map(|record| record.cause)
}

fn record_of(object: &Value) -> Option<Record> {
    let text = object["metadata"]["annotations"][UNCONVERTED].as_str();
    serde_json::from_str(text.filter(|_| object["spec"].is_null())?).ok()
}

/// Returns false, and changes nothing, if there is no room for the annotation.
pub(super) fn annotate(object: &mut Value, key: &str, value: String) -> bool {
    let others = object["metadata"]["annotations"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(other, _)| *other != key);
    let used: usize = others
        .map(|(key, value)| key.len() + value.as_str().map_or(0, str::len))
        .sum();
    let fits = used + key.len() + value.len() <= MAX_ANNOTATION_BYTES;
    if fits {
        json_patch::merge(
            object,
            &json!({ "metadata": { "annotations": { key: value } } }),
        );
    }
    fits
}

pub(super) fn take_annotation(object: &mut Value, key: &str) -> Option<Value> {
    object
        .pointer_mut("/metadata/annotations")?
        .as_object_mut()?
        .remove(key)
}
