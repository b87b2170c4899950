//! Children handled one by one, with `create`, `delete`, `patch` and `release`.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, ResourceExt, api::Patch};
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::{Action, Context, Controller, Error, PodView, State, pod::from_template};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{by_name, idle_pods, keeps, label, run};
use crate::support::{Cx, Log, Outcome, Scene, Set, claiming, pod, report, set};

#[tokio::test]
async fn children_get_exact_ordinal_names_and_each_is_created_once() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let pods = cx.claim::<PodView>().await?;
        let names: Vec<_> = (0..set.spec.replicas).map(|n| format!("web-{n}")).collect();
        for name in &names {
            let mut pod = from_template(&set.spec.template);
            pod.metadata.name = Some(name.clone());
            pods.create(&pod).await?;
        }
        for pod in pods.active() {
            if !names.iter().any(|name| name == pod.name()) {
                pods.delete(&pod).await?;
            }
        }
        report(&set, &cx, &pods, Ok(())).await
    }
    let scene = Scene::new("ordinals").await?;
    scene.proxy.hold_watches("pods");
    let controller = run(&scene, claiming(reconcile));
    scene.create_set(set("web", 2)).await?;
    keeps(&scene, &["web-0", "web-1"]).await?;
    scene.scale("web", 3).await?;
    keeps(&scene, &["web-0", "web-1", "web-2"]).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 3);
    scene.proxy.release_watches("pods");

    scene.ready("web", 3).await?;
    scene.pods.delete("web-1", &Default::default()).await?;
    keeps(&scene, &["web-0", "web-1", "web-2"]).await?;
    scene.scale("web", 1).await?;
    keeps(&scene, &["web-0"]).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 4);
    controller.stop().await
}

#[tokio::test]
async fn custom_resource_is_a_child_and_is_scaled_through_its_subresource() -> Result<()> {
    async fn reconcile(owner: Arc<Deployment>, cx: Context<Deployment>) -> Outcome {
        let replicas = owner.spec.replicas.unwrap_or(1);
        let sets = cx.claim::<MyReplicaSet>().await?;
        let wanted = serde_json::from_value(set("web", replicas)).map_err(Error::other)?;
        let child = sets.create(&wanted).await?;
        if child.spec.replicas != replicas {
            let patch = json!({ "spec": { "replicas": replicas } });
            sets.patch(&child, patch).subresource("scale").await?;
        }
        Ok(Action::await_change())
    }
    let scene = Scene::new("nested").await?;
    let outer = Controller::new(reconcile).owns::<MyReplicaSet>();
    let controller = scene.run(myreplicaset::manager().controller(outer));
    let owners = Api::<Deployment>::namespaced(scene.client.clone(), &scene.namespace);
    let owner = json!({ "metadata": { "name": "outer" }, "spec": set("web", 2)["spec"] });
    owners
        .create(&Default::default(), &serde_json::from_value(owner)?)
        .await?;
    let replicas = || async { scene.sets.get("web").await.map(|it| it.spec.replicas) };
    eventually("the child exists", replicas).is(2).await?;
    scene.ready("web", 2).await?;
    assert_eq!(
        scene.sets.get("web").await?.owner_references()[0].name,
        "outer"
    );

    let patch = Patch::Merge(json!({ "spec": { "replicas": 3 } }));
    owners.patch("outer", &Default::default(), &patch).await?;
    eventually("the child is scaled", replicas).is(3).await?;
    scene.ready("web", 3).await?;
    let mut writes = scene.proxy.requests();
    writes.retain(|it| it.is(Verb::Patch, "myreplicasets/scale") && it.status == Some(200));
    assert_eq!(writes.len(), 1);
    controller.stop().await
}

#[tokio::test]
async fn status_of_a_child_is_patched_strategically() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let pods = cx.claim::<PodView>().await?;
        for pod in pods.active() {
            for gate in ["example.com/registered", "example.com/warm"] {
                let patch =
                    json!({ "status": { "conditions": [{ "type": gate, "status": "True" }] } });
                pods.patch(&pod, patch)
                    .subresource("status")
                    .strategic()
                    .await?;
            }
        }
        report(&set, &cx, &pods, Ok(())).await
    }
    let scene = Scene::new("gates").await?;
    idle_pods(&scene, &["a"]).await?;
    scene.create_set(set("web", 1)).await?;
    let controller = run(&scene, claiming(reconcile));
    scene.status("web", |it| it.replicas == 1).await?;
    let conditions = scene
        .pods
        .get("a")
        .await?
        .status
        .and_then(|it| it.conditions);
    let mut gates: Vec<_> = conditions
        .into_iter()
        .flatten()
        .map(|it| it.type_)
        .collect();
    gates.sort();
    assert_eq!(gates, ["example.com/registered", "example.com/warm"]);
    controller.stop().await
}

#[tokio::test]
async fn finished_children_are_replaced_and_cleaned_up_as_the_author_says() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &by_name())
            .await;
        for pod in pods.all() {
            if pod.state() == State::Succeeded {
                pods.delete(&pod).await?;
            }
        }
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("finished").await?;
    for name in ["done", "failed"] {
        scene.create_pod(pod(name, "web")).await?;
    }
    scene.create_set(set("web", 2)).await?;
    let controller = run(&scene, claiming(reconcile));
    scene.ready("web", 2).await?;

    let nodes = scene.cluster.nodes();
    nodes.set_pod(&scene.namespace, "failed", PodBehavior::Failed);
    nodes.set_pod(&scene.namespace, "done", PodBehavior::Succeeded);
    let replaced = |it: &Vec<String>| it.len() == 2 && it[0].starts_with("web-");
    eventually("both are replaced", || scene.active("web"))
        .satisfies(replaced)
        .await?;
    let done = || async { scene.pods.get_opt("done").await.map(|it| it.is_some()) };
    eventually("the clean-up", done).is(false).await?;
    assert_eq!(
        scene.pods.get("failed").await?.metadata.deletion_timestamp,
        None
    );
    controller.stop().await
}

#[tokio::test]
async fn child_is_released_only_together_with_a_relabelling() -> Result<()> {
    static REFUSALS: Log<String> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        for pod in pods
            .active()
            .iter()
            .filter(|it| it.label("wanted").is_some())
        {
            if let Err(error) = pods.release(pod).await {
                REFUSALS.push(error.message().to_owned());
            }
            pods.release(pod)
                .label("app", "taken")
                .unlabel("wanted")
                .await?;
        }
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &by_name())
            .await;
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("handover").await?;
    idle_pods(&scene, &["a"]).await?;
    scene.create_set(set("web", 1)).await?;
    let controller = run(&scene, claiming(reconcile));
    keeps(&scene, &["a"]).await?;

    label(&scene, "a", "wanted", Some("true")).await?;
    eventually("the event", || scene.events("web", "Released"))
        .is(["Released pod: a"])
        .await?;
    assert_ne!(scene.ready("web", 1).await?, ["a"]);
    let released = scene.pods.get("a").await?;
    assert_eq!(released.owner_references(), []);
    assert_eq!(json!(released.labels()), json!({ "app": "taken" }));
    assert_eq!(
        REFUSALS.all(),
        ["a would be adopted again; relabel it in the release"]
    );
    controller.stop().await
}

#[tokio::test]
async fn owned_child_is_restored_and_a_strangers_object_is_never_taken() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut map = ConfigMap::default();
        map.metadata.name = Some(set.name_any());
        cx.claim::<ConfigMap>().await?.create(&map).await?;
        Ok(Action::await_change())
    }
    let scene = Scene::new("owns").await?;
    let maps = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    let strangers = serde_json::from_value(json!({ "metadata": { "name": "taken" } }))?;
    let strangers = maps.create(&Default::default(), &strangers).await?;
    scene.create_set(set("taken", 0)).await?;
    scene.create_set(set("web", 0)).await?;
    let controller = run(&scene, Controller::new(reconcile).owns::<ConfigMap>());

    let first = eventually("the child", || maps.get("web"))
        .satisfies(|_| true)
        .await?;
    assert_eq!(first.owner_references()[0].name, "web");
    maps.delete("web", &Default::default()).await?;
    eventually("its successor", || maps.get("web"))
        .satisfies(|it| it.uid() != first.uid())
        .await?;

    let explained = |events: &Vec<String>| events.iter().any(|it| it.contains("name is taken"));
    eventually("the warning", || scene.events("taken", "FailedCreate"))
        .satisfies(explained)
        .await?;
    assert_eq!(maps.get("taken").await?, strangers);
    controller.stop().await
}
