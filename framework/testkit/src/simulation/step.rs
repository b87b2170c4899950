//! What users, nodes and other controllers do while a schedule plays.

use std::{fmt, ops::RangeInclusive, sync::Arc, time::Duration};

use kube::api::DeleteParams;
use serde_json::json;
use workload_sdk::BoxError;

use super::{actors::UNREADY_UNTIL, invariant::judge, server::Object, world::World};
use crate::{PodBehavior, error::Result};

/// The annotation by which two templates with the same behaviour differ.
const RELEASE: &str = "workload-sdk-testkit/release";
/// How long probes may fail, in seconds.
const PROBE_FAILURES: [u64; 6] = [1, 4, 4, 30, 100, 400];

type Action = dyn Fn(&mut World) -> Result<(), BoxError> + Send + Sync;

/// A named change to the world, which schedules make at random moments.
#[derive(Clone)]
pub struct Step {
    name: Arc<str>,
    action: Arc<Action>,
}

impl Step {
    /// Take every chance from [`World::choose`] or [`World::number`], so that a seed replays it.
    ///
    /// An error fails the run. Steps come in any order, so one that finds nothing to act on should
    /// do nothing.
    pub fn new(
        name: impl Into<String>,
        action: impl Fn(&mut World) -> Result<(), BoxError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name: name.into().into(),
            action: Arc::new(action),
        }
    }

    /// Its name in the timeline and the report.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Sets `spec.replicas` of one object to a number in the range.
    pub fn scale(kind: &str, name: &str, replicas: RangeInclusive<i32>) -> Self {
        let (kind, name) = (kind.to_owned(), name.to_owned());
        Self::new(format!("scale {name}"), move |world| {
            if world.get(&kind, &name).is_some() {
                let replicas = world.number(replicas.clone());
                world.patch(&kind, &name, json!({ "spec": { "replicas": replicas } }))?;
            }
            Ok(())
        })
    }

    /// Changes `spec.template` of one object to one of two templates whose Pods behave in this way.
    /// With [`PodBehavior::Unready`], that is a broken release. It fails for an object that has no such field.
    pub fn release(kind: &str, name: &str, behavior: PodBehavior) -> Self {
        let kind = kind.to_owned();
        let name = name.to_owned();
        let behavior = behavior.as_str();
        Self::new(format!("release {behavior} Pods of {name}"), move |world| {
            if let Some(owner) = world.get(&kind, &name) {
                if !owner["spec"]["template"].is_object() {
                    return Err(format!(
                        "{owner} has no spec.template; change its templates with `Step::new`"
                    )
                    .into());
                }
                let release = world.number(1..=2).to_string();
                let annotations = json!({ PodBehavior::KEY: behavior, RELEASE: release });
                let template = json!({ "metadata": { "annotations": annotations } });
                world.patch(&kind, &name, json!({ "spec": { "template": template } }))?;
            }
            Ok(())
        })
    }

    /// Has every ready Pod fail its readiness probe, and pass it again after 1 to 400 s.
    pub fn fail_probes() -> Self {
        Self::new("fail the probes", |world| {
            let seconds = world.choose(PROBE_FAILURES).unwrap_or_default();
            let until = world.now() + Duration::from_secs(seconds);
            let patch = json!({ "metadata": { "annotations": { UNREADY_UNTIL: until } } });
            for pod in world.pods().iter().filter(|pod| pod.is_ready()) {
                world.patch("Pod", &full_name(pod), patch.clone())?;
            }
            Ok(())
        })
    }

    /// Deletes the Pods of one node, with their usual grace period. The node stays schedulable.
    pub fn drain_a_node() -> Self {
        Self::new("drain a node", |world| {
            if let Some(node) = world.choose(world.list("Node")) {
                delete_pods_of(world, &node, &DeleteParams::default())?;
            }
            Ok(())
        })
    }

    /// Deletes one node, and its Pods without a grace period. If a node is lost already, that one
    /// registers again instead.
    pub fn lose_a_node() -> Self {
        Self::new("lose a node or get it back", |world| {
            let histories = world.histories("Node").into_iter();
            let mut nodes = histories.filter_map(<[_]>::last);
            if let Some(lost) = nodes.find(|node| world.get("Node", node.name()).is_none()) {
                let mut node = lost.json().clone();
                node["metadata"] = json!({ "name": lost.name(), "labels": lost.labels() });
                world.create(node)?;
            } else if let Some(node) = world.choose(world.list("Node")) {
                // In this order, a restore of the storage cannot bring back Pods without their node.
                delete_pods_of(world, &node, &DeleteParams::default().grace_period(0))?;
                world.delete("Node", node.name(), &DeleteParams::default())?;
            }
            Ok(())
        })
    }

    /// Deletes one active Pod, with its usual grace period.
    pub fn delete_a_pod() -> Self {
        Self::on_a_pod("delete a Pod".into(), |world, _, name| {
            world.delete("Pod", name, &DeleteParams::default())
        })
    }

    /// Has the node of one active Pod treat it in this way from now on, as in making it fail.
    pub fn set_a_pods_behavior(behavior: PodBehavior) -> Self {
        let behavior = behavior.as_str();
        Self::on_a_pod(format!("make a Pod {behavior}"), move |world, _, name| {
            let patch = json!({ "metadata": { "annotations": { PodBehavior::KEY: behavior } } });
            world.patch("Pod", name, patch).map(drop)
        })
    }

    /// Gives one active Pod this label, or takes it off if the Pod has it.
    pub fn toggle_a_pods_label(key: &str, value: &str) -> Self {
        let (key, value) = (key.to_owned(), value.to_owned());
        Self::on_a_pod(format!("toggle {key}={value}"), move |world, pod, name| {
            let value = (pod.label(&key) != Some(&value)).then_some(&value);
            let patch = json!({ "metadata": { "labels": { &key: value } } });
            world.patch("Pod", name, patch).map(drop)
        })
    }

    fn on_a_pod(
        name: String,
        action: impl Fn(&mut World, &Object, &str) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, move |world| {
            let active = world.pods().into_iter().filter(Object::is_active);
            if let Some(pod) = world.choose(active) {
                action(world, &pod, &full_name(&pod))?;
            }
            Ok(())
        })
    }

    pub(super) fn take(&self, world: &mut World) -> Result<()> {
        world.note("step", &self.name);
        judge("the step", &self.name, || (self.action)(world))
    }
}

fn full_name(pod: &Object) -> String {
    format!("{}/{}", pod.namespace(), pod.name())
}

fn delete_pods_of(world: &mut World, node: &Object, params: &DeleteParams) -> Result<()> {
    let pods = world.pods();
    let mut hosted = pods
        .iter()
        .filter(|pod| pod["spec"]["nodeName"] == node.name());
    hosted.try_for_each(|pod| world.delete("Pod", &full_name(pod), params))
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Step").field(&self.name).finish()
    }
}
