//! The permissions that a controller declares, and the RBAC objects that grant exactly those.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::{
    api::rbac::v1::PolicyRule,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::Resource;
use serde_json::json;

use super::{
    user_roles::user_roles,
    yaml::{self, ManifestError},
};
use crate::api::object::is_namespaced;

/// Verbs that a controller needs on one kind.
///
/// ```
/// use workload_sdk::k8s_openapi::api::core::v1::{ConfigMap, Pod};
/// use workload_sdk::manifests::Permission;
///
/// let evict = Permission::on::<Pod>(&["create"]).subresource("eviction");
/// let read_settings = Permission::on::<ConfigMap>(&["get"]).named("settings");
/// ```
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Permission {
    group: String,
    plural: String,
    subresource: Option<String>,
    name: Option<String>,
    verbs: BTreeSet<String>,
    cluster_scoped: bool,
    /// Where it is needed, if that is not in the watched namespaces.
    namespace: Option<String>,
}

impl Permission {
    /// These verbs on every object of kind `K`.
    pub fn on<K: Resource<DynamicType = ()> + 'static>(verbs: &[&str]) -> Self {
        Self {
            cluster_scoped: !is_namespaced::<K>(),
            ..Self::new(&K::group(&()), &K::plural(&()), verbs)
        }
    }

    /// These verbs on a namespaced kind. The core group is `""`.
    pub(crate) fn new(group: &str, plural: &str, verbs: &[&str]) -> Self {
        Self {
            group: group.to_owned(),
            plural: plural.to_owned(),
            subresource: None,
            name: None,
            verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
            cluster_scoped: false,
            namespace: None,
        }
    }

    /// Applies the verbs to a subresource, such as `status`, in place of the object.
    #[must_use]
    pub fn subresource(mut self, subresource: impl Into<String>) -> Self {
        self.subresource = Some(subresource.into());
        self
    }

    /// Limits the verbs to the object with this name. RBAC cannot limit `create` in this way.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = Some(name.into());
        self
    }

    /// Limits the verbs to this namespace, whichever the manager watches.
    pub(crate) fn in_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.namespace = Some(namespace.into()).filter(|_| !self.cluster_scoped);
        self
    }

    fn resource(&self) -> String {
        match &self.subresource {
            Some(subresource) => format!("{}/{subresource}", self.plural),
            None => self.plural.clone(),
        }
    }
}

/// A ServiceAccount `name` in `install_namespace`, with roles and bindings that give it just
/// `permissions`, in the namespace `watched` or else in all.
///
/// This is for a controller with a runtime of its own. On the SDK's, use
/// [`Manager::rbac_yaml`](crate::Manager::rbac_yaml).
pub fn rbac_yaml(
    name: &str,
    install_namespace: &str,
    watched: Option<&str>,
    permissions: &[Permission],
) -> Result<String, ManifestError> {
    let watched = watched.map_or(Watched::All, Watched::One);
    rbac(name, install_namespace, watched, permissions, &[], &[])
}

/// The namespaces that a manager works in.
#[derive(Clone, Copy)]
pub(crate) enum Watched<'a> {
    All,
    One(&'a str),
    List(&'a [String]),
}

impl<'a> Watched<'a> {
    /// Empty for all.
    pub fn names(self) -> Vec<&'a str> {
        match self {
            Self::All => Vec::new(),
            Self::One(name) => vec![name],
            Self::List(names) => names.iter().map(String::as_str).collect(),
        }
    }
}

/// A ServiceAccount `name` in `install_namespace`, and the roles and bindings that give it
/// `permissions` in the `watched` namespaces and `in_own_namespace` beside itself.
/// After them come the roles that give users access to the kinds of `crds`.
pub(crate) fn rbac(
    name: &str,
    install_namespace: &str,
    watched: Watched<'_>,
    permissions: &[Permission],
    in_own_namespace: &[Permission],
    crds: &[CustomResourceDefinition],
) -> Result<String, ManifestError> {
    let names = watched.names();
    let mut cluster_wide = Vec::new();
    let mut by_namespace = BTreeMap::<&str, Vec<_>>::new();
    for permission in permissions {
        let namespaces = match &permission.namespace {
            Some(namespace) => &[namespace.as_str()][..],
            None if names.is_empty() || permission.cluster_scoped => {
                cluster_wide.push(permission);
                continue;
            }
            None => &names,
        };
        for namespace in namespaces {
            by_namespace.entry(namespace).or_default().push(permission);
        }
    }
    // Installations that watch different namespaces must not overwrite each other's bindings.
    let installation = match watched {
        Watched::All => name.to_owned(),
        Watched::One(watched) => format!("{name}-{watched}"),
        Watched::List(_) => format!("{name}-in-{install_namespace}"),
    };
    // Whoever may write only in the watched namespaces must still be able to apply all of this.
    let for_users = if !names.is_empty() && cluster_wide.is_empty() {
        Vec::new()
    } else {
        user_roles(&installation, crds)
    };
    let role_in = |namespace| match names.contains(&namespace) {
        true => name.to_owned(),
        false => format!("{installation}-extra"),
    };
    let namespaced = by_namespace.into_iter();
    let namespaced = namespaced.map(|(namespace, all)| (role_in(namespace), Some(namespace), all));
    let roles = namespaced.chain([
        (installation.clone(), None, cluster_wide),
        (
            format!("{name}-leader-election"),
            Some(install_namespace),
            in_own_namespace.iter().collect(),
        ),
    ]);

    let mut documents = vec![json!({
        "apiVersion": "v1",
        "kind": "ServiceAccount",
        "metadata": { "name": name, "namespace": install_namespace },
    })];
    for (role, namespace, permissions) in roles {
        let rules = rules(&permissions);
        if rules.is_empty() {
            continue;
        }
        let (kind, metadata) = match namespace {
            Some(namespace) => ("Role", json!({ "name": role, "namespace": namespace })),
            None => ("ClusterRole", json!({ "name": role })),
        };
        documents.push(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": metadata,
            "rules": rules,
        }));
        documents.push(json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role },
            "subjects": [{ "kind": "ServiceAccount", "name": name, "namespace": install_namespace }],
        }));
    }
    documents.extend(for_users);
    yaml::documents(&documents)
}

/// One rule for each resource and object name, in order. A rule needs at least one verb.
fn rules(permissions: &[&Permission]) -> Vec<PolicyRule> {
    let mut merged = BTreeMap::<_, BTreeSet<_>>::new();
    for permission in permissions {
        for verb in &permission.verbs {
            let target = (&permission.group, permission.resource(), &permission.name);
            merged.entry(target).or_default().insert(verb.clone());
        }
    }
    merged
        .into_iter()
        .map(|((group, resource, name), verbs)| PolicyRule {
            api_groups: Some(vec![group.clone()]),
            resources: Some(vec![resource]),
            resource_names: name.clone().map(|name| vec![name]),
            verbs: verbs.into_iter().collect(),
            ..PolicyRule::default()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::{
        coordination::v1::Lease,
        core::v1::{Node, Pod},
    };
    use serde_json::Value;

    use super::*;

    fn documents(watched: Option<&str>) -> Vec<Value> {
        let permissions = [
            Permission::on::<Pod>(&["patch"]).subresource("status"),
            Permission::on::<Pod>(&["list", "get"]),
            Permission::on::<Node>(&["list"]),
            Permission::new("", "pods", &["get", "delete"]),
            Permission::new("", "secrets", &[]),
        ];
        let lease = [Permission::on::<Lease>(&["update"]).named("pool")];
        let watched = watched.map_or(Watched::All, Watched::One);
        let text = rbac("pool", "system", watched, &permissions, &lease, &[]).unwrap();
        let parse = |document| serde_saphyr::from_str(document).unwrap();
        text.split("---\n").map(parse).collect()
    }

    fn identities(documents: &[Value]) -> Vec<String> {
        let identity = |document: &Value| {
            let text = |path| document.pointer(path).and_then(Value::as_str);
            let parts = ["/kind", "/metadata/namespace", "/metadata/name"].map(text);
            parts.map(|part| part.unwrap_or("-")).join(" ")
        };
        documents.iter().map(identity).collect()
    }

    #[test]
    fn rules_are_merged_and_sorted() {
        assert_eq!(
            documents(None)[1]["rules"],
            json!([
                { "apiGroups": [""], "resources": ["nodes"], "verbs": ["list"] },
                { "apiGroups": [""], "resources": ["pods"], "verbs": ["delete", "get", "list"] },
                { "apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"] },
            ])
        );
    }

    #[test]
    fn lease_stays_in_a_role_when_the_rest_is_cluster_wide() {
        let documents = documents(None);
        assert_eq!(
            identities(&documents),
            [
                "ServiceAccount system pool",
                "ClusterRole - pool",
                "ClusterRoleBinding - pool",
                "Role system pool-leader-election",
                "RoleBinding system pool-leader-election",
            ]
        );
        assert_eq!(documents[3]["rules"][0]["resourceNames"], json!(["pool"]));
    }

    #[test]
    fn one_namespace_needs_a_cluster_role_only_for_cluster_scoped_kinds() {
        let documents = documents(Some("team"));
        assert_eq!(
            identities(&documents)[1..5],
            [
                "Role team pool",
                "RoleBinding team pool",
                "ClusterRole - pool-team",
                "ClusterRoleBinding - pool-team",
            ]
        );
        assert_eq!(documents[2]["subjects"][0]["namespace"], "system");
        assert_eq!(
            documents[3]["rules"],
            json!([{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["list"] }])
        );
    }
}
