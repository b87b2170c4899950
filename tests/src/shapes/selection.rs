//! A selector or a filter that changes must not cost an owner its children.

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::json;
use workload_sdk::{Controller, Filter, Manager, PodView, Selector, pod};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{by_name, label, run};
use crate::support::{Cx, Outcome, Scene, Set, claiming, parked_set, report};

/// New Pods get the set's own labels too.
async fn reconcile(set: Set, cx: Cx) -> Outcome {
    let mut prototype = pod::from_template(&set.spec.template);
    prototype.labels_mut().extend(set.labels().clone());
    let mut pods = cx.claim::<PodView>().await?;
    let scaled = pods
        .scale_to(set.spec.replicas, &prototype, &by_name())
        .await;
    report(&set, &cx, &pods, scaled).await
}

/// Has three Pods made by the stock controller, and then gives the set the label `tier=new` and a fourth replica.
async fn grown_under_new_labels(scene: &Scene) -> Result<Vec<String>> {
    let earlier = scene.start();
    scene.create_set(parked_set("web", 3)).await?;
    scene.status("web", |it| it.replicas == 3).await?;
    earlier.stop().await?;
    scene
        .patch_set(
            "web",
            json!({ "metadata": { "labels": { "tier": "new" } }, "spec": { "replicas": 4 } }),
        )
        .await?;
    scene.active("web").await
}

#[tokio::test]
async fn children_outlast_an_edit_of_the_selector_and_can_still_be_quarantined() -> Result<()> {
    let scene = Scene::new("new-selector").await?;
    let first = grown_under_new_labels(&scene).await?;
    let _controller = run(
        &scene,
        Controller::new(reconcile).claims::<PodView>(|_| Selector::equals("tier", "new")),
    );
    scene.status("web", |it| it.replicas == 4).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 4);

    label(&scene, &first[0], "app", Some("debug")).await?;
    let is_replaced = |pods: &Vec<String>| pods.len() == 4 && !pods.contains(&first[0]);
    let now = eventually("the replacement", || scene.active("web"))
        .satisfies(is_replaced)
        .await?;
    assert!(first[1..].iter().all(|name| now.contains(name)));
    Ok(())
}

#[tokio::test]
async fn children_from_before_a_filter_get_its_label() -> Result<()> {
    let scene = Scene::new("new-filter").await?;
    let first = grown_under_new_labels(&scene).await?;
    // An earlier release has not noted its selector.
    scene
        .kubectl(&format!(
            "annotate pod {} workload-sdk/selected-by-",
            first[0]
        ))
        .await?;
    let filter = Filter::default().labels("tier=new".parse()?);
    let _controller = run(&scene, claiming(reconcile).filter::<PodView>(filter));
    scene.status("web", |it| it.replicas == 4).await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 4);
    assert_eq!(scene.active("web").await?.len(), 4);
    Ok(())
}

#[tokio::test]
async fn two_views_of_the_same_children_are_refused_at_the_start() -> Result<()> {
    let scene = Scene::new("two-views").await?;
    let manager = Manager::new("shape").controller(claiming(reconcile).owns::<Pod>());
    let error = manager
        .run(
            scene.proxy.config(),
            scene.options(),
            std::future::pending(),
        )
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("claim or own each kind once"),
        "{error}"
    );
    Ok(())
}

#[tokio::test]
async fn children_of_an_earlier_release_outlast_an_edit_of_the_selector_and_a_restart() -> Result<()>
{
    let scene = Scene::new("old-children").await?;
    let by_own_labels = || {
        Controller::new(reconcile)
            .claims::<PodView>(|set| Selector::equals("tier", &set.labels()["tier"]))
    };
    let with_tier = |tier: &str, replicas: i32| json!({ "metadata": { "labels": { "tier": tier } }, "spec": { "replicas": replicas } });
    let mut set = parked_set("web", 2);
    json_patch::merge(&mut set, &with_tier("old", 2));
    scene.create_set(set).await?;
    let controller = run(&scene, by_own_labels());
    scene.status("web", |it| it.replicas == 2).await?;
    scene
        .kubectl("annotate pods --all workload-sdk/selected-by-")
        .await?;

    scene.patch_set("web", with_tier("new", 3)).await?;
    scene.status("web", |it| it.replicas == 3).await?;
    controller.stop().await?;
    scene.scale("web", 4).await?;
    let _controller = run(&scene, by_own_labels());
    scene.status("web", |it| it.replicas == 4).await?;
    assert_eq!(scene.pods.list(&Default::default()).await?.items.len(), 4);
    Ok(())
}
