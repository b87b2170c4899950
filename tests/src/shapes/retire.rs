//! Each answer that a `retire` callback can give.

use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use workload_sdk::{Action, Child, Error, PodView, State, children::Retire, ranking};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{by_name, idle_pods, keeps, label, run};
use crate::support::{Cx, Log, Running, Scene, Set, claiming, report, set};

/// Pods `a`, `b` and `c`, of which one must go. Each answers as its label `retire` says, and
/// `a` starts with `answer`. A Pod labelled `first` is ranked first, then they go by name.
async fn start(answer: &str, asked: &'static Log<String>) -> Result<(Scene, Running)> {
    let scene = Scene::new("retire").await?;
    idle_pods(&scene, &["a", "b", "c"]).await?;
    label(&scene, "a", "retire", Some(answer)).await?;
    scene.create_set(set("web", 2)).await?;
    let retire = move |pod: Child<PodView>, _| async move {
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
    let message = scene.failure_message("FailedDelete").await?;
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

#[tokio::test]
async fn refusals_cost_one_read_each_and_are_not_repeated_at_every_event() -> Result<()> {
    static ASKED: Log<(String, Instant)> = Log::new();
    let scene = Scene::new("all-refuse").await?;
    let names: Vec<_> = (0..20).map(|n| format!("pod-{n:02}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    idle_pods(&scene, &names).await?;
    scene.create_set(set("web", 19)).await?;
    let reconcile = |set: Set, cx: Cx| async move {
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, by_name());
        let scale = pods.scale_to(set.spec.replicas, &set.spec.template, &ranker);
        let scaled = scale.retire(|pod, _| async move {
            ASKED.push((pod.name().to_owned(), Instant::now()));
            Ok::<_, Error>(pod.label("go").map_or(Retire::Refused, |_| Retire::Delete))
        });
        let scaled = scaled.await;
        report(&set, &cx, &pods, scaled).await
    };
    let controller = run(&scene, claiming(reconcile));
    let first_pods_turns = || async {
        let event =
            json!({ "metadata": { "annotations": { "event": fastrand::u64(..).to_string() } } });
        scene.patch_set("web", event).await?;
        let turns = ASKED.all().into_iter().filter(|(name, _)| name == "pod-00");
        anyhow::Ok(turns.map(|(_, time)| time).collect::<Vec<_>>())
    };
    let turns = eventually("a third round", first_pods_turns)
        .satisfies(|it| it.len() >= 3)
        .await?;
    let pauses = [turns[1] - turns[0], turns[2] - turns[1]].map(|it| it.as_secs());
    assert!(pauses[0] >= 5 && pauses[1] >= 10, "{pauses:?}");

    // A change to a child ends its pause.
    label(&scene, "pod-19", "go", Some("true")).await?;
    keeps(&scene, &names[..19]).await?;
    controller.stop().await?;
    assert_eq!(scene.proxy.count(Verb::Get, "pods"), ASKED.all().len());
    Ok(())
}

#[tokio::test]
async fn child_that_is_classified_as_draining_is_asked_again_after_a_refusal() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let scene = Scene::new("asked-again").await?;
    idle_pods(&scene, &["a"]).await?;
    scene.create_set(set("web", 0)).await?;
    // No status is written, so nothing but a timer can bring the second call.
    let reconcile = |set: Set, cx: Cx| async move {
        let (pods, ranker) = (cx.claim::<PodView>().await?, by_name());
        let mut pods = pods.classified_by(|_| State::Draining);
        let scale = pods.scale_to(0, &set.spec.template, &ranker);
        let scaled = scale.retire(|pod, _| async move {
            ASKED.push(pod.name().to_owned());
            Ok::<_, Error>(if ASKED.all().len() < 3 {
                Retire::Refused
            } else {
                Retire::Delete
            })
        });
        scaled.await.map(|_| Action::await_change())
    };
    let controller = run(&scene, claiming(reconcile));
    let pod = eventually("the Pod goes", || scene.pods.get_opt("a"));
    pod.satisfies(Option::is_none).await?;
    assert_eq!(ASKED.all(), ["a"; 3]);
    controller.stop().await
}
