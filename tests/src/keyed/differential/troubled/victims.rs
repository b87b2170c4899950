//! Chooses the Pods that a trouble hits, and hits them.
//!
//! The two sides may have different Pods. To be fair, a trouble goes by something that they share,
//! and a single victim is in the same state on both sides.

use anyhow::Result;
use fastrand::Rng;
use kube::api::{DeleteParams, Patch, Preconditions};
use serde_json::json;
use workload_sdk_testkit::PodBehavior;

use super::snapshot::{PodState, Snapshot};
use crate::keyed::workload::Workload;

pub struct Victims {
    pub description: String,
    /// Ours, and the built-in's.
    pub pods: [Vec<PodState>; 2],
}

impl Victims {
    fn those(
        description: String,
        sides: &[Snapshot; 2],
        is_hit: impl Fn(&PodState) -> bool,
    ) -> Self {
        let pods = sides.each_ref().map(|side| {
            let hit = side
                .pods
                .iter()
                .filter(|pod| pod.is_active() && is_hit(pod));
            hit.cloned().collect()
        });
        Self { description, pods }
    }

    /// The Pods of one key, or one Pod of a Deployment.
    pub fn one(sides: &[Snapshot; 2], rng: &mut Rng) -> Option<Self> {
        let [ours, built_in] = sides;
        let is_shared = |pod: &&PodState| match pod.key {
            Some(key) => ours.words_at(key) == built_in.words_at(key),
            None => built_in.words().contains(&pod.word()),
        };
        let reachable = ours
            .pods
            .iter()
            .filter(|pod| pod.is_active() && !pod.is_lost);
        let chosen = rng.choice(reachable.filter(is_shared).collect::<Vec<_>>())?;
        if let Some(key) = chosen.key {
            let is_hit = |pod: &PodState| pod.key == Some(key);
            return Some(Self::those(format!("key {key}"), sides, is_hit));
        }
        let word = chosen.word();
        let mut victims = Self::those(format!("one {word}"), sides, |pod| pod.word() == word);
        victims.pods.iter_mut().for_each(|pods| pods.truncate(1));
        Some(victims)
    }

    /// The Pods on lost nodes, terminating ones included.
    pub fn lost(sides: &[Snapshot; 2]) -> Option<Self> {
        let pods: [Vec<_>; 2] = sides.each_ref().map(|side| {
            let lost = side.pods.iter().filter(|pod| pod.is_lost);
            lost.cloned().collect()
        });
        let description = "the lost nodes".into();
        let is_any_lost = pods.iter().any(|pods| !pods.is_empty());
        is_any_lost.then_some(Self { description, pods })
    }

    /// One, the outdated ones, or all.
    pub fn some(sides: &[Snapshot; 2], rng: &mut Rng) -> Option<Self> {
        let built_in = &sides[1];
        let is_old = |pod: &PodState| pod.is_active() && !built_in.is_updated(pod);
        let is_old_on_both_sides = |pod: &PodState| {
            let has_old = |side: &Snapshot| side.count(|old| is_old(old) && old.key == pod.key) > 0;
            is_old(pod) && sides.iter().all(has_old)
        };
        let victims = match rng.u8(0..5) {
            0 => Self::those("all Pods".into(), sides, |_| true),
            1 | 2 => Self::those("the old Pods".into(), sides, is_old_on_both_sides),
            _ => Self::one(sides, rng)?,
        };
        victims
            .pods
            .iter()
            .all(|pods| !pods.is_empty())
            .then_some(victims)
    }
}

/// Tells its node what to do with this very Pod.
pub async fn set_behavior(side: &Workload, pod: &PodState, behavior: PodBehavior) -> Result<()> {
    let annotations = json!({ PodBehavior::KEY: behavior.as_str() });
    let patch = Patch::Merge(json!({ "metadata": { "uid": pod.uid, "annotations": annotations } }));
    unless_gone(
        side.pods
            .patch_metadata(&pod.name, &Default::default(), &patch)
            .await,
    )
}

pub async fn delete(side: &Workload, pod: &PodState) -> Result<()> {
    let params = DeleteParams::default().preconditions(Preconditions {
        uid: Some(pod.uid.clone()),
        resource_version: None,
    });
    unless_gone(side.pods.delete(&pod.name, &params).await)
}

pub async fn lose(side: &Workload, pod: &PodState) -> Result<()> {
    unless_gone(side.lose_node_of(&pod.name, &pod.uid).await)
}

/// Lets the Pod behave as its template says.
pub async fn recover(side: &Workload, pod: &PodState) -> Result<()> {
    let behavior = if pod.image.starts_with("broken") {
        PodBehavior::Unready
    } else {
        PodBehavior::Ready
    };
    set_behavior(side, pod, behavior).await
}

/// A controller may answer one victim by removing the next, and may give its name to a new Pod.
fn unless_gone<T>(outcome: kube::Result<T>) -> Result<()> {
    match outcome {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status))
            if matches!(status.code, 404 | 409) || status.message.contains("metadata.uid") =>
        {
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}
