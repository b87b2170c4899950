//! The options of `scale_to`: groups, made children, classes and protection.

use anyhow::Result;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::json;
use workload_sdk::{BoxError, PodView, Selector, State, children::Template, pod::from_template};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{by_name, idle_pods, keeps, label, run};
use crate::support::{Cx, Log, Outcome, Scene, Set, claiming, report, set};

#[tokio::test]
async fn two_groups_are_scaled_separately_as_in_a_rolling_update() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let (spec, ranker) = (&set.spec, by_name());
        let revision = &from_template(&spec.template).labels()["revision"].clone();
        let (new, old) = (
            Selector::equals("revision", revision)?,
            format!("revision!={revision}").parse::<Selector>()?,
        );
        let mut pods = cx.claim::<PodView>().await?;
        pods.scale_to(spec.replicas, &spec.template, &ranker)
            .within(new.clone())
            .await?;

        let active = pods.active();
        let ready = active
            .iter()
            .filter(|it| new.matches(it.labels()) && it.is_ready());
        let left = active.iter().filter(|it| old.matches(it.labels())).count();
        let needed = left.min((spec.replicas as usize).saturating_sub(ready.count()));
        let scaled = pods
            .scale_to(needed, &spec.template, &ranker)
            .within(old)
            .await;
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("rolling").await?;
    let mut web = set("web", 3);
    web["spec"]["template"]["metadata"]["labels"]["revision"] = json!("1");
    scene.create_set(web).await?;
    let controller = run(&scene, claiming(reconcile));
    let old = scene.ready("web", 3).await?;

    let labels = json!({ "revision": "2", PodBehavior::KEY: "pending" });
    scene
        .patch_set(
            "web",
            json!({ "spec": { "template": { "metadata": { "labels": labels } } } }),
        )
        .await?;
    scene.status("web", |it| it.replicas == 6).await?;
    let new = scene
        .pods
        .list(&ListParams::default().labels("revision=2"))
        .await?;
    let new: Vec<_> = new.iter().map(|it| it.name_any()).collect();
    assert_eq!(new.len(), 3);
    for (done, name) in new.iter().enumerate() {
        scene
            .cluster
            .nodes()
            .set_pod(&scene.namespace, name, PodBehavior::Ready);
        let mut expected = [&new[..], &old[done + 1..]].concat();
        expected.sort();
        eventually("one old Pod goes", || scene.active("web"))
            .is(expected)
            .await?;
    }
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 6);
    controller.stop().await
}

#[tokio::test]
async fn secret_is_made_once_before_each_pod_however_often_the_create_fails() -> Result<()> {
    static MADE: Log<String> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let (secrets, spec) = (&cx.claim::<Secret>().await?, &set.spec);
        let template = Template::make(|name| async move {
            MADE.push(name.clone());
            let mut secret = Secret::default();
            secret.metadata.name = Some(name);
            let mut pod = from_template(&spec.template);
            let secret = secrets.create(&secret).await?;
            pod.annotations_mut()
                .insert("secret".into(), secret.uid().into());
            Ok::<_, BoxError>(pod)
        });
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods.scale_to(spec.replicas, template, &by_name()).await;
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("secrets").await?;
    let refused = scene.proxy.on(Verb::Create, "pods").once().answer(403);
    let unknown = scene.proxy.on(Verb::Create, "pods").once().answer(500);
    scene.create_set(set("web", 3)).await?;
    let controller = run(&scene, claiming(reconcile).owns::<Secret>());
    let names = scene.ready("web", 3).await?;
    assert_eq!((refused.count(), unknown.count()), (1, 1));

    let mut made = MADE.all();
    made.sort();
    assert_eq!(made, names);
    let secrets = Api::<Secret>::namespaced(scene.client.clone(), &scene.namespace);
    for name in &names {
        let (pod, secret) = (scene.pods.get(name).await?, secrets.get(name).await?);
        assert_eq!(pod.annotations().get("secret"), secret.uid().as_ref());
        assert_eq!(secret.owner_references()[0].name, "web");
    }
    assert_eq!(scene.proxy.count(Verb::Create, "secrets"), 3);
    controller.stop().await
}

#[tokio::test]
async fn make_that_fails_is_reported_and_called_again_with_the_same_name() -> Result<()> {
    static MADE: Log<String> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let set = &set;
        let template = Template::make(|name| async move {
            MADE.push(name);
            let open = set.labels().contains_key("open");
            open.then(|| from_template(&set.spec.template))
                .ok_or("no licence is free")
        });
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods.scale_to(set.spec.replicas, template, &by_name()).await;
        report(set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("unmade").await?;
    scene.create_set(set("web", 1)).await?;
    let controller = run(&scene, claiming(reconcile));
    assert_eq!(
        scene.failure_message("FailedCreate").await?,
        "cannot make pod: no licence is free"
    );
    scene
        .patch_set(
            "web",
            json!({ "metadata": { "labels": { "open": "true" } } }),
        )
        .await?;
    let names = scene.ready("web", 1).await?;
    let mut made = MADE.all();
    assert!(made.len() > 1);
    made.dedup();
    assert_eq!(made, names);
    controller.stop().await
}

#[tokio::test]
async fn child_classified_as_finished_is_replaced_and_never_a_victim() -> Result<()> {
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let pods = cx.claim::<PodView>().await?;
        let mut pods =
            pods.classified_by(|pod| pod.label("done").map_or(pod.state(), |_| State::Succeeded));
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &by_name())
            .await;
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("classify").await?;
    idle_pods(&scene, &["a", "b"]).await?;
    scene.create_set(set("web", 2)).await?;
    let controller = run(&scene, claiming(reconcile));
    keeps(&scene, &["a", "b"]).await?;
    label(&scene, "a", "done", Some("true")).await?;
    eventually("a third Pod", || scene.active("web"))
        .satisfies(|it| it.len() == 3)
        .await?;
    scene.scale("web", 0).await?;
    scene.status("web", |it| it.replicas == 0).await?;
    assert_eq!(scene.active("web").await?, ["a"]);
    controller.stop().await
}

#[tokio::test]
async fn protected_children_count_stay_and_show_as_the_shortfall() -> Result<()> {
    static SEEN: Log<(usize, usize)> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods
            .scale_to(set.spec.replicas, &set.spec.template, &by_name())
            .protect(|pod| pod.label("busy").is_some())
            .await?;
        SEEN.push((scaled.deleted, scaled.shortfall));
        report(&set, &cx, &pods, Ok(scaled)).await
    }
    let scene = Scene::new("protect").await?;
    idle_pods(&scene, &["a", "b", "c", "d"]).await?;
    for name in ["a", "b", "c"] {
        label(&scene, name, "busy", Some("true")).await?;
    }
    scene.create_set(set("web", 1)).await?;
    let controller = run(&scene, claiming(reconcile));
    SEEN.until("one goes and two are short", |it| it.contains(&(1, 2)))
        .await?;
    assert_eq!(scene.active("web").await?, ["a", "b", "c"]);

    label(&scene, "b", "busy", None).await?;
    SEEN.until("one goes and one is short", |it| it.contains(&(1, 1)))
        .await?;
    assert_eq!(scene.active("web").await?, ["a", "c"]);
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 0);
    controller.stop().await
}

#[tokio::test]
async fn body_that_is_refused_for_good_is_made_again_under_the_same_name() -> Result<()> {
    static MADE: Log<String> = Log::new();
    async fn reconcile(set: Set, cx: Cx) -> Outcome {
        let spec = &set.spec;
        let template = Template::make(|name| async move {
            MADE.push(name);
            let mut pod = from_template(&spec.template);
            // The API server finds the first invalid, and admission refuses the second.
            match (MADE.all().len(), &mut pod.spec) {
                (1, Some(spec)) => spec.containers[0].name = "Not_A_Name".into(),
                (2, Some(spec)) => spec.service_account_name = Some("absent".into()),
                _ => {}
            }
            Ok::<_, BoxError>(pod)
        });
        let mut pods = cx.claim::<PodView>().await?;
        let scaled = pods.scale_to(spec.replicas, template, &by_name()).await;
        report(&set, &cx, &pods, scaled).await
    }
    let scene = Scene::new("remade").await?;
    scene.create_set(set("web", 1)).await?;
    let controller = run(&scene, claiming(reconcile));
    let names = scene.ready("web", 1).await?;
    assert_eq!(MADE.all(), [&*names[0]; 3]);
    let creates = scene
        .proxy
        .requests()
        .into_iter()
        .filter(|it| it.is(Verb::Create, "pods"));
    let answers: Vec<_> = creates.filter_map(|it| it.upstream_status).collect();
    assert_eq!(answers, [422, 403, 403, 201]);
    controller.stop().await
}
