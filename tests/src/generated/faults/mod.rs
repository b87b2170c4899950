//! Fault schedules against the real server: lag, lost replies, late commits, relists and restarts,
//! through the fault proxy, while others meddle with the Pods.

mod audit;
mod controller;
mod steps;

use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use futures::{TryStreamExt, future::ready};
use kube::{ResourceExt, api::WatchEvent};
use myreplicaset::MyReplicaSet;
use serde_json::{Value, json};
use workload_sdk_testkit::{
    eventually,
    proxy::{Rule, Verb},
};

use super::{SET, foreign_owner, is_member, is_unsettled, play, pod_spec, remove_pods};
use crate::support::{Running, Scene, pod, set};
use audit::Audit;
use controller::{BUSY, Diary, MARKER};

#[tokio::test]
async fn fault_schedules_keep_the_invariants() -> Result<()> {
    let judged = play("faults", 8, 8, schedule).await?;
    let (creates, deletes) = (judged.iter()).fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
    let cases = judged.len();
    let done = format!("{cases} schedules: {creates} creates and {deletes} deletes judged");
    println!("{done}");
    ensure!(cases < 8 || deletes >= cases / 2, "too tame: {done}");
    Ok(())
}

struct Case {
    rng: Rng,
    scene: Scene,
    bound: bool,
    rival: Value,
    set: MyReplicaSet,
    diary: Arc<Mutex<Diary>>,
    running: Option<Running>,
    rules: Vec<Rule>,
    story: Vec<String>,
}

/// Returns how many creates and deletes it judged.
async fn schedule(seed: u64) -> Result<(usize, usize)> {
    let (mut rng, scene) = (Rng::with_seed(seed), Scene::new("faults").await?);
    let bound = rng.bool();
    let mut case = Case {
        rival: foreign_owner(&scene, true).await?,
        set: create_set(&scene, rng.i32(2..5), bound).await?,
        rng,
        scene,
        bound,
        diary: Arc::default(),
        running: None,
        rules: Vec::new(),
        story: Vec::new(),
    };
    let judged = case.run().await;
    judged.with_context(|| format!("after these steps:\n{}", case.story.join("\n")))
}

async fn create_set(scene: &Scene, replicas: i32, bound: bool) -> Result<MyReplicaSet> {
    let mut set = set(SET, replicas);
    set["spec"]["template"]["spec"] = pod_spec(bound, "nginx");
    scene.create_set(set).await
}

impl Case {
    async fn run(&mut self) -> Result<(usize, usize)> {
        let (pods, start) = (self.scene.pods.clone(), self.version().await?.to_string());
        let events = pods.watch(&Default::default(), &start).await?;
        let is_last = |it: &_| matches!(it, WatchEvent::Deleted(pod) if is_marker(pod));
        let events = events.try_take_while(move |it| ready(Ok(!is_last(it))));
        let history = tokio::spawn(events.try_collect::<Vec<_>>());
        self.create_pod(MARKER, "none", json!(null)).await?;

        self.restart().await?;
        self.converged().await?;
        for _ in 0..self.rng.usize(12..24) {
            self.step().await?;
        }
        self.stop_faults().await?;

        // Unprompted first, so that a lost wake-up shows. A cache that is still catching up may
        // then act once more.
        self.converged().await?;
        self.pass_on_fresh_cache("catching-up").await?;
        self.converged().await?;
        self.pass_on_fresh_cache("at-rest").await?;
        let at_rest = self.writes();
        self.pass_on_fresh_cache("again").await?;
        ensure!(self.writes() == at_rest, "a pass at rest wrote to a Pod");

        self.running = None;
        let at_once = kube::api::DeleteParams::default().grace_period(0);
        pods.delete(MARKER, &at_once).await?;
        let history = history.await??;
        let passes = self.diary.lock().unwrap().passes.clone();
        let audit = Audit::new(history, self.scene.proxy.requests(), passes)?;
        let judged = (audit.judge_creates()?, audit.judge_deletes()?);
        remove_pods(&self.scene).await?;
        Ok(judged)
    }

    async fn create_pod(&self, name: &str, app: &str, owners: Value) -> Result<()> {
        let mut pod = pod(name, app);
        pod["metadata"]["ownerReferences"] = owners;
        pod["spec"] = pod_spec(self.bound, "busybox");
        self.scene.create_pod(pod).await.map(drop)
    }

    async fn version(&self) -> Result<u64> {
        let list = self.scene.pods.list_metadata(&Default::default()).await?;
        let version = list.metadata.resource_version.context("no version")?;
        Ok(version.parse()?)
    }

    fn writes(&self) -> [usize; 3] {
        [Verb::Create, Verb::Patch, Verb::Delete].map(|verb| self.scene.proxy.count(verb, "pods"))
    }

    /// A crash, which leaves requests in flight, and a new process.
    async fn restart(&mut self) -> Result<()> {
        self.running = None;
        let floor = self.version().await?;
        {
            let mut diary = self.diary.lock().unwrap();
            (diary.process, diary.floor) = (diary.process + 1, floor);
        }
        let watches = || ready(anyhow::Ok(self.scene.proxy.count(Verb::Watch, "pods")));
        let before = watches().await?;
        self.running = Some(self.scene.run(controller::manager(self.diary.clone())));
        let watching = eventually("the new process watches Pods", watches);
        watching.satisfies(|count| *count > before).await?;
        Ok(())
    }

    async fn stop_faults(&mut self) -> Result<()> {
        for rule in self.rules.drain(..) {
            rule.release().await?;
        }
        self.scene.proxy.release_watches("pods");
        self.scene.proxy.release_watches("myreplicasets");
        Ok(())
    }

    async fn converged(&self) -> Result<()> {
        let owner = &self.set.uid().context("no UID")?;
        let wanted = self.set.spec.replicas as usize;
        let differences = || async {
            let pods = self.scene.pods.list(&Default::default()).await?.items;
            let members = || pods.iter().filter(|pod| is_member(pod, owner));
            let busy = members().filter(|pod| pod.labels().contains_key(BUSY));
            let surplus = members().count() as i64 - wanted.max(busy.count()) as i64;
            let unsettled = pods.iter().filter(|pod| is_unsettled(pod, owner));
            anyhow::Ok((surplus, unsettled.count()))
        };
        let exact = eventually("no Pod is surplus, missing or unsettled", differences);
        exact.is((0, 0)).await?;
        Ok(())
    }

    /// Waits for the end of a pass on the current spec that has seen every write to a Pod so far.
    async fn pass_on_fresh_cache(&self, round: &str) -> Result<()> {
        let marked = json!({ "metadata": { "labels": { "round": round } } });
        self.scene.patch_pod(MARKER, marked).await?;
        let prompt = || async {
            let passes = self.diary.lock().unwrap().passes.clone();
            let passed = passes
                .iter()
                .any(|it| it.ended && it.round.as_deref() == Some(round) && self.is_current(it));
            if !passed {
                let prompt = json!({ "prompt": format!("{round} {}", passes.len()) });
                let prompt = json!({ "metadata": { "annotations": prompt } });
                self.scene.patch_set(SET, prompt).await?;
            }
            anyhow::Ok(passed)
        };
        eventually(format!("a pass sees the marker {round}"), prompt)
            .is(true)
            .await?;
        Ok(())
    }

    fn is_current(&self, pass: &controller::Pass) -> bool {
        let meta = &self.set.metadata;
        (Some(&pass.owner), Some(pass.generation)) == (meta.uid.as_ref(), meta.generation)
    }
}

fn is_marker(pod: &k8s_openapi::api::core::v1::Pod) -> bool {
    pod.name_any() == MARKER
}
