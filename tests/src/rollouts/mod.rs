//! Rollouts, revisions and eviction on the real API server.

mod eviction;
mod faults;
mod revisions;
mod status;
mod strategies;

use std::{collections::BTreeMap, ops::Deref, sync::Arc};

use anyhow::Result;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};
use workload_sdk::{
    Action, Context, Controller, Error, Manager, PodView, Selector,
    children::Removal,
    ranking,
    rollout::{Revision, RolloutStatus},
};
use workload_sdk_testkit::{PodBehavior, eventually};
use workloads::MyDeployment;

use crate::support::{History, Running, Scene, set};

/// A MyDeployment `web` whose Pods run the image `v1`.
pub fn deployment(replicas: i32, strategy: Value) -> Value {
    let mut deployment = set("web", replicas);
    deployment["kind"] = "MyDeployment".into();
    deployment["spec"]["strategy"] = strategy;
    deployment["spec"]["template"] = template("v1");
    deployment
}

/// The Pods of an image whose name starts with `broken` never get ready.
pub fn template(image: &str) -> Value {
    let behavior = if image.starts_with("broken") {
        "unready"
    } else {
        "ready"
    };
    json!({
        "metadata": { "labels": { "app": "web" }, "annotations": { PodBehavior::KEY: behavior } },
        // The API server writes these characters as escapes, which must not change a stored revision.
        "spec": { "containers": [{ "name": "main", "image": image, "args": ["a && b <c>"] }] },
    })
}

pub fn rolling(surge: i32, unavailable: i32) -> Value {
    json!({ "rollingUpdate": { "maxSurge": surge, "maxUnavailable": unavailable } })
}

/// The example's controller alone, since the shared cluster has only that one of its CRDs.
fn example() -> Manager {
    Manager::new("workloads").controller(workloads::deployment::controller())
}

/// MyDeployment with the options that it has no fields for. A Pod labelled `busy` is protected, and
/// the owner's annotations choose the rest.
pub fn flexible() -> Manager {
    async fn reconcile(
        owner: Arc<MyDeployment>,
        cx: Context<MyDeployment>,
    ) -> Result<Action, Error> {
        let (spec, ranker) = (&owner.spec, ranking::stock());
        let option = |name| owner.annotations().get(name);
        let mut revision = Revision::of(&spec.template);
        if let Some(secret) = option("secret") {
            revision = revision.with("secret", secret);
        }
        let revision = revision.or_stored(option("back-to").and_then(|it| it.parse().ok()));
        let mut pods = cx.claim::<PodView>().await?;
        let rolled = pods
            .roll_to(spec.replicas, revision, &ranker)
            .strategy(&spec.strategy)
            .paused(spec.paused)
            .min_ready_seconds(spec.min_ready_seconds)
            .history_limit(spec.revision_history_limit)
            .count_terminating(option("count-terminating").is_some())
            .protect(|pod| pod.label("busy").is_some())
            .remove_by(option("evict").map_or(Removal::Delete, |_| Removal::Evict))
            .await;
        cx.set_status(&rolled.status(owner.status.as_ref())).await?;
        rolled.into_result().map(|_| Action::await_change())
    }
    let controller = Controller::new(reconcile).stores_revisions();
    let controller = controller.claims::<PodView>(|it| Selector::try_from(&it.spec.selector));
    Manager::new("flexible")
        .controller(controller)
        .permit(workload_sdk::pod::eviction_permission())
}

/// A scene with the MyDeployment `web` and a controller for it.
struct Stage {
    scene: Scene,
    deployments: Api<MyDeployment>,
    controller: Running,
}

impl Deref for Stage {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Stage {
    /// Returns once the first revision is rolled out, with the history of the Pods from their start.
    async fn start(manager: Manager, deployment: Value) -> Result<(Self, History)> {
        let scene = Scene::new("rollout").await?;
        let history = History::start(&scene).await?;
        let stage = Self::on(scene, manager);
        stage.create(deployment).await?;
        stage.complete().await?;
        Ok((stage, history))
    }

    fn on(scene: Scene, manager: Manager) -> Self {
        Self {
            deployments: Api::namespaced(scene.client.clone(), &scene.namespace),
            controller: scene.run(manager),
            scene,
        }
    }

    async fn create(&self, deployment: Value) -> Result<()> {
        let deployment = serde_json::from_value(deployment)?;
        self.deployments
            .create(&Default::default(), &deployment)
            .await?;
        Ok(())
    }

    async fn patch(&self, patch: Value) -> Result<()> {
        self.deployments
            .patch("web", &Default::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    async fn edit(&self, spec: Value) -> Result<()> {
        self.patch(json!({ "spec": spec })).await
    }

    /// Sets an option of the [`flexible`] controller.
    async fn annotate(&self, option: &str, value: Option<&str>) -> Result<()> {
        self.patch(json!({ "metadata": { "annotations": { option: value } } }))
            .await
    }

    async fn set_image(&self, image: &str) -> Result<()> {
        self.edit(json!({ "template": template(image) })).await
    }

    /// Waits for a status that answers the current spec and meets `expected`.
    async fn reports(&self, expected: impl Fn(&RolloutStatus) -> bool) -> Result<RolloutStatus> {
        let generation = self.deployments.get("web").await?.metadata.generation;
        let status = || async {
            self.deployments
                .get("web")
                .await
                .map(|it| it.status.unwrap_or_default())
        };
        let reached =
            |it: &RolloutStatus| Some(it.observed_generation) >= generation && expected(it);
        Ok(eventually("the status", status).satisfies(reached).await?)
    }

    async fn complete(&self) -> Result<RolloutStatus> {
        self.reports(|it| it.conditions.get("Reconciling").is_none())
            .await
    }

    /// Waits for a whole pass that begins after now: a chance to do what must not be done.
    async fn another_pass(&self) -> Result<RolloutStatus> {
        let generation = self
            .deployments
            .get("web")
            .await?
            .metadata
            .generation
            .unwrap_or_default();
        self.edit(json!({ "progressDeadlineSeconds": 1000 + generation }))
            .await?;
        self.reports(|_| true).await
    }

    /// The image of each Pod that is not being deleted, by the Pod's name.
    async fn images(&self) -> Result<BTreeMap<String, String>> {
        let pods = self
            .pods
            .list(&ListParams::default().labels("app=web"))
            .await?;
        let alive = pods
            .into_iter()
            .filter(|pod| pod.metadata.deletion_timestamp.is_none());
        let image = |pod: k8s_openapi::api::core::v1::Pod| {
            Some((pod.name_any(), pod.spec?.containers.remove(0).image?))
        };
        Ok(alive.filter_map(image).collect())
    }

    /// Waits until those images are the words of `expected`, in alphabetical order.
    async fn runs(&self, expected: &str) -> Result<()> {
        let images = || async {
            let mut images: Vec<_> = self.images().await?.into_values().collect();
            images.sort();
            anyhow::Ok(images.join(" "))
        };
        eventually("the images", images).is(expected).await?;
        Ok(())
    }

    /// The name of a Pod with this image.
    async fn pod_of(&self, image: &str) -> Result<String> {
        let found = self.images().await?.into_iter().find(|(_, it)| it == image);
        Ok(found
            .ok_or_else(|| anyhow::anyhow!("no Pod runs {image}"))?
            .0)
    }

    async fn protect(&self, pod: &str) -> Result<()> {
        let busy = json!({ "metadata": { "labels": { "busy": "yes" } } });
        self.patch_pod(pod, busy).await.map(drop)
    }

    /// The most Pods that there ever were, and the fewest that were ready once `replicas` had been.
    async fn extremes(&self, history: History, replicas: usize) -> Result<(usize, Option<usize>)> {
        let record = history.end(self).await?;
        let since_full = record.ready.iter().skip_while(|ready| **ready < replicas);
        Ok((record.peak, since_full.min().copied()))
    }
}
