//! Keeping a mutating webhook from restarting Pods by a change that nobody has asked for.

use serde_json::{Value, json};

/// The JSON pointers of what could restart Pods, that the request leaves as it was, and that the webhook has `changed`.
///
/// Those are the Pod specs and templates. A revision can hold any other field of their spec too, such as the size of a
/// group, so those count as well unless the request changes a template itself.
pub(super) fn changed_by_the_webhook_alone(
    old: &Value,
    new: &Value,
    changed: &Value,
) -> Vec<String> {
    let mut pointers = Vec::new();
    find_templates(&new["spec"], "/spec", &mut pointers);
    let is_left_alone = |pointer: &String| new.pointer(pointer) == old.pointer(pointer);
    if !pointers.is_empty() && pointers.iter().all(is_left_alone) {
        let specs = [new, changed].map(|object| object["spec"].as_object());
        let fields = specs.into_iter().flatten().flat_map(|spec| spec.keys());
        pointers.extend(fields.map(|key| pointer_to("/spec", key)));
    }
    pointers.retain(|pointer| {
        is_left_alone(pointer) && new.pointer(pointer) != changed.pointer(pointer)
    });
    pointers
}

/// Makes the field of `changed` at `pointer` what it is in `new`, which may lack it.
pub(super) fn put_back(changed: &mut Value, new: &Value, pointer: &str) {
    let patch = match (new.pointer(pointer), changed.pointer(pointer)) {
        (Some(value), Some(_)) => json!([{ "op": "replace", "path": pointer, "value": value }]),
        (Some(value), None) => json!([{ "op": "add", "path": pointer, "value": value }]),
        (None, _) => json!([{ "op": "remove", "path": pointer }]),
    };
    // It fails only if there is nothing to remove, or the webhook has removed what holds the field.
    if let Ok(patch) = serde_json::from_value::<json_patch::Patch>(patch) {
        _ = json_patch::patch(changed, &patch);
    }
}

fn pointer_to(parent: &str, key: &str) -> String {
    format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1"))
}

fn find_templates(value: &Value, pointer: &str, found: &mut Vec<String>) {
    if value["containers"].is_array() || value["spec"]["containers"].is_array() {
        found.push(pointer.to_owned());
    } else if let Some(fields) = value.as_object() {
        for (key, field) in fields {
            find_templates(field, &pointer_to(pointer, key), found);
        }
    } else if let Some(elements) = value.as_array() {
        for (index, element) in elements.iter().enumerate() {
            find_templates(element, &format!("{pointer}/{index}"), found);
        }
    }
}
