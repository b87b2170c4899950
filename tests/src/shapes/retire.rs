//! Each answer that a `retire` callback can give.

use anyhow::Result;
use workload_sdk::{Child, PodView, children::Retire, ranking};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{Cx, Log, Set, by_name, claiming, failure, idle_pods, keeps, label, report, run};
use crate::support::{Running, Scene, set};

/// Pods `a`, `b` and `c`, of which one must go. Each answers as its label `retire` says, and
/// `a` starts with `answer`. A Pod labelled `first` is ranked first, then they go by name.
async fn start(answer: &str, asked: &'static Log<String>) -> Result<(Scene, Running)> {
    let scene = Scene::new("retire").await?;
    idle_pods(&scene, &["a", "b", "c"]).await?;
    label(&scene, "a", "retire", Some(answer)).await?;
    scene.create_set(set("web", 2)).await?;
    let retire = move |pod: Child<PodView>| async move {
        asked.push(pod.name().to_owned());
        match pod.label("retire") {
            Some("draining") => Ok(Retire::Draining),
            Some("refused") => Ok(Retire::Refused),
            Some("error") => Err("the registry is down"),
            _ => Ok(Retire::Delete),
        }
    };
    let reconcile = move |set: Set, cx: Cx| async move {
        let first = ranking::by_key("first", |pod: &Child<PodView>| pod.label("first").is_none());
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods
            .scale_to(
                set.spec.replicas,
                &set.spec.template,
                &first.then(by_name()),
            )
            .protect(|pod| pod.label("busy").is_some())
            .retire(retire)
            .await;
        report(&set, &cx, &pods, scaled).await
    };
    let controller = run(&scene, claiming(reconcile));
    Ok((scene, controller))
}

#[tokio::test]
async fn draining_victim_stays_the_victim_when_the_ranking_changes() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let (scene, controller) = start("draining", &ASKED).await?;
    ASKED.until("it is asked", |it| !it.is_empty()).await?;
    label(&scene, "c", "first", Some("true")).await?;
    let before = ASKED.all().len();
    ASKED
        .until("it is asked again", |it| it.len() > before + 2)
        .await?;
    assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);

    label(&scene, "a", "retire", None).await?;
    let deletions = || scene.events("web", "SuccessfulDelete");
    eventually("the event", deletions)
        .is(["Deleted pod: a (rule: name)"])
        .await?;
    assert_eq!(scene.active("web").await?, ["b", "c"]);
    assert!(ASKED.all().iter().all(|name| name == "a"));
    controller.stop().await
}

#[tokio::test]
async fn draining_victim_that_becomes_protected_is_spared() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let (scene, controller) = start("draining", &ASKED).await?;
    ASKED.until("it is asked", |it| !it.is_empty()).await?;
    label(&scene, "a", "busy", Some("true")).await?;
    keeps(&scene, &["a", "c"]).await?;
    controller.stop().await
}

#[tokio::test]
async fn refusal_moves_on_to_the_next_candidate() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let (scene, controller) = start("refused", &ASKED).await?;
    keeps(&scene, &["a", "c"]).await?;
    assert_eq!(ASKED.all(), ["a", "b"]);
    controller.stop().await
}

#[tokio::test]
async fn error_is_reported_and_no_other_goes_in_the_victims_stead() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let (scene, controller) = start("error", &ASKED).await?;
    let message = failure(&scene, "FailedDelete").await?;
    assert_eq!(message, "cannot retire pod a: the registry is down");
    ASKED.until("it is asked again", |it| it.len() > 2).await?;
    assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);

    label(&scene, "a", "retire", None).await?;
    scene
        .status("web", |it| it.replicas == 2 && it.conditions.is_empty())
        .await?;
    assert_eq!(scene.active("web").await?, ["b", "c"]);
    assert!(ASKED.all().iter().all(|name| name == "a"));
    controller.stop().await
}
