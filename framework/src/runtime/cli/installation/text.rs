//! Puts values into the templates of the manifests.

use crate::api::object::json_as_yaml;

/// Replaces each `@KEY@`. A value is never searched for further keys.
pub(super) fn fill(template: &str, values: &[(&str, String)]) -> String {
    let parts = template.split('@').enumerate();
    let parts = parts.map(|(index, part)| {
        let value = values
            .iter()
            .find(|(key, _)| index % 2 == 1 && *key == part);
        value.map_or(part, |(_, value)| value)
    });
    parts.collect()
}

/// The lines of `text`, each on a new line that is indented by so many `spaces`.
pub(super) fn nested(text: &str, spaces: usize) -> String {
    let lines = text.lines().map(|line| format!("\n{:spaces$}{line}", ""));
    lines.collect()
}

/// `value` as YAML on one line.
pub(super) fn inline(value: impl Into<serde_json::Value>) -> String {
    json_as_yaml(&value.into().to_string())
}
