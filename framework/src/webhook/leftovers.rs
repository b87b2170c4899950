//! What one version of an object has and another cannot hold.
//!
//! It travels in an annotation of the converted object, and is put back on the way home. So a client that knows only an old version
//! loses no newer field when it reads and writes. This is a stored format.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    merge::{drop_common, merge},
    stand_in::{annotate, take_annotation},
};

/// With a version's name after it, an annotation that holds that version's [`Leftovers`] as JSON.
const PREFIX: &str = "conversion.workload-sdk/";

/// The fields that a round trip has changed.
#[derive(Serialize, Deserialize)]
struct Leftovers {
    before: Value,
    after: Value,
}

/// Notes in `converted` how a round trip has taken an object of this `version` from `before` to `after`.
pub(super) fn keep(
    converted: &mut Value,
    version: &str,
    mut before: Value,
    mut after: Value,
) -> Result<(), String> {
    let key = format!("{PREFIX}{version}");
    take_annotation(converted, &key);
    if before == after {
        return Ok(());
    }
    drop_common(&mut after, &mut before);
    if annotate(
        converted,
        &key,
        json!(Leftovers { before, after }).to_string(),
    ) {
        Ok(())
    } else {
        Err("the fields that would be lost do not fit into an annotation".into())
    }
}

/// Takes the leftovers of this `version` out of `converted`, and returns it with them put back. A field that has been edited
/// in the meantime keeps its new value.
pub(super) fn restore(converted: &mut Value, version: &str) -> Option<Value> {
    let text = take_annotation(converted, &format!("{PREFIX}{version}"))?;
    let Leftovers { before, after } = serde_json::from_str(text.as_str()?).ok()?;
    let mut restored = converted.clone();
    for part in ["spec", "status"] {
        if let Some(merged) = merge(after.get(part), converted.get(part), before.get(part)) {
            restored[part] = merged;
        }
    }
    Some(restored)
}

/// An annotation with leftovers that an update sets or changes. What it holds would be stored without having been validated.
pub(super) fn newly_set<'a>(new: &'a Value, old: &Value) -> Option<&'a String> {
    let mut annotations = new["metadata"]["annotations"].as_object()?.iter();
    annotations
        .find(|(key, value)| {
            key.starts_with(PREFIX) && old["metadata"]["annotations"][key] != **value
        })
        .map(|(key, _)| key)
}

/// `typed`, which is `whole` after it has been through its Rust type, with the fields that the type does not know.
pub(super) fn with_unknown_fields(mut typed: Value, whole: &Value) -> Value {
    add_unknown(&mut typed, whole);
    typed
}

fn add_unknown(typed: &mut Value, whole: &Value) {
    match (typed, whole) {
        (Value::Object(typed), Value::Object(whole)) => {
            for (key, value) in whole.iter().filter(|(_, value)| !value.is_null()) {
                match typed.get_mut(key) {
                    Some(known) => add_unknown(known, value),
                    None => drop(typed.insert(key.clone(), value.clone())),
                }
            }
        }
        (Value::Array(typed), Value::Array(whole)) if typed.len() == whole.len() => {
            typed
                .iter_mut()
                .zip(whole)
                .for_each(|(typed, whole)| add_unknown(typed, whole));
        }
        _ => {}
    }
}
