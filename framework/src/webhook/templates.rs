//! Keeping a mutating webhook from restarting Pods by a change that nobody has asked for.

use serde_json::Value;

/// The JSON pointers of the Pod specs and templates that the request leaves as they were, and that the webhook has `changed`.
pub(super) fn changed_by_the_webhook_alone(
    old: &Value,
    new: &Value,
    changed: &Value,
) -> Vec<String> {
    let mut pointers = Vec::new();
    find_templates(&new["spec"], "/spec", &mut pointers);
    pointers.retain(|pointer| {
        let asked_for = new.pointer(pointer);
        asked_for == old.pointer(pointer) && asked_for != changed.pointer(pointer)
    });
    pointers
}

fn find_templates(value: &Value, pointer: &str, found: &mut Vec<String>) {
    if value["containers"].is_array() || value["spec"]["containers"].is_array() {
        found.push(pointer.to_owned());
    } else if let Some(fields) = value.as_object() {
        for (key, field) in fields {
            let key = key.replace('~', "~0").replace('/', "~1");
            find_templates(field, &format!("{pointer}/{key}"), found);
        }
    } else if let Some(elements) = value.as_array() {
        for (index, element) in elements.iter().enumerate() {
            find_templates(element, &format!("{pointer}/{index}"), found);
        }
    }
}
