//! [`PodView`] as a view, and its JSON decoder. Strings are borrowed and lists are folded as they are read, so a
//! Pod without sidecars or node affinity allocates its node's name alone. Any field may be absent or null.

use std::{borrow::Cow, fmt, marker::PhantomData};

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};

use super::{Phase, PodView, facts::parse_deletion_cost, protobuf};
use crate::{State, View, api::object::FromProtobuf};

impl View for PodView {
    type Resource = Pod;

    const FROM_PROTOBUF: FromProtobuf<Self> = Some(protobuf::decode);

    fn counts_as_ready(&self) -> bool {
        self.is_ready()
    }

    fn counts_as_ready_since(&self) -> Option<Timestamp> {
        self.ready_since()
    }

    fn counts_as_unready_since(&self) -> Option<Timestamp> {
        self.ready_changed.filter(|_| !self.ready)
    }

    fn same_as(&self, earlier: &Self) -> bool {
        if self.ready || self.ready_changed.is_none() || earlier.ready_changed.is_some() {
            return self == earlier;
        }
        // A starting Pod that gets its `Ready` condition, as false, is no news to any reconciler.
        let at_the_earlier_time = Self {
            ready_changed: earlier.ready_changed,
            ..self.clone()
        };
        at_the_earlier_time == *earlier
    }

    fn state(&self) -> State {
        self.phase.state()
    }
}

impl<'de> Deserialize<'de> for PodView {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pod = RawPod::deserialize(deserializer)?;
        let spec = pod.spec.unwrap_or_default();
        let status = pod.status.unwrap_or_default();
        let annotations = pod.metadata.and_then(|metadata| metadata.annotations);
        let ready = status.conditions.0;
        let sidecars = spec.init_containers.0;
        let bound_to = spec.node_name.filter(|name| !name.0.is_empty());
        Ok(Self {
            is_bound: bound_to.is_some(),
            target_node: (bound_to.or_else(|| spec.affinity?.pinned_to()))
                .map(|name| name.0.into()),
            phase: Phase::from_name(text(&status.phase)),
            ready: ready.as_ref().is_some_and(|it| text(&it.status) == "True"),
            ready_changed: ready.and_then(|ready| ready.last_transition_time?.0.parse().ok()),
            restarts: status.container_statuses.0,
            sidecar_restarts: (status.init_container_statuses.0.iter())
                .filter(|(name, _)| sidecars.contains(name))
                .fold(0, |most, (_, restarts)| most.max(*restarts)),
            deletion_cost: annotations.map_or(0, |all| parse_deletion_cost(text(&all.cost))),
            ip: text(&status.ip).parse().ok(),
        })
    }
}

/// Serde borrows a `Cow` only when it is a field by itself, not inside an `Option`.
#[derive(Deserialize, Default, PartialEq)]
#[serde(transparent)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

fn text<'a>(field: &'a Option<Text<'_>>) -> &'a str {
    field.as_ref().map_or("", |text| &text.0)
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct RawPod<'a> {
    metadata: Option<Metadata<'a>>,
    spec: Option<Spec<'a>>,
    status: Option<Status<'a>>,
}

#[derive(Deserialize)]
struct Metadata<'a> {
    #[serde(borrow)]
    annotations: Option<Annotations<'a>>,
}

#[derive(Deserialize)]
struct Annotations<'a> {
    #[serde(borrow, rename = "controller.kubernetes.io/pod-deletion-cost")]
    cost: Option<Text<'a>>,
}

#[derive(Deserialize, Default)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase")]
struct Spec<'a> {
    node_name: Option<Text<'a>>,
    affinity: Option<Affinity<'a>>,
    #[serde(deserialize_with = "fold")]
    init_containers: Sidecars<'a>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct Affinity<'a> {
    node_affinity: Option<NodeAffinity<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct NodeAffinity<'a> {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelector<'a>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct NodeSelector<'a> {
    node_selector_terms: Option<Vec<NodeSelectorTerm<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct NodeSelectorTerm<'a> {
    match_fields: Option<Vec<FieldRequirement<'a>>>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a")]
struct FieldRequirement<'a> {
    operator: Option<Text<'a>>,
    values: Option<Vec<Text<'a>>>,
}

impl<'a> Affinity<'a> {
    /// The API server allows no field here but the node's name, and only one value for it.
    fn pinned_to(self) -> Option<Text<'a>> {
        let terms = self.node_affinity?.required?.node_selector_terms?;
        let mut fields = terms.into_iter().flat_map(|it| it.match_fields).flatten();
        fields.find(|it| text(&it.operator) == "In")?.values?.pop()
    }
}

#[derive(Deserialize, Default)]
#[serde(bound = "'de: 'a", default, rename_all = "camelCase")]
struct Status<'a> {
    phase: Option<Text<'a>>,
    #[serde(rename = "podIP")]
    ip: Option<Text<'a>>,
    #[serde(deserialize_with = "fold")]
    conditions: FirstReady<'a>,
    #[serde(deserialize_with = "fold")]
    container_statuses: MostRestarts,
    #[serde(deserialize_with = "fold")]
    init_container_statuses: Restarted<'a>,
}

#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct Condition<'a> {
    r#type: Option<Text<'a>>,
    status: Option<Text<'a>>,
    last_transition_time: Option<Text<'a>>,
}

/// A container, or its status.
#[derive(Deserialize)]
#[serde(bound = "'de: 'a", rename_all = "camelCase")]
struct Container<'a> {
    name: Option<Text<'a>>,
    restart_policy: Option<Text<'a>>,
    restart_count: Option<i32>,
}

/// What is kept of a list.
trait Fold<'de>: Default {
    type Item: Deserialize<'de>;

    fn add(&mut self, item: Self::Item);
}

#[derive(Default)]
struct FirstReady<'a>(Option<Condition<'a>>);

impl<'de: 'a, 'a> Fold<'de> for FirstReady<'a> {
    type Item = Condition<'a>;

    fn add(&mut self, condition: Condition<'a>) {
        if text(&condition.r#type) == "Ready" {
            self.0.get_or_insert(condition);
        }
    }
}

#[derive(Default)]
struct MostRestarts(i32);

impl<'de> Fold<'de> for MostRestarts {
    type Item = Container<'de>;

    fn add(&mut self, status: Container<'de>) {
        self.0 = self.0.max(status.restart_count.unwrap_or(0));
    }
}

#[derive(Default)]
struct Sidecars<'a>(Vec<Text<'a>>);

impl<'de: 'a, 'a> Fold<'de> for Sidecars<'a> {
    type Item = Container<'a>;

    fn add(&mut self, container: Container<'a>) {
        if text(&container.restart_policy) == "Always" {
            self.0.extend(container.name);
        }
    }
}

#[derive(Default)]
struct Restarted<'a>(Vec<(Text<'a>, i32)>);

impl<'de: 'a, 'a> Fold<'de> for Restarted<'a> {
    type Item = Container<'a>;

    fn add(&mut self, status: Container<'a>) {
        let restarts = status.restart_count.filter(|restarts| *restarts > 0);
        self.0.extend(status.name.zip(restarts));
    }
}

fn fold<'de, D: Deserializer<'de>, F: Fold<'de>>(deserializer: D) -> Result<F, D::Error> {
    struct List<F>(PhantomData<F>);

    impl<'de, F: Fold<'de>> Visitor<'de> for List<F> {
        type Value = F;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a list")
        }

        fn visit_unit<E>(self) -> Result<F, E> {
            Ok(F::default())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<F, A::Error> {
            let mut kept = F::default();
            while let Some(item) = list.next_element()? {
                kept.add(item);
            }
            Ok(kept)
        }
    }

    deserializer.deserialize_any(List(PhantomData))
}
