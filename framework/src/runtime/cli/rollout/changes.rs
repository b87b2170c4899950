//! What has changed from one revision to another, a line for each field.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::{api::conditions::shorten, replicas::revisions::Data};

const MAX_VALUE_BYTES: usize = 200;

pub(super) fn between(old: &Data, new: &Data) -> Vec<String> {
    let mut lines = Vec::new();
    compare("", &old.template, &new.template, &mut lines);
    for name in BTreeSet::from_iter(old.inputs.keys().chain(new.inputs.keys())) {
        // Digests that have different keys say nothing.
        if old.salt == new.salt && old.inputs.get(name) != new.inputs.get(name)
            || old.inputs.contains_key(name) != new.inputs.contains_key(name)
        {
            lines.push(format!("the input {name} has changed"));
        }
    }
    if let Some(time) = new
        .restarted_at
        .as_ref()
        .filter(|_| new.restarted_at != old.restarted_at)
    {
        lines.push(format!("restarted at {time}"));
    }
    lines
}

fn compare(path: &str, old: &Value, new: &Value, lines: &mut Vec<String>) {
    if old == new {
        return;
    }
    let count = lines.len();
    if let Some((old, new)) = parts(old).zip(parts(new)) {
        for name in BTreeSet::from_iter(old.keys().chain(new.keys())) {
            let [old, new] =
                [&old, &new].map(|parts| parts.get(name).copied().unwrap_or(&Value::Null));
            compare(&format!("{path}{name}"), old, new, lines);
        }
    }
    // An empty object that comes or goes has no part to show for it, and neither has a new order.
    if lines.len() == count {
        lines.push(format!(
            "{}: {} -> {}",
            path.trim_start_matches('.'),
            shown(old),
            shown(new)
        ));
    }
}

/// The fields of an object, or the items of a list if each has a name of its own.
fn parts(value: &Value) -> Option<BTreeMap<String, &Value>> {
    match value {
        Value::Null => Some(BTreeMap::new()),
        Value::Object(fields) => Some(
            fields
                .iter()
                .map(|(name, field)| (format!(".{name}"), field))
                .collect(),
        ),
        Value::Array(items) => {
            let named = items
                .iter()
                .map(|item| Some((format!("[{}]", item["name"].as_str()?), item)));
            named
                .collect::<Option<BTreeMap<_, _>>>()
                .filter(|named| named.len() == items.len())
        }
        _ => None,
    }
}

fn shown(value: &Value) -> String {
    let text = match value {
        Value::Null => "(none)".into(),
        Value::String(text) if !text.is_empty() => text.clone(),
        other => other.to_string(),
    };
    shorten(text, MAX_VALUE_BYTES)
}
