//! The random steps of a schedule. Their pauses only vary the interleaving; no verdict rests on one.

use std::{future::ready, time::Duration};

use anyhow::Result;
use kube::{ResourceExt, api::Patch};
use serde_json::json;
use workload_sdk_testkit::{
    eventually,
    proxy::{Reply, Verb},
};

use super::{Case, controller::BUSY, create_set, is_marker};
use crate::generated::{SET, controller_of, is_active};

const MOST_REPLICAS: i32 = 5;
/// How long a step lets the controller act on a new spec, which a fault may keep it from.
const TURN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug)]
enum Meddling {
    LabelOut,
    LabelIn,
    TakeAway,
    Disown,
    Steal,
    Protect,
    Unprotect,
    Fail,
    Delete,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    Refused,
    NeverArrives,
    ReplyLost,
    CommitsLate,
    Stalled,
    ReplyStalled,
    Altered,
}

impl Case {
    pub(super) async fn step(&mut self) -> Result<()> {
        use Meddling::*;
        // Each step draws from a generator of its own, so that timing cannot change later ones.
        let mut rng = self.rng.fork();
        let (replicas, proxy) = (self.set.spec.replicas, &self.scene.proxy);
        let watched = rng.choice(["pods", "pods", "myreplicasets"]).unwrap();
        let pick = rng.usize(..);
        match rng.u8(0..26) {
            0..4 => self.scale(rng.i32(0..=MOST_REPLICAS)).await?,
            4..8 => {
                let all = [
                    LabelOut, LabelIn, TakeAway, Disown, Steal, Protect, Unprotect, Fail, Delete,
                ];
                self.meddle(rng.choice(all).unwrap(), pick).await?;
            }
            8..10 => {
                let name = format!("bare-{}", rng.u32(..));
                let owners = (rng.u8(0..4) == 0).then(|| [self.rival.clone()]);
                self.story.push(format!("create {name} under {owners:?}"));
                self.create_pod(&name, SET, json!(owners)).await?;
            }
            10..13 => {
                let verbs = [Verb::Create, Verb::Delete, Verb::Patch, Verb::Get];
                self.inject(rng.choice(verbs).unwrap(), &mut rng);
            }
            13 => {
                proxy.hold_watches(watched);
                self.story.push(format!("hold the watch of {watched}"));
            }
            14..17 => {
                proxy.release_watches("pods");
                proxy.release_watches("myreplicasets");
                self.story.push("release the watches".into());
            }
            17 if !self.rules.is_empty() => {
                let rule = self.rules.remove(pick % self.rules.len());
                self.story.push(format!("release {rule:?}"));
                rule.release().await?;
            }
            17 | 18 => {
                self.story.push("relist Pods".into());
                let floor = self.version().await?;
                proxy.force_relist("pods").await?;
                self.diary.lock().unwrap().floor = floor;
            }
            19 => {
                self.story.push("restart".into());
                self.restart().await?;
            }
            20 => self.recreate(rng.i32(1..=MOST_REPLICAS)).await?,
            // The two races that matter most take several steps in a row, which chance seldom gives.
            21..23 => {
                self.hide_pods();
                self.inject(Verb::Create, &mut rng);
                self.scale(replicas + 1).await?;
                self.scale(replicas + 2).await?;
            }
            _ => {
                self.hide_pods();
                let change = rng.choice([LabelOut, TakeAway, Steal, Protect]).unwrap();
                self.meddle(change, pick).await?;
                self.scale(rng.i32(0..2)).await?;
                self.scale(rng.i32(2..=MOST_REPLICAS)).await?;
            }
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(0..60))).await;
        Ok(())
    }

    fn hide_pods(&mut self) {
        self.story.push("hold the watch of Pods alone".into());
        self.scene.proxy.hold_watches("pods");
        self.scene.proxy.release_watches("myreplicasets");
    }

    async fn scale(&mut self, replicas: i32) -> Result<()> {
        self.story.push(format!("scale to {replicas}"));
        self.set = self.scene.scale(SET, replicas).await?;
        let answered = || {
            let passes = &self.diary.lock().unwrap().passes;
            ready(anyhow::Ok(
                passes.iter().any(|it| it.ended && self.is_current(it)),
            ))
        };
        drop(eventually("a pass", answered).within(TURN).is(true).await);
        Ok(())
    }

    async fn recreate(&mut self, replicas: i32) -> Result<()> {
        self.story
            .push(format!("orphan the Pods to a new set of {replicas}"));
        self.scene.orphan_pods_of(SET).await?;
        let gone = eventually("the set is gone", || self.scene.sets.get_opt(SET));
        gone.satisfies(Option::is_none).await?;
        self.set = create_set(&self.scene, replicas, self.bound).await?;
        Ok(())
    }

    fn inject(&mut self, verb: Verb, rng: &mut fastrand::Rng) {
        use Fault::*;
        let all = [
            Refused,
            NeverArrives,
            ReplyLost,
            ReplyLost,
            CommitsLate,
            CommitsLate,
            Stalled,
            ReplyStalled,
            Altered,
        ];
        let (fault, times) = (rng.choice(all).unwrap(), rng.usize(1..4));
        self.story
            .push(format!("the next {times} {verb:?}: {fault:?}"));
        let rule = self.scene.proxy.on(verb, "pods").times(times);
        let silence = if rng.bool() {
            Reply::hang_up()
        } else {
            Reply::status(504)
        };
        self.rules.push(match fault {
            Altered if verb == Verb::Create => {
                rule.alter(|pod| pod["metadata"]["labels"]["app"] = json!("altered"))
            }
            Refused | Altered => rule.answer(403),
            NeverArrives => rule.answer(silence),
            ReplyLost => rule.forward_then_answer(silence),
            CommitsLate => rule.answer_then_forward(silence),
            Stalled => rule.stall(),
            ReplyStalled => rule.forward_then_stall(),
        });
    }

    async fn meddle(&mut self, meddling: Meddling, pick: usize) -> Result<()> {
        let (api, owner) = (&self.scene.pods, self.set.uid());
        let mut pods = api.list(&Default::default()).await?.items;
        // An earlier set's Pods are the garbage collector's.
        let alive = |uid: &str| Some(uid) == owner.as_deref() || self.rival["uid"] == uid;
        pods.retain(|pod| {
            is_active(pod) && !is_marker(pod) && controller_of(pod).is_none_or(alive)
        });
        let Some(pod) = pods.get(pick % pods.len().max(1)) else {
            return Ok(());
        };
        let (name, params) = (&pod.name_any(), &Default::default());
        self.story.push(format!("{meddling:?} {name}"));
        let patch = async |metadata| {
            let patch = Patch::Merge(json!({ "metadata": metadata }));
            api.patch(name, params, &patch).await.map(drop)
        };
        let outcome = match meddling {
            Meddling::LabelOut => patch(json!({ "labels": { "app": "debug" } })).await,
            Meddling::LabelIn => patch(json!({ "labels": { "app": SET } })).await,
            Meddling::TakeAway => {
                patch(json!({ "labels": { "app": "debug" }, "ownerReferences": null })).await
            }
            Meddling::Disown => patch(json!({ "ownerReferences": null })).await,
            Meddling::Steal => patch(json!({ "ownerReferences": [self.rival] })).await,
            Meddling::Protect => patch(json!({ "labels": { BUSY: "yes" } })).await,
            Meddling::Unprotect => patch(json!({ "labels": { BUSY: null } })).await,
            Meddling::Fail => {
                let failed = Patch::Merge(json!({ "status": { "phase": "Failed" } }));
                api.patch_status(name, params, &failed).await.map(drop)
            }
            Meddling::Delete => api.delete(name, &Default::default()).await.map(drop),
        };
        match outcome {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
            outcome => Ok(outcome?),
        }
    }
}
