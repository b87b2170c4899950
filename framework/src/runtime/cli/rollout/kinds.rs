//! Which of a program's kinds an argument names. The CRDs tell which have rollouts, so an author declares nothing.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ApiResource;
use serde_json::json;

use crate::{api::object::check_dns_subdomain, runtime::cli::flags::Object};

pub(super) struct Kind {
    pub resource: ApiResource,
    pub is_namespaced: bool,
    /// Whether its spec has a `paused`, as a Deployment's does.
    pub has_paused_field: bool,
    names: Vec<String>,
}

impl Kind {
    /// `None` unless its status has the fields of a `RolloutStatus`.
    fn of(crd: &CustomResourceDefinition) -> Option<Self> {
        let (names, version) = (
            &crd.spec.names,
            crd.spec.versions.iter().find(|version| version.served)?,
        );
        let schema = json!(version.schema);
        let type_of = |part: &str, field: &str| {
            &schema["openAPIV3Schema"]["properties"][part]["properties"][field]["type"]
        };
        let aliases = names
            .short_names
            .iter()
            .flatten()
            .chain(&names.singular)
            .chain([&names.plural, &names.kind]);
        type_of("status", "observedRequest")
            .is_string()
            .then(|| Self {
                resource: ApiResource {
                    group: crd.spec.group.clone(),
                    version: version.name.clone(),
                    api_version: format!("{}/{}", crd.spec.group, version.name),
                    kind: names.kind.clone(),
                    plural: names.plural.clone(),
                },
                is_namespaced: crd.spec.scope == "Namespaced",
                has_paused_field: type_of("spec", "paused") == "boolean",
                names: aliases.map(|name| name.to_lowercase()).collect(),
            })
    }

    /// As with kubectl, the group may follow, and the version before that.
    fn is_called(&self, given: &str) -> bool {
        let ApiResource { group, version, .. } = &self.resource;
        let (name, qualifier) = given.split_once('.').unwrap_or((given, group));
        self.names.iter().any(|known| known == name)
            && (qualifier == group || qualifier == format!("{version}.{group}"))
    }
}

/// The kind and the name of `object`.
pub(super) fn find(
    crds: &[CustomResourceDefinition],
    object: &Object,
) -> Result<(Kind, String), String> {
    let (given, name) = match (object.kind.split_once('/'), &object.name) {
        (Some(pair), None) => pair,
        (None, Some(name)) => (&*object.kind, &**name),
        _ => return Err("name one object, as KIND/NAME or as KIND NAME".into()),
    };
    check_dns_subdomain("name", name)?;
    let kinds = || crds.iter().filter_map(Kind::of);
    let kind = kinds().find(|kind| kind.is_called(&given.to_lowercase())).ok_or_else(|| {
        let mut known = Vec::from_iter(kinds().map(|kind| kind.resource.kind.to_lowercase()));
        known.dedup();
        match &*known {
            [] => "this program has no kind with rollouts: none has a RolloutStatus as its status, or flattened into it".into(),
            _ => format!("{given:?} is none of this program's kinds with rollouts, which are: {}", known.join(", ")),
        }
    })?;
    Ok((kind, name.into()))
}
