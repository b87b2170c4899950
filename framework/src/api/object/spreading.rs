//! The spreading over nodes and zones that the scheduler gives by default only to the Pods of built-in kinds.
//!
//! Its default is two soft constraints, for the host name and the zone. In a Pod's own spec, a constraint for the
//! zone would switch off both on every node that has no zone. So zones get a preferred anti-affinity, which
//! passes over such nodes.

use k8s_openapi::{
    api::core::v1::{PodAffinityTerm, PodSpec, TopologySpreadConstraint, WeightedPodAffinityTerm},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde_json::Value;

const HOST: &str = "kubernetes.io/hostname";
const ZONE: &str = "topology.kubernetes.io/zone";
const MAX_SKEW: i32 = 3;
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

/// Spreads the Pods that match `siblings`, unless the spec names a node or has constraints of its own.
pub(crate) fn add_to(pod: &mut PodSpec, siblings: LabelSelector) {
    let has_constraints = pod
        .topology_spread_constraints
        .iter()
        .flatten()
        .next()
        .is_some();
    if has_constraints || pod.node_name.as_ref().is_some_and(|name| !name.is_empty()) {
        return;
    }
    pod.topology_spread_constraints = Some(vec![TopologySpreadConstraint {
        label_selector: Some(siblings.clone()),
        max_skew: MAX_SKEW,
        topology_key: HOST.into(),
        when_unsatisfiable: "ScheduleAnyway".into(),
        ..TopologySpreadConstraint::default()
    }]);

    // An anti-affinity weighs as much with the scheduler as the template's own preferences, which must win.
    let affinities = serde_json::json!(pod.affinity);
    let mut affinities = affinities
        .as_object()
        .into_iter()
        .flat_map(|all| all.values());
    if affinities.all(|affinity| affinity[PREFERRED][0].is_null()) {
        let other_zones = WeightedPodAffinityTerm {
            weight: 1,
            pod_affinity_term: PodAffinityTerm {
                label_selector: Some(siblings),
                topology_key: ZONE.into(),
                ..PodAffinityTerm::default()
            },
        };
        let anti_affinity = pod
            .affinity
            .get_or_insert_default()
            .pod_anti_affinity
            .get_or_insert_default();
        anti_affinity.preferred_during_scheduling_ignored_during_execution =
            Some(vec![other_zones]);
    }
}

/// Takes out of a `live` Pod's spec what [`add_to`] may have put there, if the spec `like` has none of it.
pub(super) fn remove_from(live: &mut Value, like: &Value) {
    let constraints = &live["topologySpreadConstraints"];
    let is_ours = constraints[0]["topologyKey"] == HOST
        && constraints[0]["maxSkew"] == MAX_SKEW
        && constraints[1].is_null();
    if !is_ours || !like["topologySpreadConstraints"].is_null() {
        return;
    }
    let terms = &live["affinity"]["podAntiAffinity"][PREFERRED];
    if terms[0]["podAffinityTerm"]["topologyKey"] == ZONE && terms[1].is_null() {
        remove_unless_in(live, like, &["affinity", "podAntiAffinity", PREFERRED]);
    }
    remove_unless_in(live, like, &["topologySpreadConstraints"]);
}

/// Removes the field at `path`, and each object around it that is left empty, as far as `like` lacks them.
fn remove_unless_in(live: &mut Value, like: &Value, path: &[&str]) {
    if let [name, rest @ ..] = path
        && let Some(fields) = live.as_object_mut()
        && let Some(field) = fields.get_mut(*name)
    {
        remove_unless_in(field, &like[name], rest);
        let is_empty = field.as_object().is_some_and(|inner| inner.is_empty());
        if like[name].is_null() && (rest.is_empty() || is_empty) {
            fields.remove(*name);
        }
    }
}
