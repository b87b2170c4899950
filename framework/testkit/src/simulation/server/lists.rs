//! The lists that server-side apply merges item by item. It replaces any other list whole.

use serde_json::Value;

use super::kinds::Kind;

/// For built-in kinds, by the name of the list: the fields that tell its items apart, or none in a set.
const BUILT_IN: [(&str, &[&str]); 10] = [
    ("containers", &["name"]),
    ("env", &["name"]),
    ("hostAliases", &["ip"]),
    ("imagePullSecrets", &["name"]),
    ("initContainers", &["name"]),
    ("secrets", &["name"]),
    (
        "topologySpreadConstraints",
        &["topologyKey", "whenUnsatisfiable"],
    ),
    ("volumeDevices", &["devicePath"]),
    ("volumeMounts", &["mountPath"]),
    ("volumes", &["name"]),
];

/// The fields that tell the items of one list apart.
pub struct Keys<'a>(Vec<&'a str>);

impl<'a> Keys<'a> {
    /// `None` for a list that is replaced whole. `path` has the names of the fields that lead to it.
    pub fn of(kind: &'a Kind, path: &[&str]) -> Option<Self> {
        let keys = match (path, &kind.schema) {
            (["metadata", "ownerReferences"], _) => vec!["uid"],
            (["metadata", "finalizers"], _) => Vec::new(),
            (_, Some(schema)) => schema
                .merge_keys(path)?
                .iter()
                .map(String::as_str)
                .collect(),
            (["spec", "ports"], None) => vec!["port", "protocol"],
            ([.., "ports"], None) => vec!["containerPort", "protocol"],
            // A ServiceAccount's are the exception.
            (["imagePullSecrets"], None) => return None,
            (_, None) => BUILT_IN
                .iter()
                .find(|(name, _)| path.last() == Some(name))?
                .1
                .to_vec(),
        };
        Some(Self(keys))
    }

    pub fn are_same(&self, a: &Value, b: &Value) -> bool {
        let tcp = Value::from("TCP");
        let key = |item: &Value, name: &str| {
            item.get(name)
                .or((name == "protocol").then_some(&tcp))
                .cloned()
        };
        if self.0.is_empty() {
            a == b
        } else {
            self.0.iter().all(|name| key(a, name) == key(b, name))
        }
    }

    /// The item of `list` that is the same as `item`, or null.
    pub fn find<'v>(&self, list: &'v Value, item: &Value) -> &'v Value {
        let mut items = list.as_array().into_iter().flatten();
        items
            .find(|it| self.are_same(it, item))
            .unwrap_or(&Value::Null)
    }
}
