//! The `Stalled` condition of an owner that cannot be handed to its reconciler, or whose reconciler
//! gives up.

use anyhow::Result;
use serde_json::json;
use workload_sdk::{Action, Conditions, Controller, Error, Manager, PodView, kube::ResourceExt};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::run;
use crate::support::{Cx, Declared, Log, Outcome, Scene, Set, claiming, report_count, set};

const STATUS: &str = "myreplicasets/status";

/// A controller whose selector is invalid until the set has the label `mended`.
fn picky() -> Declared {
    let idle = |_: Set, _: Cx| async { Outcome::Ok(workload_sdk::Action::await_change()) };
    Controller::new(idle).claims::<PodView>(|set| match set.labels().get("mended") {
        Some(_) => "app=other".parse(),
        None => "!!".parse(),
    })
}

#[tokio::test]
async fn condition_is_stable_when_the_owner_is_stalled_for_one_of_two_controllers() -> Result<()> {
    let scene = Scene::new("half-stalled").await?;
    let content = claiming(|set: Set, cx: Cx| async move { report_count(&set, &cx, 7).await });
    let _content = scene.run(Manager::new("content").controller(content));
    let _picky = scene.run(Manager::new("picky").controller(picky()));
    scene.create_set(set("web", 0)).await?;
    let shows = |generation: i64| {
        scene.status("web", move |status| {
            let signature = format!("(controller picky/myreplicaset, generation {generation})");
            status
                .conditions
                .get("Stalled")
                .is_some_and(|it| it.message().ends_with(&signature))
        })
    };
    for replicas in 1..=3 {
        shows(replicas.into()).await?;
        scene.scale("web", replicas).await?;
    }
    shows(4).await?;
    let mend = json!({ "metadata": { "labels": { "mended": "yes" } } });
    scene.patch_set("web", mend).await?;
    scene.status("web", |it| it.conditions.is_empty()).await?;

    // For each generation: one removal of the old condition, the new one, and the other's status.
    let requests = scene.proxy.requests();
    let written = requests
        .iter()
        .filter(|it| it.is(Verb::Patch, STATUS) && it.status == Some(200));
    assert!(written.count() <= 4 * 3 + 1);
    Ok(())
}

#[tokio::test]
async fn cause_is_an_event_although_the_condition_cannot_be_written() -> Result<()> {
    let scene = Scene::new("unwritable").await?;
    let refusal = scene.proxy.on(Verb::Patch, STATUS).answer(403);
    scene.create_set(set("web", 0)).await?;
    let controller = run(&scene, picky());
    for (reason, text) in [
        ("InvalidSelector", "invalid selector"),
        ("FailedUpdate", "status"),
    ] {
        eventually(reason, || scene.events("web", reason))
            .satisfies(|messages| messages.iter().any(|it| it.contains(text)))
            .await?;
    }
    // The error that is counted is the one that is logged, and only the selector's is terminal.
    assert!(controller.counter("controller_runtime_terminal_reconcile_errors_total", &[]) > 0);

    drop(refusal);
    let status = || async {
        scene
            .sets
            .get("web")
            .await
            .map(|it| it.status.unwrap_or_default())
    };
    eventually("the condition", status)
        .satisfies(|it| it.conditions.get("Stalled").is_some())
        .await?;
    Ok(())
}

#[tokio::test]
async fn reconcilers_errors_are_events_and_a_terminal_one_stalls_until_its_cause_goes() -> Result<()>
{
    static TRIED: Log<String> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let trouble = set.labels().get("trouble").cloned().unwrap_or_default();
        TRIED.push(trouble.clone());
        // It builds its conditions afresh, and no two of its errors read alike.
        let mut conditions = Conditions::default();
        conditions.set("Licensed", None, "NotChecked", "");
        let status = myreplicaset::MyReplicaSetStatus {
            observed_generation: set.metadata.generation.unwrap_or_default(),
            conditions,
            ..Default::default()
        };
        cx.set_status(&status).await?;
        match &*trouble {
            "lasting" => Err(Error::terminal(format!(
                "no licence at try {}",
                TRIED.all().len()
            ))),
            "passing" => Err(Error::other("the lobby is down")),
            "view" => cx.list::<PodView>().map(|_| Action::await_change()),
            _ => Ok(Action::await_change()),
        }
    }
    let scene = Scene::new("gives-up").await?;
    let manager = Manager::new("shape").controller(Controller::new(reconcile));
    let controller = scene.run_with_roles(manager, scene.options()).await?;
    scene.create_set(set("web", 0)).await?;
    let cause = |trouble: &str| {
        scene.patch_set(
            "web",
            json!({ "metadata": { "labels": { "trouble": trouble } } }),
        )
    };
    let stalled_by = |text: &'static str| {
        scene.status("web", move |it| {
            it.conditions
                .get("Stalled")
                .is_some_and(|it| it.message().contains(text))
        })
    };
    let has_event = async |reason: &str| {
        eventually(reason, || scene.events("web", reason))
            .satisfies(|all| !all.is_empty())
            .await
    };
    let status = scene.status("web", |_| true).await?;
    assert_eq!(
        status.conditions.get("Licensed").map(|it| it.status()),
        Some("Unknown")
    );

    // The first status has the owner reconciled once more. A change that met that pass would be seen twice.
    eventually("the pass after the first status", async || {
        Ok::<_, Error>(TRIED.all().len())
    })
    .satisfies(|passes| *passes >= 2)
    .await?;
    cause("lasting").await?;
    stalled_by("no licence").await?;
    has_event("TerminalError").await?;
    cause("passing").await?;
    assert_eq!(has_event("ReconcileError").await?[0], "the lobby is down");
    stalled_by("no licence").await?;
    let tried = TRIED.all();
    assert_eq!(tried.iter().filter(|it| *it == "lasting").count(), 1);

    cause("view").await?;
    stalled_by("is not registered").await?;
    has_event("UnregisteredView").await?;
    cause("none").await?;
    scene
        .status("web", |it| it.conditions.get("Stalled").is_none())
        .await?;
    controller.stop().await
}

#[tokio::test]
async fn condition_that_another_writer_keeps_removing_comes_back_at_growing_pauses() -> Result<()> {
    let gives_up = |_: Set, _: Cx| async { Outcome::Err(Error::terminal("no licence")) };
    let scene = Scene::new("stripped").await?;
    let _controller = run(&scene, Controller::new(gives_up));
    scene.create_set(set("web", 0)).await?;
    let strip = kube::api::Patch::Merge(json!({ "status": { "conditions": null } }));
    for _ in 0..5 {
        let stalled = || async {
            scene
                .sets
                .get("web")
                .await
                .map(|it| json!(it.status).to_string())
        };
        eventually("the condition", stalled)
            .satisfies(|it| it.contains("no licence"))
            .await?;
        scene
            .sets
            .patch_status("web", &Default::default(), &strip)
            .await?;
    }
    let requests = scene.proxy.requests();
    let written = requests.iter().filter(|it| it.is(Verb::Patch, STATUS));
    let times: Vec<_> = written.map(|it| it.time).collect();
    assert!((times[4] - times[0]).as_secs_f64() > 2.0, "{times:?}");
    Ok(())
}
