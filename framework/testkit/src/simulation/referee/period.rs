//! What has happened to one owner and its children since the controller last settled.

use std::collections::BTreeSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use workload_sdk::Selector;

use super::{
    check::{RolloutCheck, Shape},
    spec::Spec,
    updates::{begins_an_update, updates_begun, works},
};
use crate::simulation::{fault::ALTERED, server::Object, world::World, write::Write};

/// The keys that have been wanted during a period.
#[derive(Clone, Default)]
pub struct WantedKeys {
    pub throughout: BTreeSet<String>,
    pub at_times: BTreeSet<String>,
}

impl WantedKeys {
    pub fn new(keys: impl IntoIterator<Item = String>) -> Self {
        let keys = BTreeSet::from_iter(keys);
        Self {
            throughout: keys.clone(),
            at_times: keys,
        }
    }

    pub fn change_to(&mut self, keys: Vec<String>) {
        self.throughout.retain(|key| keys.contains(key));
        self.at_times.extend(keys);
    }
}

pub struct Period<'a> {
    pub world: &'a World,
    pub check: &'a RolloutCheck,
    pub owner: &'a Object,
    /// What the controller may be acting on, oldest first. There is at least one.
    pub specs: Vec<Spec>,
    /// Empty for a pool.
    pub keys: WantedKeys,
    selector: Option<Selector>,
}

impl<'a> Period<'a> {
    /// `observed` has the keys of an owner whose spec does not tell them.
    pub fn new(
        world: &'a World,
        check: &'a RolloutCheck,
        owner: &'a Object,
        observed: Option<&WantedKeys>,
    ) -> Result<Self, String> {
        let mut specs = Vec::new();
        for version in world.versions_since_settled(owner) {
            let fewest = observed.map(|keys| keys.throughout.len());
            let mut spec = Spec::read(check, version, fewest)?;
            // A percentage is at its largest while the most keys are wanted.
            if let Some(keys) = observed {
                let widest = Spec::read(check, version, Some(keys.at_times.len()))?;
                spec.max_surge = widest.max_surge;
                spec.max_unavailable = widest.max_unavailable;
            }
            specs.push(spec);
        }
        specs.dedup();
        let keys = match check.shape {
            Shape::Ordinals => ordinals(&specs),
            Shape::Pool | Shape::Keyed { .. } => observed.cloned().unwrap_or_default(),
        };
        Ok(Self {
            world,
            check,
            owner,
            specs,
            keys,
            selector: selector_of(owner),
        })
    }

    pub fn is_pool(&self) -> bool {
        matches!(self.check.shape, Shape::Pool)
    }

    /// The highest value that the controller may be going by.
    pub fn most<T: Ord + Default>(&self, value: impl Fn(&Spec) -> T) -> T {
        self.specs.iter().map(value).max().unwrap_or_default()
    }

    pub fn least(&self, value: impl Fn(&Spec) -> usize) -> usize {
        self.specs.iter().map(value).min().unwrap_or_default()
    }

    pub fn controls(&self, object: &Object) -> bool {
        let controller = object.controller();
        controller.is_some_and(|reference| reference.uid == self.owner.uid())
    }

    /// Whether this version of a Pod is a child, in whatever state.
    pub fn is_child(&self, pod: &Object) -> bool {
        let is_selected = match &self.selector {
            Some(selector) => selector.matches(pod.labels()),
            None => pod.labels().values().all(|value| value != ALTERED),
        };
        self.controls(pod) && is_selected
    }

    /// The children that exist, including those that have finished or are being deleted.
    pub fn children(&self) -> impl Iterator<Item = &'a Object> {
        let pods = self.world.server.all("Pod");
        pods.filter(|pod| self.is_child(pod))
    }

    pub fn active_children(&self) -> impl Iterator<Item = &'a Object> {
        self.children().filter(|pod| pod.is_active())
    }

    /// Whether the controller has had no reason in this period to think that the Pod is another's.
    pub fn was_child_throughout(&self, pod: &Object) -> bool {
        let mut versions = self.world.versions_since_settled(pod).iter();
        versions.all(|version| self.is_child(version))
    }

    /// The versions in this period of each Pod that was an active child in one of them. An update in place begins a new life.
    pub fn lives(&self) -> Vec<&'a [Object]> {
        let histories = self.world.histories("Pod").into_iter();
        let lives = histories.map(|history| self.world.versions_since_settled(&history[0]));
        let lives =
            lives.flat_map(|life| life.chunk_by(|a, b| updates_begun(a) == updates_begun(b)));
        let is_active_child = |pod: &Object| pod.is_active() && self.is_child(pod);
        lives
            .filter(|life| life.iter().any(is_active_child))
            .collect()
    }

    /// Whether no update in place has ended this life.
    pub fn is_latest(&self, life: &[Object]) -> bool {
        self.world
            .history(&life[0])
            .last()
            .is_some_and(|pod| updates_begun(pod) == updates_begun(&life[0]))
    }

    /// Whether a child of this revision has been ready at any time in the run.
    pub fn has_worked(&self, revision: &str) -> bool {
        let mut versions = self.world.histories("Pod").into_iter().flatten();
        versions.any(|pod| self.check.revision_of(pod) == revision && works(pod))
    }

    /// The writes that the controller has sent in this period.
    pub fn writes(&self) -> &'a [Write] {
        let writes = self.world.writes();
        &writes[writes.partition_point(|write| write.sent_at() < self.world.settled_at())..]
    }

    /// The active children that the controller has removed in this period, each with its write.
    pub fn removals(&self) -> impl Iterator<Item = (&'a Object, &'a Write)> {
        let writes = self.writes().iter();
        let removals = writes.filter_map(|write| Some((victim(write)?, write)));
        removals.filter(|(pod, _)| pod.is_active() && self.is_child(pod))
    }
}

/// The Pod that an applied delete, eviction or update in place landed on.
pub fn victim(write: &Write) -> Option<&Object> {
    let action = (write.verb(), write.resource());
    let removes = matches!(action, ("delete", "pods") | ("create", "pods/eviction"));
    write
        .before()
        .filter(|_| removes || begins_an_update(write))
}

pub fn creates_a_pod(write: &Write) -> bool {
    write.verb() == "create" && write.resource() == "pods"
}

fn ordinals(specs: &[Spec]) -> WantedKeys {
    let keys = |spec: &Spec| Vec::from_iter(spec.ordinals().map(|ordinal| ordinal.to_string()));
    let mut lists = specs.iter().map(keys);
    let mut wanted = WantedKeys::new(lists.next().unwrap_or_default());
    lists.for_each(|keys| wanted.change_to(keys));
    wanted
}

fn selector_of(owner: &Object) -> Option<Selector> {
    let Some(selector) = owner["spec"].get("selector") else {
        return owner["status"]["selector"].as_str()?.parse().ok();
    };
    Selector::try_from(&LabelSelector::deserialize(selector).ok()?).ok()
}
