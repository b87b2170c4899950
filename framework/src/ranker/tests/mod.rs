//! Tests of ranking, and the Pods they rank.

mod failures;
mod properties;
mod rules;

use futures::FutureExt;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{Chain, Request, Victim, choose};
use crate::{Child, PodView, api::object::Decoder};

type Pods = Vec<Child<PodView>>;
type Rules = Chain<(), PodView>;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// A Pod whose UID is its name. Ages are in seconds before [`NOW`].
#[derive(Clone, Debug)]
struct Sketch {
    name: String,
    node: String,
    zone: String,
    phase: &'static str,
    ready: bool,
    ready_for: Option<i64>,
    age: Option<i64>,
    cost: i32,
    restarts: (i32, i32),
    controller: &'static str,
}

/// A running Pod on a node of its own, ready for 100 s.
fn pod(name: &str) -> Sketch {
    Sketch {
        name: name.to_owned(),
        node: format!("node-of-{name}"),
        zone: String::new(),
        phase: "Running",
        ready: true,
        ready_for: Some(100),
        age: Some(100),
        cost: 0,
        restarts: (0, 0),
        controller: "Set",
    }
}

impl Sketch {
    fn with(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    fn on(self, node: &str) -> Self {
        self.with(|pod| pod.node = node.to_owned())
    }

    fn child(&self) -> Child<PodView> {
        let ago = |age: Option<i64>| age.map(|s| (NOW - SignedDuration::from_secs(s)).to_string());
        let json = json!({
            "metadata": {
                "name": self.name,
                "uid": self.name,
                "creationTimestamp": ago(self.age),
                "labels": {"zone": self.zone},
                "annotations": {"controller.kubernetes.io/pod-deletion-cost": self.cost.to_string()},
                "ownerReferences": [{"kind": self.controller, "controller": true}],
            },
            "spec": {
                "nodeName": self.node,
                "initContainers": [{"name": "sidecar", "restartPolicy": "Always"}],
            },
            "status": {
                "phase": self.phase,
                "conditions": [{
                    "type": "Ready",
                    "status": if self.ready { "True" } else { "False" },
                    "lastTransitionTime": ago(self.ready_for),
                }],
                "containerStatuses": [{"restartCount": self.restarts.0}],
                "initContainerStatuses": [{"name": "sidecar", "restartCount": self.restarts.1}],
            },
        });
        let entry = Decoder::default()
            .entry::<PodView>(&json.to_string())
            .unwrap();
        entry.child().unwrap().clone()
    }
}

fn children(pods: &[Sketch]) -> Pods {
    pods.iter().map(Sketch::child).collect()
}

/// Each victim as `name rule`.
fn told(victims: &[Victim<PodView>]) -> Vec<String> {
    let tell = |victim: &Victim<PodView>| format!("{} {}", victim.child().name(), victim.rule());
    victims.iter().map(tell).collect()
}

/// The answer of a chain that does no I/O.
fn answer(rules: &Rules, request: Request<'_, (), PodView>) -> Vec<Victim<PodView>> {
    let request = request.at(NOW);
    choose(rules, &request).now_or_never().unwrap().unwrap()
}

fn victims(rules: &Rules, pods: &[Sketch], count: usize) -> Vec<String> {
    told(&answer(rules, Request::new(&(), &children(pods), count)))
}
