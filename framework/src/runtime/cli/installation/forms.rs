//! The three forms of an installation: YAML documents, a kustomize folder and a Helm chart.

use super::{
    folder::File,
    parts::{DeploymentValues, PROMETHEUS_RULE, Parts, SERVICE_MONITOR},
};
use crate::BoxError;

/// Stands for the namespace in a chart. It has no spaces, so that no line is broken inside it.
pub(super) const RELEASE_NAMESPACE: &str = "{{.Release.Namespace}}";
const INDENT_OF_RESOURCES: usize = 10;

/// Arranges the objects that [`Parts`] writes in one of the three forms.
pub(super) struct Installation<'a> {
    pub parts: Parts<'a>,
    pub image: &'a str,
    pub arguments: Vec<String>,
    pub monitoring: bool,
}

impl Installation<'_> {
    /// In an order in which they can be applied. The CRDs are not among them, so that deleting these deletes
    /// no workload.
    fn objects(&self) -> Result<Vec<(&'static str, String)>, BoxError> {
        let values = DeploymentValues::new(self.image, &self.arguments, INDENT_OF_RESOURCES);
        let mut objects = Vec::from_iter(self.parts.namespace().map(|it| ("namespace.yaml", it)));

        objects.extend(self.parts.controller(&values)?);
        Ok(objects)
    }

    fn yaml_file(&self, path: &str, text: &str) -> File {
        (path.into(), format!("# {}\n{text}", self.parts.generated()))
    }

    pub fn documents(&self) -> Result<String, BoxError> {
        let mut documents = Vec::from_iter(self.objects()?.into_iter().map(|(_, text)| text));
        documents.extend(self.monitoring.then(|| self.parts.monitoring(|text| text)));
        Ok(documents.join("---\n"))
    }

    pub fn kustomize_folder(&self) -> Result<Vec<File>, BoxError> {
        let parts = &self.parts;
        let mut files = self.objects()?;
        let resources: String = files
            .iter()
            .map(|(path, _)| format!("- {path}\n"))
            .collect();
        let header = "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization";
        let footer = "configurations:\n- references.yaml";
        files.extend([
            (
                "kustomization.yaml",
                format!("{header}\nresources:\n{resources}{footer}\n"),
            ),
            (
                "references.yaml",
                include_str!("templates/references.yaml").into(),
            ),
        ]);
        files.extend(parts.crds()?.map(|it| ("crd.yaml", it)));
        if self.monitoring {
            let rules = [("ALERTS", parts.rules_for_operator(&parts.alerts()))];
            let filled = |template| parts.fill(template, &rules);
            let kustomization = include_str!("templates/monitoring-kustomization.yaml");
            files.extend([
                ("monitoring/kustomization.yaml", filled(kustomization)),
                ("monitoring/servicemonitor.yaml", filled(SERVICE_MONITOR)),
                ("monitoring/prometheusrule.yaml", filled(PROMETHEUS_RULE)),
                ("monitoring/alerts.yaml", parts.alerts()),
            ]);
        }
        let files = files.iter().map(|(path, text)| self.yaml_file(path, text));
        let dashboard = || ("monitoring/dashboard.json".into(), parts.dashboard());
        Ok(files.chain(self.monitoring.then(dashboard)).collect())
    }

    /// What the user has typed goes only into the values, which Helm does not read as a template.
    pub fn helm_chart(&self) -> Result<Vec<File>, BoxError> {
        let parts = &self.parts;
        let mut values = DeploymentValues::new(self.image, &self.arguments, 2)
            .values()
            .to_vec();
        values.push(("MONITORING", self.monitoring.to_string()));
        let escape = |text: String| text.replace("{{", "{{`{{`}}");
        let only_if =
            |value, text| format!("{{{{- if .Values.{value} }}}}\n{text}{{{{- end }}}}\n");
        let monitoring = only_if("monitoring", parts.monitoring(escape));
        let mut files = vec![
            self.yaml_file(
                "Chart.yaml",
                &parts.fill(include_str!("templates/chart.yaml"), &[]),
            ),
            self.yaml_file(
                "values.yaml",
                &parts.fill(include_str!("templates/values.yaml"), &values),
            ),
            self.yaml_file("templates/monitoring.yaml", &monitoring),
        ];
        // Helm never upgrades what is in the folder `crds`. An annotation keeps it from deleting these.
        let crds = parts
            .crds()?
            .map(|text| escape(text).replace(&escape(RELEASE_NAMESPACE.into()), RELEASE_NAMESPACE));
        let crds = crds.map(|text| only_if("crds", text));
        files.extend(crds.map(|text| self.yaml_file("templates/crd.yaml", &text)));
        let from_values = DeploymentValues {
            // `toJson` would leave characters unescaped that YAML takes for the end of a line.
            image: "{{ quote .Values.image }}".into(),
            arguments: "[{{ range .Values.args }}{{ quote . }}, {{ end }}]".into(),
            replicas: "{{ int .Values.replicas }}".into(),
            resources: " {{ toJson .Values.resources }}".into(),
        };
        for (name, text) in parts.controller(&from_values)? {
            files.push(self.yaml_file(&format!("templates/{name}"), &text));
        }
        Ok(files)
    }
}
