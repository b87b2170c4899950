//! The cluster-scoped owner on the real API server, under the generated roles.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk::{Action, Context, Controller, Error, Manager, Options, PodView, Selector};
use workload_sdk_testkit::{
    eventually,
    proxy::{Request, Verb},
};

use super::{Slot, Tenant, manager, tenant};
use crate::support::{Cx, Running, Scene, Set, claiming, parked_pod, parked_set, report_count};

/// The tenant is named as the scene's namespace is, and has two others to work in.
struct Estate {
    scene: Scene,
    east: String,
    west: String,
}

impl Estate {
    async fn new() -> Result<Self> {
        let scene = Scene::new("tenant").await?;
        let east = scene.cluster.namespace("east").await?;
        let west = scene.cluster.namespace("west").await?;
        Ok(Self { scene, east, west })
    }

    async fn run(&self, manager: Manager) -> Result<Running> {
        let name = &self.scene.namespace;
        let options = Options::default()
            .leader_elect(false)
            .namespaces([name, &self.east, &self.west])
            .owner_selector(Selector::equals("tenant", name)?);
        self.scene.run_with_roles(manager, options).await
    }

    async fn apply(&self, object: Value) -> Result<()> {
        let apply = self.scene.cluster.kubectl(["apply", "-f", "-"]);
        apply.stdin(object.to_string()).await?;
        Ok(())
    }

    async fn has(&self, namespace: &str, images: &str, settings: &str) -> Result<()> {
        let get =
            |what, path| format!("get {what} -n {namespace} -o jsonpath={{.items[*].{path}}}");
        self.scene
            .shows(&get("pods", "spec.containers[0].image"), images)
            .await?;
        self.scene.shows(&get("configmaps", "data"), settings).await
    }

    async fn has_slots(&self, images: &str) -> Result<()> {
        let get = format!(
            "get slots -l tenant={} -o jsonpath={{.items[*].spec.image}}",
            self.scene.namespace
        );
        self.scene.shows(&get, images).await
    }

    async fn stalled(&self, words: &str) -> Result<()> {
        let get = format!(
            "get tenant {} -o jsonpath={{.status.conditions[0].message}}",
            self.scene.namespace
        );
        eventually(words, || self.scene.kubectl(&get))
            .satisfies(|it| it.contains(words))
            .await?;
        Ok(())
    }
}

#[tokio::test]
async fn owner_rolls_out_in_each_namespace_and_leaves_those_that_it_drops() -> Result<()> {
    let estate = Estate::new().await?;
    let Estate { scene, east, west } = &estate;
    let name = &scene.namespace;
    let controller = estate.run(manager(name)).await?;
    let lost = scene
        .proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_answer(504);
    estate.apply(tenant(name, &[east, west], 2)).await?;
    for namespace in [east, west] {
        estate.has(namespace, "v1 v1", r#"{"v1":"yes"}"#).await?;
    }
    estate.has_slots("v1 v1").await?;
    let created = || async {
        anyhow::Ok(controller.counter("workload_children_created_total", &[("kind", "Pod")]))
    };
    eventually("each Pod is counted once", created)
        .is(4)
        .await?;
    assert_eq!(lost.count(), 1);
    let events = format!(
        "get events -n default --field-selector=involvedObject.name={name},reason=SuccessfulCreate -o name"
    );
    eventually("its events", || scene.kubectl(&events))
        .satisfies(|it| !it.is_empty())
        .await?;

    // A new process finds the namespace that was dropped while none ran.
    controller.stop().await?;
    let mut moved = tenant(name, &[east], 2);
    moved["spec"]["image"] = json!("v2");
    estate.apply(moved).await?;
    let _controller = estate.run(manager(name)).await?;
    estate.has(east, "v2 v2", r#"{"v2":"yes"}"#).await?;
    estate.has(west, "", "").await?;
    estate.has_slots("v2 v2").await?;

    scene
        .kubectl(&format!("delete tenant {name} --cascade=foreground"))
        .await?;
    estate.has(east, "", "").await?;
    estate.has_slots("").await
}

#[tokio::test]
async fn namespace_that_is_not_watched_stalls_the_owner() -> Result<()> {
    let estate = Estate::new().await?;
    let name = &estate.scene.namespace;
    let _controller = estate.run(manager(name)).await?;
    for (namespace, words) in [
        ("kube-public", "kube-public is not watched"),
        ("a/../b", "lower-case letters"),
    ] {
        estate
            .apply(tenant(name, &[namespace, &estate.west], 1))
            .await?;
        estate.stalled(words).await?;
    }
    // The other namespace is served all the same.
    estate.has(&estate.west, "v1", r#"{"v1":"yes"}"#).await?;
    assert_eq!(estate.scene.proxy.count(Verb::Create, "pods"), 1);
    Ok(())
}

#[tokio::test]
async fn namespace_that_can_no_longer_be_listed_does_not_pause_the_owner() -> Result<()> {
    let estate = Estate::new().await?;
    let Estate { scene, east, west } = &estate;
    let _controller = estate.run(manager(&scene.namespace)).await?;
    estate
        .apply(tenant(&scene.namespace, &[east, west], 1))
        .await?;
    estate.has(east, "v1", r#"{"v1":"yes"}"#).await?;
    let lost = east.clone();
    let in_east = move |it: &Request| it.namespace.as_ref() == Some(&lost);
    let denied = scene.proxy.on(Verb::List, "pods").when(in_east).answer(403);
    // A watch that gets a 500 has every cache listed again.
    let _outage = scene.proxy.on(Verb::Watch, "slots").once().answer(500);
    scene.proxy.cut_watches("slots");
    denied.fired().await?;
    estate
        .apply(tenant(&scene.namespace, &[east, west], 2))
        .await?;
    estate.has(west, "v1 v1", r#"{"v1":"yes"}"#).await?;
    estate.has(east, "v1", r#"{"v1":"yes"}"#).await?;
    denied.discard();
    estate.has(east, "v1 v1", r#"{"v1":"yes"}"#).await
}

#[tokio::test]
async fn one_namespace_for_each_installation_is_refused() -> Result<()> {
    let scene = Scene::new("tenant").await?;
    let run = manager(&scene.namespace).run(
        scene.proxy.config(),
        scene.options(),
        std::future::pending(),
    );
    assert!(
        run.await
            .unwrap_err()
            .to_string()
            .contains("--watch-namespaces")
    );
    Ok(())
}

#[tokio::test]
async fn cluster_scoped_dependent_is_created_repaired_and_pruned() -> Result<()> {
    let estate = Estate::new().await?;
    let controller = Controller::new(|tenant: Arc<Tenant>, cx: Context<Tenant>| async move {
        let name = tenant.name_any();
        let slot = (tenant.spec.replicas > 0).then(|| {
            json!({
                "apiVersion": "test.example.com/v1", "kind": "Slot",
                "metadata": { "name": name, "labels": { "tenant": name } },
                "spec": { "image": tenant.spec.image },
            })
        });
        cx.dependents().keep(slot).await?;
        Ok::<_, Error>(Action::await_change())
    });
    let manager = Manager::new("slots").controller(controller.keeps::<Slot>());
    let (_controller, name) = (estate.run(manager).await?, &estate.scene.namespace);
    estate.apply(tenant(name, &[], 1)).await?;
    estate.has_slots("v1").await?;
    let drift = format!(r#"patch slot {name} --type=merge -p {{"spec":{{"image":"other"}}}}"#);
    estate.scene.kubectl(&drift).await?;
    estate.has_slots("v1").await?;
    estate.apply(tenant(name, &[], 0)).await?;
    estate.has_slots("").await
}

fn misplaced_pod() -> Pod {
    let mut pod = parked_pod("misplaced", "web");
    pod["metadata"]["namespace"] = json!("elsewhere");
    serde_json::from_value(pod).unwrap()
}

#[tokio::test]
async fn child_that_names_another_namespace_is_refused_after_claim_in() -> Result<()> {
    let estate = Estate::new().await?;
    let controller = Controller::new(|tenant: Arc<Tenant>, cx: Context<Tenant>| async move {
        let pods = match tenant.spec.namespaces.first() {
            Some(namespace) => cx.claim_in::<PodView>(namespace).await?,
            None => cx.claim::<PodView>().await?,
        };
        pods.create(&misplaced_pod()).await?;
        Ok::<_, Error>(Action::await_change())
    });
    let _controller = estate
        .run(Manager::new("strict").controller(controller.owns::<PodView>()))
        .await?;
    let name = &estate.scene.namespace;
    estate.apply(tenant(name, &[&estate.east], 0)).await?;
    estate.stalled("names the namespace \"elsewhere\"").await?;
    estate.apply(tenant(name, &[], 0)).await?;
    estate.stalled("`claim_in`").await?;
    assert_eq!(estate.scene.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn child_that_names_another_namespace_is_refused_under_a_namespaced_owner_too() -> Result<()>
{
    let scene = Scene::new("misplaced").await?;
    let controller = claiming(|set: Set, cx: Cx| async move {
        let pods = cx.claim::<PodView>().await?;
        pods.create(&misplaced_pod()).await?;
        report_count(&set, &cx, pods.count()).await
    });
    let _controller = scene
        .run_with_roles(
            Manager::new("strict").controller(controller),
            scene.options(),
        )
        .await?;
    scene.create_set(parked_set("web", 0)).await?;
    let warnings = eventually("the warning", || scene.events("web", "InvalidNamespace"));
    warnings
        .satisfies(|it| it.concat().contains("\"elsewhere\""))
        .await?;
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}
