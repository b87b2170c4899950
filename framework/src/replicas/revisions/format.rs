//! How a revision is stored. Every later release must read this, and find that it still means the same.

use std::{collections::BTreeMap, fmt::Write};

use k8s_openapi::{
    api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::Resource;
use ring::hmac;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    Child, Selector, SelectorError, View,
    ownership::{Claimant, short_hash},
    plan::Shares,
};

/// Holds a hash of the owner's group, kind and name. An owner that is deleted with
/// `--cascade=orphan` and applied again finds its revisions by it, and so restarts no child.
const OWNER_LABEL: &str = "workload-sdk/revision-of";
/// Holds the revision's ID, which its children carry too.
const ID_LABEL: &str = "workload-sdk/revision";
/// Marks a revision whose rollout has completed. The highest number marks the one that did so last.
/// Zero marks the first revision that had an available child, which stands in until one completes.
pub(super) const ROLLED_OUT: &str = "workload-sdk/rolled-out";
/// Holds a hash of the latest other template that the API server has found to mean the same.
pub(super) const ALSO_SPELLED: &str = "workload-sdk/also-spelled";
/// Holds a [`SharesRecord`] as JSON.
pub(super) const SHARES: &str = "workload-sdk/shares";

/// Holds a [`Course`] as JSON.
pub(super) const COURSE: &str = "workload-sdk/course";

/// Fields that mean the same when they are empty objects as when they are absent. For any other,
/// such as `emptyDir`, the empty object says something.
const ABSENT_IF_EMPTY: [&str; 7] = [
    "annotations",
    "labels",
    "limits",
    "metadata",
    "nodeSelector",
    "requests",
    "resources",
];

/// What the cache keeps of a ControllerRevision.
#[derive(Deserialize)]
pub(crate) struct StoredRevision {
    #[serde(rename = "revision", default)]
    pub(crate) number: i64,
    metadata: Annotations,
    /// As text, which takes a fraction of the memory.
    data: Option<Box<serde_json::value::RawValue>>,
}

#[derive(Deserialize)]
struct Annotations {
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl View for StoredRevision {
    type Resource = ControllerRevision;

    const MAY_REPORT_READINESS: bool = false;
}

impl StoredRevision {
    /// `None` for a revision that something else has written.
    pub(crate) fn data(&self) -> Option<Data> {
        serde_json::from_str(self.data.as_ref()?.get()).ok()
    }

    /// Its data, if that [is open](Data::is_open).
    pub(super) fn open_data(&self) -> Option<Data> {
        let has_inputs = self.data.as_ref()?.get().contains(r#""salt""#);
        has_inputs.then(|| self.data())?.filter(Data::is_open)
    }

    pub(super) fn annotations(&self) -> &BTreeMap<String, String> {
        &self.metadata.annotations
    }

    pub(crate) fn rolled_out(&self) -> Option<u64> {
        self.metadata.annotations.get(ROLLED_OUT)?.parse().ok()
    }

    pub(super) fn is_also_spelled(&self, hash: &str) -> bool {
        self.metadata
            .annotations
            .get(ALSO_SPELLED)
            .is_some_and(|stored| stored == hash)
    }

    pub(super) fn course(&self) -> Option<Course> {
        serde_json::from_str(self.metadata.annotations.get(COURSE)?).ok()
    }

    pub(super) fn shares(&self) -> Option<SharesRecord> {
        serde_json::from_str(self.metadata.annotations.get(SHARES)?).ok()
    }
}

/// The shares of all revisions. They are written together, to the revision that is wanted at the time.
#[derive(Deserialize, Serialize)]
pub(super) struct SharesRecord {
    /// Of an owner's records, only the one with the highest number counts.
    pub serial: u64,
    /// The number that its revision had at the time. Going back to that revision gives it another.
    #[serde(default)]
    pub number: i64,
    #[serde(flatten)]
    pub shares: Shares,
}

/// How the rollout of the spec's revision has gone. It is written to that revision.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Course {
    /// The revision's number at the time. A template that is applied again gets a new one, and so starts afresh.
    pub number: i64,
    pub steps_done: usize,
    /// Since when the replicas of the next step have been available.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reached_at: Option<MicroTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    /// The ID of the revision that is rolled out in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_to: Option<String>,
    /// The number that `or_stored` was last given. It is acted on only when it changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stored_number: Option<i64>,
    /// The time of the last request that has been carried out.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub request: String,
}

#[derive(Clone, PartialEq, Deserialize, Serialize)]
pub(crate) struct Failure {
    pub reason: String,
    pub message: String,
}

/// It is read from the name, which nothing can change. Admission could give two revisions the same label.
pub(crate) fn id_of(revision: &Child<StoredRevision>) -> &str {
    revision.name().rsplit_once('-').unwrap_or_default().1
}

/// The `data` of a ControllerRevision.
#[derive(Deserialize, Serialize)]
pub(crate) struct Data {
    pub template: Value,
    /// The digest of each outside input, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    /// The key of those digests: the UID of the owner that stored them. It is kept, because a later
    /// owner that adopts the revision has another.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub salt: String,
    /// Whether each digest has been through a second HMAC, with the key in the namespace's Secret.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub sealed: bool,
    /// What tells a restart from an earlier revision of the same template.
    #[serde(
        default,
        rename = "restartedAt",
        skip_serializing_if = "Option::is_none"
    )]
    pub restarted_at: Option<String>,
}

impl Data {
    pub fn new(template: Value, inputs: &[(String, Vec<u8>)], owner_uid: &str) -> Self {
        let salt = if inputs.is_empty() { "" } else { owner_uid };
        Self {
            template,
            inputs: digests(inputs, salt),
            salt: salt.to_owned(),
            sealed: false,
            restarted_at: None,
        }
    }

    /// Whether anyone who reads this can test guesses against its digests.
    pub fn is_open(&self) -> bool {
        !self.inputs.is_empty() && !self.sealed
    }

    /// This needs only the digests, so it also works for a revision whose inputs are long gone.
    pub fn seal(mut self, key: &[u8]) -> Self {
        if self.is_open() {
            self.inputs = sealed(self.inputs, key);
            self.sealed = true;
        }
        self
    }

    pub fn has_inputs(&self, inputs: &[(String, Vec<u8>)], key: &[u8]) -> bool {
        let open = digests(inputs, &self.salt);
        self.inputs == if self.sealed { sealed(open, key) } else { open }
    }

    /// An ID for this revision. `collisions` is how many earlier ones gave a name that was taken.
    pub fn id(&self, collisions: u32) -> String {
        let mut all = serde_json::json!([self.template, self.inputs, collisions]);
        if let Some(restarted_at) = &self.restarted_at {
            all = serde_json::json!([all, restarted_at]);
        }
        all.sort_all_objects();
        short_hash(&all.to_string())
    }

    /// Built from JSON, because the Rust type's fields differ between Kubernetes versions.
    pub(super) fn to_object(
        &self,
        owner: &Claimant,
        id: &str,
        number: i64,
    ) -> serde_json::Result<ControllerRevision> {
        let reference = owner.reference();
        let (group, _) = reference.api_version.rsplit_once('/').unwrap_or_default();
        let hash = owner_hash(group, &reference.kind, &reference.name);
        let labels = serde_json::json!({ OWNER_LABEL: hash, ID_LABEL: id });
        let mut object = serde_json::json!({
            "metadata": { "name": name_for(owner, id), "labels": labels },
            "data": self,
            "revision": number,
        });
        object.sort_all_objects();
        serde_json::from_value(object)
    }
}

/// Selects the revisions of `owner`, and of any earlier owner of the same kind and name.
pub(crate) fn selector_for<O: Resource<DynamicType = ()>>(
    owner: &O,
) -> Result<Selector, SelectorError> {
    let name = owner.meta().name.as_deref().unwrap_or_default();
    selector_for_name(&O::group(&()), &O::kind(&()), name)
}

pub(crate) fn selector_for_name(
    group: &str,
    kind: &str,
    name: &str,
) -> Result<Selector, SelectorError> {
    Selector::equals(OWNER_LABEL, &owner_hash(group, kind, name))
}

pub(super) fn name_for(owner: &Claimant, id: &str) -> String {
    let name = &*owner.key.name;
    let prefix = &name[..name.floor_char_boundary(253 - "-".len() - id.len())];
    format!("{}-{id}", prefix.trim_end_matches('.'))
}

/// A revision's data cannot be changed, so a sealed copy needs another name. It ends in the same ID.
pub(super) fn name_for_sealed_copy(owner: &Claimant, id: &str) -> String {
    name_for(owner, &format!("sealed-{id}"))
}

/// Drops what Kubernetes reads as absent, so that two templates that mean the same are equal.
pub(in crate::replicas) fn normalise(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(normalise),
        Value::Object(fields) => fields.retain(|name, field| {
            normalise(field);
            match field {
                Value::Null => false,
                Value::Array(items) => !items.is_empty(),
                Value::Object(inner) => !inner.is_empty() || !ABSENT_IF_EMPTY.contains(&&**name),
                _ => true,
            }
        }),
        _ => {}
    }
}

fn owner_hash(group: &str, kind: &str, name: &str) -> String {
    short_hash(&format!("{group}/{kind}/{name}"))
}

/// HMAC-SHA256 over the contents of each name. Each content follows its length, so that no two lists
/// of contents read alike.
fn digests(inputs: &[(String, Vec<u8>)], salt: &str) -> BTreeMap<String, String> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, salt.as_bytes());
    let mut by_name = BTreeMap::new();
    for (name, content) in inputs {
        let context = by_name
            .entry(name.clone())
            .or_insert_with(|| hmac::Context::with_key(&key));
        context.update(&(content.len() as u64).to_be_bytes());
        context.update(content);
    }
    let finished = by_name
        .into_iter()
        .map(|(name, context)| (name, in_hex(context.sign())));
    finished.collect()
}

fn sealed(digests: BTreeMap<String, String>, key: &[u8]) -> BTreeMap<String, String> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    let seal =
        |(name, digest): (String, String)| (name, in_hex(hmac::sign(&key, digest.as_bytes())));
    digests.into_iter().map(seal).collect()
}

fn in_hex(tag: hmac::Tag) -> String {
    let mut hex = String::new();
    for byte in tag.as_ref() {
        _ = write!(hex, "{byte:02x}");
    }
    hex
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_empty_values_that_mean_nothing_are_dropped() {
        let mut template = json!({
            "metadata": { "creationTimestamp": null, "annotations": {} },
            "spec": { "tolerations": [], "volumes": [{ "emptyDir": {} }], "resources": { "limits": {} } },
        });
        normalise(&mut template);
        assert_eq!(
            template,
            json!({ "spec": { "volumes": [{ "emptyDir": {} }] } })
        );
    }

    #[test]
    fn digest_depends_on_the_salt_and_on_where_one_content_ends() {
        let inputs = |a: &str, b: &str| [a, b].map(|it| ("name".to_owned(), it.into()));
        let stored = Data::new(Value::Null, &inputs("ab", "c"), "uid");
        assert!(
            stored.has_inputs(&inputs("ab", "c"), b"")
                && !stored.has_inputs(&inputs("a", "bc"), b"")
        );
        let sealed = Data::new(Value::Null, &inputs("ab", "c"), "uid").seal(b"key");
        assert!(
            sealed.has_inputs(&inputs("ab", "c"), b"key")
                && !sealed.has_inputs(&inputs("ab", "c"), b"guess")
        );
        assert_ne!(
            stored.inputs,
            Data::new(Value::Null, &inputs("ab", "c"), "other").inputs
        );
    }
}
