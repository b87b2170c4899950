//! Which objects of a kind a cache holds.

use std::collections::BTreeSet;

use serde_json::Value;

use super::Selector;

/// Narrows the cache of one view, by [`Controller::filter`](crate::Controller::filter). The API server
/// does the filtering, so other objects cost neither memory nor traffic.
///
/// `owns::<Secret>()` has a filter by default: the label `workload-sdk/child`, which the SDK puts on those children. A
/// filter on children acts as a part of their selector:
///
/// - Children from before the filter are given the labels that it requires. To find them, each process lists an owner's
///   children once without the filter, before its first create for that owner.
/// - If a new child would lack a required label, its create is not sent. If it fails a field filter, or a webhook removes
///   the label, the child is deleted again, or released if that delete fails.
/// - A child that leaves the filter looks deleted to the watch. It is therefore read from the API server before anything
///   is created, and released if it still exists.
/// - Children that leave the filter within 30 s of their creation slow further creation, as failed children do.
/// - As under a ReplicaSet, a child that is relabelled after it has finished keeps its owner.
/// - A ranker sees only the cached Pods.
/// - Children whose names come from their keys cannot have a field filter.
///
/// ```
/// use workload_sdk::Filter;
///
/// let certificates = Filter::default()
///     .labels("team=games".parse()?)
///     .field("type", "kubernetes.io/tls");
/// # Ok::<(), workload_sdk::SelectorError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Filter {
    pub(crate) labels: Option<Selector>,
    fields: BTreeSet<FieldTerm>,
    pub(crate) namespaces: Option<BTreeSet<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct FieldTerm {
    path: String,
    is_equal: bool,
    value: String,
}

impl Filter {
    /// Only objects that match `selector`, as well as any given before.
    pub fn labels(mut self, selector: Selector) -> Self {
        let all = self.labels.iter().fold(selector, |all, it| all.and(it));
        self.labels = Some(all).filter(|it| !it.is_everything());
        self
    }

    /// Only objects whose field at `path`, such as `spec.nodeName`, has this value. Each kind allows
    /// few paths besides `metadata.name`, and the manager stops at its start if this is not one.
    pub fn field(self, path: impl Into<String>, value: impl Into<String>) -> Self {
        self.with_field(path.into(), true, value.into())
    }

    /// Only objects whose field at `path` has another value.
    pub fn field_not(self, path: impl Into<String>, value: impl Into<String>) -> Self {
        self.with_field(path.into(), false, value.into())
    }

    /// These namespaces, in place of those that the manager watches. The generated roles follow.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.namespaces = Some(namespaces.into_iter().map(Into::into).collect());
        self
    }

    fn with_field(mut self, path: String, is_equal: bool, value: String) -> Self {
        self.fields.insert(FieldTerm {
            path,
            is_equal,
            value,
        });
        self
    }

    pub(crate) fn of_labels(selector: Option<Selector>) -> Self {
        selector.into_iter().fold(Self::default(), Self::labels)
    }

    pub(crate) fn has_fields(&self) -> bool {
        !self.fields.is_empty()
    }

    /// Whether an object can leave the filter while it exists.
    pub(crate) fn can_hide(&self) -> bool {
        self.labels.is_some() || self.has_fields()
    }

    /// A path that the selector's syntax cannot carry, since it has no escapes for paths.
    pub(crate) fn malformed_path(&self) -> Option<&str> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        let mut paths = self.fields.iter().map(|term| &*term.path);
        paths.find(|path| path.is_empty() || !path.chars().all(is_plain))
    }

    pub(crate) fn field_selector(&self) -> Option<String> {
        let terms = self.fields.iter().map(|term| {
            let value = term.value.replace('\\', r"\\");
            let value = value.replace(',', r"\,").replace('=', r"\=");
            let operator = if term.is_equal { "=" } else { "!=" };
            format!("{}{operator}{value}", term.path)
        });
        self.has_fields().then(|| Vec::from_iter(terms).join(","))
    }

    /// The API server's verdict on the fields, for an object that was not listed or watched.
    pub(crate) fn matches_fields(&self, object: &Value) -> bool {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        self.fields.iter().all(|term| {
            // Most fields are where their path says, and are empty if they are absent.
            let (path, if_absent) = match (api_version, &*term.path) {
                ("batch/v1", "status.successful") => ("status.succeeded", "0"),
                ("v1" | "apps/v1", path @ "status.replicas") => (path, "0"),
                ("v1", path @ ("spec.hostNetwork" | "spec.unschedulable")) => (path, "false"),
                (_, path) => (path, ""),
            };
            let text = match path.split('.').fold(object, |it, name| &it[name]) {
                Value::String(text) => text.clone(),
                Value::Null => if_absent.to_owned(),
                other => other.to_string(),
            };
            (text == term.value) == term.is_equal
        })
    }

    /// Its label selector, field selector and namespaces, as far as it has them.
    pub(crate) fn describe(&self) -> String {
        let namespaces = self.namespaces.clone().map(Vec::from_iter);
        let parts = [
            self.labels.as_ref().map(Selector::to_string),
            self.field_selector(),
            namespaces.map(|all| format!("in {}", all.join(","))),
        ];
        Vec::from_iter(parts.into_iter().flatten()).join(" ")
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_cannot_add_a_term() {
        let filter = Filter::default().field("type", r"a,b!=c\");
        assert_eq!(filter.field_selector().unwrap(), r"type=a\,b!\=c\\");
        assert_eq!(filter.field("a=b,c", "").malformed_path(), Some("a=b,c"));
    }

    #[test]
    fn fields_read_as_they_do_to_the_api_server() {
        for (object, path, value) in [
            (json!({ "spec": { "nodeName": "n" } }), "spec.nodeName", "n"),
            (json!({ "spec": { "paused": true } }), "spec.paused", "true"),
            (
                json!({ "apiVersion": "example.com/v1" }),
                "spec.hostNetwork",
                "",
            ),
            (json!({ "apiVersion": "v1" }), "spec.hostNetwork", "false"),
            (
                json!({ "apiVersion": "batch/v1", "status": { "succeeded": 2 } }),
                "status.successful",
                "2",
            ),
        ] {
            assert!(
                Filter::default().field(path, value).matches_fields(&object),
                "{path}"
            );
            assert!(
                !Filter::default()
                    .field_not(path, value)
                    .matches_fields(&object),
                "{path}"
            );
        }
    }
}
