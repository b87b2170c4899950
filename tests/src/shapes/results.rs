//! A call's result says what happened, also when that is nothing.

use anyhow::Result;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api,
    api::{DeleteParams, Patch},
};
use myreplicaset::{MyReplicaSet, MyReplicaSetStatus};
use serde_json::json;
use workload_sdk::{
    Action, Child, Error, PodView, State, View,
    children::{RemovalReason, Retire},
    manifests,
    rollout::{Amount, Keys, Revision, Strategy},
};
use workload_sdk_testkit::{Cluster, SharedCluster, eventually, proxy::Verb};

use super::{by_name, idle_pods, keeps, label, lend, run};
use crate::support::{
    Cx, Log, Running, Scene, Set, claiming, claims, parked_set, report_count, set,
};

#[tokio::test]
async fn status_that_someone_else_has_overtaken_is_a_conflict() -> Result<()> {
    let scene = Scene::new("overtaken").await?;
    let (_controller, _, cx) = lend(&scene, claims::<PodView>).await?;
    let theirs = Patch::Merge(json!({ "status": { "replicas": 7 } }));
    let stored = scene
        .sets
        .patch_status("web", &Default::default(), &theirs)
        .await?
        .status;
    let ours = MyReplicaSetStatus {
        replicas: 1,
        ..Default::default()
    };
    assert!(
        cx.set_status(&ours)
            .await
            .is_err_and(|error| error.is_conflict())
    );
    assert_eq!(scene.sets.get("web").await?.status, stored);

    scene.sets.delete("web", &Default::default()).await?;
    assert!(
        cx.set_status(&ours)
            .await
            .is_err_and(|error| error.is_conflict())
    );
    Ok(())
}

#[tokio::test]
async fn scaling_that_a_new_spec_cuts_short_is_a_conflict() -> Result<()> {
    let scene = Scene::new("cut-short").await?;
    let (_controller, set, cx) = lend(&scene, claims::<PodView>).await?;
    scene.proxy.hold_watches("myreplicasets");
    scene.scale("web", 1).await?;
    // The reply to this write shows the controller the new spec.
    let status = MyReplicaSetStatus {
        replicas: 1,
        ..Default::default()
    };
    cx.set_status(&status).await?;

    let mut pods = cx.claim::<PodView>().await?;
    let scaled = pods.scale_to(3, &set.spec.template, &by_name()).await;
    assert!(scaled.is_err_and(|error| error.is_conflict()));
    assert_eq!(scene.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

/// Has two Pods. Once the set is deleted, it drains them and logs that each was asked.
async fn draining_finalizer(
    scene: &Scene,
    is_keyed: bool,
    asked: &'static Log<RemovalReason>,
) -> Result<Running> {
    let reconcile = move |set: Set, cx: Cx| async move {
        let is_deleted = set.metadata.deletion_timestamp.is_some();
        let count = if is_deleted { 0 } else { 2 };
        let retire = |_, reason| async move {
            asked.push(reason);
            Ok::<_, Error>(Retire::Delete)
        };
        let (mut pods, template) = (cx.claim::<PodView>().await?, &set.spec.template);
        let report = if is_keyed {
            // Its revisions may be gone before it, as when its namespace is deleted.
            let revision = Revision::of(template).or_stored(is_deleted.then_some(7));
            let rollout = pods.keep_each(Keys::ordinals(0, count), revision);
            rollout.retire(retire).await.into_result()?
        } else {
            pods.scale_to(count, template, &by_name())
                .retire(retire)
                .await?
        };
        if is_deleted && !report.has_work_left {
            cx.remove_finalizer().await?;
        }
        Ok::<_, Error>(Action::await_change())
    };
    let controller = claiming(reconcile)
        .stores_revisions()
        .finalizer("example.com/drain");
    let running = run(scene, controller);
    scene.create_set(parked_set("web", 2)).await?;
    eventually("the Pods", || scene.active("web"))
        .satisfies(|pods| pods.len() == 2)
        .await?;
    Ok(running)
}

async fn delete_set(scene: &Scene, params: DeleteParams) -> Result<()> {
    scene.sets.delete("web", &params).await?;
    eventually("the set", || scene.sets.get_opt("web"))
        .satisfies(Option::is_none)
        .await?;
    Ok(())
}

#[tokio::test]
async fn finalizer_drains_the_children_of_a_deleted_owner() -> Result<()> {
    static ASKED: Log<RemovalReason> = Log::new();
    for is_keyed in [false, true] {
        let scene = Scene::new("drained").await?;
        let _controller = draining_finalizer(&scene, is_keyed, &ASKED).await?;
        delete_set(&scene, DeleteParams::background()).await?;
        assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 2);
    }
    assert_eq!(ASKED.all(), [RemovalReason::ScaleDown; 4]);
    Ok(())
}

#[tokio::test]
async fn finalizer_drains_nothing_that_is_to_be_orphaned() -> Result<()> {
    static ASKED: Log<RemovalReason> = Log::new();
    let scene = Scene::new("undrained").await?;
    let _controller = draining_finalizer(&scene, false, &ASKED).await?;
    scene.until_collector_knows_the_pods().await?;
    delete_set(&scene, DeleteParams::orphan()).await?;
    assert_eq!(scene.pods.list(&Default::default()).await?.items.len(), 2);
    assert_eq!(ASKED.all(), []);
    Ok(())
}

#[tokio::test]
async fn child_that_refuses_is_work_left_for_a_deleted_owner() -> Result<()> {
    static REPORTS: Log<(usize, bool)> = Log::new();
    let scene = Scene::new("held-up").await?;
    let reconcile = |set: Set, cx: Cx| async move {
        let is_deleted = set.metadata.deletion_timestamp.is_some();
        let mut pods = cx.claim::<PodView>().await?;
        let report = pods
            .scale_to(usize::from(!is_deleted), &set.spec.template, &by_name())
            .retire(|_, _| async { Ok::<_, Error>(Retire::Refused) })
            .await?;
        if is_deleted {
            REPORTS.push((report.shortfall, report.has_work_left));
        }
        Ok::<_, Error>(Action::await_change())
    };
    let _controller = run(&scene, claiming(reconcile).finalizer("example.com/drain"));
    scene.create_set(parked_set("web", 1)).await?;
    eventually("the Pod", || scene.active("web"))
        .satisfies(|pods| pods.len() == 1)
        .await?;
    scene
        .sets
        .delete("web", &DeleteParams::background())
        .await?;
    let reports = REPORTS.until("a report", |all| !all.is_empty()).await?;
    assert_eq!(reports[0], (1, true));
    Ok(())
}

#[tokio::test]
async fn orphaning_that_is_asked_for_during_a_drain_stops_it() -> Result<()> {
    // A garbage collector would end the drain by itself, in its own time.
    static CLUSTER: SharedCluster = SharedCluster::new(|| {
        Cluster::builder()
            .crd(manifests::crd::<MyReplicaSet>())
            .controllers([])
            .scheduler(false)
            .nodes(0)
    });
    let scene = Scene::on(CLUSTER.get().await?, "saved").await?;
    let mut deleted = set("web", 0);
    deleted["metadata"]["finalizers"] = json!(["example.com/drain"]);
    let (sender, mut lent) = tokio::sync::mpsc::unbounded_channel();
    let reconcile = move |set: Set, cx: Cx| {
        let sender = sender.clone();
        async move {
            let count = cx.claim::<PodView>().await?.count();
            if set.metadata.deletion_timestamp.is_none() {
                return report_count(&set, &cx, count).await;
            }
            drop(sender.send((set, cx)));
            std::future::pending().await
        }
    };
    idle_pods(&scene, &["web-0"]).await?;
    let _controller = run(&scene, claiming(reconcile));
    scene.create_set(deleted).await?;
    scene.status("web", |status| status.replicas == 1).await?;
    scene
        .sets
        .delete("web", &DeleteParams::background())
        .await?;
    let (set, cx) = lent.recv().await.unwrap();

    scene.sets.delete("web", &DeleteParams::orphan()).await?;
    // The reply to this write shows the controller the new finalizer.
    cx.set_status(&MyReplicaSetStatus::default()).await?;
    let mut pods = cx.claim::<PodView>().await?;
    let scaled = pods.scale_to(0, &set.spec.template, &by_name()).await;
    assert!(scaled.is_err_and(|error| error.is_conflict()));
    assert_eq!(scene.proxy.count(Verb::Delete, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn retire_is_told_whether_its_victim_is_replaced() -> Result<()> {
    static ASKED: Log<(String, RemovalReason)> = Log::new();
    let scene = Scene::new("reasons").await?;
    let reconcile = |set: Set, cx: Cx| async move {
        let retire = |pod: Child<PodView>, reason| async move {
            ASKED.push((pod.name().to_owned(), reason));
            Ok::<_, Error>(Retire::Delete)
        };
        let mut pods = cx.claim::<PodView>().await?;
        let keys = Keys::ordinals(0, set.spec.replicas);
        let rollout = pods.keep_each(keys, Revision::of(&set.spec.template));
        rollout
            .retire(retire)
            .await
            .into_result()
            .map(|_| Action::await_change())
    };
    let _controller = run(&scene, claiming(reconcile).stores_revisions());
    scene.create_set(set("web", 2)).await?;
    keeps(&scene, &["web-0", "web-1"]).await?;
    let template = json!({ "metadata": { "annotations": { "release": "2" } } });
    scene
        .patch_set(
            "web",
            json!({ "spec": { "replicas": 1, "template": template } }),
        )
        .await?;
    let mut asked = ASKED
        .until("both are asked", |asked| asked.len() >= 2)
        .await?;
    asked.sort_by(|a, b| a.0.cmp(&b.0));
    asked.dedup();
    let expected = [
        ("web-0".into(), RemovalReason::Replacement),
        ("web-1".into(), RemovalReason::ScaleDown),
    ];
    assert_eq!(asked, expected);
    Ok(())
}

#[tokio::test]
async fn child_that_a_partition_holds_is_only_ever_scaled_away() -> Result<()> {
    static ASKED: Log<RemovalReason> = Log::new();
    let scene = Scene::new("held-reason").await?;
    idle_pods(&scene, &["web-0", "web-1"]).await?;
    let (_controller, set, cx) =
        lend(&scene, |it| claims::<PodView>(it).stores_revisions()).await?;
    // With an outside input, no Pod is taken over as current.
    let revision = Revision::of(&set.spec.template).with("release", "2");
    let retire = |_, reason| async move {
        ASKED.push(reason);
        Ok::<_, Error>(Retire::Delete)
    };
    let mut pods = cx.claim::<PodView>().await?;
    pods.roll_to(1, revision, &by_name())
        .strategy(&Strategy::default().partition(Amount::Count(2)))
        .retire(retire)
        .await
        .into_result()?;
    assert_eq!(ASKED.all(), [RemovalReason::ScaleDown]);
    Ok(())
}

#[tokio::test]
async fn draining_child_is_reported_while_its_key_is_wanted_and_goes_with_its_key() -> Result<()> {
    let scene = Scene::new("lingering").await?;
    idle_pods(&scene, &["web-0"]).await?;
    label(&scene, "web-0", "draining", Some("true")).await?;
    let (_controller, set, cx) =
        lend(&scene, |it| claims::<PodView>(it).stores_revisions()).await?;
    let pods = cx.claim::<PodView>().await?;
    let mut pods = pods.classified_by(|pod| {
        pod.label("draining")
            .map_or(pod.state(), |_| State::Draining)
    });
    for (keys, draining, deleted) in [(1, 1, 0), (0, 0, 1)] {
        let rollout = pods.keep_each(Keys::ordinals(0, keys), Revision::of(&set.spec.template));
        let report = rollout.await.into_result()?;
        assert_eq!((report.draining, report.deleted), (draining, deleted));
        assert_eq!(report.has_work_left, draining > 0);
    }
    Ok(())
}

#[derive(serde::Deserialize)]
struct Immutable {
    immutable: bool,
}

impl View for Immutable {
    type Resource = ConfigMap;
}

#[tokio::test]
async fn list_fails_for_as_long_as_one_of_its_objects_does_not_decode() -> Result<()> {
    let scene = Scene::new("listed").await?;
    scene.kubectl("create configmap odd").await?;
    let filter = || workload_sdk::Filter::default().field("metadata.name", "odd");
    let (_controller, _, cx) = lend(&scene, |it| {
        it.reads::<Immutable>().filter::<Immutable>(filter())
    })
    .await?;
    let error = cx.list::<Immutable>().err().map(|error| error.to_string());
    assert!(error.is_some_and(|error| error.contains("configmap odd")));

    let maps = Api::<ConfigMap>::namespaced(scene.client.clone(), &scene.namespace);
    let mended = Patch::Merge(json!({ "immutable": true }));
    maps.patch("odd", &Default::default(), &mended).await?;
    let list = || async {
        cx.list::<Immutable>()
            .map(|maps| Vec::from_iter(maps.iter().map(|map| map.immutable)))
    };
    eventually("the list", list).is([true]).await?;
    Ok(())
}

#[tokio::test]
async fn failure_of_a_rollout_shows_although_the_reconciler_ignores_it() -> Result<()> {
    let scene = Scene::new("ignored").await?;
    let reconcile = |set: Set, cx: Cx| async move {
        let mut pods = cx.claim::<PodView>().await?;
        let revision = Revision::of(&set.spec.template);
        pods.roll_to(-1, revision, &by_name()).await;
        Ok::<_, Error>(Action::await_change())
    };
    let _controller = run(&scene, claiming(reconcile).stores_revisions());
    scene.create_set(set("web", 0)).await?;
    eventually("the warning", || scene.events("web", "InvalidCount"))
        .satisfies(|events| !events.is_empty())
        .await?;
    Ok(())
}
