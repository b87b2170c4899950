//! Real admission policies that apply to one test's namespace.

use anyhow::Result;
use serde_json::{Value, json};

use super::Scene;

impl Scene {
    /// Adds a policy, named after the namespace, for a core `resource`. The `action` is `Deny` or `Warn`.
    pub async fn add_policy(
        &self,
        resource: &str,
        operations: &[&str],
        validation: Value,
        action: &str,
    ) -> Result<()> {
        let name = &self.namespace;
        let policy = json!({
            "matchConstraints": {
                "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": name } },
                "resourceRules": [{ "apiGroups": [""], "apiVersions": ["v1"], "resources": [resource], "operations": operations }],
            },
            "validations": [validation],
        });
        let binding = json!({ "policyName": name, "validationActions": [action] });
        for (kind, spec) in [
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        ] {
            let object = json!({
                "apiVersion": "admissionregistration.k8s.io/v1",
                "kind": kind, "metadata": { "name": name }, "spec": spec,
            });
            let apply = self.cluster.kubectl(["apply", "-f", "-"]);
            apply.stdin(object.to_string()).await?;
        }
        Ok(())
    }
}
