//! A victim that changes before its delete arrives is judged again as it is live.

use std::time::Duration;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::api::Patch;
use serde::Deserialize;
use serde_json::json;
use workload_sdk::{Child, PodView, View, ranking};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::trial::{COST, Trial, annotation, label, leap, manager};
use crate::support::{parked_pod, parked_set, report_count};

const RANKINGS: &str = "workload_ranker_duration_seconds_count";

#[tokio::test]
async fn victim_whose_view_is_unchanged_is_retried_without_a_new_ranking() -> Result<()> {
    let trial = Trial::new("same-view").await?;
    let controller = trial.start_with(2).await?;
    trial.proxy.hold_watches("pods");
    trial.patch_pod("pod-0", annotation("touched", 1)).await?;
    trial.resize(1).await?;

    assert_eq!(trial.active("web").await?, ["pod-1"]);
    assert_eq!(trial.answers(Verb::Delete), [409, 200]);
    controller.until(RANKINGS, 1).await
}

#[tokio::test]
async fn victim_whose_view_has_changed_is_ranked_again() -> Result<()> {
    let trial = Trial::new("new-view").await?;
    let controller = trial.start_with(2).await?;
    trial.proxy.hold_watches("pods");
    trial.patch_pod("pod-0", annotation(COST, 9)).await?;
    trial.resize(1).await?;

    assert_eq!(trial.active("web").await?, ["pod-0"]);
    controller.until(RANKINGS, 2).await
}

#[tokio::test]
async fn pass_ends_although_its_victim_changes_under_every_delete() -> Result<()> {
    let trial = Trial::new("outrun").await?;
    let _controller = trial.start_with(2).await?;
    trial.proxy.clear_requests();
    let stall = || trial.proxy.on(Verb::Delete, "pods").once().stall();
    let mut delete = stall();
    trial.scale("web", 1).await?;
    for round in 1.. {
        delete.fired().await?;
        if !trial.reported().is_empty() {
            break;
        }
        assert!(round <= 50, "the pass never reached its status");
        trial.patch_pod("pod-0", annotation(COST, -round)).await?;
        std::mem::replace(&mut delete, stall()).release().await?;
    }

    delete.release().await?;
    trial.counted(1).await?;
    assert_eq!(trial.active("web").await?, ["pod-1"]);
    Ok(())
}

#[tokio::test]
async fn victim_whose_status_never_rests_is_still_deleted() -> Result<()> {
    let trial = Trial::new("restless").await?;
    let _controller = trial.start_with(2).await?;
    trial.proxy.hold_watches("pods");
    let restart = async |count: u32| {
        let container = json!({
            "name": "main", "image": "busybox", "imageID": "", "ready": false, "restartCount": count,
        });
        let patch = Patch::Merge(json!({ "status": { "containerStatuses": [container] } }));
        let params = Default::default();
        trial.pods.patch_status("pod-0", &params, &patch).await
    };
    restart(1).await?;
    let churn = async {
        for count in 2.. {
            match restart(count).await {
                Ok(_) => tokio::time::sleep(Duration::from_millis(20)).await,
                Err(kube::Error::Api(status)) if status.code == 404 => break,
                Err(error) => return Err(error.into()),
            }
        }
        anyhow::Ok(())
    };
    let shrink = async {
        trial.scale("web", 1).await?;
        let active = eventually("the victim goes", || trial.active("web"));
        Ok(active.is(["pod-1"]).await?)
    };
    tokio::try_join!(churn, shrink)?;
    assert_eq!(trial.answers(Verb::Delete)[0], 409);
    Ok(())
}

#[tokio::test]
async fn child_that_becomes_protected_unseen_is_not_deleted() -> Result<()> {
    let trial = Trial::new("protected").await?;
    trial.seed(2).await?;
    let _controller = trial.run(manager::<PodView, _>(|set, cx| async move {
        let (mut pods, ranker) = (cx.claim::<PodView>().await?, ranking::stock());
        pods.scale_to(set.spec.replicas, &set.spec.template, &ranker)
            .protect(|pod| pod.label("busy").is_some())
            .await?;
        report_count(&set, &cx, pods.count()).await
    }));
    trial.counted(2).await?;
    trial.proxy.hold_watches("pods");
    trial.patch_pod("pod-0", label("busy", "yes")).await?;
    trial.scale("web", 0).await?;
    trial.counted(1).await?;
    trial.another_pass().await?;

    assert_eq!(trial.active("web").await?, ["pod-0"]);
    assert!(trial.answers(Verb::Delete).contains(&409));
    Ok(())
}

/// A view that a deadline of more than 255 seconds does not fit.
#[derive(Deserialize)]
struct Narrow {
    spec: NarrowSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct NarrowSpec {
    active_deadline_seconds: Option<u8>,
}

impl View for Narrow {
    type Resource = Pod;
}

#[tokio::test]
async fn child_that_does_not_decode_counts_and_is_never_a_victim() -> Result<()> {
    let trial = Trial::new("undecodable").await?;
    let deadline = json!({ "spec": { "activeDeadlineSeconds": 9999 } });
    trial.seed(2).await?;
    trial.create_pod(parked_pod("wide", "web")).await?;
    trial.patch_pod("wide", deadline.clone()).await?;
    trial.scale("web", 3).await?;
    let _controller = trial.run(manager::<Narrow, _>(|set, cx| async move {
        let mut pods = cx.claim::<Narrow>().await?;
        let soonest = |pod: &Child<Narrow>| pod.spec.active_deadline_seconds;
        let ranker = ranking::by_key("deadline", soonest);
        pods.scale_to(set.spec.replicas, &set.spec.template, &ranker)
            .await?;
        report_count(&set, &cx, pods.count()).await
    }));
    trial.counted(3).await?;

    // This one stops decoding behind the controller's back.
    trial.proxy.hold_watches("pods");
    trial.patch_pod("pod-0", deadline).await?;
    trial.scale("web", 0).await?;
    trial.counted(2).await?;
    trial.another_pass().await?;
    assert_eq!(trial.active("web").await?, ["pod-0", "wide"]);
    assert_eq!(trial.proxy.count(Verb::Create, "pods"), 0);
    Ok(())
}

#[tokio::test]
async fn ranking_whose_list_of_nodes_hangs_deletes_nothing_and_is_tried_again() -> Result<()> {
    let trial = Trial::new("hung-list").await?;
    for node in ["one", "two"] {
        let mut pod = parked_pod(node, "web");
        pod["spec"]["nodeName"] = node.into();
        trial.create_pod(pod).await?;
    }
    let mut set = parked_set("web", 1);
    set["spec"]["scaleDownPolicy"] = json!({ "rules": [{ "type": "CordonedFirst" }] });
    trial.create_set(set).await?;
    let _slow = trial.proxy.on(Verb::List, "nodes").once().stall();
    let _controller = trial.metered(trial.options()).await?;
    trial.until_sent(1, Verb::List, "nodes").await?;
    assert_eq!(trial.proxy.count(Verb::Delete, "pods"), 0);
    leap(Duration::from_secs(31)).await;
    trial.until_sent(1, Verb::Delete, "pods").await?;
    assert_eq!(trial.proxy.count(Verb::List, "nodes"), 2);
    Ok(())
}
