//! Which nodes a Pod may run on, and tying it to one of them.

use k8s_openapi::{
    api::core::v1::{
        Node, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, Toleration,
    },
    apimachinery::pkg::apis::meta::v1::{LabelSelector, LabelSelectorRequirement},
};
use serde::Deserialize;

use crate::{Child, Error, Selector, View};

const NAME_FIELD: &str = "metadata.name";

/// What [`Placement`] reads of a Node. A change to anything but its labels and taints, such as a
/// heartbeat, wakes no reconciler.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct NodeView {
    spec: Option<NodeSpec>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct NodeSpec {
    taints: Option<Vec<Taint>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

impl View for NodeView {
    type Resource = Node;

    const MAY_REPORT_READINESS: bool = false;

    fn same_as(&self, earlier: &Self) -> bool {
        self == earlier
    }
}

/// Whether a Pod may be on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fit {
    /// A new Pod may be scheduled there.
    Schedulable,
    /// A Pod that is there may stay, but a `NoSchedule` taint keeps new ones off.
    MayStay,
    /// The Pod does not select the node, or does not tolerate a `NoExecute` taint.
    Excluded,
}

/// What a Pod asks of a node: its `nodeName`, `nodeSelector`, required node affinity and tolerations.
/// Resources, ports and other Pods are left to the scheduler.
#[derive(Clone, Debug)]
pub struct Placement {
    node_name: Option<String>,
    selector: Selector,
    /// One of them must hold. `None` if the Pod has no required affinity.
    terms: Option<Vec<Term>>,
    tolerations: Vec<Toleration>,
}

/// Requirements that must all hold. A term without any matches no node.
#[derive(Clone, Debug)]
struct Term(Vec<Requirement>);

#[derive(Clone, Debug)]
enum Requirement {
    Labels(Selector),
    Above(String, i64),
    Below(String, i64),
    Named(String),
    NotNamed(String),
}

impl Placement {
    /// Fails, for good, if the API server would refuse any of this in a Pod. A mistyped requirement
    /// would match no node, and a controller that went by it would remove all its Pods.
    pub fn of(pod: &PodSpec) -> Result<Self, Error> {
        let selector = Selector::try_from(&LabelSelector {
            match_labels: pod.node_selector.clone(),
            match_expressions: None,
        });
        let tolerations = pod.tolerations.clone().unwrap_or_default();
        tolerations.iter().try_for_each(check_toleration)?;
        let node_affinity = pod
            .affinity
            .as_ref()
            .and_then(|it| it.node_affinity.as_ref());
        let required = node_affinity.and_then(|it| {
            it.required_during_scheduling_ignored_during_execution
                .as_ref()
        });
        let terms = required.map(|it| match &it.node_selector_terms[..] {
            [] => Err(invalid("node affinity", "it needs at least one term")),
            terms => terms.iter().map(Term::new).collect(),
        });
        Ok(Self {
            node_name: pod.node_name.clone().filter(|it| !it.is_empty()),
            selector: selector.map_err(|error| invalid("nodeSelector", error))?,
            terms: terms.transpose()?,
            tolerations,
        })
    }

    /// Whether the Pod may be on `node`.
    pub fn fit(&self, node: &Child<NodeView>) -> Fit {
        let has_untolerated = |effect: &str| {
            let taints = node.spec.iter().flat_map(|it| it.taints.iter().flatten());
            taints
                .filter(|it| it.effect == effect)
                .any(|taint| !self.tolerations.iter().any(|it| tolerates(it, taint)))
        };
        let is_selected = self.node_name.as_ref().is_none_or(|it| it == node.name())
            && self.selector.matches(node.labels())
            && self
                .terms
                .as_ref()
                .is_none_or(|terms| terms.iter().any(|it| it.matches(node)));
        if !is_selected || has_untolerated("NoExecute") {
            Fit::Excluded
        } else if has_untolerated("NoSchedule") {
            Fit::MayStay
        } else {
            Fit::Schedulable
        }
    }
}

impl Term {
    fn new(term: &NodeSelectorTerm) -> Result<Self, Error> {
        let labels = term.match_expressions.iter().flatten().map(on_label);
        let fields = term.match_fields.iter().flatten().map(on_field);
        labels.chain(fields).collect::<Result<_, _>>().map(Self)
    }

    fn matches(&self, node: &Child<NodeView>) -> bool {
        let number = |key: &str| node.label(key)?.parse::<i64>().ok();
        let holds = |requirement: &Requirement| match requirement {
            Requirement::Labels(selector) => selector.matches(node.labels()),
            Requirement::Above(key, bound) => number(key).is_some_and(|it| it > *bound),
            Requirement::Below(key, bound) => number(key).is_some_and(|it| it < *bound),
            Requirement::Named(name) => name == node.name(),
            Requirement::NotNamed(name) => name != node.name(),
        };
        !self.0.is_empty() && self.0.iter().all(holds)
    }
}

fn on_label(requirement: &NodeSelectorRequirement) -> Result<Requirement, Error> {
    let NodeSelectorRequirement {
        key,
        operator,
        values,
    } = requirement.clone();
    let bound = || match values.as_deref() {
        Some([value]) if let Ok(bound) = value.parse() => Ok(bound),
        _ => Err(invalid("node affinity", "Gt and Lt need one whole number")),
    };
    match &*operator {
        "Gt" => Ok(Requirement::Above(key, bound()?)),
        "Lt" => Ok(Requirement::Below(key, bound()?)),
        _ => Selector::try_from(&LabelSelector {
            match_labels: None,
            match_expressions: Some(vec![LabelSelectorRequirement {
                key,
                operator,
                values,
            }]),
        })
        .map(Requirement::Labels)
        .map_err(|error| invalid("node affinity", error)),
    }
}

fn on_field(requirement: &NodeSelectorRequirement) -> Result<Requirement, Error> {
    let values = requirement.values.as_deref();
    match (&*requirement.key, &*requirement.operator, values) {
        (NAME_FIELD, "In", Some([name])) => Ok(Requirement::Named(name.clone())),
        (NAME_FIELD, "NotIn", Some([name])) => Ok(Requirement::NotNamed(name.clone())),
        _ => Err(invalid(
            "node affinity",
            "matchFields takes only metadata.name, with In or NotIn and one value",
        )),
    }
}

fn text(field: &Option<String>) -> &str {
    field.as_deref().unwrap_or_default()
}

fn check_toleration(toleration: &Toleration) -> Result<(), Error> {
    let operator = text(&toleration.operator);
    let effect = text(&toleration.effect);
    let problem = if !["", "Equal", "Exists"].contains(&operator) {
        "its operator must be Equal or Exists"
    } else if !["", "NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect) {
        "its effect must be NoSchedule, PreferNoSchedule or NoExecute"
    } else if text(&toleration.key).is_empty() && operator != "Exists" {
        "without a key, its operator must be Exists"
    } else if operator == "Exists" && !text(&toleration.value).is_empty() {
        "with the operator Exists, it takes no value"
    } else if toleration.toleration_seconds.is_some() && effect != "NoExecute" {
        "tolerationSeconds needs the effect NoExecute"
    } else if let Some(key) = toleration.key.as_deref().filter(|it| !it.is_empty()) {
        let checked = Selector::equals(key, text(&toleration.value));
        return checked
            .map(drop)
            .map_err(|error| invalid("toleration", error));
    } else {
        return Ok(());
    };
    Err(invalid("toleration", problem))
}

fn tolerates(toleration: &Toleration, taint: &Taint) -> bool {
    ["", &taint.key].contains(&text(&toleration.key))
        && ["", &taint.effect].contains(&text(&toleration.effect))
        && (text(&toleration.operator) == "Exists" || text(&toleration.value) == taint.value)
}

fn invalid(part: &str, problem: impl std::fmt::Display) -> Error {
    let message = format!("the Pod template has an invalid {part}: {problem}");
    Error::invalid("InvalidTemplate", message)
}

/// Has the scheduler bind `pod` to `node` and to no other, as a DaemonSet does. This takes the place
/// of the Pod's required node affinity, so check that first with [`Placement`].
pub fn pin_to_node(pod: &mut Pod, node: &str) {
    let term = NodeSelectorTerm {
        match_expressions: None,
        match_fields: Some(vec![NodeSelectorRequirement {
            key: NAME_FIELD.into(),
            operator: "In".into(),
            values: Some(vec![node.into()]),
        }]),
    };
    let affinity = pod
        .spec
        .get_or_insert_default()
        .affinity
        .get_or_insert_default();
    let node_affinity = affinity.node_affinity.get_or_insert_default();
    node_affinity.required_during_scheduling_ignored_during_execution = Some(NodeSelector {
        node_selector_terms: vec![term],
    });
}
