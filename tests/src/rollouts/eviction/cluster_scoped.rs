//! Budgets for the Pods of an owner whose replicas the disruption controller cannot read.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::{core::v1::PodTemplateSpec, policy::v1::PodDisruptionBudget};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use workload_sdk::{
    Action, Conditions, Context, Controller, Error, Manager, PodView, Selector, children::Removal,
    pod, ranking, rollout::Amount,
};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{CLUSTER, create_budget};
use crate::{
    rollouts::template,
    support::{Running, Scene},
};

/// Its Pods are in the namespace that has its name.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Squad")]
#[kube(status = "SquadStatus")]
pub struct SquadSpec {
    replicas: usize,
    keeps_budget: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SquadStatus {
    conditions: Conditions,
}

async fn reconcile(squad: Arc<Squad>, cx: Context<Squad>) -> Result<Action, Error> {
    let (spec, namespace) = (&squad.spec, squad.name_any());
    let selector = Selector::equals("app", "web")?;
    let mut budget = pod::disruption_budget("web", &selector, spec.replicas, Amount::Percent(1))?;
    budget.metadata.namespace = Some(namespace.clone());
    let budget = spec.keeps_budget.then_some(budget);
    cx.dependents().keep(budget).await?;

    let template: PodTemplateSpec = serde_json::from_value(template("v1")).unwrap();
    let ranker = ranking::stock();
    let mut pods = cx.claim_in::<PodView>(&namespace).await?;
    let scaling = pods.scale_to(spec.replicas, &template, &ranker);
    let scaled = scaling.remove_by(Removal::Evict).await;
    let mut status = squad.status.clone().unwrap_or_default();
    let failure = scaled.as_ref().err();
    status.conditions.report("ReplicaFailure", failure);
    cx.set_status(&status).await?;
    scaled.map(|_| Action::await_change())
}

/// Returns once the squad has three ready Pods.
async fn start(scene: &Scene, keeps_budget: bool) -> Result<Running> {
    let name = &scene.namespace;
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|_| Selector::equals("app", "web"))
        .keeps::<PodDisruptionBudget>();
    let manager = Manager::new("squads").controller(controller);
    let own = Selector::equals("squad", name)?;
    let options = scene.options().owner_selector(own);
    let running = Running::start(manager, scene.proxy.config(), options);
    let squad = json!({
        "apiVersion": "test.example.com/v1", "kind": "Squad",
        "metadata": { "name": name, "labels": { "squad": name } },
        "spec": { "replicas": 3, "keeps_budget": keeps_budget },
    });
    let create = scene.cluster.kubectl(["create", "-f", "-"]);
    create.stdin(squad.to_string()).await?;
    let ready = "get pods -o jsonpath={.items[*].status.containerStatuses[0].ready}";
    scene.shows(ready, "true true true").await?;
    Ok(running)
}

async fn scale(scene: &Scene, replicas: usize) -> Result<()> {
    let patch = json!({ "spec": { "replicas": replicas } });
    let line = format!("patch squad {} --type=merge -p {patch}", scene.namespace);
    scene.kubectl(&line).await.map(drop)
}

#[tokio::test]
async fn budget_with_max_unavailable_is_a_failure_that_names_the_cure() -> Result<()> {
    for is_older_than_the_pods in [true, false] {
        let scene = Scene::on(CLUSTER.get().await?, "squad").await?;
        let create = || create_budget(&scene, "web", json!({ "maxUnavailable": 1 }));
        // The server words its refusal differently for a budget that it has counted once.
        if is_older_than_the_pods {
            create().await?;
            let observed = "get pdb web -o jsonpath={.status.observedGeneration}";
            scene.shows(observed, "1").await?;
        }
        let _controller = start(&scene, false).await?;
        if !is_older_than_the_pods {
            create().await?;
        }
        scale(&scene, 2).await?;
        let path = r#"{.status.conditions[?(@.type=="ReplicaFailure")].message}"#;
        let line = format!("get squad {} -o jsonpath={path}", scene.namespace);
        let words = ["budget web", "cluster-scoped", "minAvailable"];
        eventually("the failure", || scene.kubectl(&line))
            .satisfies(|message| words.iter().all(|word| message.contains(word)))
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn budget_from_the_helper_allows_evictions_down_to_zero() -> Result<()> {
    let scene = Scene::on(CLUSTER.get().await?, "squad").await?;
    let _controller = start(&scene, true).await?;
    let path = "{.status.currentHealthy}/{.status.disruptionsAllowed}";
    let budget = format!("get pdb web -o jsonpath={path}");
    scene.shows(&budget, "3/1").await?;
    scale(&scene, 2).await?;
    scene.shows(&budget, "2/1").await?;
    scale(&scene, 0).await?;
    scene.shows("get pods -o name", "").await?;
    assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn pod_under_two_budgets_does_not_stay_the_victim() -> Result<()> {
    let scene = Scene::on(CLUSTER.get().await?, "squad").await?;
    let _controller = start(&scene, true).await?;
    create_budget(&scene, "second", json!({ "minAvailable": 1 })).await?;
    scale(&scene, 2).await?;
    let path = r#"{.status.conditions[?(@.type=="ReplicaFailure")].message}"#;
    let line = format!("get squad {} -o jsonpath={path}", scene.namespace);
    let refusal = eventually("the failure", || scene.kubectl(&line))
        .satisfies(|message| message.contains("more than one PodDisruptionBudget"))
        .await?;

    let pods = scene.pods.list(&Default::default()).await?;
    let mut names = pods.iter().map(|pod| pod.name_any());
    let other = names.find(|name| !refusal.contains(name)).unwrap();
    scene
        .cluster
        .nodes()
        .set_pod(&scene.namespace, &other, PodBehavior::Unready);
    eventually("the unready Pod", || scene.pods.get_opt(&other))
        .satisfies(Option::is_none)
        .await?;
    assert_eq!(scene.pods.list(&Default::default()).await?.items.len(), 2);
    Ok(())
}

#[tokio::test]
async fn revisions_go_with_the_pods_of_a_dropped_namespace() -> Result<()> {
    async fn reconcile(squad: Arc<Squad>, cx: Context<Squad>) -> Result<Action, Error> {
        let template: PodTemplateSpec = serde_json::from_value(template("v1")).unwrap();
        let namespaces = Vec::from_iter((squad.spec.replicas > 0).then(|| squad.name_any()));
        for (_, pods) in cx.claim_each::<PodView>(&namespaces).await? {
            let revision = workload_sdk::rollout::Revision::of(&template);
            pods?
                .roll_to(2, revision, &ranking::stock())
                .await
                .into_result()?;
        }
        Ok(Action::await_change())
    }
    let scene = Scene::on(CLUSTER.get().await?, "dropped").await?;
    let name = &scene.namespace;
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|_| Selector::equals("app", "web"))
        .stores_revisions();
    let options = scene
        .options()
        .owner_selector(Selector::equals("squad", name)?);
    let _controller = Running::start(
        Manager::new("squads").controller(controller),
        scene.proxy.config(),
        options,
    );
    let squad = json!({
        "apiVersion": "test.example.com/v1", "kind": "Squad", "metadata": { "name": name, "labels": { "squad": name } },
        "spec": { "replicas": 1, "keeps_budget": false },
    });
    scene
        .cluster
        .kubectl(["create", "-f", "-"])
        .stdin(squad.to_string())
        .await?;
    let objects = "get pods,controllerrevisions -o jsonpath={.items[*].kind}";
    scene.shows(objects, "Pod Pod ControllerRevision").await?;
    scale(&scene, 0).await?;
    scene.shows(objects, "").await
}
