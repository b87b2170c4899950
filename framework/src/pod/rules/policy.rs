//! The declarative rules as a field of a custom resource.
//!
//! This is a stored format. It grows by new optional fields and new values of `type`. `type` is
//! decoded as text, so that a controller older than its CRD can still read and scale up an object
//! that uses a newer rule, and refuses only to scale it down.

use futures::future;
use kube::Client;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    nodes::{cordoned_first, pack_nodes, pack_nodes_with_other_pods, spread},
    stock::stock_with,
};
use crate::{
    pod::PodFacts,
    ranker::{Chain, named_first, newest_first, oldest_first},
};

const TYPES: [&str; 5] = [
    "Spread",
    "PackNodes",
    "CordonedFirst",
    "OldestFirst",
    "NewestFirst",
];
const MAX_RULES: usize = 8;
const MAX_NAMES: usize = 1000;
const LABEL_KEY: &str = r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$";

/// Which Pods go first at scale-down. Absent or empty, the order is a ReplicaSet's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScaleDownPolicy {
    /// Names of Pods that go before all others when the replica count is lowered. Naming a Pod does
    /// not by itself delete it, and a name that matches no Pod is ignored.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NAMES), inner(length(min = 1, max = 253)))]
    delete_first: Vec<String>,

    /// Rules in order, each breaking the ties of those before it. Pods that are unscheduled, not
    /// running, not ready or of a lower pod-deletion-cost still go first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RULES))]
    rules: Vec<Rule>,
}

/// One step of the order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.topologyKey) == (self.type == 'Spread')",
        "message": "is required when type is Spread, and not allowed otherwise",
        "fieldPath": ".topologyKey",
    },
    {
        "rule": "!has(self.countOtherPods) || self.type == 'PackNodes'",
        "message": "is allowed only when type is PackNodes",
        "fieldPath": ".countOtherPods",
    },
]))]
struct Rule {
    /// Spread takes from the value of topologyKey that has most Pods. PackNodes takes from the node
    /// that has fewest. CordonedFirst takes from unschedulable nodes. OldestFirst and NewestFirst go
    /// by creation time.
    #[schemars(extend("enum" = TYPES))]
    r#type: String,

    /// For Spread: a label of the Pod or else of its Node, such as topology.kubernetes.io/zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), regex(pattern = LABEL_KEY))]
    topology_key: Option<String>,

    /// For PackNodes: also count the other Pods that the controller can see, except a DaemonSet's
    /// and static ones.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    count_other_pods: Option<bool>,
}

impl ScaleDownPolicy {
    /// Whether it leaves the stock order as it is. For `skip_serializing_if`.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// The named Pods, then the stock order with the rules where [`stock_with`] puts them.
    ///
    /// `client` is used only by `Spread` and `CordonedFirst`, which need
    /// [`node_permission`](crate::ranking::node_permission). A policy that the schema would refuse gives a
    /// chain that fails with the reason, so that it stops nothing but scaling down.
    pub fn chain<O: Sync, V: PodFacts>(&self, client: &Client) -> Chain<O, V> {
        if self.rules.len() > MAX_RULES || self.delete_first.len() > MAX_NAMES {
            return refused(format!(
                "scaleDownPolicy may have at most {MAX_RULES} rules and {MAX_NAMES} names"
            ));
        }
        let order = stock_with(self.rules.iter().map(|rule| rule.chain(client)).collect());
        if self.delete_first.is_empty() {
            order
        } else {
            named_first(&self.delete_first).then(order)
        }
    }
}

impl Rule {
    fn chain<O: Sync, V: PodFacts>(&self, client: &Client) -> Chain<O, V> {
        match (&*self.r#type, &self.topology_key) {
            ("Spread", Some(key)) => spread(client.clone(), key),
            ("Spread", None) => refused("a Spread rule needs a topologyKey".to_owned()),
            ("PackNodes", _) if self.count_other_pods == Some(true) => pack_nodes_with_other_pods(),
            ("PackNodes", _) => pack_nodes(),
            ("CordonedFirst", _) => cordoned_first(client.clone()),
            ("OldestFirst", _) => oldest_first(),
            ("NewestFirst", _) => newest_first(),
            (unknown, _) => refused(format!(
                "this controller knows no rule of type {unknown:?}; upgrade it, or use one of {}",
                TYPES.join(", ")
            )),
        }
    }
}

fn refused<O, V>(reason: String) -> Chain<O, V> {
    Chain::of_async("policy", move |_| {
        Box::pin(future::err(reason.clone().into()))
    })
}
