//! Label and field filters, and views of metadata.

use anyhow::Result;
use http::{Request, header::ACCEPT};
use k8s_openapi::api::core::v1::Secret;
use kube::client::Body;
use serde_json::json;
use tower::util::MapRequestLayer;
use workload_sdk::{Action, Controller, Error, Filter, MetadataView, PodView, ranking};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::manager;
use crate::support::{Cx, Declared, Log, Scene, Set, claiming, parked_set, report, set};

fn scaler(filter: Filter) -> Declared {
    let controller = claiming(|set: Set, cx: Cx| async move {
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, ranking::stock());
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &ranker)
            .await;
        report(&set, &cx, &pods, scaled).await
    });
    controller.filter::<PodView>(filter)
}

fn idle() -> Declared {
    Controller::new(async |_, _| Ok::<_, Error>(Action::await_change()))
}

#[tokio::test]
async fn each_filter_of_a_view_has_a_cache_of_its_own() -> Result<()> {
    static SEEN: Log<(&str, Vec<String>)> = Log::new();
    const ODD_TYPE: &str = r"example.com/a,b=c\d";
    let scene = Scene::new("filters").await?;
    scene.kubectl("create secret generic plain").await?;
    scene.kubectl("create secret generic labelled").await?;
    scene.kubectl("label secret labelled team=games").await?;
    scene
        .kubectl(&format!("create secret generic typed --type={ODD_TYPE}"))
        .await?;
    scene.create_set(parked_set("web", 0)).await?;
    let lister = |name: &'static str, filter| {
        let reconcile = move |_: Set, cx: Cx| async move {
            let all = cx.list::<Secret>()?;
            SEEN.push((name, all.iter().map(|it| it.name().to_owned()).collect()));
            Ok::<_, Error>(Action::await_change())
        };
        Controller::new(reconcile)
            .named(name)
            .filter::<Secret>(filter)
            .reads::<Secret>()
    };
    let manager = manager(lister(
        "by-label",
        Filter::default().labels("team=games".parse()?),
    ))
    .controller(lister("by-type", Filter::default().field("type", ODD_TYPE)))
    .controller(lister(
        "by-name",
        Filter::default().field_not("metadata.name", "typed"),
    ));
    let _controller = scene.run_with_roles(manager, scene.options()).await?;
    let sees = async |name: &str, expected: &[&str]| {
        let last = |all: &[(&str, Vec<String>)]| {
            all.iter()
                .rfind(|it| it.0 == name)
                .is_some_and(|it| it.1 == expected)
        };
        SEEN.until(name, last).await
    };
    sees("by-label", &["labelled"]).await?;
    sees("by-type", &["typed"]).await?;
    sees("by-name", &["labelled", "plain"]).await?;
    scene.kubectl("label secret labelled team-").await?;
    scene.kubectl("label secret plain team=games").await?;
    sees("by-label", &["plain"]).await.map(drop)
}

#[tokio::test]
async fn metadata_view_is_sent_no_data_and_keeps_none() -> Result<()> {
    static ACCEPTED: Log<String> = Log::new();
    static SEEN: Log<String> = Log::new();
    let scene = Scene::new("metadata").await?;
    let apply = async |note: &str| {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "stringData": { "key": "swordfish" },
            "metadata": { "name": "key", "namespace": scene.namespace, "annotations": { "note": note } },
        });
        scene
            .cluster
            .kubectl(["apply", "-f", "-"])
            .stdin(secret.to_string())
            .await
    };
    apply("listed").await?;
    scene.create_set(parked_set("web", 0)).await?;
    let controller = Controller::new(async |_: Set, cx: Cx| {
        SEEN.push(
            json!(
                cx.get::<MetadataView<Secret>>("key")?
                    .map(|it| it.annotations().clone())
            )
            .to_string(),
        );
        Ok::<_, Error>(Action::await_change())
    });
    let note_accept = MapRequestLayer::new(|request: Request<Body>| {
        if request.uri().path().ends_with("/secrets") {
            ACCEPTED.push(format!("{:?}", request.headers().get(ACCEPT)));
        }
        request
    });
    let manager = manager(controller.reads::<MetadataView<Secret>>()).layer(note_accept);
    let _controller = scene.run_with_roles(manager, scene.options()).await?;
    SEEN.until("the list", |all| {
        all.contains(&r#"{"note":"listed"}"#.into())
    })
    .await?;
    apply("watched").await?;
    SEEN.until("the watch", |all| {
        all.contains(&r#"{"note":"watched"}"#.into())
    })
    .await?;
    let accepted = ACCEPTED.all();
    assert!(
        accepted[0].contains("as=PartialObjectMetadataList;"),
        "{accepted:?}"
    );
    assert!(
        accepted[1].contains("as=PartialObjectMetadata;"),
        "{accepted:?}"
    );
    Ok(())
}

#[tokio::test]
async fn child_that_leaves_the_filter_is_released_before_it_is_replaced() -> Result<()> {
    let scene = Scene::new("leaving").await?;
    let filter = Filter::default().labels("cached".parse()?);
    let _controller = scene
        .run_with_roles(manager(scaler(filter)), scene.options())
        .await?;
    let mut web = parked_set("web", 1);
    web["spec"]["template"]["metadata"]["labels"]["cached"] = json!("yes");
    scene.create_set(web).await?;
    scene.status("web", |it| it.replicas == 1).await?;
    let first = scene.active("web").await?.remove(0);

    let unreadable = scene.proxy.on(Verb::Get, "pods").answer(500);
    scene.kubectl(&format!("label pod {first} cached-")).await?;
    unreadable.fired_times(3).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 1);
    unreadable.discard();
    let replaced = |names: &Vec<String>| names.len() == 1 && names[0] != first;
    eventually("it is replaced", || scene.active("web"))
        .satisfies(replaced)
        .await?;
    assert_eq!(
        scene.pods.get(&first).await?.metadata.owner_references,
        None
    );
    Ok(())
}

#[tokio::test]
async fn child_that_has_left_the_filter_before_the_start_is_released_too() -> Result<()> {
    let scene = Scene::new("restart").await?;
    let filtered =
        || Ok::<_, anyhow::Error>(manager(scaler(Filter::default().labels("cached".parse()?))));
    let earlier = scene.run_with_roles(filtered()?, scene.options()).await?;
    let mut set = parked_set("web", 1);
    set["spec"]["template"]["metadata"]["labels"]["cached"] = "yes".into();
    scene.create_set(set).await?;
    scene.status("web", |it| it.replicas == 1).await?;
    let first = scene.active("web").await?.remove(0);
    earlier.stop().await?;

    scene
        .patch_pod(
            &first,
            json!({ "metadata": { "labels": { "cached": null } } }),
        )
        .await?;
    let _controller = scene.run_with_roles(filtered()?, scene.options()).await?;
    let replaced = |names: &Vec<String>| names.len() == 1 && names[0] != first;
    eventually("it is replaced", || scene.active("web"))
        .satisfies(replaced)
        .await?;
    assert_eq!(
        scene.pods.get(&first).await?.metadata.owner_references,
        None
    );
    Ok(())
}

#[tokio::test]
async fn children_that_fail_out_of_sight_still_slow_creation() -> Result<()> {
    let scene = Scene::new("failing").await?;
    let filter = Filter::default().field_not("status.phase", "Failed");
    let _controller = scene
        .run_with_roles(manager(scaler(filter)), scene.options())
        .await?;
    scene
        .cluster
        .nodes()
        .set_namespace(&scene.namespace, PodBehavior::Failed);
    scene.create_set(set("web", 1)).await?;
    scene.failing("RepeatedFailure").await.map(drop)
}

#[tokio::test]
async fn children_that_would_never_be_cached_do_not_pile_up() -> Result<()> {
    for (filter, creates) in [
        (Filter::default().labels("cached".parse()?), 0),
        (Filter::default().field("status.phase", "Running"), 2),
    ] {
        let scene = Scene::new("unseen").await?;
        let controller = scene
            .run_with_roles(manager(scaler(filter)), scene.options())
            .await?;
        scene.create_set(parked_set("web", 5)).await?;
        let message = scene.failure_message("FailedCreate").await?;
        assert!(message.contains("the cache's filter"), "{message}");
        let sent = || async { anyhow::Ok(scene.proxy.count(Verb::Create, "pods")) };
        eventually("it tries again", sent)
            .satisfies(|it| *it >= creates)
            .await?;
        controller.stop().await?;
        scene.shows("get pods -o name", "").await?;
    }
    Ok(())
}

#[tokio::test]
async fn filter_that_cannot_work_stops_the_manager_with_its_cause() -> Result<()> {
    let scene = Scene::new("bad-filter").await?;
    let reading = |filter| idle().reads::<Secret>().filter::<Secret>(filter);
    for (controller, words) in [
        (
            reading(Filter::default().field("data.key", "a")),
            "data.key",
        ),
        (
            reading(Filter::default().field("a=b,c", "d")),
            "is not the path of a field",
        ),
        (
            reading(Filter::default().namespaces(["a/b"])),
            "lower-case letters",
        ),
        (reading(Filter::default().namespaces([""; 0])), "is empty"),
        (
            idle().filter::<Secret>(Filter::default()),
            "does not claim, own, read or watch",
        ),
        (
            idle().keeps::<Secret>().keeps::<Secret>(),
            "keeps Secret twice",
        ),
    ] {
        let run = manager(controller).run(
            scene.proxy.config(),
            scene.options(),
            std::future::pending(),
        );
        let error = run.await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    Ok(())
}
