//! One of our objects and its built-in twin, changed together and compared.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, eventually};

use crate::{
    keyed::{
        is_active, key, most_for_one_key, ready_count, story,
        workload::{Workload, condition, describe},
    },
    support::{History, State},
};

/// What must hold at every moment of one step.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub most_active: usize,
    pub fewest_ready: usize,
    /// Terminating Pods count too.
    pub most_for_one_key: usize,
    /// Whether Pods must come, get ready and go in the very same order on both sides.
    pub same_order: bool,
}

pub struct Pair {
    pub ours: Workload,
    pub built_in: Workload,
    /// The counts in the status that must be equal.
    counts: Vec<&'static str>,
    /// Whether it matters which key has which Pod.
    pub compares_keys: bool,
    /// The steps in which the built-in went past a limit.
    pub overshoots: usize,
    histories: Option<[History; 2]>,
    steps: Vec<String>,
}

impl Pair {
    /// Our controller runs, and every change of a Pod is recorded for [`Self::settle`].
    pub async fn new(kind: &str, counts: &[&'static str]) -> Result<Self> {
        let mut pair = Self::without_controller(kind).await?;
        pair.ours.controller = Some(pair.ours.run(workloads::manager()));
        pair.counts = counts.into();
        pair.begin_step().await?;
        Ok(pair)
    }

    pub async fn without_controller(kind: &str) -> Result<Self> {
        Ok(Self {
            ours: Workload::without_controller(&format!("My{kind}")).await?,
            built_in: Workload::without_controller(kind).await?,
            counts: Vec::new(),
            compares_keys: kind != "Deployment",
            overshoots: 0,
            histories: None,
            steps: Vec::new(),
        })
    }

    pub fn sides(&self) -> [&Workload; 2] {
        [&self.ours, &self.built_in]
    }

    pub fn steps_so_far(&self) -> String {
        format!("after these steps:\n{}", self.steps.join("\n"))
    }

    pub fn note(&mut self, step: impl ToString) {
        self.steps.push(step.to_string());
    }

    pub async fn create(&mut self, spec: Value) -> Result<()> {
        self.note(&spec);
        self.ours.create(spec.clone()).await?;
        self.built_in.create(spec).await
    }

    pub async fn edit(&mut self, spec: Value) -> Result<()> {
        self.note(&spec);
        self.ours.edit(spec.clone()).await?;
        self.built_in.edit(spec).await
    }

    pub async fn set_image(&mut self, image: &str) -> Result<()> {
        self.note(format!("image {image}"));
        self.ours.set_image(image).await?;
        self.built_in.set_image(image).await
    }

    /// Deletes the Pod at this position on each side, or has it fail.
    pub async fn lose_pod(&mut self, position: usize, by_failing: bool) -> Result<()> {
        self.note(format!("lose Pod {position}, by failing: {by_failing}"));
        for side in self.sides() {
            let pod = side.own_pods().await?.remove(position);
            if by_failing {
                side.set_behavior(&pod, PodBehavior::Failed).await?;
            } else {
                side.pods
                    .delete(&pod.name_any(), &Default::default())
                    .await?;
            }
            side.outlives(&pod).await?;
            // A failed Pod that is left would keep a built-in Deployment from waking in a Recreate.
            if by_failing && !self.compares_keys {
                side.pods
                    .delete(&pod.name_any(), &Default::default())
                    .await?;
            }
        }
        Ok(())
    }

    /// Waits until each side has the `expected` Pods, as [`Workload::runs`] words them, and both
    /// agree in all else. Then judges how they got there.
    pub async fn settle(&mut self, expected: &[String], limits: Limits) -> Result<()> {
        let judged = self.judge(expected, limits).await;
        judged.with_context(|| self.steps_so_far())?;
        self.begin_step().await
    }

    async fn begin_step(&mut self) -> Result<()> {
        let [ours, built_in] = self.sides().map(|side| History::from_now(side));
        self.histories = Some([ours.await?, built_in.await?]);
        Ok(())
    }

    async fn judge(&mut self, expected: &[String], limits: Limits) -> Result<()> {
        let mut expected = expected.to_vec();
        expected.sort();
        let both =
            || async { tokio::try_join!(self.look_at(&self.ours), self.look_at(&self.built_in)) };
        let agree = |(ours, built_in): &(Value, Value)| {
            ours == built_in && ours["summary"] == json!(expected) && ours["is_at_rest"] == true
        };
        if let Err(error) = eventually("both sides", both).satisfies(agree).await {
            let (ours, built_in) = both().await?;
            let difference = json_patch::diff(&built_in, &ours);
            return Err(error).context(format!(
                "expected {expected:?}; ours differs by {difference}"
            ));
        }

        let [ours, built_in] = self.histories.take().context("no step has begun")?;
        let ours = ours.states(&self.ours).await?;
        let built_in = built_in.states(&self.built_in).await?;
        let (our_story, their_story) = (story(&ours), story(&built_in));
        ensure!(
            limits.hold_in(&ours),
            "{limits:?} do not hold in: {our_story}"
        );
        ensure!(
            !limits.same_order || our_story == their_story,
            "ours went {our_story}, and the built-in {their_story}"
        );
        self.overshoots += usize::from(!limits.hold_in(&built_in));
        Ok(())
    }

    async fn look_at(&self, side: &Workload) -> Result<Value> {
        let (object, pods) = (side.api.get("web").await?, side.own_pods().await?);
        let status = &object.data["status"];
        let word = |pod: &Pod| match self.compares_keys {
            true => format!("{}:{}", key(pod), describe(pod)),
            false => describe(pod),
        };
        let mut pods: Vec<_> = pods.iter().map(|it| (word(it), self.essence(it))).collect();
        pods.sort_by(|a, b| a.0.cmp(&b.0));
        let (summary, pods): (Vec<_>, Vec<_>) = pods.into_iter().unzip();

        let (mut claims, mut any_is_going) = (Vec::new(), false);
        for claim in side.claims.list(&Default::default()).await? {
            let (mut spec, mut labels) = (json!(claim.spec), claim.labels().clone());
            spec["volumeName"].take();
            let owners = claim.owner_references();
            any_is_going |= claim.metadata.deletion_timestamp.is_some()
                || owners.iter().any(|it| it.kind == "Pod")
                || labels.contains_key("workload-sdk/delete-after-scale-down");
            labels.retain(|key, _| !key.starts_with("workload-sdk/"));
            let is_used = json!(pods)
                .to_string()
                .contains(&json!(claim.name_any()).to_string());
            let owners = is_used.then_some(owners.len());
            claims.push(json!([
                claim.name_any(),
                labels,
                claim.annotations(),
                spec,
                owners
            ]));
        }

        let count = |name: &&str| (name.to_string(), json!(status[name].as_i64().unwrap_or(0)));
        let types = ["Available", "Progressing"].into_iter();
        let types = types.filter(|_| !object.data["spec"]["strategy"].is_null());
        // Which of these a Deployment is left with while it rolls out depends on the order of its own events.
        let in_progress = |word: &Value| match word.as_str() {
            Some("NewReplicaSetCreated" | "FoundNewReplicaSet") => json!("ReplicaSetUpdated"),
            _ => word.clone(),
        };
        let conditions = types
            .map(|it| ["status", "reason"].map(|field| in_progress(&condition(status, it)[field])));
        let counts_one_as_going = status["terminatingReplicas"].as_i64() > Some(0);
        Ok(json!({
            "summary": summary,
            "is_at_rest": status["observedGeneration"].as_i64() == object.metadata.generation && !any_is_going && !counts_one_as_going,
            "counts": self.counts.iter().map(count).collect::<serde_json::Map<_, _>>(),
            "conditions": conditions.collect::<Vec<_>>(),
            "pods": pods,
            "claims": claims,
        }))
    }

    /// A Pod without what is chosen by chance or is named after a hash.
    fn essence(&self, pod: &Pod) -> Value {
        let (mut spec, mut labels) = (json!(pod.spec), pod.labels().clone());
        labels.remove("pod-template-generation");
        for hash in ["pod-template-hash", "controller-revision-hash"] {
            labels.entry(hash.into()).and_modify(String::clear);
        }
        // The scheduler spreads a built-in kind's Pods without being asked.
        spec["topologySpreadConstraints"].take();
        let mut annotations = pod.annotations().clone();
        annotations.remove("workload-sdk/selected-by");
        if spec["affinity"]["nodeAffinity"].is_null() || !self.compares_keys {
            spec["nodeName"].take();
            spec["affinity"].take();
        }
        // A revision's hash has no fixed length.
        let name = match spec["hostname"].is_null() {
            true => format!(
                "{}, in {} parts",
                &pod.name_any()[..4],
                pod.name_any().split('-').count()
            ),
            false => pod.name_any(),
        };
        json!({ "name": name, "labels": labels, "annotations": annotations, "spec": spec })
    }
}

impl Limits {
    fn hold_in(&self, states: &[State]) -> bool {
        let active = |state: &State| state.iter().filter(|it| is_active(it)).count();
        most_for_one_key(states) <= self.most_for_one_key
            && (states.iter())
                .all(|it| active(it) <= self.most_active && ready_count(it) >= self.fewest_ready)
    }
}
