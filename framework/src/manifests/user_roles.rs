//! ClusterRoles that add a custom resource to the built-in roles `view`, `edit` and `admin`.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Map, Value, json};

const READ: &[&str] = &["get", "list", "watch"];
const WRITE: &[&str] = &["create", "delete", "deletecollection", "patch", "update"];

/// The ClusterRoles `NAME-aggregate-to-view` and `NAME-aggregate-to-edit`, which let users of the
/// built-in roles `view`, `edit` and `admin` do with these kinds what they may do with a ReplicaSet.
/// A cluster-scoped kind gets none.
pub(super) fn user_roles(name: &str, crds: &[CustomResourceDefinition]) -> Vec<Value> {
    // As for the built-in workloads, no user may write the status.
    let roles = [
        (
            "view",
            &["view", "edit", "admin"][..],
            rules(crds, READ, &["scale", "status"]),
        ),
        ("edit", &["edit", "admin"], rules(crds, WRITE, &["scale"])),
    ];
    let roles = roles.into_iter().filter(|(_, _, rules)| !rules.is_empty());
    roles
        .map(|(suffix, targets, rules)| {
            let label = |target| format!("rbac.authorization.k8s.io/aggregate-to-{target}");
            let labels: Map<_, _> = targets
                .iter()
                .map(|it| (label(it), "true".into()))
                .collect();
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRole",
                "metadata": { "name": format!("{name}-aggregate-to-{suffix}"), "labels": labels },
                "rules": rules,
            })
        })
        .collect()
}

/// One rule for each namespaced kind, however many versions it has.
fn rules(crds: &[CustomResourceDefinition], verbs: &[&str], subresources: &[&str]) -> Vec<Value> {
    let mut rules = Vec::new();
    for crd in crds.iter().filter(|crd| crd.spec.scope == "Namespaced") {
        let plural = &crd.spec.names.plural;
        let mut resources = vec![plural.clone()];
        resources.extend(subresources.iter().map(|it| format!("{plural}/{it}")));
        let rule = json!({ "apiGroups": [crd.spec.group], "resources": resources, "verbs": verbs });
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    rules
}
