//! A rollout's limits hold under lost replies, late commits and a lagging watch.

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{Stage, deployment, flexible, rolling};

#[tokio::test]
async fn no_ready_pod_goes_in_place_of_an_unready_one_that_became_protected_unseen() -> Result<()> {
    let (stage, history) = Stage::start(flexible(), deployment(3, rolling(1, 1))).await?;
    let unready = stage.pod_of("v1").await?;
    stage
        .cluster
        .nodes()
        .set_pod(&stage.namespace, &unready, PodBehavior::Unready);
    stage.reports(|it| it.ready_replicas == 2).await?;
    stage.proxy.hold_watches("pods");
    stage.protect(&unready).await?;
    stage.set_image("broken").await?;
    stage.runs("broken v1 v1 v1").await?;
    stage.another_pass().await?;

    let deletes = stage
        .proxy
        .requests()
        .into_iter()
        .filter(|it| it.is(Verb::Delete, "pods"));
    let deletes: Vec<_> = deletes.map(|it| (it.name, it.status)).collect();
    assert_eq!(deletes, [(Some(unready), Some(409))]);
    assert_eq!(stage.extremes(history, 3).await?, (4, Some(2)));
    Ok(())
}

#[tokio::test]
async fn create_that_commits_after_the_template_has_moved_on_stays_within_the_surge() -> Result<()>
{
    let (stage, history) = Stage::start(flexible(), deployment(4, rolling(1, 0))).await?;
    let creates = || stage.proxy.on(Verb::Create, "pods");
    let of_v2 = |request: &workload_sdk_testkit::proxy::Request| {
        request.json()["spec"]["containers"][0]["image"] == "v2"
    };
    let late = creates().when(of_v2).answer_then_forward(504);
    stage.set_image("v2").await?;
    late.fired().await?;
    stage.set_image("broken").await?;
    stage.runs("broken v1 v1 v1 v1").await?;
    late.release().await?;
    stage.another_pass().await?;
    assert_eq!(stage.extremes(history, 4).await?, (5, Some(4)));
    Ok(())
}

#[tokio::test]
async fn limits_hold_when_the_watch_lags_and_replies_are_lost() -> Result<()> {
    let (stage, history) = Stage::start(flexible(), deployment(4, rolling(1, 0))).await?;
    let lose = |verb| {
        stage
            .proxy
            .on(verb, "pods")
            .times(2)
            .forward_then_answer(504)
    };
    let (creates, deletes) = (lose(Verb::Create), lose(Verb::Delete));
    stage.proxy.hold_watches("pods");
    stage.set_image("v2").await?;
    // The controller sees the Pods only now and then, by a list.
    let advance = || async {
        stage.another_pass().await?;
        stage.proxy.force_relist("pods").await?;
        anyhow::Ok(creates.count() + deletes.count())
    };
    eventually("four replies are lost", advance).is(4).await?;
    stage.proxy.release_watches("pods");
    stage.runs("v2 v2 v2 v2").await?;
    assert_eq!(stage.extremes(history, 4).await?, (5, Some(4)));
    Ok(())
}

#[tokio::test]
async fn old_pod_that_vanishes_in_mid_pass_comes_back_as_it_was() -> Result<()> {
    let (stage, _) = Stage::start(flexible(), deployment(3, rolling(1, 0))).await?;
    stage.proxy.clear_requests();
    let in_flight = stage.proxy.on(Verb::Create, "pods").once().stall();
    stage.set_image("broken").await?;
    in_flight.fired().await?;
    stage
        .pods
        .delete(&stage.pod_of("v1").await?, &Default::default())
        .await?;
    stage.proxy.force_relist("pods").await?;
    in_flight.release().await?;
    stage.runs("broken v1 v1 v1").await?;
    stage.another_pass().await?;
    assert_eq!(stage.proxy.count(Verb::Create, "pods"), 2);
    Ok(())
}

#[tokio::test]
async fn unconfirmed_delete_that_is_no_longer_wanted_is_cancelled() -> Result<()> {
    let (stage, history) = Stage::start(flexible(), deployment(2, rolling(0, 1))).await?;
    let late = stage
        .proxy
        .on(Verb::Delete, "pods")
        .answer_then_forward(504);
    stage.set_image("v2").await?;
    late.fired().await?;
    stage.set_image("v1").await?;
    let cancelled = || async {
        anyhow::Ok(
            stage
                .proxy
                .requests()
                .iter()
                .any(|it| it.is(Verb::Patch, "pods") && it.status == Some(200)),
        )
    };
    eventually("the victim's version is moved", cancelled)
        .is(true)
        .await?;
    late.release().await?;
    stage.edit(json!({ "revisionHistoryLimit": 5 })).await?;
    stage.complete().await?;
    assert_eq!(stage.extremes(history, 2).await?, (2, Some(2)));
    Ok(())
}

#[tokio::test]
async fn admission_that_changes_the_revision_label_slows_creation_and_is_reported() -> Result<()> {
    let (stage, _) = Stage::start(flexible(), deployment(1, rolling(1, 0))).await?;
    let relabel = |pod: &mut serde_json::Value| {
        pod["metadata"]["labels"]["controller-revision-hash"] = "altered".into()
    };
    let altering = stage.proxy.on(Verb::Create, "pods").alter(relabel);
    stage.set_image("v2").await?;
    let is_altered = |it: &workload_sdk::Condition| it.reason() == "AlteredByAdmission";
    stage
        .reports(|it| it.conditions.iter().any(is_altered))
        .await?;
    drop(altering);
    stage.complete().await?;
    stage.runs("v2").await
}
