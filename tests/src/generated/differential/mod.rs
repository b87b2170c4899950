//! The same random steps go to a MyReplicaSet and to a built-in ReplicaSet, and after each their
//! Pods, ownership and status must agree.
//!
//! Upstream breaks full ties at random, and within one age bucket by UID. So each Pod gets a
//! restart count of its own, and ready times are equal or buckets apart: every victim is then
//! determined. Bound Pods share one node, since the crowded-node rule differs on purpose.

mod side;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::try_join;
use k8s_openapi::{
    api::apps::v1::ReplicaSet,
    jiff::{SignedDuration, Timestamp},
};
use kube::api::Patch;
use myreplicaset::MyReplicaSet;
use serde_json::{Value, json};

use super::{SET, play, pod_spec, remove_pods};
use crate::support::pod;
use side::{Side, Sight};

const STEPS: usize = 20;
/// Minutes since a Pod became ready, each in the middle of one of upstream's buckets.
const READY_AGES: [i64; 3] = [50, 420, 3300];
/// Between the first two of those.
const MIN_READY_SECONDS: i32 = 3 * 60 * 60;
const COST: &str = "controller.kubernetes.io/pod-deletion-cost";

#[tokio::test]
async fn random_steps_end_as_they_do_for_the_built_in() -> Result<()> {
    let choices = play("differential", 4, 4, compare).await?;
    let (cases, choices) = (choices.len(), choices.iter().sum::<usize>());
    let done = format!("{cases} cases of {STEPS} steps: {choices} choices of victims compared");
    println!("{done}");
    ensure!(cases < 4 || choices >= 3 * cases, "too tame: {done}");
    Ok(())
}

/// A Pod is given by its position in [`Side::names`].
#[derive(Debug)]
enum Step {
    Scale(i32),
    EditSpec(Value),
    Create {
        name: String,
        bound: bool,
        owner: Other,
    },
    SetOwner(usize, Other),
    EditMetadata(usize, Value),
    EditStatus(usize, Value),
    Delete(usize),
}

/// Who owns a Pod, besides or instead of the set.
#[derive(Clone, Copy, Debug)]
enum Other {
    Nobody,
    Controller,
    NotController,
}

impl Step {
    async fn apply(&self, side: &Side) -> Result<()> {
        let (scene, name) = (&side.scene, |at: &usize| &side.names[*at]);
        let references = |other: &Other| match other {
            Other::Nobody => json!(null),
            Other::Controller => json!([side.rival]),
            Other::NotController => json!([side.sponsor]),
        };
        match self {
            Self::Scale(replicas) => {
                side.catch_up().await?;
                side.patch_spec(&json!({ "replicas": replicas })).await?;
            }
            Self::EditSpec(spec) => side.patch_spec(spec).await?,
            Self::Create { name, bound, owner } => {
                let mut pod = pod(name, SET);
                pod["metadata"]["ownerReferences"] = references(owner);
                pod["spec"] = pod_spec(*bound, "busybox");
                scene.create_pod(pod).await?;
            }
            Self::SetOwner(at, owner) => {
                let patch = json!({ "metadata": { "ownerReferences": references(owner) } });
                scene.patch_pod(name(at), patch).await?;
            }
            Self::EditMetadata(at, metadata) => {
                scene
                    .patch_pod(name(at), json!({ "metadata": metadata }))
                    .await?;
            }
            Self::EditStatus(at, status) => {
                let patch = Patch::Merge(json!({ "status": status }));
                scene
                    .pods
                    .patch_status(name(at), &Default::default(), &patch)
                    .await?;
            }
            Self::Delete(at) => drop(scene.pods.delete(name(at), &Default::default()).await?),
        }
        Ok(())
    }
}

struct Case {
    rng: Rng,
    began: Timestamp,
    ours: Side,
    built_in: Side,
    pods: Vec<Option<Sight>>,
    story: Vec<String>,
    choices: usize,
}

/// Returns how many times the sets chose victims and left other Pods standing.
async fn compare(seed: u64) -> Result<usize> {
    let mut rng = Rng::with_seed(seed);
    let replicas = rng.i32(3..7);
    let mut case = Case {
        rng,
        began: Timestamp::now(),
        ours: Side::new::<MyReplicaSet>(replicas).await?,
        built_in: Side::new::<ReplicaSet>(replicas).await?,
        pods: Vec::new(),
        story: Vec::new(),
        choices: 0,
    };
    let controller = case.ours.scene.start();
    let outcome = case.run().await;
    outcome.with_context(|| format!("after these steps:\n{}", case.story.join("\n")))?;
    controller.stop().await?;
    for side in [&case.ours, &case.built_in] {
        side.remove_sets().await?;
        remove_pods(&side.scene).await?;
    }
    Ok(case.choices)
}

impl Case {
    async fn run(&mut self) -> Result<()> {
        self.agree().await?;
        for _ in 0..STEPS {
            let (step, members) = (self.draw(), self.positions(|pod| pod.member));
            let standing = self.positions(|pod| !pod.deleting);
            let known = self.pods.len();
            self.apply(&step).await?;
            self.agree().await?;
            let went = |at: usize| self.pods[at].as_ref().is_none_or(|pod| pod.deleting);
            let mut candidates = standing.into_iter().chain(known..self.pods.len());
            let chose = !matches!(step, Step::Delete(_))
                && candidates.any(went)
                && !members.into_iter().all(went);
            self.choices += usize::from(chose);
        }
        Ok(())
    }

    async fn apply(&mut self, step: &Step) -> Result<()> {
        self.story.push(format!("{step:?}"));
        try_join!(step.apply(&self.ours), step.apply(&self.built_in))?;
        if let Step::Create { name, .. } = step {
            // It may be deleted before anyone looks.
            self.ours.names.push(name.clone());
            self.built_in.names.push(name.clone());
        }
        Ok(())
    }

    /// Compares the sides once they have settled, and tells their new Pods apart.
    async fn agree(&mut self) -> Result<()> {
        let (ours, built_in) = try_join!(self.ours.settled(), self.built_in.settled())?;
        let ((status, pods), (their_status, their_pods)) = (ours, built_in);
        ensure!(
            status == their_status,
            "ours reports {status}, the built-in {their_status}"
        );
        ensure!(
            pods.len() == their_pods.len(),
            "they created different numbers of Pods"
        );
        for (at, (ours, theirs)) in pods.iter().zip(&their_pods).enumerate() {
            ensure!(
                ours == theirs,
                "Pod {at} is {ours:#?} for ours, {theirs:#?} for the built-in"
            );
        }
        let known = std::mem::replace(&mut self.pods, pods).len();
        for at in self
            .positions(|pod| pod.active)
            .into_iter()
            .filter(|at| *at >= known)
        {
            let mut status = self.health();
            status["containerStatuses"] = json!([{
                "name": "main", "image": "", "imageID": "", "ready": false,
                "restartCount": self.rng.usize(1..10) * 1000 + at,
            }]);
            self.apply(&Step::EditStatus(at, status)).await?;
        }
        Ok(())
    }

    fn positions(&self, wanted: impl Fn(&Sight) -> bool) -> Vec<usize> {
        let positions = 0..self.pods.len();
        positions
            .filter(|at| self.pods[*at].as_ref().is_some_and(&wanted))
            .collect()
    }

    /// Mostly ready, so that the later rules get to decide.
    fn health(&mut self) -> Value {
        let (phase, ready) = match self.rng.u8(0..10) {
            0 => ("Pending", "False"),
            1 => ("Unknown", "False"),
            2 => ("Running", "False"),
            _ => ("Running", "True"),
        };
        let since = self.began - SignedDuration::from_mins(self.rng.choice(READY_AGES).unwrap());
        let since = format!("{since:.0}");
        let ready = json!({ "type": "Ready", "status": ready, "lastTransitionTime": since });
        json!({ "phase": phase, "conditions": [ready] })
    }

    fn draw(&mut self) -> Step {
        let members = self.positions(|pod| pod.member).len() as i32;
        let outsiders = self.positions(|pod| pod.active && !pod.member);
        let active = self.positions(|pod| pod.active);
        let (health, rng) = (self.health(), &mut self.rng);
        let Some(at) = rng.choice(active).filter(|_| members > 1) else {
            return Step::Scale(rng.i32(3..8));
        };
        let owner = [Other::Nobody, Other::Controller, Other::NotController];
        let (owner, bound) = (rng.choice(owner).unwrap(), rng.u8(0..4) > 0);
        match rng.u8(0..23) {
            0..4 => Step::Scale(members - rng.i32(1..3)),
            4..6 => Step::Scale(rng.i32(2..8)),
            6 => {
                let labels = json!({ "revision": rng.u8(0..3).to_string() });
                let spec = pod_spec(bound, &format!("nginx:{}", rng.u8(..)));
                let template = json!({ "metadata": { "labels": labels }, "spec": spec });
                Step::EditSpec(json!({ "template": template }))
            }
            7 => Step::EditSpec(json!({ "minReadySeconds": rng.choice([0, MIN_READY_SECONDS]) })),
            8..10 => {
                let name = format!("bare-{}", self.pods.len());
                Step::Create { name, bound, owner }
            }
            10..12 => Step::SetOwner(rng.choice(outsiders).filter(|_| bound).unwrap_or(at), owner),
            12..14 => Step::EditMetadata(at, json!({ "labels": { "app": "debug" } })),
            14..16 => {
                let at = rng.choice(outsiders).unwrap_or(at);
                Step::EditMetadata(at, json!({ "labels": { "app": SET } }))
            }
            16..19 => {
                let cost = rng.i8(-3..4).to_string();
                Step::EditMetadata(at, json!({ "annotations": { COST: cost } }))
            }
            19..21 => Step::EditStatus(at, health),
            21 => Step::EditStatus(at, json!({ "phase": "Failed" })),
            _ => Step::Delete(at),
        }
    }
}
