//! Revisions are stored, compared by meaning, bounded in number, and survive their owner.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::{
    apps::v1::ControllerRevision,
    core::v1::{ConfigMap, Pod},
};
use kube::{Api, api::DeleteParams};
use serde_json::{Value, json};
use workload_sdk::{
    Action, Context, Controller, Error, Manager, children::Template, ranking, rollout::Revision,
};
use workload_sdk_testkit::{eventually, proxy::Verb};
use workloads::MyDeployment;

use super::{Stage, deployment, flexible, rolling};
use crate::support::Scene;

/// The stored revisions as JSON, oldest first.
async fn stored(stage: &Stage) -> Result<Vec<Value>> {
    let revisions = Api::<ControllerRevision>::namespaced(stage.client.clone(), &stage.namespace);
    let revisions = revisions.list(&Default::default()).await?;
    let mut all: Vec<_> = revisions.iter().map(|it| json!(it)).collect();
    all.sort_by_key(|it| it["revision"].as_i64());
    Ok(all)
}

/// Waits until the history is `expected`, written as `NUMBER:IMAGE` words.
async fn keeps(stage: &Stage, expected: &str) -> Result<()> {
    let history = || async {
        let word = |it: &Value| {
            let image = &it["data"]["template"]["spec"]["containers"][0]["image"];
            format!("{}:{}", it["revision"], image.as_str().unwrap_or_default())
        };
        anyhow::Ok(
            stored(stage)
                .await?
                .iter()
                .map(word)
                .collect::<Vec<_>>()
                .join(" "),
        )
    };
    eventually("the history", history).is(expected).await?;
    Ok(())
}

#[tokio::test]
async fn revisions_stay_apart_when_admission_gives_them_the_same_label() -> Result<()> {
    let (stage, _) = Stage::start(flexible(), deployment(1, rolling(1, 0))).await?;
    let creates = stage.proxy.on(Verb::Create, "controllerrevisions");
    let _admission =
        creates.alter(|it| it["metadata"]["labels"]["workload-sdk/revision"] = json!("same"));
    for image in ["v2", "v3", "v2"] {
        // It has no arguments, because the proxy would not escape them as the API server does.
        let spec = json!({ "containers": [{ "name": "main", "image": image }] });
        stage.edit(json!({ "template": { "spec": spec } })).await?;
        stage.complete().await?;
        stage.runs(image).await?;
    }
    keeps(&stage, "1:v1 3:v3 4:v2").await
}

#[tokio::test]
async fn history_is_bounded_and_leads_back_by_template_or_by_number() -> Result<()> {
    let (stage, _) = Stage::start(flexible(), deployment(1, rolling(1, 0))).await?;
    stage.edit(json!({ "revisionHistoryLimit": 2 })).await?;
    for image in ["v2", "v3", "v4", "v2"] {
        stage.set_image(image).await?;
        stage.complete().await?;
    }
    keeps(&stage, "3:v3 4:v4 5:v2").await?;

    stage.annotate("back-to", Some("3")).await?;
    stage.runs("v3").await?;
    stage.annotate("back-to", Some("1")).await?;
    let is_missing = |it: &workload_sdk::Condition| it.reason() == "RevisionNotFound";
    let status = stage
        .reports(|it| it.conditions.iter().any(is_missing))
        .await?;
    assert_eq!(status.replicas, 1);
    stage.runs("v3").await
}

#[tokio::test]
async fn outside_input_starts_a_rollout_and_is_not_stored() -> Result<()> {
    let mut web = deployment(1, rolling(1, 0));
    web["metadata"]["annotations"] = json!({ "secret": "hunter2" });
    let (stage, _) = Stage::start(flexible(), web).await?;
    let first = stage.complete().await?.update_revision;
    stage.annotate("secret", Some("swordfish")).await?;
    stage.reports(|it| it.current_revision != first).await?;
    assert_eq!(stage.proxy.count(Verb::Create, "pods"), 2);
    let stored = json!(stored(&stage).await?).to_string();
    assert!(
        stored.contains("secret") && !stored.contains("hunter2") && !stored.contains("swordfish")
    );
    Ok(())
}

#[tokio::test]
async fn owner_that_is_orphaned_and_applied_again_restarts_no_pod() -> Result<()> {
    let mut web = deployment(2, rolling(1, 0));
    web["metadata"]["annotations"] = json!({ "secret": "hunter2" });
    let (stage, _) = Stage::start(flexible(), web.clone()).await?;
    let before = stage.images().await?;
    stage.proxy.hold_watches("controllerrevisions");
    stage
        .deployments
        .delete("web", &DeleteParams::orphan())
        .await?;
    let owner = eventually("the owner goes", || stage.deployments.get_opt("web"));
    owner.satisfies(Option::is_none).await?;
    stage.create(web).await?;
    stage.reports(|it| it.updated_replicas == 2).await?;
    stage.complete().await?;
    assert_eq!(
        (stage.images().await?, stored(&stage).await?.len()),
        (before, 1)
    );
    Ok(())
}

#[tokio::test]
async fn empty_list_in_an_authors_template_is_not_read_back_as_its_default() -> Result<()> {
    #[derive(serde::Serialize, serde::Deserialize)]
    struct Recipe {
        #[serde(default = "default_words")]
        words: Vec<String>,
    }
    fn default_words() -> Vec<String> {
        vec!["default".into()]
    }
    impl<'a> From<&'a Recipe> for Template<'a, ConfigMap> {
        fn from(recipe: &'a Recipe) -> Self {
            Template::make(|_| async {
                let data = json!({ "metadata": {}, "data": { "words": recipe.words.concat() } });
                serde_json::from_value::<ConfigMap>(data)
            })
        }
    }
    async fn reconcile(
        owner: Arc<MyDeployment>,
        cx: Context<MyDeployment>,
    ) -> Result<Action, Error> {
        let (recipe, ranker) = (Recipe { words: Vec::new() }, ranking::oldest_first());
        let mut maps = cx.claim::<ConfigMap>().await?;
        let rolled = maps.roll_to(1, Revision::of(&recipe), &ranker).await;
        cx.set_status(&rolled.status(owner.status.as_ref())).await?;
        rolled.into_result().map(|_| Action::await_change())
    }
    let controller = Controller::new(reconcile)
        .owns::<ConfigMap>()
        .stores_revisions();
    let manager = Manager::new("recipes").controller(controller);
    let (stage, _) = Stage::start(manager, deployment(1, rolling(1, 0))).await?;
    stage.another_pass().await?;
    let requests = stage.proxy.requests();
    let creates = requests
        .iter()
        .filter(|it| it.is(Verb::Create, "configmaps"));
    let words: Vec<_> = creates
        .map(|it| it.json()["data"]["words"].take())
        .collect();
    assert_eq!((words, stored(&stage).await?.len()), (vec![json!("")], 1));
    Ok(())
}

/// The fixture must never be edited: it stands for what is in users' clusters.
#[tokio::test]
async fn stored_revision_is_recognised_whatever_its_id_and_however_it_was_written() -> Result<()> {
    let fixture = include_str!("../../fixtures/stored-revision.yaml");
    let fixture: Value = serde_saphyr::from_str(fixture)?;
    let scene = Scene::new("stored").await?;
    let revisions = Api::<ControllerRevision>::namespaced(scene.client.clone(), &scene.namespace);
    let revision = serde_json::from_value(fixture["revision"].clone())?;
    revisions.create(&Default::default(), &revision).await?;
    let pod: Pod = scene.create_pod(fixture["pod"].clone()).await?;
    let undeletable = scene
        .proxy
        .on(Verb::Delete, "controllerrevisions")
        .answer(403);
    let stage = Stage::on(scene, flexible());
    stage.create(fixture["owner"].clone()).await?;

    assert_eq!(stage.complete().await?.update_revision, "nothashed2");
    assert_eq!(Some(stage.pod_of("v1").await?), pod.metadata.name);

    // Its digest had its key beside it. While the original cannot be deleted, the two count as one.
    let stored = || async { anyhow::Ok(json!(revisions.list(&Default::default()).await?.items)) };
    let both = eventually("the sealed copy", stored)
        .satisfies(|all| all[1].is_object())
        .await?;
    assert_eq!(both[1]["data"]["sealed"], true);
    undeletable.fired_times(2).await?;
    drop(undeletable);
    let sealed = eventually("the original is gone", stored)
        .satisfies(|all| all[1].is_null())
        .await?;
    let digest = fixture["revision"]["data"]["inputs"]["secret"].to_string();
    assert!(
        !sealed.to_string().contains(&digest) && sealed[0]["revision"] == 7,
        "{sealed}"
    );
    assert_eq!(stage.complete().await?.current_revision, "nothashed2");
    assert_eq!(
        stage.proxy.count(Verb::Create, "pods") + stage.proxy.count(Verb::Delete, "pods"),
        0
    );
    Ok(())
}
