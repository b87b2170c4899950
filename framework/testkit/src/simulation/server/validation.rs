//! The checks of metadata, and of the built-in kinds other than Pods that controllers most often write.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;
use std::collections::BTreeSet;
use workload_sdk::Selector;

use super::kinds::Kind;

/// The field that is blamed when two ports of a Service clash.
pub const PORT_NAME: &str = "spec.ports[1].name";

/// The field that is wrong, and why.
pub type Invalid = (&'static str, &'static str);

pub fn check(metadata: &ObjectMeta) -> Result<(), Invalid> {
    let is_qualified = |name: &str| Selector::equals(name, "").is_ok();
    let annotations = || metadata.annotations.iter().flatten();
    if annotations().any(|(key, _)| !is_qualified(&key.to_lowercase())) {
        return Err(("metadata.annotations", "a key is not a qualified name"));
    }
    if annotations()
        .map(|(key, value)| key.len() + value.len())
        .sum::<usize>()
        > 256 << 10
    {
        return Err(("metadata.annotations", "may not be more than 262144 bytes"));
    }
    if metadata
        .finalizers
        .iter()
        .flatten()
        .any(|name| !is_qualified(name))
    {
        return Err(("metadata.finalizers", "a finalizer is not a qualified name"));
    }
    if !is_subdomain(metadata.name.as_deref().unwrap_or_default()) {
        let why = "name or generateName is required, and must be a lowercase RFC 1123 subdomain";
        return Err(("metadata.name", why));
    }
    let mut labels = metadata.labels.iter().flatten();
    if labels.any(|(key, value)| Selector::equals(key, value).is_err()) {
        return Err(("metadata.labels", "a key or a value is not a valid label"));
    }
    let owners = metadata.owner_references.as_deref().unwrap_or_default();
    let mut required = owners
        .iter()
        .flat_map(|it| [&it.api_version, &it.kind, &it.name, &it.uid]);
    if required.any(String::is_empty) {
        let why = "apiVersion, kind, name and uid must not be empty";
        return Err(("metadata.ownerReferences", why));
    }
    if owners
        .iter()
        .filter(|it| it.controller == Some(true))
        .count()
        > 1
    {
        let why = "only one reference can have controller set to true";
        return Err(("metadata.ownerReferences", why));
    }
    Ok(())
}

/// What only a built-in kind is checked for.
pub fn check_built_in(kind: &Kind, metadata: &ObjectMeta, body: &Value) -> Result<(), Invalid> {
    const STANDARD: [&str; 3] = ["kubernetes", "orphan", "foregroundDeletion"];
    // These kinds leave the check out, as custom resources do.
    let is_lenient = kind.schema.is_some()
        || kind.is("Event")
        || kind.is("Lease")
        || kind.is("PodDisruptionBudget");
    let mut finalizers = metadata.finalizers.iter().flatten();
    if !is_lenient && finalizers.any(|name| !name.contains('/') && !STANDARD.contains(&&**name)) {
        return Err((
            "metadata.finalizers",
            "name is neither a standard finalizer name nor is it fully qualified",
        ));
    }
    let name = metadata.name.as_deref().unwrap_or_default();
    let is_label = name.len() <= 63 && !name.contains('.');
    if (kind.is("Namespace") || kind.is("StatefulSet") || kind.is("Service")) && !is_label {
        return Err((
            "metadata.name",
            "must be a DNS label of at most 63 characters",
        ));
    }
    if kind.is("Service") {
        if !name.starts_with(|letter: char| letter.is_ascii_lowercase()) {
            return Err(("metadata.name", "a DNS-1035 label must start with a letter"));
        }
        let ports = body["spec"]["ports"]
            .as_array()
            .map_or(&[][..], Vec::as_slice);
        let names = BTreeSet::from_iter(ports.iter().filter_map(|port| port["name"].as_str()));
        if ports.len() > 1 && names.len() < ports.len() {
            return Err((PORT_NAME, "each of several ports needs a name of its own"));
        }
    }
    Ok(())
}

pub fn check_update(old: &ObjectMeta, new: &ObjectMeta) -> Result<(), Invalid> {
    const IMMUTABLE: &str = "field is immutable";
    if new.uid != old.uid {
        return Err(("metadata.uid", IMMUTABLE));
    }
    if new.deletion_timestamp != old.deletion_timestamp {
        return Err(("metadata.deletionTimestamp", IMMUTABLE));
    }
    if new.deletion_grace_period_seconds != old.deletion_grace_period_seconds {
        return Err(("metadata.deletionGracePeriodSeconds", IMMUTABLE));
    }
    let had = old.finalizers.as_deref().unwrap_or_default();
    let mut finalizers = new.finalizers.iter().flatten();
    if old.deletion_timestamp.is_some() && finalizers.any(|it| !had.contains(it)) {
        let why = "no new finalizers can be added if the object is being deleted";
        return Err(("metadata.finalizers", why));
    }
    check(new)
}

fn is_subdomain(name: &str) -> bool {
    let is_label = |label: &str| {
        let plain = |c| matches!(c, 'a'..='z' | '0'..='9' | '-');
        !label.is_empty() && label.trim_matches('-') == label && label.chars().all(plain)
    };
    name.len() <= 253 && name.split('.').all(is_label)
}
