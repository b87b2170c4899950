//! Pods that run to completion: what a Job's failure policy says of one, and giving one its index.

use k8s_openapi::api::{
    batch::v1::{PodFailurePolicy, PodFailurePolicyOnExitCodesRequirement, PodFailurePolicyRule},
    core::v1::{EnvVar, EnvVarSource, ObjectFieldSelector, Pod},
};

use super::view::PodView;
use crate::api::{
    object::Child,
    work::{INDEX, OnFailure},
};

const INDEX_VARIABLE: &str = "JOB_COMPLETION_INDEX";

/// What the first rule of a Job's `podFailurePolicy` that matches says about a Pod's failure. It is for
/// [`on_failure`](crate::rollout::Replicas::on_failure).
pub fn apply_failure_policy(policy: Option<&PodFailurePolicy>, pod: &Child<PodView>) -> OnFailure {
    let rules = policy.into_iter().flat_map(|policy| &policy.rules);
    for (position, rule) in rules.enumerate() {
        let Some(cause) = cause_by(rule, pod) else {
            continue;
        };
        match &*rule.action {
            "Count" => return OnFailure::Count,
            "Ignore" => return OnFailure::Ignore,
            "FailIndex" => return OnFailure::FailIndex,
            "FailJob" => {
                return OnFailure::FailWork(format!(
                    "pod {} {cause}, so rule {position} fails the work",
                    pod.name()
                ));
            }
            _ => {}
        }
    }
    OnFailure::Count
}

/// `None` unless the rule matches.
fn cause_by(rule: &PodFailurePolicyRule, pod: &PodView) -> Option<String> {
    if let Some(requirement) = &rule.on_exit_codes {
        let (container, code) = pod
            .exit_codes()
            .find(|(container, code)| is_met(requirement, container, *code))?;
        return Some(format!(
            "has the exit code {code} in its container {container}"
        ));
    }
    let mut patterns = rule.on_pod_conditions.iter().flatten();
    let pattern = patterns.find(|pattern| {
        let status = pattern
            .status
            .as_deref()
            .filter(|status| !status.is_empty());
        pod.last_condition(&pattern.type_) == Some(status.unwrap_or("True"))
    })?;
    Some(format!("has the condition {}", pattern.type_))
}

fn is_met(
    requirement: &PodFailurePolicyOnExitCodesRequirement,
    container: &str,
    code: i32,
) -> bool {
    let is_listed = requirement.values.contains(&code);
    requirement
        .container_name
        .as_ref()
        .is_none_or(|name| name == container)
        && requirement.operator == if is_listed { "In" } else { "NotIn" }
}

/// Gives a Pod of indexed work the host name `OWNER-INDEX` and the variable `JOB_COMPLETION_INDEX`, as a Job does.
/// Call it in [`adapt`](crate::rollout::Replicas::adapt).
pub fn give_index(pod: &mut Pod, owner: &str, index: &str) {
    let spec = pod.spec.get_or_insert_default();
    spec.hostname = Some(format!("{owner}-{index}"));
    let field = ObjectFieldSelector {
        api_version: None,
        field_path: format!("metadata.labels['{INDEX}']"),
    };
    let variable = EnvVar {
        name: INDEX_VARIABLE.into(),
        value: None,
        value_from: Some(EnvVarSource {
            field_ref: Some(field),
            ..EnvVarSource::default()
        }),
    };
    for container in spec
        .containers
        .iter_mut()
        .chain(spec.init_containers.iter_mut().flatten())
    {
        let variables = container.env.get_or_insert_default();
        if variables.iter().all(|other| other.name != INDEX_VARIABLE) {
            variables.push(variable.clone());
        }
    }
}
