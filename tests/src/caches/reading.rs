//! Reading named objects, being woken by them, and saying for any kind when a child is done or ready.

use anyhow::Result;
use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ConfigMap, Node},
};
use kube::ResourceExt;
use serde_json::json;
use workload_sdk::{
    Action, Child, Controller, Error, Filter, MetadataView, State, ranking,
    rollout::{Amount, Revision, Strategy},
};
use workload_sdk_testkit::eventually;

use super::manager;
use crate::{
    operations::replica::Replica,
    support::{Cx, Log, Scene, Set, parked_set, report_count},
};

#[tokio::test]
async fn change_wakes_only_the_owners_that_asked_for_the_object() -> Result<()> {
    static PASSES: Log<String> = Log::new();
    let (scene, shared) = (Scene::new("readers").await?, Scene::new("shared").await?);
    let (elsewhere, node) = (shared.namespace.clone(), scene.namespace.clone());
    let controller = Controller::new(move |set: Set, cx: Cx| {
        let (elsewhere, node) = (elsewhere.clone(), node.clone());
        async move {
            let found = match set.annotations().get("reads").map(String::as_str) {
                Some("node") => cx.get::<MetadataView<Node>>(&node)?.is_some(),
                Some(name) => cx.get_in::<ConfigMap>(&elsewhere, name)?.is_some(),
                None => cx.get::<ConfigMap>("not cached here")?.is_some(),
            };
            PASSES.push(format!("{} {found}", set.name_any()));
            Ok::<_, Error>(Action::await_change())
        }
    });
    let controller = (controller
        .reads::<ConfigMap>()
        .reads::<MetadataView<Node>>())
    .filter::<ConfigMap>(Filter::default().namespaces([&shared.namespace]));
    let _controller = scene
        .run_with_roles(manager(controller), scene.options())
        .await?;
    let passes = async |expected: &[&str]| {
        let all = PASSES
            .until("the passes", |all| all.len() >= expected.len())
            .await?;
        anyhow::ensure!(all == expected, "{all:?}");
        Ok(())
    };
    let mut expected = Vec::new();
    for (name, pass) in [("a", "a false"), ("b", "b false"), ("node", "node false")] {
        let mut set = parked_set(name, 0);
        set["metadata"]["annotations"] = json!({ "reads": name });
        scene.create_set(set).await?;
        expected.push(pass);
        passes(&expected).await?;
    }
    for (on, command, pass) in [
        (&shared, "create configmap a", Some("a true")),
        (&shared, "create configmap b", Some("b true")),
        (
            &scene,
            "annotate myreplicaset a reads=c --overwrite",
            Some("a false"),
        ),
        (&shared, "delete configmap a", None),
        (&shared, "delete configmap b", Some("b false")),
    ] {
        on.kubectl(command).await?;
        expected.extend(pass);
        passes(&expected).await?;
    }
    let node = json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": scene.namespace }, "spec": { "unschedulable": true } });
    scene
        .cluster
        .kubectl(["create", "-f", "-"])
        .stdin(node.to_string())
        .await?;
    expected.push("node true");
    passes(&expected).await?;
    scene
        .kubectl(&format!("delete node {}", scene.namespace))
        .await?;

    // Where nothing is cached, the answer is an error and not an absence.
    scene.create_set(parked_set("web", 0)).await?;
    let warnings = eventually("the warning", || scene.events("web", "InvalidNamespace"));
    warnings
        .satisfies(|it| it.concat().contains("is not cached in"))
        .await?;
    Ok(())
}

#[tokio::test]
async fn debug_line_says_why_each_reconcile_ran() -> Result<()> {
    let scene = Scene::new("causes").await?;
    scene.create_set(parked_set("web", 1)).await?;
    let mut command = Replica::command(&scene, scene.proxy.kubeconfig());
    let replica = Replica::spawn(command.env("RUST_LOG", "workload_sdk=debug"))?;
    scene.status("web", |it| it.replicas == 1).await?;
    // A cause is the first that came, so a change may hide behind another. One of many must show.
    let causes = [
        "the caches have been listed",
        "cause=MyReplicaSet ",
        "cause=Pod ",
    ];
    let log = || async {
        scene.kubectl("delete pods --all --wait=false").await?;
        let now = format!("{:?}", std::time::Instant::now());
        scene
            .patch_set(
                "web",
                json!({ "metadata": { "annotations": { "at": now } } }),
            )
            .await?;
        anyhow::Ok(replica.process.stderr())
    };
    eventually("all three causes", log)
        .satisfies(|log| causes.iter().all(|it| log.contains(it)))
        .await?;
    Ok(())
}

#[tokio::test]
async fn author_says_when_a_job_is_finished_or_ready() -> Result<()> {
    let count = |job: &Child<Job>, field| serde_json::to_value(&job.status).unwrap()[field] == 1;
    let controller = Controller::new(move |set: Set, cx: Cx| async move {
        let job: Job = serde_json::from_value(json!({ "spec": { "template": { "spec": {
            "restartPolicy": "Never", "containers": [{ "name": "main", "image": format!("v{}", set.spec.min_ready_seconds) }],
        } } } }))
        .map_err(Error::terminal)?;
        let mut jobs = (cx.claim::<Job>().await?)
            .classified_by(move |job| {
                if count(job, "succeeded") {
                    State::Succeeded
                } else {
                    State::Active
                }
            })
            .ready_by(move |job| count(job, "ready"));
        let (ranker, strategy) = (
            ranking::oldest_first(),
            Strategy::rolling_update(Amount::Count(1), Amount::Count(0)),
        );
        let rolled = jobs
            .roll_to(1, Revision::of(&job), &ranker)
            .strategy(&strategy)
            .await;
        rolled.into_result()?;
        report_count(&set, &cx, jobs.count()).await
    });
    let scene = Scene::new("jobs").await?;
    let _controller = scene
        .run_with_roles(
            manager(controller.owns::<Job>().stores_revisions()),
            scene.options(),
        )
        .await?;
    scene.create_set(parked_set("web", 0)).await?;
    let set_status = async |image: &str, status: serde_json::Value| {
        let name = format!(
            r#"get jobs -o jsonpath={{.items[?(@.spec.template.spec.containers[0].image=="{image}")].metadata.name}}"#
        );
        let name = eventually("the Job", || scene.kubectl(&name))
            .satisfies(|it| !it.is_empty())
            .await?;
        let patch = json!({ "status": status });
        scene
            .kubectl(&format!(
                "patch job {name} --subresource=status --type=merge -p {patch}"
            ))
            .await
    };
    let images = "get jobs -o jsonpath={.items[*].spec.template.spec.containers[0].image}";
    set_status("v0", json!({ "active": 1, "ready": 1 })).await?;
    scene
        .patch_set("web", json!({ "spec": { "minReadySeconds": 1 } }))
        .await?;
    // The old Job stays for as long as the new one is not ready.
    scene.status("web", |it| it.replicas == 2).await?;
    scene.scale("web", 1).await?;
    assert_eq!(scene.status("web", |_| true).await?.replicas, 2);
    set_status("v1", json!({ "active": 1, "ready": 1 })).await?;
    scene.shows(images, "v1").await?;
    set_status("v1", json!({ "active": 0, "ready": 0, "succeeded": 1 })).await?;
    scene.shows(images, "v1 v1").await
}

#[tokio::test]
async fn author_says_since_when_a_child_is_ready() -> Result<()> {
    let controller = Controller::new(move |set: Set, cx: Cx| async move {
        let settings = ConfigMap {
            data: Some([("size".into(), set.spec.replicas.to_string())].into()),
            ..Default::default()
        };
        let mut maps = (cx.claim::<ConfigMap>().await?)
            .ready_by(|_| true)
            .ready_since_by(|map| map.annotations().get("since")?.parse().ok());
        let strategy = Strategy::rolling_update(Amount::Count(1), Amount::Count(0));
        let ranker = ranking::oldest_first();
        let rolled = maps.roll_to(1, Revision::of(&settings), &ranker);
        let rolled = rolled.strategy(&strategy).min_ready_seconds(3600).await;
        rolled.into_result()?;
        report_count(&set, &cx, maps.count()).await
    });
    let scene = Scene::new("ready-since").await?;
    let _controller = scene.run(manager(controller.owns::<ConfigMap>().stores_revisions()));
    let sizes = "get configmaps -o jsonpath={.items[*].data.size}";
    // The old child goes as soon as the new one is marked, so only one is marked at a time.
    let mark_long_ready = async |size: &str| {
        let of_size = format!("{{.items[?(@.data.size==\"{size}\")].metadata.name}}");
        let find = format!("get configmaps -o jsonpath={of_size}");
        let name = scene.kubectl(&find).await?;
        let mark = format!("annotate configmap {name} since=2020-01-01T00:00:00Z");
        scene.kubectl(&mark).await
    };
    scene.create_set(parked_set("web", 1)).await?;
    scene.shows(sizes, "1").await?;
    mark_long_ready("1").await?;
    scene.scale("web", 2).await?;
    scene.status("web", |it| it.replicas == 2).await?;
    mark_long_ready("2").await?;
    scene.shows(sizes, "2").await
}

#[tokio::test]
async fn objects_of_another_namespace_are_listed() -> Result<()> {
    let (scene, shared) = (Scene::new("lister").await?, Scene::new("listed").await?);
    let elsewhere = shared.namespace.clone();
    let controller = Controller::new(move |set: Set, cx: Cx| {
        let listed = cx.list_in::<ConfigMap>(&elsewhere);
        async move { report_count(&set, &cx, listed?.len()).await }
    });
    let both = Filter::default().namespaces([&scene.namespace, &shared.namespace]);
    let controller = controller.watches::<ConfigMap>(|_, _| true);
    scene.kubectl("create configmap here").await?;
    shared.kubectl("create configmap a").await?;
    shared.kubectl("create configmap b").await?;
    let _controller = scene.run(manager(controller.filter::<ConfigMap>(both)));
    scene.create_set(parked_set("web", 0)).await?;
    assert_eq!(scene.status("web", |_| true).await?.replicas, 2);
    Ok(())
}
