//! A group is made again exactly once, and never mixes incarnations, whatever happens to the controller.

use anyhow::Result;
use serde_json::json;
use workload_sdk_testkit::{PodBehavior, proxy::Verb};

use super::server::{Server, fewest_available, incarnations, template};
use crate::support::History;

/// #998
#[tokio::test]
async fn member_that_vanishes_while_the_controller_is_down_restarts_its_group() -> Result<()> {
    let mut server = Server::started(1, 3).await?;
    let history = History::from_now(&server).await?;
    server.controller = None;
    server.pods.delete("llm-0-2", &Default::default()).await?;
    server.runs("0-0:v1 0-1:v1").await?;
    server.restart();
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 1))
        .await?;
    assert_eq!(incarnations(&history.states(&server).await?), [2]);
    Ok(())
}

/// #804 and #291
#[tokio::test]
async fn dying_members_hold_their_group_back_and_restart_it_only_once() -> Result<()> {
    let mut server = Server::started(1, 3).await?;
    let history = History::from_now(&server).await?;
    server.set_behavior("llm-0-1", PodBehavior::Manual).await?;
    server.pods.delete("llm-0-0", &Default::default()).await?;
    server.runs("0-1:v1-").await?;
    server.restart();
    server.edit(json!({ "replicas": 2 })).await?;
    server.runs("0-1:v1- 1-0:v1 1-1:v1 1-2:v1").await?;
    server.set_behavior("llm-0-1", PodBehavior::Ready).await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 2))
        .await?;
    assert_eq!(incarnations(&history.states(&server).await?), [2, 1]);
    Ok(())
}

/// #225
#[tokio::test]
async fn restart_of_the_controller_in_mid_rollout_takes_no_further_group() -> Result<()> {
    let mut server = Server::started(3, 2).await?;
    let history = History::from_now(&server).await?;
    let half_removed = server
        .proxy
        .on(Verb::Delete, "pods")
        .once()
        .forward_then_stall();
    server.edit(json!({ "template": template("v2") })).await?;
    half_removed.fired().await?;
    server.restart();
    half_removed.discard();
    let status = server
        .reports(|status| (status.updated_replicas, status.available_replicas) == (3, 3))
        .await?;
    let states = history.states(&server).await?;
    assert_eq!(
        (
            fewest_available(&states, 2),
            incarnations(&states),
            status.group_restarts
        ),
        (2, vec![2, 2, 2], Some(0))
    );
    Ok(())
}

#[tokio::test]
async fn crash_while_a_group_is_made_completes_it_in_its_own_revision() -> Result<()> {
    let mut server = Server::new(1, 3).await?;
    let history = History::start(&server).await?;
    let first = server
        .proxy
        .on(Verb::Create, "pods")
        .once()
        .forward_then_stall();
    server.restart();
    first.fired().await?;
    server.controller = None;
    first.discard();
    server
        .edit(json!({ "size": 2, "template": template("v2"), "strategy": { "type": "OnDelete" } }))
        .await?;
    server.restart();
    server.runs("0-0:v1 0-1:v1 0-2:v1").await?;
    assert_eq!(incarnations(&history.states(&server).await?), [1]);
    Ok(())
}

/// The cache shows every group with an unready worker, long after all have recovered.
#[tokio::test]
async fn stale_view_of_the_workers_takes_down_no_second_group() -> Result<()> {
    let server = Server::started(3, 2).await?;
    server
        .edit(json!({ "strategy": { "rollingUpdate": { "maxUnavailable": 1 } } }))
        .await?;
    let workers = ["llm-0-1", "llm-1-1", "llm-2-1"];
    for worker in workers {
        server.set_behavior(worker, PodBehavior::Unready).await?;
    }
    server.reports(|status| status.ready_replicas == 0).await?;
    server.proxy.hold_watches("pods");
    for worker in workers {
        server.set_behavior(worker, PodBehavior::Ready).await?;
    }
    server
        .runs("0-0:v1 0-1:v1 1-0:v1 1-1:v1 2-0:v1 2-1:v1")
        .await?;

    let history = History::from_now(&server).await?;
    server.edit(json!({ "template": template("v2") })).await?;
    server.reports(|_| true).await?;
    server.proxy.release_watches("pods");
    server
        .reports(|status| (status.updated_replicas, status.available_replicas) == (3, 3))
        .await?;
    assert_eq!(fewest_available(&history.states(&server).await?, 2), 2);
    Ok(())
}

#[tokio::test]
async fn member_whose_create_commits_late_joins_no_later_group() -> Result<()> {
    let mut server = Server::new(1, 3).await?;
    let history = History::start(&server).await?;
    let late = server
        .proxy
        .on(Verb::Create, "pods")
        .name("llm-0-2")
        .answer_then_forward(504);
    server.restart();
    late.fired().await?;
    server
        .edit(json!({ "size": 2, "template": template("v2") }))
        .await?;
    server.reports(|_| true).await?;
    late.release().await?;
    server.runs("0-0:v2 0-1:v2").await?;
    assert_eq!(incarnations(&history.states(&server).await?), [2]);
    Ok(())
}

/// The test stands in for a network that holds up the second copy of a create until its Pod has gone.
#[tokio::test]
async fn second_copy_of_an_old_members_create_is_removed_from_the_new_group() -> Result<()> {
    let server = Server::started(1, 3).await?;
    let mut copy = server.pods.get("llm-0-2").await?;
    copy.metadata.resource_version = None;
    server
        .edit(json!({ "size": 2, "template": template("v2") }))
        .await?;
    server.runs("0-0:v2 0-1:v2").await?;
    server.pods.create(&Default::default(), &copy).await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 1))
        .await?;
    server.runs("0-0:v2 0-1:v2").await
}

#[tokio::test]
async fn unconfirmed_create_that_a_quota_then_refuses_does_not_keep_a_smaller_group_out()
-> Result<()> {
    let mut server = Server::new(1, 2).await?;
    let requesting = |cpu: &str| {
        let mut template = template(cpu);
        template["spec"]["containers"][0]["resources"] = json!({ "requests": { "cpu": cpu } });
        json!({ "template": template })
    };
    server.edit(requesting("2")).await?;
    server
        .kubectl("create quota cpu --hard=requests.cpu=3")
        .await?;
    server
        .shows("get quota cpu -o jsonpath={.status.hard.*}", "3")
        .await?;
    let _lost = server
        .proxy
        .on(Verb::Create, "pods")
        .name("llm-0-1")
        .once()
        .answer(504);
    server.restart();
    server
        .reports(|status| {
            status
                .conditions
                .get("ReplicaFailure")
                .is_some_and(|it| it.message().contains("quota"))
        })
        .await?;
    server.edit(requesting("1")).await?;
    server.runs("0-0:1 0-1:1").await
}

#[tokio::test]
async fn group_that_a_quota_refuses_does_not_keep_another_from_coming_back() -> Result<()> {
    let server = Server::started(1, 2).await?;
    server
        .kubectl("create quota important --hard=pods=0 --scopes=NotBestEffort")
        .await?;
    server
        .shows("get quota important -o jsonpath={.status.hard.pods}", "0")
        .await?;
    let mut demanding = template("v3");
    demanding["spec"]["containers"][0]["resources"] = json!({ "requests": { "cpu": "1" } });
    server.edit(json!({ "replicas": 2, "leaderTemplate": template("v3"), "template": demanding, "strategy": { "rollingUpdate": { "partition": 1 } } })).await?;
    let stuck = "0-0:v1 0-1:v1 1-0:v3";
    server.runs(stuck).await?;
    server.pods.delete("llm-0-1", &Default::default()).await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 1))
        .await?;
    server.runs(stuck).await
}

#[tokio::test]
async fn no_group_is_begun_beside_a_member_that_has_left_the_selector() -> Result<()> {
    let server = Server::started(1, 3).await?;
    server
        .patch_pod(
            "llm-0-2",
            json!({ "metadata": { "labels": { modelserver::SERVER: null } } }),
        )
        .await?;
    server
        .reports(|status| {
            status
                .conditions
                .get("ReplicaFailure")
                .is_some_and(|it| it.message().contains("llm-0-2"))
        })
        .await?;
    server.runs("0-2:v1").await?;
    server.pods.delete("llm-0-2", &Default::default()).await?;
    server
        .reports(|status| status.available_replicas == 1)
        .await
        .map(drop)
}
