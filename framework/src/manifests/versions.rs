//! Puts the versions of one kind into one CustomResourceDefinition.
//!
//! Without a conversion webhook the API server converts an object by changing its `apiVersion`,
//! and drops every field that the other version lacks. So the versions must have the same fields.

use std::collections::BTreeSet;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionVersion,
};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::yaml::ManifestError;

/// The keywords that decide whether a value written in one version can be read in another.
/// Descriptions, defaults, bounds and validation rules may differ.
const SHAPE: [&str; 10] = [
    "type",
    "format",
    "enum",
    "required",
    "nullable",
    "x-kubernetes-int-or-string",
    "x-kubernetes-preserve-unknown-fields",
    "x-kubernetes-list-type",
    "x-kubernetes-list-map-keys",
    "x-kubernetes-map-type",
];

/// One for each kind in `crds`, in the order of their first versions. The versions of the CRDs that are named in `converted` may differ.
pub(crate) fn merged_crds(
    crds: &[CustomResourceDefinition],
    converted: &BTreeSet<String>,
) -> Result<Vec<CustomResourceDefinition>, ManifestError> {
    let mut merged: Vec<CustomResourceDefinition> = Vec::new();
    for crd in crds {
        match merged.iter_mut().find(|it| it.name_any() == crd.name_any()) {
            Some(first) => merge(first, crd, converted).map_err(|reason| refusal(crd, reason))?,
            None => merged.push(crd.clone()),
        }
    }
    for crd in &merged {
        if !converted.contains(&crd.name_any())
            && !crd.spec.versions.iter().any(|version| version.storage)
        {
            let reason = "no version is stored; remove `#[kube(storage = false)]` from one";
            return Err(refusal(crd, reason.to_owned()));
        }
    }
    Ok(merged)
}

fn refusal(crd: &CustomResourceDefinition, reason: String) -> ManifestError {
    let name = crd.name_any();
    ManifestError::Versions { name, reason }
}

fn merge(
    crd: &mut CustomResourceDefinition,
    other: &CustomResourceDefinition,
    converted: &BTreeSet<String>,
) -> Result<(), String> {
    let is_converted = converted.contains(&crd.name_any());
    let spec = &mut crd.spec;
    let other = &other.spec;
    if (&spec.names.kind, &spec.scope) != (&other.names.kind, &other.scope) {
        return Err(format!(
            "one is a {} ({}) and another a {} ({}); give them one kind and scope",
            spec.names.kind, spec.scope, other.names.kind, other.scope
        ));
    }
    add_missing(&mut spec.names.short_names, &other.names.short_names);
    add_missing(&mut spec.names.categories, &other.names.categories);
    for version in &other.versions {
        let mut version = version.clone();
        if let Some(known) = spec.versions.iter().find(|it| it.name == version.name) {
            version.storage = known.storage;
            if *known == version {
                continue;
            }
            return Err(format!(
                "two types are both {}; rename one version",
                version.name
            ));
        }
        if let Some(first) = spec.versions.first().filter(|_| !is_converted) {
            check_same_fields(first, &version)?;
        }
        version.storage &= !spec.versions.iter().any(|it| it.storage);
        spec.versions.push(version);
    }
    Ok(())
}

fn add_missing(names: &mut Option<Vec<String>>, more: &Option<Vec<String>>) {
    for name in more.iter().flatten() {
        let names = names.get_or_insert_default();
        if !names.contains(name) {
            names.push(name.clone());
        }
    }
}

fn check_same_fields(
    one: &CustomResourceDefinitionVersion,
    other: &CustomResourceDefinitionVersion,
) -> Result<(), String> {
    let [left, right] = [one, other].map(|it| json!(it.schema)["openAPIV3Schema"].take());
    match difference("", &left, &right) {
        None => Ok(()),
        Some(difference) => Err(format!(
            "{} and {} need a conversion, because {difference}. Give both the same fields, or \
             declare them with `Manager::converts`",
            one.name, other.name
        )),
    }
}

/// Describes the first difference in shape between two schemas of the field at `path`.
fn difference(path: &str, left: &Value, right: &Value) -> Option<String> {
    match (left.is_null(), right.is_null()) {
        (true, true) => return None,
        (false, false) => {}
        _ => return Some(format!("only one has {path}")),
    }
    let [left_fields, right_fields] = [left, right].map(|it| &it["properties"]);
    let fields = [left_fields, right_fields]
        .into_iter()
        .filter_map(Value::as_object);
    let fields: BTreeSet<_> = fields.flat_map(|it| it.keys()).collect();
    let in_fields = fields.into_iter().find_map(|field| {
        difference(
            &format!("{path}.{field}"),
            &left_fields[field],
            &right_fields[field],
        )
    });
    let in_keywords = || {
        let keyword = SHAPE
            .into_iter()
            .find(|it| !same_members(&left[it], &right[it]))?;
        let place = if path.is_empty() { "the object" } else { path };
        Some(format!(
            "`{keyword}` of {place} is {} in one and {} in the other",
            left[keyword], right[keyword]
        ))
    };
    let in_elements = || {
        let mut keywords = ["items", "additionalProperties"].into_iter();
        keywords.find_map(|it| difference(&format!("{path}[*]"), &left[it], &right[it]))
    };
    in_fields.or_else(in_keywords).or_else(in_elements)
}

/// Equality, but for the order of a list such as `required`.
fn same_members(left: &Value, right: &Value) -> bool {
    match (left.as_array(), right.as_array()) {
        (Some(left), Some(right)) => {
            left.len() == right.len() && left.iter().all(|it| right.contains(it))
        }
        _ => left == right,
    }
}
