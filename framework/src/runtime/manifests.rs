//! What a manager's declaration needs installed: its CRDs, its roles and its webhook configurations.

use std::collections::BTreeSet;

use k8s_openapi::{
    api::core::v1::{Event, Secret, Service},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};

use super::{Manager, Options};
use crate::{
    manifests::{self, ManifestError, Permission, Rbac, documents},
    migration::Kind,
    serving::Laptop,
    serving::secret_name,
    webhook::{CONFIGURATION_KINDS, Destination, Reach},
};

impl Manager {
    /// The CustomResourceDefinitions, as YAML documents. A conversion is sent to the Service `NAME` in `NAME-system`, which the
    /// program corrects if it finds itself elsewhere.
    pub fn crd_yaml(&self) -> Result<String, ManifestError> {
        self.crd_yaml_for(&self.own_namespace(), &Options::default())
    }

    pub(super) fn crd_yaml_for(
        &self,
        install_namespace: &str,
        options: &Options,
    ) -> Result<String, ManifestError> {
        documents(&self.merged_crds(install_namespace, options)?)
    }

    fn merged_crds(
        &self,
        install_namespace: &str,
        options: &Options,
    ) -> Result<Vec<CustomResourceDefinition>, ManifestError> {
        let mut crds = manifests::merged_crds(&self.crds(), &self.converted_crds())?;
        for crd in &mut crds {
            self.webhooks.set_conversion(
                crd,
                &self.name,
                &self.destination(install_namespace, options),
            )?;
        }
        Ok(crds)
    }

    pub(super) fn crds(&self) -> Vec<CustomResourceDefinition> {
        self.crds
            .iter()
            .map(|crd| CustomResourceDefinition::clone(crd))
            .collect()
    }

    pub(super) fn converted_crds(&self) -> BTreeSet<String> {
        self.webhooks
            .conversions()
            .iter()
            .map(|conversion| conversion.crd_name())
            .collect()
    }

    /// The kinds that have several versions, each in its stored one. An installation for some namespaces cannot see all objects.
    pub(super) fn kinds_to_migrate(&self, options: &Options) -> Result<Vec<Kind>, ManifestError> {
        let mut kinds = self.kinds.clone();
        kinds.retain(|kind| kind.versions.len() > 1 && options.scope.watched().is_empty());
        if kinds.is_empty() {
            return Ok(kinds);
        }
        for crd in self.merged_crds(&self.own_namespace(), options)? {
            let kind = kinds
                .iter_mut()
                .find(|kind| Some(&kind.crd) == crd.metadata.name.as_ref());
            if let Some((kind, stored)) = kind.zip(
                crd.spec
                    .versions
                    .into_iter()
                    .find(|version| version.storage),
            ) {
                kind.resource.api_version = format!("{}/{}", kind.resource.group, stored.name);
                kind.resource.version = stored.name;
            }
        }
        Ok(kinds)
    }

    /// Whether the roles let it read its CRDs. They do unless that alone would take a ClusterRole.
    pub(super) fn reads_its_crds(&self, options: &Options) -> bool {
        !self.webhooks.is_empty() || (self.leads() && options.scope.watched().is_empty())
    }

    fn leads(&self) -> bool {
        !self.controllers.is_empty() || !self.leader_tasks.is_empty() || !self.webhooks.is_empty()
    }

    /// The namespace that is the controller's alone.
    pub(super) fn own_namespace(&self) -> String {
        format!("{}-system", self.name.replace('.', "-"))
    }

    /// Where the manifests put it if they are not told.
    pub(super) fn install_namespace(&self, options: &Options) -> String {
        options
            .scope
            .home
            .clone()
            .unwrap_or_else(|| self.own_namespace())
    }

    fn destination(&self, install_namespace: &str, options: &Options) -> Destination {
        Destination::Service {
            namespace: install_namespace.into(),
            name: options.scope.service_name(&self.name),
        }
    }

    pub(super) fn reach(&self, install_namespace: &str, options: &Options) -> Reach {
        Reach {
            watched: options.scope.watched().to_vec(),
            install_namespace: install_namespace.into(),
            own_kinds: self.kinds.iter().map(|kind| kind.crd.clone()).collect(),
        }
    }

    /// The two admission configurations, for a Service in `install_namespace` that is named as the service account is and has the
    /// port 9443. It is empty if there is no webhook.
    pub fn webhooks_yaml(
        &self,
        install_namespace: &str,
        options: &Options,
    ) -> Result<String, ManifestError> {
        if self.webhooks.is_empty() {
            return Ok(String::new());
        }
        let name = options
            .scope
            .installation_name(&self.name, install_namespace);
        let (reach, destination) = (
            self.reach(install_namespace, options),
            self.destination(install_namespace, options),
        );
        documents(
            &self
                .webhooks
                .configurations(&name, &reach, &destination, None)?,
        )
    }

    /// A ServiceAccount in `install_namespace`, with the roles and bindings that it needs to run
    /// with these [namespaces](Options::namespaces), this [Lease name](Options::lease_name) and these [metrics](Options::metrics_secure).
    /// With a [URL for the webhooks](Options::webhook_url), it may register them by itself.
    ///
    /// The Lease is granted in [its namespace](Options::lease_namespace), whether or not
    /// `options` turns the election on. If all namespaces are watched, a FlowSchema follows, which
    /// gives requests for the Lease the priority that the control plane's own elections have. A manager with
    /// no controller, leader task or webhook gets neither.
    ///
    /// With an [owner selector](Options::owner_selector) or a list of namespaces, all are named as the Lease is, so that
    /// each deployment has its own.
    pub fn rbac_yaml(
        &self,
        install_namespace: &str,
        options: &Options,
    ) -> Result<String, ManifestError> {
        let scope = &options.scope;
        let rbac = Rbac {
            account: &scope.account_name(&self.name),
            install_namespace,
            installation: &scope.installation_name(&self.name, install_namespace),
            watched: scope.watched(),
            permissions: &self.all_permissions(install_namespace, options),
            lease_namespace: scope.lease_namespace(install_namespace),
            lease_name: self.leads().then(|| scope.lease_name(&self.name)),
            crds: &self.crds(),
            has_metrics_reader: options.metrics_secure,
        };
        rbac.yaml()
    }

    pub(super) fn all_permissions(
        &self,
        install_namespace: &str,
        options: &Options,
    ) -> Vec<Permission> {
        let scope = &options.scope;
        let mut all = self.permissions.clone();
        all.extend(self.controllers.iter().flat_map(|it| it.permissions()));
        let events = Permission::on::<Event>(&["create", "patch"]);
        // The events of an object that has no namespace go there.
        if !scope.watched().is_empty() && self.has_cluster_scoped_owner() {
            all.push(events.clone().in_namespace("default"));
        }
        all.extend((!self.controllers.is_empty()).then_some(events));
        all.extend(self.permissions_for_versions(options));

        if !self.webhooks.is_empty() {
            let name = scope.installation_name(&self.name, install_namespace);
            let (name, verbs): (_, &[_]) = match options.webhook_url {
                Some(_) => (
                    Laptop::name_beside(&name),
                    &["get", "watch", "patch", "create", "delete"],
                ),
                None => (name, &["get", "watch", "patch"]),
            };
            all.extend(CONFIGURATION_KINDS.map(|kind| {
                let plural = format!("{}s", kind.to_lowercase());
                Permission::everywhere("admissionregistration.k8s.io", &plural, verbs).named(&name)
            }));
        }
        if options.metrics_secure {
            all.push(Permission::everywhere(
                "authentication.k8s.io",
                "tokenreviews",
                &["create"],
            ));
            all.push(Permission::everywhere(
                "authorization.k8s.io",
                "subjectaccessreviews",
                &["create"],
            ));
        }
        if (options.metrics_secure || !self.webhooks.is_empty()) && options.cert_dir.is_none() {
            let service = scope.service_name(&self.name);
            let secret = Permission::on::<Secret>(&["get", "watch", "create", "patch", "update"])
                .named(secret_name(&service));
            let service = Permission::on::<Service>(&["get", "watch"]).named(service);
            all.extend(
                [secret, service].map(|permission| permission.in_namespace(install_namespace)),
            );
        }
        all
    }

    fn permissions_for_versions(&self, options: &Options) -> Vec<Permission> {
        let mut all = Vec::new();
        for kind in self.kinds.iter().filter(|_| self.reads_its_crds(options)) {
            let on_crd = |verbs| Permission::on::<CustomResourceDefinition>(verbs).named(&kind.crd);
            let migrates = kind.versions.len() > 1 && options.scope.watched().is_empty();
            let writes = migrates || self.converted_crds().contains(&kind.crd);
            all.push(on_crd(if writes {
                &["get", "watch", "patch"]
            } else {
                &["get"]
            }));
            if migrates {
                all.push(on_crd(&["patch"]).subresource("status"));
                all.push(Permission::everywhere(
                    &kind.resource.group,
                    &kind.resource.plural,
                    &["get", "list", "patch"],
                ));
            }
        }
        all
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Node;
    use serde_json::{Value, json};

    use super::*;

    fn leading(name: &str) -> Manager {
        Manager::new(name).leader_task("idle", |_| async { Ok(()) })
    }

    fn rbac_objects(options: Options) -> Vec<Value> {
        let manager = leading("pool")
            .permit(Permission::on::<Node>(&["list"]))
            .permit(Permission::on::<Event>(&["create"]));
        serde_saphyr::from_multiple(&manager.rbac_yaml("system", &options).unwrap()).unwrap()
    }

    /// Each role as `namespace/name`, which its binding must have too.
    fn roles(options: Options) -> String {
        let objects = rbac_objects(options);
        let mut roles = Vec::new();
        for [role, binding] in objects.array_windows() {
            if binding["roleRef"].is_object() {
                assert_eq!(role["metadata"], binding["metadata"]);
                let subject = &binding["subjects"][0];
                assert!(subject["namespace"] == "system" || subject["kind"] == "Group");
                let text = |field| role["metadata"][field].as_str().unwrap_or_default();
                roles.push(format!("{}/{}", text("namespace"), text("name")));
            }
        }
        roles.join(" ")
    }

    #[test]
    fn each_scope_keeps_the_names_of_its_roles_and_the_place_of_its_lease() {
        let all = Options::default;
        assert_eq!(roles(all()), "/pool system/pool-leader-election");
        assert_eq!(
            roles(all().namespace("team")),
            "team/pool /pool-team team/pool-leader-election team/pool-lease-reader"
        );
        assert_eq!(
            roles(
                all()
                    .namespace("other")
                    .namespaces(["team"])
                    .lease_name("pool")
            ),
            "team/pool /pool-in-system system/pool-leader-election system/pool-lease-reader"
        );
        assert_eq!(
            roles(
                all()
                    .namespaces(["b", "a"])
                    .lease_namespace("a")
                    .lease_name("pool")
            ),
            "a/pool b/pool /pool-in-system a/pool-leader-election a/pool-lease-reader"
        );
    }

    #[test]
    fn confined_account_gets_only_cluster_scoped_kinds_everywhere_and_only_its_own_lease() {
        let objects = rbac_objects(Options::default().namespace("team"));
        let nodes = json!([{ "apiGroups": [""], "resources": ["nodes"], "verbs": ["list"] }]);
        assert_eq!(objects[3]["rules"], nodes);
        assert_eq!(objects[5]["rules"][1]["resourceNames"], json!(["pool"]));
    }

    #[test]
    fn one_namespace_needs_no_cluster_role() {
        let manager = leading("fleet").permit(Permission::on::<Event>(&["create"]));
        let rbac = |options| manager.rbac_yaml("system", &options).unwrap();
        assert!(rbac(Options::default()).contains("ClusterRole"));
        let yaml = rbac(Options::default().namespace("games"));
        assert!(yaml.contains("leases") && yaml.contains("events") && !yaml.contains("Cluster"));
        assert!(!yaml.contains("FlowSchema"));
    }
}
