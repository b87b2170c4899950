//! Calls that overlap, in one reconcile or across two, never act on the same count.

use anyhow::{Context as _, Result};
use tokio::sync::mpsc;
use workload_sdk::{
    Action, Error, PodView,
    children::{Retire, Template},
    pod::from_template,
};
use workload_sdk_testkit::proxy::Verb;

use super::{by_name, idle_pods, label, lend, run, unnamed_pod};
use crate::support::{Cx, Outcome, Scene, Set, claiming, claims, set};

#[tokio::test]
async fn joined_scalings_create_and_delete_once() -> Result<()> {
    let scene = Scene::new("joined").await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let scale = async |count: usize| {
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(count, &set.spec.template, &by_name()).await
    };
    let (first, second) = tokio::try_join!(scale(3), scale(3))?;
    assert_eq!((first.created, second.created), (3, 0));
    let (first, second) = tokio::try_join!(scale(1), scale(1))?;
    assert_eq!((first.deleted, second.deleted), (2, 0));
    assert_eq!(scene.active("web").await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn scaling_from_a_callback_of_another_is_an_error_and_no_deadlock() -> Result<()> {
    let scene = Scene::new("nested").await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let (template, cx) = (&set.spec.template, &cx);
    let nested = Template::make(|_| async move {
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(1, template, &by_name()).await?;
        Ok::<_, Error>(from_template(template))
    });
    let scaled = cx
        .claim::<PodView>()
        .await?
        .scale_to(1, nested, &by_name())
        .await;
    let error = scaled.err().context("it scaled")?;
    assert!(
        error.message().contains("call one after the other"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn task_that_outlives_its_reconcile_creates_nothing() -> Result<()> {
    let scene = Scene::new("outlived").await?;
    scene.create_set(set("web", 0)).await?;
    let (sender, mut leaked) = mpsc::unbounded_channel();
    let reconcile = move |set: Set, cx: Cx| {
        let sender = sender.clone();
        async move {
            drop(sender.send((set, cx.claim::<PodView>().await?)));
            Outcome::Ok(Action::await_change())
        }
    };
    let _controller = run(&scene, claiming(reconcile));
    let (set, mut pods) = leaked.recv().await.context("the manager ended")?;
    // Once a second reconcile has begun, the first has certainly ended.
    scene.scale("web", 1).await?;
    leaked.recv().await.context("the manager ended")?;

    let scaled = pods.scale_to(1, &set.spec.template, &by_name()).await;
    let created = pods.create(&unnamed_pod()?).await;
    for error in [scaled.err(), created.err()] {
        assert_eq!(error.context("it went through")?.reason(), "ReconcileEnded");
    }
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn scaling_that_is_under_way_stops_when_its_reconcile_ends() -> Result<()> {
    let scene = Scene::new("cut-short").await?;
    let stalled = scene.proxy.on(Verb::Create, "pods").once().stall();
    let (spawned, mut tasks) = mpsc::unbounded_channel();
    let may_end = std::sync::Arc::new(tokio::sync::Notify::new());
    let end = may_end.clone();
    let reconcile = move |set: Set, cx: Cx| {
        let (spawned, may_end) = (spawned.clone(), may_end.clone());
        async move {
            let mut pods = cx.claim::<PodView>().await?;
            let scale = async move { pods.scale_to(3, &set.spec.template, &by_name()).await };
            drop(spawned.send(tokio::spawn(scale)));
            may_end.notified().await;
            Outcome::Ok(Action::requeue(std::time::Duration::ZERO))
        }
    };
    let _controller = run(&scene, claiming(reconcile));
    scene.create_set(set("web", 3)).await?;
    stalled.fired().await?;
    end.notify_one();

    let mut outcome = async || anyhow::Ok(tasks.recv().await.context("no task")?.await?);
    assert_eq!(
        outcome().await?.err().context("it scaled")?.reason(),
        "ReconcileEnded"
    );
    assert_eq!(outcome().await??.created, 3);
    stalled.release().await?;
    assert_eq!(scene.active("web").await?.len(), 3);
    Ok(())
}

#[tokio::test]
async fn retire_may_scale_another_group() -> Result<()> {
    let scene = Scene::new("hand-over").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    for pod in ["a", "b"] {
        label(&scene, pod, "old", Some("yes")).await?;
    }
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let (template, cx, ranker) = (&set.spec.template, &cx, &by_name());
    let hand_over = |_, _| async move {
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(1, template, ranker)
            .within("!old".parse()?)
            .await?;
        Ok::<_, Error>(Retire::Delete)
    };
    let mut pods = cx.claim::<PodView>().await?;
    let old = pods.scale_to(0, template, ranker).within("old".parse()?);
    assert_eq!(old.retire(hand_over).await?.deleted, 2);
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}

#[tokio::test]
async fn protection_that_begins_during_the_ranking_is_respected() -> Result<()> {
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
    static RANKED: AtomicBool = AtomicBool::new(false);
    let scene = Scene::new("late-protection").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let ranker = workload_sdk::ranking::by_key("name", |pod: &workload_sdk::Child<PodView>| {
        RANKED.store(true, SeqCst);
        pod.name().to_owned()
    });
    let mut pods = cx.claim::<PodView>().await?;
    let scale = pods.scale_to(1, &set.spec.template, &ranker);
    scale
        .protect(|pod| pod.name() == "a" && RANKED.load(SeqCst))
        .await?;
    assert_eq!(scene.active("web").await?, ["a"]);
    Ok(())
}
