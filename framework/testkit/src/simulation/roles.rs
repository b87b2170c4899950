//! What the roles that a manager generates allow it to do.

use serde::Deserialize;
use serde_json::Value;

use super::server::{Request, Verb};

pub struct Roles(Vec<Grant>);

struct Grant {
    /// `None` in a ClusterRole.
    namespace: Option<String>,
    rule: Rule,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rule {
    api_groups: Vec<String>,
    resources: Vec<String>,
    resource_names: Option<Vec<String>>,
    verbs: Vec<String>,
}

impl Roles {
    /// From the output of `Manager::rbac_yaml`, in which each role of the controller is followed by its binding.
    pub fn of(objects: &[Value]) -> Self {
        let bound = objects
            .array_windows()
            .filter(|[_, binding]| binding["roleRef"].is_object());
        let grants = bound.flat_map(|[role, _]| {
            let rules = Vec::<Rule>::deserialize(&role["rules"]).unwrap_or_default();
            let namespace = role["metadata"]["namespace"].as_str();
            rules.into_iter().map(move |rule| Grant {
                namespace: namespace.map(str::to_owned),
                rule,
            })
        });
        Self(grants.collect())
    }

    /// The verb that `request` needs and lacks, if any. An apply that `creates` its object needs two.
    pub fn missing_for(&self, request: &Request, creates: bool) -> Option<&'static str> {
        let needed = [Some(request.verb), creates.then_some(Verb::Create)];
        needed
            .into_iter()
            .flatten()
            .map(Verb::as_str)
            .find(|verb| !self.allow(verb, request))
    }

    fn allow(&self, verb: &str, request: &Request) -> bool {
        let has = |list: &[String], wanted: &str| list.iter().any(|it| it == wanted || it == "*");
        // The name of a new object is in the body, where the authorizer does not look.
        let has_name = request.verb != Verb::Create || request.subresource.is_some();
        let resource = request.resource();
        self.0.iter().any(|Grant { namespace, rule }| {
            has(&rule.resources, &resource)
                && has(&rule.verbs, verb)
                && has(&rule.api_groups, request.kind.group())
                && namespace
                    .as_ref()
                    .is_none_or(|it| *it == request.key.namespace)
                && rule
                    .resource_names
                    .as_ref()
                    .is_none_or(|names| has_name && names.contains(&request.key.name))
        })
    }
}
