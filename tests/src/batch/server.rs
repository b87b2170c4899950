//! One ModelServer named `llm`, in a namespace of its own.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Deref,
};

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, ResourceExt, api::Patch};
use modelserver::ModelServer;
use serde_json::{Value, json};
use workload_sdk::{
    pod::PodFacts,
    rollout::{GROUP, RolloutStatus},
};
use workload_sdk_testkit::{PodBehavior, eventually};

use crate::support::{Running, Scene, State};

pub struct Server {
    scene: Scene,
    pub api: Api<ModelServer>,
    pub controller: Option<Running>,
}

impl Deref for Server {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

/// The Pods of the image `broken` never get ready.
pub fn template(image: &str) -> Value {
    let behavior = if image == "broken" {
        PodBehavior::Unready
    } else {
        PodBehavior::Ready
    };
    json!({
        "metadata": { "annotations": { PodBehavior::KEY: behavior.as_str() } },
        "spec": { "containers": [{ "name": "main", "image": image }] },
    })
}

impl Server {
    /// No controller runs yet. The Pods run the image `v1`.
    pub async fn new(replicas: usize, size: usize) -> Result<Self> {
        let scene = super::scene("groups").await?;
        let api = Api::namespaced(scene.client.clone(), &scene.namespace);
        let spec = json!({ "replicas": replicas, "size": size, "template": template("v1") });
        api.create(
            &Default::default(),
            &ModelServer::new("llm", serde_json::from_value(spec)?),
        )
        .await?;
        Ok(Self {
            scene,
            api,
            controller: None,
        })
    }

    /// Waits until all groups are available.
    pub async fn started(replicas: usize, size: usize) -> Result<Self> {
        let mut server = Self::new(replicas, size).await?;
        server.restart();
        server
            .reports(|status| status.available_replicas == replicas as i32)
            .await?;
        Ok(server)
    }

    /// Kills the controller if it runs, and starts another.
    pub fn restart(&mut self) {
        self.controller = None;
        self.controller = Some(self.run(modelserver::manager()));
    }

    pub async fn edit(&self, spec: Value) -> Result<()> {
        self.api
            .patch(
                "llm",
                &Default::default(),
                &Patch::Merge(json!({ "spec": spec })),
            )
            .await?;
        Ok(())
    }

    /// Waits for a status that answers the current spec and meets `expected`.
    pub async fn reports(
        &self,
        expected: impl Fn(&RolloutStatus) -> bool,
    ) -> Result<RolloutStatus> {
        let generation = self.api.get("llm").await?.metadata.generation;
        let status = || async {
            self.api
                .get("llm")
                .await
                .map(|server| server.status.unwrap_or_default())
        };
        Ok(eventually("the status", status)
            .satisfies(|status| Some(status.observed_generation) >= generation && expected(status))
            .await?)
    }

    /// Waits until the Pods are these. `0-1:v1` is the ready member 1 of group 0, and `0-1:v1?` is one that is not ready.
    pub async fn runs(&self, expected: &str) -> Result<()> {
        let word = |pod: &Pod| {
            let image = json!(pod.spec)["containers"][0]["image"].take();
            let state = if pod.metadata.deletion_timestamp.is_some() {
                "-"
            } else if pod.is_ready() {
                ""
            } else {
                "?"
            };
            format!(
                "{}:{}{state}",
                &pod.name_any()["llm-".len()..],
                image.as_str().unwrap_or_default()
            )
        };
        let pods = || async {
            anyhow::Ok(
                Vec::from_iter(self.pods.list(&Default::default()).await?.iter().map(word))
                    .join(" "),
            )
        };
        eventually("the Pods", pods).is(expected).await?;
        Ok(())
    }

    pub async fn set_behavior(&self, pod: &str, behavior: PodBehavior) -> Result<()> {
        self.patch_pod(
            pod,
            json!({ "metadata": { "annotations": { PodBehavior::KEY: behavior.as_str() } } }),
        )
        .await
        .map(drop)
    }
}

fn incarnations_in<'a>(
    pods: impl Iterator<Item = &'a Pod>,
) -> BTreeMap<&'a str, BTreeSet<&'a str>> {
    let mut by_group = BTreeMap::<_, BTreeSet<_>>::new();
    for labels in pods.map(Pod::labels) {
        by_group
            .entry(&*labels[GROUP])
            .or_default()
            .insert(&*labels["workload-sdk/incarnation"]);
    }
    by_group
}

/// How often each group has been made. It fails if one ever had members of two incarnations, terminating ones included.
pub fn incarnations(states: &[State]) -> Vec<usize> {
    for state in states {
        let groups = incarnations_in(state.iter().map(|pod| &**pod));
        assert!(
            groups.values().all(|incarnations| incarnations.len() == 1),
            "{groups:?}"
        );
    }
    incarnations_in(states.iter().flatten().map(|pod| &**pod))
        .values()
        .map(BTreeSet::len)
        .collect()
}

/// The fewest groups that ever had `size` ready members.
pub fn fewest_available(states: &[State], size: usize) -> usize {
    let available = |state: &State| {
        let mut ready = BTreeMap::<_, usize>::new();
        for pod in state
            .iter()
            .filter(|pod| pod.is_ready() && pod.metadata.deletion_timestamp.is_none())
        {
            *ready.entry(&pod.labels()[GROUP]).or_default() += 1;
        }
        ready.values().filter(|count| **count == size).count()
    };
    states.iter().map(available).min().unwrap_or(0)
}
