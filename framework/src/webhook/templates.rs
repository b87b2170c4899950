//! Keeping a mutating webhook from restarting Pods by a change that nobody has asked for.

use serde_json::Value;

/// The JSON pointers of what could restart Pods, that the request leaves as it was, and that the webhook has `changed`.
///
/// Those are the Pod specs and templates. A revision of a custom kind can hold any other field too, such as the size of a
/// group. So the fields that the webhook adds to its spec count as well, unless the request changes a template itself.
pub(super) fn changed_by_the_webhook_alone(
    old: &Value,
    new: &Value,
    changed: &Value,
) -> Vec<String> {
    let mut pointers = Vec::new();
    find_templates(&new["spec"], "/spec", &mut pointers);
    let is_left_alone = |pointer: &String| new.pointer(pointer) == old.pointer(pointer);
    if is_custom(new) && !pointers.is_empty() && pointers.iter().all(is_left_alone) {
        let templates = pointers.clone();
        find_additions(
            &new["spec"],
            &changed["spec"],
            "/spec",
            &templates,
            &mut pointers,
        );
    }
    pointers.retain(|pointer| {
        is_left_alone(pointer) && new.pointer(pointer) != changed.pointer(pointer)
    });
    pointers
}

/// Makes the field of `changed` at `pointer` what it is in `new`, which may lack it.
pub(super) fn put_back(changed: &mut Value, new: &Value, pointer: &str) -> Option<()> {
    match new.pointer(pointer) {
        Some(as_it_was) => changed.pointer_mut(pointer)?.clone_from(as_it_was),
        None => {
            let (parent, key) = pointer.rsplit_once('/')?;
            changed
                .pointer_mut(parent)?
                .as_object_mut()?
                .retain(|other, _| escaped(other) != key);
        }
    }
    Some(())
}

/// The group of a CRD must have a dot. No built-in kind with a Pod template has one.
fn is_custom(object: &Value) -> bool {
    object["apiVersion"]
        .as_str()
        .is_some_and(|version| version.contains('.'))
}

/// Finds the fields outside the `templates` that only `changed` has.
fn find_additions(
    new: &Value,
    changed: &Value,
    pointer: &str,
    templates: &[String],
    found: &mut Vec<String>,
) {
    match (new, changed) {
        _ if templates.iter().any(|template| template == pointer) => {}
        (Value::Object(new), Value::Object(changed)) => {
            for (key, field) in changed {
                let pointer = format!("{pointer}/{}", escaped(key));
                match new.get(key) {
                    Some(before) => find_additions(before, field, &pointer, templates, found),
                    None => found.push(pointer),
                }
            }
        }
        (Value::Array(new), Value::Array(changed)) if new.len() == changed.len() => {
            for (index, (before, element)) in new.iter().zip(changed).enumerate() {
                find_additions(
                    before,
                    element,
                    &format!("{pointer}/{index}"),
                    templates,
                    found,
                );
            }
        }
        _ => {}
    }
}

fn escaped(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

fn find_templates(value: &Value, pointer: &str, found: &mut Vec<String>) {
    if value["containers"].is_array() || value["spec"]["containers"].is_array() {
        found.push(pointer.to_owned());
    } else if let Some(fields) = value.as_object() {
        for (key, field) in fields {
            find_templates(field, &format!("{pointer}/{}", escaped(key)), found);
        }
    } else if let Some(elements) = value.as_array() {
        for (index, element) in elements.iter().enumerate() {
            find_templates(element, &format!("{pointer}/{index}"), found);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_custom_kinds_new_defaults_are_left_out_beside_its_templates() {
        let object = |version, replicas, author, default: Option<u8>| {
            let mut role =
                json!({ "replicas": replicas, "template": { "spec": { "containers": [] } } });
            if let Some(size) = default {
                role["a/size"] = size.into();
            }
            json!({ "apiVersion": version, "spec": { "author": author, "roles": [role] } })
        };
        for (version, kept) in [("example.com/v1", None), ("apps/v1", Some(2))] {
            let (old, new) = (
                object(version, 1, "first", None),
                object(version, 3, "first", None),
            );
            let mut changed = object(version, 3, "second", Some(2));
            for pointer in changed_by_the_webhook_alone(&old, &new, &changed) {
                put_back(&mut changed, &new, &pointer);
            }
            assert_eq!(changed, object(version, 3, "second", kept));
        }
    }
}
