//! The objects that make up an installation, whichever form they are written in.

use std::collections::BTreeSet;

use super::{
    folder::GENERATED,
    text::{fill, inline, nested},
};
use crate::{
    BoxError, Options, object::check_name, ownership::short_hash, runtime::manager::Manager,
};

const RESOURCES: &str = include_str!("templates/resources.yaml");
pub(super) const SERVICE_MONITOR: &str = include_str!("templates/servicemonitor.yaml");
pub(super) const PROMETHEUS_RULE: &str = include_str!("templates/prometheusrule.yaml");
const DASHBOARD_CONFIG_MAP: &str = include_str!("templates/dashboard.yaml");
const RESTRICTED: &str = "  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
";
const LONGEST_GRAFANA_UID: usize = 40;

/// What a Helm chart leaves to its values, as the text that stands in the Deployment.
pub(super) struct Settings {
    pub image: String,
    pub arguments: String,
    pub replicas: String,
    pub resources: String,
}

impl Settings {
    /// `depth` is the number of spaces before the requests and limits.
    pub fn new(image: &str, arguments: &[String], depth: usize) -> Self {
        // The kubelet replaces `$(NAME)` in an argument, and makes one dollar sign of two.
        let arguments = arguments.iter().map(|it| it.replace('$', "$$"));
        Self {
            image: inline(image),
            arguments: inline(Vec::from_iter(arguments)),
            replicas: "2".into(),
            resources: nested(RESOURCES, depth),
        }
    }

    pub fn values(&self) -> [(&'static str, String); 4] {
        [
            ("IMAGE", self.image.clone()),
            ("ARGUMENTS", self.arguments.clone()),
            ("REPLICAS", self.replicas.clone()),
            ("RESOURCES", self.resources.clone()),
        ]
    }
}

pub(super) struct Parts<'a> {
    manager: &'a Manager,
    options: &'a Options,
    /// Of the Deployment and the Service, and so the `job` of the metrics.
    name: String,
    namespace: String,
}

/// The namespace that is the controller's alone.
pub(super) fn own_namespace(manager: &Manager) -> String {
    format!("{}-system", manager.name.replace('.', "-"))
}

impl<'a> Parts<'a> {
    pub fn new(
        manager: &'a Manager,
        options: &'a Options,
        namespace: &str,
    ) -> Result<Self, BoxError> {
        let name = manager.account_name(options).replace('.', "-");
        check_name("name of the Service", &name, false)?;
        if name.starts_with(|it: char| it.is_ascii_digit()) {
            return Err(
                format!("the name of the Service, {name:?}, must begin with a letter").into(),
            );
        }
        Ok(Self {
            manager,
            options,
            name,
            namespace: namespace.into(),
        })
    }

    pub fn generated(&self) -> String {
        format!("{GENERATED}{} manifests`. Do not edit.", self.manager.name)
    }

    /// Fills in the names, and `more`.
    pub fn fill(&self, template: &str, more: &[(&str, String)]) -> String {
        let names = [
            ("NAME", self.name.clone()),
            ("NAMESPACE", self.namespace.clone()),
            ("ACCOUNT", self.manager.account_name(self.options)),
        ];
        fill(template, &[&names, more].concat())
    }

    /// `None` for a namespace that others use, since removing the installation would remove it too.
    pub fn namespace(&self) -> Option<String> {
        let namespace = self.namespace.as_str();
        if namespace == "default"
            || namespace.starts_with("kube-") && namespace != own_namespace(self.manager)
            || self.options.watched().names().contains(&namespace)
        {
            return None;
        }
        let is_own = namespace == own_namespace(self.manager);
        let labels = if is_own { RESTRICTED } else { "" };
        Some(self.fill(include_str!("templates/namespace.yaml"), &[]) + labels)
    }

    /// `None` for a controller that brings no kind of its own.
    pub fn crds(&self) -> Result<Option<String>, BoxError> {
        Ok(Some(self.manager.crd_yaml()?).filter(|it| !it.is_empty()))
    }

    /// The roles and what runs the controller, each with the name of its file.
    pub fn controller(&self, settings: &Settings) -> Result<[(&'static str, String); 4], BoxError> {
        let filled = |template| self.fill(template, &settings.values());
        Ok([
            (
                "rbac.yaml",
                self.manager.rbac_yaml(&self.namespace, self.options)?,
            ),
            (
                "deployment.yaml",
                filled(include_str!("templates/deployment.yaml")),
            ),
            (
                "poddisruptionbudget.yaml",
                filled(include_str!("templates/poddisruptionbudget.yaml")),
            ),
            (
                "service.yaml",
                filled(include_str!("templates/service.yaml")),
            ),
        ])
    }

    /// A Prometheus rule file. The alerts are named after the controller's kind, if it has just one.
    pub fn alerts(&self) -> String {
        let kinds = self.manager.crds().into_iter().map(|it| it.spec.names.kind);
        let prefix = match &Vec::from_iter(BTreeSet::from_iter(kinds))[..] {
            [kind] => kind.clone(),
            _ => self.name.split('-').map(capitalized).collect(),
        };
        self.fill(include_str!("templates/alerts.yaml"), &[("ALERT", prefix)])
    }

    pub fn dashboard(&self) -> String {
        let is_short = self.name.len() <= LONGEST_GRAFANA_UID;
        let uid = if is_short {
            self.name.clone()
        } else {
            short_hash(&self.name)
        };
        let values = [("UID", uid), ("GENERATED", self.generated())];
        self.fill(include_str!("templates/dashboard.json"), &values)
    }

    /// The three objects for the Prometheus Operator and Grafana. `escape` is applied to the alerts and the
    /// dashboard, which have templates of their own.
    pub fn monitoring(&self, escape: fn(String) -> String) -> String {
        let values = [
            ("ALERTS", nested(&escape(self.alerts()), 2)),
            ("DASHBOARD", nested(&escape(self.dashboard()), 4)),
        ];
        let objects = [SERVICE_MONITOR, PROMETHEUS_RULE, DASHBOARD_CONFIG_MAP];
        objects.map(|it| self.fill(it, &values)).join("---\n")
    }
}

fn capitalized(word: &str) -> String {
    let (first, rest) = word.split_at_checked(1).unwrap_or_default();
    first.to_uppercase() + rest
}
