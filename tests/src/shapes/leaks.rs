//! What an owner no longer needs goes by itself.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use workload_sdk::{
    Action, Error, PodView,
    children::Template,
    pod,
    rollout::{Keys, Revision},
};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{by_name, idle_pods, label, run};
use crate::support::{Cx, Outcome, Scene, Set, claiming, parked_set, report, set};

#[tokio::test]
async fn only_the_latest_ten_finished_pods_stay() -> Result<()> {
    let scene = Scene::new("finished").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 12)).await?;
    for name in scene.ready("web", 12).await? {
        scene
            .cluster
            .nodes()
            .set_pod(&scene.namespace, &name, PodBehavior::Succeeded);
    }
    let deletes = || async { anyhow::Ok(scene.proxy.count(Verb::Delete, "pods")) };
    eventually("two are deleted", deletes).is(2).await?;
    let finished = || scene.kubectl("get pods --field-selector=status.phase=Succeeded -o name");
    eventually("ten stay", finished)
        .satisfies(|names| names.lines().count() == 10)
        .await?;
    scene.ready("web", 12).await.map(drop)
}

async fn with_secrets(set: Set, cx: Cx) -> Outcome {
    let (secrets, spec) = (&cx.claim::<Secret>().await?, &set.spec);
    let template = Template::make(|name| async move {
        for name in [name, "shared".into()] {
            let mut secret = Secret::default();
            secret.metadata.name = Some(name);
            secrets.create(&secret).await?;
        }
        Ok::<_, Error>(pod::from_template(&spec.template))
    });
    let mut pods = cx.claim::<PodView>().await?;
    let scaled = pods.scale_to(spec.replicas, template, &by_name()).await;
    report(&set, &cx, &pods, scaled).await
}

#[tokio::test]
async fn secret_of_one_pod_goes_with_it_and_no_other_secret_is_cached() -> Result<()> {
    let scene = Scene::new("own-secret").await?;
    scene.kubectl("create secret generic theirs").await?;
    let controller = run(&scene, claiming(with_secrets).owns::<Secret>());
    let refused = scene.proxy.on(Verb::Create, "pods").times(2).answer(500);
    scene.create_set(parked_set("web", 3)).await?;
    refused.fired_times(2).await?;
    scene.status("web", |it| it.replicas == 3).await?;
    assert_eq!(scene.proxy.count(Verb::Delete, "secrets"), 0);

    // A Secret that an earlier release has made lacks the label, and is found all the same.
    controller.stop().await?;
    scene
        .kubectl("label secrets --all workload-sdk/child-")
        .await?;
    scene
        .kubectl("annotate secrets --all workload-sdk/selected-by-")
        .await?;
    scene.scale("web", 1).await?;
    let _controller = run(&scene, claiming(with_secrets).owns::<Secret>());
    scene.status("web", |it| it.replicas == 1).await?;
    let left = format!("shared theirs {}", scene.active("web").await?[0]);
    scene
        .shows("get secrets -o jsonpath={.items[*].metadata.name}", &left)
        .await?;
    let mut watches = scene.proxy.requests();
    watches.retain(|it| it.is(Verb::Watch, "secrets"));
    assert!(
        !watches.is_empty()
            && watches
                .iter()
                .all(|it| it.query["labelSelector"] == "workload-sdk/child=true")
    );
    Ok(())
}

#[tokio::test]
async fn child_that_loses_its_key_goes_once_it_is_replaced() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        let rolled = pods.keep_each(
            Keys::labelled("zone", ["north"]),
            Revision::of(&set.spec.template),
        );
        rolled.await.into_result().map(|_| Action::await_change())
    }
    let scene = Scene::new("keyless").await?;
    let _controller = run(&scene, claiming(reconcile).stores_revisions());
    scene.create_set(set("web", 0)).await?;
    let first = eventually("a Pod", || scene.active("web"))
        .satisfies(|pods| pods.len() == 1)
        .await?;
    idle_pods(&scene, &["beside"]).await?;
    label(&scene, &first[0], "zone", None).await?;
    let is_replaced =
        |pods: &Vec<String>| pods.len() == 2 && pods[0] == "beside" && pods[1] != first[0];
    eventually("only the replacement and the other Pod", || {
        scene.active("web")
    })
    .satisfies(is_replaced)
    .await?;
    Ok(())
}

#[tokio::test]
async fn secrets_of_pods_that_a_new_filter_hides_stay() -> Result<()> {
    let scene = Scene::new("hidden-pods").await?;
    let earlier = run(&scene, claiming(with_secrets).owns::<Secret>());
    scene.create_set(parked_set("web", 2)).await?;
    scene.status("web", |it| it.replicas == 2).await?;
    earlier.stop().await?;
    let template = serde_json::json!({ "metadata": { "labels": { "tier": "new" } } });
    scene
        .patch_set(
            "web",
            serde_json::json!({ "spec": { "replicas": 3, "template": template } }),
        )
        .await?;
    let filter = workload_sdk::Filter::default().labels("tier=new".parse()?);
    let _controller = run(
        &scene,
        claiming(with_secrets)
            .owns::<Secret>()
            .filter::<PodView>(filter),
    );
    scene.status("web", |it| it.replicas == 3).await?;
    assert_eq!(scene.proxy.count(Verb::Delete, "secrets"), 0);
    Ok(())
}

#[tokio::test]
async fn finished_pods_go_while_creates_fail() -> Result<()> {
    let scene = Scene::new("finished-and-refused").await?;
    let _controller = scene.start();
    scene.create_set(set("web", 11)).await?;
    let names = scene.ready("web", 11).await?;
    let _quota = scene.proxy.on(Verb::Create, "pods").answer(403);
    for name in names {
        scene
            .cluster
            .nodes()
            .set_pod(&scene.namespace, &name, PodBehavior::Failed);
    }
    let pods = || scene.kubectl("get pods -o name");
    eventually("ten stay", pods)
        .satisfies(|names| names.lines().count() == 10)
        .await?;
    Ok(())
}
