//! The service account of one installation, and the objects that grant it exactly what it needs.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::coordination::v1::Lease,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use serde_json::{Value, json};

use super::{
    flow_schema::lease_flow_schema,
    permission::{Permission, rules},
    user_roles::user_roles,
    yaml::{self, ManifestError},
};

pub(crate) struct Rbac<'a> {
    /// Names the ServiceAccount, and its Role in each watched namespace.
    pub account: &'a str,
    pub install_namespace: &'a str,
    /// Names the objects that installations for different namespaces must not share, such as a ClusterRoleBinding.
    pub installation: &'a str,
    /// Empty for all namespaces.
    pub watched: &'a [String],
    pub permissions: &'a [Permission],
    pub lease_namespace: &'a str,
    /// `None` if there is nothing to lead.
    pub lease_name: Option<String>,
    /// The kinds that users of the built-in roles get access to.
    pub crds: &'a [CustomResourceDefinition],
    /// Whether there is to be a role that may scrape the metrics.
    pub has_metrics_reader: bool,
}

impl Rbac<'_> {
    pub fn yaml(&self) -> Result<String, ManifestError> {
        let mut cluster_wide = Vec::new();
        let mut by_namespace = BTreeMap::<&String, Vec<_>>::new();
        for permission in self.permissions {
            if let Some(namespace) = &permission.namespace {
                by_namespace.entry(namespace).or_default().push(permission);
            } else if self.watched.is_empty() || permission.cluster_scoped {
                cluster_wide.push(permission);
            } else {
                for namespace in self.watched {
                    by_namespace.entry(namespace).or_default().push(permission);
                }
            }
        }

        let mut objects = vec![json!({
            "apiVersion": "v1",
            "kind": "ServiceAccount",
            "metadata": { "name": self.account, "namespace": self.install_namespace },
        })];
        for (namespace, permissions) in by_namespace {
            let role = if self.watched.contains(namespace) {
                self.account.to_owned()
            } else {
                format!("{}-extra", self.installation)
            };
            objects.extend(self.grant(&role, Some(namespace), &permissions));
        }
        objects.extend(self.grant(self.installation, None, &cluster_wide));
        if let Some(name) = &self.lease_name {
            let lease = [
                &Permission::on::<Lease>(&["create", "get"]),
                &Permission::on::<Lease>(&["update"]).named(name),
            ];
            let role = format!("{}-leader-election", self.account);
            objects.extend(self.grant(&role, Some(self.lease_namespace), &lease));
            if !self.watched.is_empty() {
                objects.extend(self.let_others_read(name));
            }
        }

        // The rest is cluster-scoped, so someone who may write only in the watched namespaces could not apply it.
        if self.watched.is_empty() || !cluster_wide.is_empty() {
            objects.extend(user_roles(self.installation, self.crds));
        }
        if self.has_metrics_reader {
            objects.push(json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRole",
                "metadata": { "name": format!("{}-metrics-reader", self.installation) },
                "rules": [{ "nonResourceURLs": ["/metrics"], "verbs": ["get"] }],
            }));
        }
        if self.watched.is_empty() && self.lease_name.is_some() {
            objects.push(lease_flow_schema(self.account, self.install_namespace));
        }
        yaml::documents(&objects)
    }

    /// Another installation that shares one of the namespaces must be able to tell that this one is running.
    fn let_others_read(&self, lease: &str) -> Vec<Value> {
        let role = format!("{}-lease-reader", self.account);
        let read = Permission::on::<Lease>(&["get"]).named(lease);
        let mut objects = self.grant(&role, Some(self.lease_namespace), &[&read]);
        if let Some(binding) = objects.last_mut() {
            binding["subjects"] = json!([
                { "apiGroup": "rbac.authorization.k8s.io", "kind": "Group", "name": "system:serviceaccounts" },
            ]);
        }
        objects
    }

    /// A role and its binding to the account, or nothing if there is no verb to grant.
    fn grant(
        &self,
        role: &str,
        namespace: Option<&str>,
        permissions: &[&Permission],
    ) -> Vec<Value> {
        let rules = rules(permissions);
        if rules.is_empty() {
            return Vec::new();
        }
        let (kind, metadata) = match namespace {
            Some(namespace) => ("Role", json!({ "name": role, "namespace": namespace })),
            None => ("ClusterRole", json!({ "name": role })),
        };
        let binding = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": { "apiGroup": "rbac.authorization.k8s.io", "kind": kind, "name": role },
            "subjects": [{ "kind": "ServiceAccount", "name": self.account, "namespace": self.install_namespace }],
        });
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": kind,
            "metadata": metadata,
            "rules": rules,
        });
        vec![role, binding]
    }
}
