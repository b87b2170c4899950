//! The calls beyond plain `scale_to` keep the guarantees on a stale cache and after lost replies.

use anyhow::{Context as _, Result};
use kube::api::ListParams;
use serde_json::json;
use workload_sdk::{Child, Controller, Error, Manager, PodView, State, children::Retire, ranking};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{by_name, idle_pods, label, lend, run, unnamed_pod};
use crate::support::{Cx, Log, Outcome, Scene, Set, claims, pod, set};

#[tokio::test]
async fn retire_is_asked_about_the_live_child() -> Result<()> {
    let scene = Scene::new("live-retire").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let mut pods = cx.claim::<PodView>().await?;
    scene.proxy.hold_watches("pods");
    label(&scene, "a", "busy", Some("true")).await?;

    let retire = |pod: Child<PodView>, _| async move {
        Ok::<_, Error>(
            pod.label("busy")
                .map_or(Retire::Delete, |_| Retire::Refused),
        )
    };
    pods.scale_to(1, &set.spec.template, &by_name())
        .retire(retire)
        .await?;
    assert_eq!(scene.active("web").await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn victim_whose_cost_has_risen_unseen_is_ranked_again_before_it_is_retired() -> Result<()> {
    // The first is the victim's live read, and the second gives it the draining label.
    for overtaken in [Verb::Get, Verb::Patch] {
        let scene = Scene::new("dearer").await?;
        idle_pods(&scene, &["a", "b"]).await?;
        scene.set_deletion_cost("a", "-9").await?;
        let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, ranking::stock());
        scene.proxy.hold_watches("pods");
        let request = scene.proxy.on(overtaken, "pods").name("a").once().stall();

        let scale = async {
            let scale = pods.scale_to(1, &set.spec.template, &ranker);
            let retire = |_, _| async { Ok::<_, Error>(Retire::Delete) };
            anyhow::Ok(scale.retire(retire).await?)
        };
        let overtake = async {
            request.fired().await?;
            scene.set_deletion_cost("a", "9").await?;
            request.release().await?;
            Ok(())
        };
        tokio::try_join!(scale, overtake)?;
        assert_eq!(scene.active("web").await?, ["a"], "{overtaken:?}");
    }
    Ok(())
}

#[tokio::test]
async fn victim_whose_label_got_no_answer_stays_if_it_is_wanted_again() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let scene = Scene::new("spared").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let (mut pods, ranker) = (cx.claim::<PodView>().await?, by_name());
    let retire = |pod: Child<PodView>, _| async move {
        ASKED.push(pod.name().to_owned());
        Ok::<_, Error>(Retire::Delete)
    };
    let late = scene
        .proxy
        .on(Verb::Patch, "pods")
        .once()
        .answer_then_forward(504);
    let template = &set.spec.template;
    assert!(
        pods.scale_to(1, template, &ranker)
            .retire(retire)
            .await
            .is_err()
    );

    pods.scale_to(2, template, &ranker).retire(retire).await?;
    late.release().await?;
    assert_eq!(scene.active("web").await?, ["a", "b"]);
    assert_eq!(ASKED.all(), [""; 0]);
    let labelled = ListParams::default().labels("workload-sdk/draining");
    assert_eq!(scene.pods.list(&labelled).await?.items.len(), 0);
    Ok(())
}

#[tokio::test]
async fn child_that_has_stopped_draining_unseen_is_not_retired() -> Result<()> {
    let scene = Scene::new("undrained").await?;
    idle_pods(&scene, &["a"]).await?;
    label(&scene, "a", "draining", Some("true")).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let mut pods = cx.claim::<PodView>().await?.classified_by(|pod| {
        pod.label("draining")
            .map_or(State::Active, |_| State::Draining)
    });
    scene.proxy.hold_watches("pods");
    label(&scene, "a", "draining", None).await?;

    pods.scale_to(1, &set.spec.template, &by_name())
        .retire(|_, _| async { Ok::<_, Error>(Retire::Delete) })
        .await?;
    assert_eq!(scene.active("web").await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn draining_victim_that_moves_to_another_group_is_no_victim_there() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let scene = Scene::new("regrouped").await?;
    idle_pods(&scene, &["a"]).await?;
    label(&scene, "a", "pool", Some("old")).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let (mut pods, ranker) = (cx.claim::<PodView>().await?, by_name());
    let retire = |pod: Child<PodView>, _| async move {
        ASKED.push(pod.label("pool").unwrap_or_default().to_owned());
        Ok::<_, Error>(Retire::Draining)
    };
    let old = pods
        .scale_to(0, &set.spec.template, &ranker)
        .within("pool=old".parse()?);
    assert_eq!(old.retire(retire).await?.draining, 1);

    let victim = pods.get("a").context("a is gone")?;
    pods.patch(
        &victim,
        json!({ "metadata": { "labels": { "pool": "new" } } }),
    )
    .await?;
    let new = pods
        .scale_to(1, &set.spec.template, &ranker)
        .within("pool=new".parse()?);
    let report = new.retire(retire).await?;
    assert_eq!((report.created, report.deleted, report.draining), (0, 0, 0));
    assert_eq!(ASKED.all(), ["old"]);
    Ok(())
}

#[tokio::test]
async fn patch_that_changes_nothing_leaves_a_delete_in_doubt() -> Result<()> {
    let scene = Scene::new("idle-patch").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let mut pods = cx.claim::<PodView>().await?;
    let victim = pods.get("b").context("b is gone")?;
    let _late = scene
        .proxy
        .on(Verb::Delete, "pods")
        .once()
        .answer_then_forward(504);
    assert!(pods.delete(&victim).await.is_err());

    pods.patch(
        &victim,
        json!({ "metadata": { "labels": { "app": "web" } } }),
    )
    .await?;
    pods.scale_to(1, &set.spec.template, &by_name()).await?;
    assert_eq!(scene.active("web").await?, ["a"]);
    Ok(())
}

#[tokio::test]
async fn create_retried_within_a_pass_makes_one_child() -> Result<()> {
    let scene = Scene::new("retried").await?;
    let (_controller, _, cx) = lend(&scene, claims::<PodView>).await?;
    let (pods, pod) = (cx.claim::<PodView>().await?, unnamed_pod()?);
    scene.proxy.hold_watches("pods");
    let _lost = scene
        .proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_answer(504);
    assert!(pods.create(&pod).await.is_err());

    let retry = || async { pods.create(&pod).await };
    let child = eventually("the back-off ends", retry)
        .satisfies(|_| true)
        .await?;
    assert_eq!(scene.active("web").await?, [child.name()]);
    Ok(())
}

#[tokio::test]
async fn create_leaves_a_groups_name_in_doubt_to_that_group() -> Result<()> {
    let scene = Scene::new("group-name").await?;
    let (_controller, _, cx) = lend(&scene, claims::<PodView>).await?;
    let mut pods = cx.claim::<PodView>().await?;
    let mut leader = unnamed_pod()?;
    leader
        .metadata
        .labels
        .get_or_insert_default()
        .insert("role".into(), "leader".into());
    scene.proxy.hold_watches("pods");
    let _lost = scene
        .proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_answer(504);
    let leaders = pods
        .scale_to(1, &leader, &by_name())
        .within("role=leader".parse()?)
        .await;
    assert!(leaders.is_err());

    assert_eq!(pods.create(&unnamed_pod()?).await?.label("role"), None);
    Ok(())
}

#[tokio::test]
async fn owned_children_orphaned_by_an_unseen_deletion_are_not_replaced() -> Result<()> {
    let scene = Scene::new("owned-orphans").await?;
    let (_controller, set, cx) = lend(&scene, Controller::owns::<PodView>).await?;
    let mut pods = cx.claim::<PodView>().await?;
    pods.scale_to(1, &set.spec.template, &by_name()).await?;
    scene.proxy.hold_watches("myreplicasets");
    scene.orphan_pods_of("web").await?;
    let count = || async { cx.claim::<PodView>().await.map(|pods| pods.count()) };
    eventually("the Pod is orphaned", count).is(0).await?;

    let replaced = pods.scale_to(1, &set.spec.template, &by_name()).await;
    assert!(replaced.is_err_and(|error| error.is_conflict()));
    let named = pods
        .create(&serde_json::from_value(pod("web-0", "web"))?)
        .await;
    assert!(named.is_err_and(|error| error.is_conflict()));
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}

#[tokio::test]
async fn finalizer_stays_on_a_living_owner() -> Result<()> {
    let scene = Scene::new("living").await?;
    let (_controller, _, cx) = lend(&scene, |it| it.finalizer("example.com/guard")).await?;
    cx.remove_finalizer().await?;
    let finalizers = scene.sets.get("web").await?.metadata.finalizers;
    assert_eq!(finalizers.unwrap_or_default(), ["example.com/guard"]);
    Ok(())
}

#[tokio::test]
async fn deleted_owner_with_a_bad_selector_is_still_finalized() -> Result<()> {
    let scene = Scene::new("bad-selector").await?;
    let mut guarded = set("web", 0);
    guarded["metadata"]["finalizers"] = json!(["example.com/guard"]);
    scene.create_set(guarded).await?;
    scene.sets.delete("web", &Default::default()).await?;
    let finalize = |_: Set, cx: Cx| async move {
        cx.remove_finalizer()
            .await
            .map(|()| workload_sdk::Action::await_change())
    };
    let declared = Controller::new(finalize).claims::<PodView>(|_| "!!".parse());
    let _controller = run(&scene, declared.finalizer("example.com/guard"));
    eventually("the set goes", || scene.sets.get_opt("web"))
        .satisfies(Option::is_none)
        .await?;
    Ok(())
}

#[tokio::test]
async fn two_controllers_of_one_owner_cannot_share_a_child_view() -> Result<()> {
    let scene = Scene::new("shared-view").await?;
    let named = |name| {
        claims::<PodView>(Controller::new(|_, _| std::future::pending::<Outcome>())).named(name)
    };
    let manager = Manager::new("twins")
        .controller(named("first"))
        .controller(named("second"));
    let run = manager.run(
        scene.proxy.config(),
        scene.options(),
        std::future::pending(),
    );
    let error = run.await.err().context("it ran")?.to_string();
    assert!(
        error.contains("\"second\"") && error.contains("kind Pod"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn draining_victim_that_becomes_protected_unseen_is_not_retired_again() -> Result<()> {
    static ASKED: Log<String> = Log::new();
    let scene = Scene::new("protected-later").await?;
    idle_pods(&scene, &["a"]).await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    let (mut pods, ranker) = (cx.claim::<PodView>().await?, by_name());
    let mut scale_down = async || {
        pods.scale_to(0, &set.spec.template, &ranker)
            .protect(|pod| pod.label("busy").is_some())
            .retire(|pod, _| async move {
                ASKED.push(pod.name().to_owned());
                Ok::<_, Error>(Retire::Draining)
            })
            .await
    };
    assert_eq!(scale_down().await?.draining, 1);
    scene.proxy.hold_watches("pods");
    label(&scene, "a", "busy", Some("true")).await?;
    let scaled = scale_down().await?;
    assert_eq!(
        (scaled.draining, scaled.shortfall, ASKED.all().len()),
        (0, 1, 1)
    );
    Ok(())
}
