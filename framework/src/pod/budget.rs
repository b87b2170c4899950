//! A PodDisruptionBudget in the one form that works for every owner.

use k8s_openapi::{
    api::policy::v1::{PodDisruptionBudget, PodDisruptionBudgetSpec},
    apimachinery::pkg::{apis::meta::v1::ObjectMeta, util::intstr::IntOrString},
};

use crate::{Error, Selector, api::strategy::Amount, replicas::negative_count};

/// A budget that lets `max_unavailable` of an owner's `replicas` Pods be evicted at a time. A
/// percentage rounds up. Keep it as a [dependent](crate::dependents), so that it follows the replicas.
///
/// The budget has a whole number as its `minAvailable`. With `maxUnavailable` or a percentage,
/// Kubernetes allows no eviction if the owner is cluster-scoped, has no scale subresource or has 0
/// replicas. The budget also lets unready Pods be evicted, so that they never hold up a node's drain.
///
/// It has no namespace. Under a cluster-scoped owner, set one.
///
/// ```
/// use workload_sdk::k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
/// use workload_sdk::{Selector, pod, rollout::Amount};
///
/// let selector = Selector::equals("app", "web")?;
/// let budget = pod::disruption_budget("web", &selector, 10, Amount::Percent(25))?;
/// assert_eq!(budget.spec.unwrap().min_available, Some(IntOrString::Int(7)));
/// # Ok::<(), workload_sdk::Error>(())
/// ```
pub fn disruption_budget(
    name: &str,
    selector: &Selector,
    replicas: impl TryInto<usize>,
    max_unavailable: Amount,
) -> Result<PodDisruptionBudget, Error> {
    let replicas: usize = replicas.try_into().map_err(|_| negative_count())?;
    let min_available = replicas.saturating_sub(max_unavailable.rounded_up(replicas));
    let min_available = min_available.try_into().unwrap_or(i32::MAX);
    Ok(PodDisruptionBudget {
        metadata: ObjectMeta {
            name: Some(name.to_owned()),
            ..ObjectMeta::default()
        },
        spec: Some(PodDisruptionBudgetSpec {
            selector: Some(selector.try_into()?),
            min_available: Some(IntOrString::Int(min_available)),
            max_unavailable: None,
            unhealthy_pod_eviction_policy: Some("AlwaysAllow".to_owned()),
        }),
        status: None,
    })
}
