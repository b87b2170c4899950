//! What a controller and its manager can declare: finalizers, wake-ups, tasks and neighbours.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use k8s_openapi::api::{apps::v1::Deployment, core::v1::ConfigMap};
use kube::{Api, ResourceExt, runtime::reflector::ObjectRef};
use serde_json::json;
use workload_sdk::{Action, Context, Controller, Manager, PodView, Selector, ranking};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{by_name, run};
use crate::support::{Cx, Log, Outcome, Running, Scene, Set, claiming, report, set};

#[tokio::test]
async fn owner_with_a_finalizer_stays_until_its_reconciler_lets_go() -> Result<()> {
    const OURS: &str = "example.com/deregister";
    static GUARDED: Log<bool> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        if set.metadata.deletion_timestamp.is_none() {
            GUARDED.push(set.finalizers().iter().any(|it| it == OURS));
        } else if set.labels().contains_key("deregistered") {
            cx.remove_finalizer().await?;
            return Ok(Action::await_change());
        } else {
            for pod in pods.active() {
                pods.delete(&pod).await?;
            }
        }
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &by_name())
            .await;
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("finalizer").await?;
    let mut web = set("web", 2);
    web["metadata"]["finalizers"] = json!(["example.com/other"]);
    scene.create_set(web).await?;
    let controller = run(&scene, claiming(reconcile).finalizer(OURS));
    scene.ready("web", 2).await?;
    assert!(GUARDED.all().iter().all(|guarded| *guarded));

    scene.sets.delete("web", &Default::default()).await?;
    scene.ready("web", 0).await?;
    let finalizers = || async {
        scene
            .sets
            .get("web")
            .await
            .map(|it| it.finalizers().to_vec())
    };
    assert_eq!(finalizers().await?, ["example.com/other", OURS]);
    scene
        .patch_set(
            "web",
            json!({ "metadata": { "labels": { "deregistered": "true" } } }),
        )
        .await?;
    eventually("ours alone is removed", finalizers)
        .is(["example.com/other"])
        .await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 2);
    controller.stop().await
}

#[tokio::test]
async fn another_kind_wakes_only_the_owner_that_it_concerns() -> Result<()> {
    static SEEN: Log<(String, bool)> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        SEEN.push((set.name_any(), cx.get::<ConfigMap>("web")?.is_some()));
        Ok(Action::await_change())
    }
    let scene = Scene::new("watches").await?;
    scene.create_set(set("other", 0)).await?;
    scene.create_set(set("web", 0)).await?;
    let controller =
        Controller::new(reconcile).watches::<ConfigMap>(|set, map| map.name() == set.name_any());
    let controller = run(&scene, controller);
    SEEN.until("both are reconciled", |it| it.len() == 2)
        .await?;

    let maps = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    let map = serde_json::from_value(json!({ "metadata": { "name": "web" } }))?;
    maps.create(&Default::default(), &map).await?;
    SEEN.until("it appears", |it| it.len() > 2).await?;
    maps.delete("web", &Default::default()).await?;
    let seen = SEEN.until("it goes", |it| it.len() > 3).await?;
    assert_eq!(seen[2..], [("web".into(), true), ("web".into(), false)]);
    controller.stop().await
}

#[tokio::test]
async fn outside_stream_wakes_the_owner_that_it_names() -> Result<()> {
    static JOBS: Log<()> = Log::new();
    static DONE: Log<()> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(JOBS.all().len(), &set.spec.template, &by_name())
            .await?;
        DONE.push(());
        Ok(Action::await_change())
    }
    let scene = Scene::new("stream").await?;
    scene.create_set(set("web", 0)).await?;
    let (queue, mut jobs) = tokio::sync::mpsc::unbounded_channel();
    let jobs = futures::stream::poll_fn(move |cx| jobs.poll_recv(cx));
    let controller = run(&scene, claiming(reconcile).wakes_on(jobs));
    DONE.until("the first reconcile", |it| !it.is_empty())
        .await?;

    JOBS.push(());
    for name in ["unknown", "web"] {
        queue.send(ObjectRef::new(name).within(&scene.namespace))?;
    }
    // The controller outlives the stream.
    drop(queue);
    let first = eventually("a Pod for the job", || scene.active("web"))
        .satisfies(|it| it.len() == 1)
        .await?;
    scene.pods.delete(&first[0], &Default::default()).await?;
    eventually("its replacement", || scene.active("web"))
        .satisfies(|it| it.len() == 1)
        .await?;
    controller.stop().await
}

#[tokio::test]
async fn task_runs_only_on_the_leader() -> Result<()> {
    static TASKS: Log<(&str, &str)> = Log::new();
    struct Ending(&'static str);
    impl Drop for Ending {
        fn drop(&mut self) {
            TASKS.push((self.0, "ends"));
        }
    }
    let scene = Scene::new("leader-task").await?;
    let start = |name: &'static str, config| {
        let manager = Manager::new("shape").leader_task("poll", move |_| async move {
            TASKS.push((name, "starts"));
            let _ending = Ending(name);
            std::future::pending().await
        });
        let options = scene
            .options()
            .leader_elect(true)
            .lease_duration(Duration::from_secs(600))
            .renew_deadline(Duration::from_secs(300))
            .retry_period(Duration::from_millis(200));
        Running::start(manager, config, options)
    };
    let first = start("first", scene.cluster.config());
    TASKS.until("the first leads", |it| !it.is_empty()).await?;
    let second = start("second", scene.proxy.config());
    let tries = || async { anyhow::Ok(scene.proxy.count(Verb::Get, "leases")) };
    eventually("the second stands by", tries)
        .satisfies(|it| *it >= 3)
        .await?;
    assert_eq!(TASKS.all(), [("first", "starts")]);

    first.stop().await?;
    let tasks = TASKS.until("the second leads", |it| it.len() == 3).await?;
    assert_eq!(tasks[1..], [("first", "ends"), ("second", "starts")]);
    second.stop().await
}

#[tokio::test]
async fn two_controllers_share_one_pod_watch() -> Result<()> {
    async fn reconcile(owner: Arc<Deployment>, cx: Context<Deployment>) -> Outcome {
        let spec = &owner.spec;
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(
            spec.replicas.unwrap_or(1),
            &spec.template,
            &ranking::stock(),
        )
        .await?;
        Ok(Action::await_change())
    }
    let scene = Scene::new("shared").await?;
    let second = Controller::new(reconcile)
        .claims::<PodView>(|owner| Selector::equals("app", &owner.name_any()));
    let started = Instant::now();
    let controller = scene.run(myreplicaset::manager().controller(second));
    let owner = json!({ "metadata": { "name": "batch" }, "spec": set("batch", 3)["spec"] });
    let owners = Api::<Deployment>::namespaced(scene.client.clone(), &scene.namespace);
    owners
        .create(&Default::default(), &serde_json::from_value(owner)?)
        .await?;
    scene.create_set(set("web", 2)).await?;

    scene.ready("web", 2).await?;
    let batch = || scene.active("batch");
    let first = eventually("three Pods", batch)
        .satisfies(|it| it.len() == 3)
        .await?;
    scene.pods.delete(&first[0], &Default::default()).await?;
    eventually("a replacement", batch)
        .satisfies(|it| it.len() == 3)
        .await?;
    let count = |verb| scene.proxy.count(verb, "pods") as u64;
    assert_eq!([Verb::List, Verb::Create].map(count), [1, 6]);
    // A watch is resumed after 200 s or more.
    let (watches, resumed) = (count(Verb::Watch), started.elapsed().as_secs() / 200);
    assert!((1..=1 + resumed).contains(&watches), "{watches} watches");
    controller.stop().await
}
