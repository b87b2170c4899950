//! What becomes of an author's errors and mistakes.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use myreplicaset::MyReplicaSet;
use serde_json::json;
use workload_sdk::{
    Action, Controller, DeletionRanker, Error, PodView,
    ranking::{Cost, OnFailure, Ranking, Request, Victim},
};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{by_name, idle_pods, keeps, run};
use crate::support::{Cx, Log, Outcome, Running, Scene, Set, claiming, report, set};

#[tokio::test]
async fn terminal_error_inside_an_authors_own_type_waits_for_a_change() -> Result<()> {
    #[derive(Debug, thiserror::Error)]
    enum Mine {
        #[error(transparent)]
        Transparent(Error),
        #[error("the fleet is broken")]
        Wrapped(#[source] Error),
        #[error("the lobby is down")]
        Passing,
    }
    static TRIED: Log<String> = Log::new();
    async fn reconcile(set: Set, _: Cx) -> Result<Action, Mine> {
        TRIED.push(set.name_any());
        Err(match &*set.name_any() {
            "transparent" => Mine::Transparent(Error::terminal("no such map")),
            "wrapped" => Mine::Wrapped(Error::terminal("no such map")),
            _ => Mine::Passing,
        })
    }
    let count = |tried: &[String], name| tried.iter().filter(|it| *it == name).count();
    let scene = Scene::new("terminal").await?;
    for name in ["transparent", "wrapped", "passing"] {
        scene.create_set(set(name, 0)).await?;
    }
    let controller = run(&scene, Controller::new(reconcile));
    TRIED.until("a first pass", |it| !it.is_empty()).await?;
    let terminal = || controller.counter("controller_runtime_terminal_reconcile_errors_total", &[]);
    eventually("both terminal errors", || async { anyhow::Ok(terminal()) })
        .is(2)
        .await?;
    let tried = TRIED
        .until("the retries", |it| count(it, "passing") >= 8)
        .await?;
    assert_eq!(
        [count(&tried, "transparent"), count(&tried, "wrapped")],
        [1, 1]
    );
    assert_eq!(terminal(), 2);

    scene.scale("wrapped", 1).await?;
    TRIED
        .until("the change is reconciled", |it| count(it, "wrapped") >= 2)
        .await?;
    controller.stop().await
}

#[tokio::test]
async fn unregistered_view_or_finalizer_is_an_error_that_names_the_fix() -> Result<()> {
    static ERRORS: Log<Vec<String>> = Log::new();
    async fn reconcile(_: Set, cx: Cx) -> Outcome {
        let errors = [
            cx.claim::<Secret>().await.err(),
            cx.list::<Secret>().err(),
            cx.remove_finalizer().await.err(),
        ];
        ERRORS.push(errors.iter().flatten().map(Error::to_string).collect());
        Ok(Action::await_change())
    }
    let scene = Scene::new("unregistered").await?;
    scene.create_set(set("web", 0)).await?;
    let controller = run(&scene, claiming(reconcile));
    let errors = &ERRORS.until("a reconcile", |it| !it.is_empty()).await?[0];
    assert!(
        errors[0].contains("Secret is not registered; call `claims` or `owns`"),
        "{errors:?}"
    );
    assert!(errors[1].contains("call `watches`"), "{errors:?}");
    assert!(errors[2].contains("`Controller::finalizer`"), "{errors:?}");
    controller.stop().await
}

/// Goes wrong as the owner's label `fault` says, and else chooses `c`.
struct Faulty;

impl DeletionRanker<MyReplicaSet, PodView> for Faulty {
    fn rank<'a>(&'a self, request: &'a Request<'_, MyReplicaSet, PodView>) -> Ranking<'a, PodView> {
        Box::pin(async move {
            let c = request.candidates().iter().filter(|it| it.name() == "c");
            let c: Vec<_> = c.map(|it| Victim::new(it, "faulty")).collect();
            match request.owner().labels().get("fault").map(String::as_str) {
                Some("error") => Err("the lobby is down".into()),
                Some("twice") => Ok([c.clone(), c].concat()),
                Some("none") => Ok(Vec::new()),
                Some("hang") => std::future::pending().await,
                _ => Ok(c),
            }
        })
    }
}

/// Pods `a`, `b` and `c`, of which `ranker` must choose one.
async fn start<R>(fault: &str, ranker: fn() -> R) -> Result<(Scene, Running)>
where
    R: DeletionRanker<MyReplicaSet, PodView> + 'static,
{
    let scene = Scene::new("ranker").await?;
    idle_pods(&scene, &["a", "b", "c"]).await?;
    let mut web = set("web", 2);
    web["metadata"]["labels"] = json!({ "fault": fault });
    scene.create_set(web).await?;
    let reconcile = move |set: Set, cx: Cx| async move {
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &ranker())
            .await;
        report(&set, &cx, &pods, scaled).await
    };
    let controller = run(&scene, claiming(reconcile));
    Ok((scene, controller))
}

#[tokio::test]
async fn ranker_that_fails_or_answers_wrongly_deletes_nothing_until_it_recovers() -> Result<()> {
    for (fault, says) in [
        ("error", "the lobby is down"),
        ("twice", "chose c twice"),
        ("none", "chose 0 where 1"),
    ] {
        let (scene, controller) = start(fault, || Faulty).await?;
        let message = scene.failure_message("FailedRank").await?;
        assert!(message.contains(says), "{message}");
        assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);

        scene
            .patch_set("web", json!({ "metadata": { "labels": null } }))
            .await?;
        scene.status("web", |it| it.conditions.is_empty()).await?;
        keeps(&scene, &["a", "b"]).await?;
        controller.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn fallback_decides_for_a_ranker_that_fails_answers_wrongly_or_hangs() -> Result<()> {
    for fault in ["error", "twice", "hang"] {
        let limited = || {
            Faulty
                .timeout(std::time::Duration::from_millis(50))
                .or_else(by_name())
        };
        let (scene, controller) = start(fault, limited).await?;
        keeps(&scene, &["b", "c"]).await?;
        assert_eq!(controller.counter("workload_ranker_failures_total", &[]), 1);
        controller.stop().await?;
    }
    Ok(())
}

#[tokio::test]
async fn failed_cost_lookup_follows_its_policy() -> Result<()> {
    fn cost(policy: OnFailure) -> impl DeletionRanker<MyReplicaSet, PodView> {
        let lookup = |_: &_, pod: workload_sdk::Child<PodView>| async move {
            match pod.name() {
                "a" => Err("no answer"),
                name => Ok(name == "b"),
            }
        };
        Cost::new("load", lookup).on_failure(policy).into_rule()
    }
    let (scene, _controller) = start("", || cost(OnFailure::DeleteFirst)).await?;
    keeps(&scene, &["b", "c"]).await?;
    let (scene, _controller) = start("", || cost(OnFailure::DeleteLast)).await?;
    keeps(&scene, &["a", "b"]).await?;
    let (scene, _controller) = start("", || cost(OnFailure::Fail)).await?;
    assert!(
        scene
            .failure_message("FailedRank")
            .await?
            .contains("no cost for a")
    );
    assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn conflict_from_kube_is_a_conflict_and_keeps_its_source() -> Result<()> {
    let scene = Scene::new("real-conflict").await?;
    let outdated = scene.create_set(set("web", 0)).await?;
    scene.scale("web", 1).await?;
    let replaced = scene
        .sets
        .replace("web", &Default::default(), &outdated)
        .await;
    let missing = scene.sets.get("absent").await;
    for (result, code) in [(replaced, 409), (missing, 404)] {
        let error = workload_sdk::Error::from(result.expect_err("the request is refused"));
        assert_eq!(error.is_conflict(), code == 409);
        let source = std::error::Error::source(&error).and_then(|it| it.downcast_ref());
        assert!(matches!(source, Some(kube::Error::Api(status)) if status.code == code));
    }
    Ok(())
}
