//! What the validation rules are put into a schema with.

use schemars::Schema;
use serde_json::{Value, json};

pub(super) fn edit(schema: &mut Schema, change: impl FnOnce(&mut Value)) {
    let mut value = Value::Object(std::mem::take(schema.ensure_object()));
    change(&mut value);
    if let Value::Object(object) = value {
        *schema.ensure_object() = object;
    }
}

/// A path leads nowhere when the schema is generated with `$ref`s, which a CRD's never is.
pub(super) fn set(schema: &mut Value, path: &str, keyword: &str, value: impl Into<Value>) {
    if let Some(Value::Object(node)) = schema.pointer_mut(path) {
        node.insert(keyword.to_owned(), value.into());
    }
}

pub(super) fn validate(schema: &mut Value, path: &str, rule: Value) {
    if let Some(Value::Object(node)) = schema.pointer_mut(path)
        && let Value::Array(rules) = node.entry("x-kubernetes-validations").or_insert(json!([]))
        && !rules.contains(&rule)
    {
        rules.push(rule);
    }
}

/// The rule that `field` is not added, changed or removed.
pub(super) fn unchanged(field: &str) -> String {
    format!(
        "has(self.{field}) ? has(oldSelf.{field}) && self.{field} == oldSelf.{field} : !has(oldSelf.{field})"
    )
}
