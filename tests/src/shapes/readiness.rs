//! Children that are no Pods are ready when their status says so.

use anyhow::Result;
use k8s_openapi::api::apps::v1::ReplicaSet;
use serde_json::json;
use workload_sdk::{
    Action, Controller, Error, ranking,
    rollout::{Amount::Count, Revision, Strategy},
};
use workload_sdk_testkit::{PodBehavior, proxy::Verb};

use super::run;
use crate::support::{Cx, Outcome, Scene, Set, set};

#[tokio::test]
async fn new_child_of_another_kind_is_not_ready_before_its_status_says_so() -> Result<()> {
    /// Each child is a ReplicaSet of one Pod, with the owner's template.
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let spec =
            json!({ "replicas": 1, "selector": set.spec.selector, "template": set.spec.template });
        let prototype: ReplicaSet =
            serde_json::from_value(json!({ "spec": spec })).map_err(Error::other)?;
        let (mut children, ranker) = (cx.claim::<ReplicaSet>().await?, ranking::oldest_first());
        let rollout = children.roll_to(2, Revision::of(&prototype), &ranker);
        let rolled = rollout
            .strategy(&Strategy::rolling_update(Count(1), Count(0)))
            .await;
        let counts = rolled.status(None);
        let mut status = set.status.clone().unwrap_or_default();
        (
            status.observed_generation,
            status.replicas,
            status.ready_replicas,
        ) = (
            counts.observed_generation,
            counts.replicas,
            counts.ready_replicas,
        );
        cx.set_status(&status).await?;
        rolled.into_result().map(|_| Action::await_change())
    }
    let scene = Scene::new("other-readiness").await?;
    let _controller = run(
        &scene,
        Controller::new(reconcile)
            .owns::<ReplicaSet>()
            .stores_revisions(),
    );
    scene.create_set(set("web", 0)).await?;
    let ready = "get replicasets -o jsonpath={.items[*].status.readyReplicas}";
    scene.shows(ready, "1 1").await?;
    scene.status("web", |it| it.ready_replicas == 2).await?;

    let broken = json!({ "metadata": { "annotations": { PodBehavior::KEY: "unready" } } });
    scene
        .patch_set("web", json!({ "spec": { "template": broken } }))
        .await?;
    scene
        .status("web", |it| (it.replicas, it.ready_replicas) == (3, 2))
        .await?;
    scene.scale("web", 1).await?;
    scene
        .status("web", |it| (it.replicas, it.ready_replicas) == (3, 2))
        .await?;
    assert_eq!(scene.proxy.count(Verb::Delete, "replicasets"), 0);
    Ok(())
}
