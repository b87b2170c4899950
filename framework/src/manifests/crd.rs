//! The CustomResourceDefinition of one type.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use schemars::JsonSchema;
use serde_json::Value;

use super::repair::repair_root;

/// Deleting a CRD deletes every object of its kind, with all their children.
const NEVER_DELETE: [(&str, &str); 3] = [
    (
        "argocd.argoproj.io/sync-options",
        "Prune=false,Delete=false",
    ),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

/// The CustomResourceDefinition of `K`, with these repairs to what kube derives:
///
/// - Embedded k8s-openapi types, such as a Pod template, lose their descriptions, so that the CRD
///   fits client-side `kubectl apply`. Your own fields keep theirs for `kubectl explain`.
/// - A `Quantity` takes `0.5`, `1` and `500m`, and nothing that is not a quantity.
/// - In embedded types, a field that the built-in kinds do without may be missing or `null`. A
///   `null` in a map or list is an empty value, as it is for them.
/// - Server-side apply merges containers, volumes and mounts by key.
/// - Your own `i32` fields refuse numbers that would not decode.
/// - The defaults of `status` show before its first write, so columns print `0`, not a blank.
/// - Annotations tell Helm, Argo CD and Flux never to delete it.
/// - A namespaced kind with a Pod template or a scale subresource is in the category `all`, so
///   `kubectl get all` lists it and `kubectl delete all` deletes it.
///
/// The schema knows the fields of the Kubernetes version that k8s-openapi was compiled for.
/// `kubectl` refuses a manifest with a newer field; other clients get a warning.
///
/// See [`rules`](super::rules) for an example, and for validation.
pub fn crd<K: CustomResourceExt + JsonSchema>() -> CustomResourceDefinition {
    let named = schemars::schema_for!(K).to_value();
    let mut crd = K::crd();
    for version in &mut crd.spec.versions {
        let validation = version.schema.as_mut();
        if let Some(schema) = validation.and_then(|it| it.open_api_v3_schema.as_mut()) {
            repair_root(schema, &named);
        }
    }
    let annotations = crd.metadata.annotations.get_or_insert_default();
    for (key, value) in NEVER_DELETE {
        annotations.entry(key.into()).or_insert(value.into());
    }
    if is_workload(&crd, &named) {
        let categories = crd.spec.names.categories.get_or_insert_default();
        if !categories.iter().any(|it| it == "all") {
            categories.push("all".into());
        }
    }
    crd
}

/// The category `all` leaves out configuration and storage, which `kubectl delete all` must spare.
fn is_workload(crd: &CustomResourceDefinition, named: &Value) -> bool {
    let mut subresources = crd.spec.versions.iter().flat_map(|it| &it.subresources);
    let has_pods = named["$defs"].get("io.k8s.api.core.v1.PodSpec").is_some();
    crd.spec.scope == "Namespaced" && (has_pods || subresources.any(|it| it.scale.is_some()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use k8s_openapi::{
        api::core::v1::{PersistentVolumeClaimTemplate, PodTemplateSpec},
        apimachinery::pkg::api::resource::Quantity,
    };
    use kube::{CustomResource, KubeSchema};
    use serde::{Deserialize, Serialize};
    use serde_json::json;

    use super::*;
    use crate::manifests::{rules::QUANTITY_PATTERN, yaml::documents};

    #[derive(CustomResource, Clone, Debug, Serialize, Deserialize, KubeSchema)]
    #[kube(group = "example.com", version = "v1", kind = "Fleet", namespaced)]
    struct FleetSpec {
        /// Ours.
        #[x_kube(validation = "has(self.spec)")]
        optional: Option<PodTemplateSpec>,
        groups: Vec<Group>,
        budgets: BTreeMap<String, Quantity>,
    }

    #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
    enum Group {
        Pods(Box<PodTemplateSpec>),
        Claims {
            /// Also ours.
            claim: Box<PersistentVolumeClaimTemplate>,
            size: Option<Quantity>,
        },
    }

    fn spec_fields() -> Value {
        let crd = json!(crd::<Fleet>());
        let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        root["properties"]["spec"]["properties"].clone()
    }

    #[test]
    fn only_the_authors_fields_keep_descriptions() {
        let fields = spec_fields();
        let group = &fields["groups"]["items"]["properties"];
        let claim = &group["Claims"]["properties"]["claim"];
        assert_eq!(fields["optional"]["description"], "Ours.");
        assert_eq!(claim["description"], "Also ours.");
        for embedded in [&fields["optional"], &group["Pods"], claim] {
            let inside = embedded["properties"].to_string();
            assert!(inside.contains("labels") && !inside.contains("description"));
        }
    }

    #[test]
    fn quantities_are_repaired_wherever_they_are() {
        let fields = spec_fields();
        for path in [
            "/budgets/additionalProperties",
            "/groups/items/properties/Claims/properties/size",
            "/optional/properties/spec/properties/overhead/additionalProperties",
        ] {
            assert_eq!(fields.pointer(path).unwrap()["pattern"], QUANTITY_PATTERN);
        }
    }

    #[test]
    fn yaml_holds_the_same_crd() {
        let read: CustomResourceDefinition =
            serde_saphyr::from_str(&documents(&[crd::<Fleet>()]).unwrap()).unwrap();
        assert!(read == crd::<Fleet>());
    }

    #[test]
    fn strings_that_yaml_would_read_as_something_else_are_quoted() {
        for text in ["y", "N", "on", "1e3", "0x1F", "010", "1_000", "null", "~"] {
            let written = documents(&[json!({ text: text })]).unwrap();
            assert_eq!(written.trim(), format!("{text:?}: {text:?}"));
        }
    }
}
