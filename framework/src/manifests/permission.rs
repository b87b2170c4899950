//! The permissions that a controller declares, and their form in a role.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::Resource;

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
    pub(crate) cluster_scoped: bool,
    /// Where it is needed, if that is not in the watched namespaces.
    pub(super) namespace: Option<String>,
}

impl Permission {
    /// These verbs on every object of kind `K`.
    pub fn on<K: Resource<DynamicType = ()> + 'static>(verbs: &[&str]) -> Self {
        Self::on_resource(
            &K::group(&()),
            &K::plural(&()),
            verbs,
            !is_namespaced::<K>(),
        )
    }

    /// These verbs on a resource in all namespaces, whichever the manager watches.
    pub(crate) fn everywhere(group: &str, plural: &str, verbs: &[&str]) -> Self {
        Self::on_resource(group, plural, verbs, true)
    }

    fn on_resource(group: &str, plural: &str, verbs: &[&str], cluster_scoped: bool) -> Self {
        Self {
            group: group.into(),
            plural: plural.into(),
            subresource: None,
            name: None,
            verbs: verbs.iter().map(|&verb| verb.to_owned()).collect(),
            cluster_scoped,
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

/// One rule for each resource and object name, in order. A rule needs at least one verb.
pub(super) fn rules(permissions: &[&Permission]) -> Vec<PolicyRule> {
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
    use k8s_openapi::api::core::v1::{Node, Pod, Secret};
    use serde_json::json;

    use super::*;

    #[test]
    fn rules_are_merged_and_sorted() {
        let permissions = [
            &Permission::on::<Pod>(&["patch"]).subresource("status"),
            &Permission::on::<Pod>(&["list", "get"]),
            &Permission::on::<Node>(&["list"]),
            &Permission::on::<Pod>(&["get", "delete"]),
            &Permission::on::<Secret>(&[]),
        ];
        assert_eq!(
            json!(rules(&permissions)),
            json!([
                { "apiGroups": [""], "resources": ["nodes"], "verbs": ["list"] },
                { "apiGroups": [""], "resources": ["pods"], "verbs": ["delete", "get", "list"] },
                { "apiGroups": [""], "resources": ["pods/status"], "verbs": ["patch"] },
            ])
        );
    }
}
