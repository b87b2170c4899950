//! Groups that are updated in place.

use std::collections::HashSet;

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;
use workload_sdk::{children::Removal, pod::PodFacts, rollout::GROUP};
use workload_sdk_testkit::proxy::{Request, Verb};

use super::{
    groups::with_options,
    server::{Server, fewest_available, incarnations, template},
};
use crate::support::History;

async fn start() -> Result<Server> {
    let mut server = Server::new(2, 2).await?;
    server
        .edit(
            json!({ "strategy": { "rollingUpdate": { "podUpdatePolicy": "InPlaceIfPossible" } } }),
        )
        .await?;
    server.restart();
    server
        .reports(|status| status.available_replicas == 2)
        .await?;
    Ok(server)
}

#[tokio::test]
async fn members_restart_together_and_stay_even_if_the_controller_crashes_between_them()
-> Result<()> {
    let mut server = start().await?;
    let history = History::from_now(&server).await?;
    let worker = server
        .proxy
        .on(Verb::Patch, "pods")
        .name("llm-1-1")
        .once()
        .stall();
    server.edit(json!({ "template": template("v2") })).await?;
    worker.fired().await?;
    server.restart();
    worker.discard();

    server.runs("0-0:v2 0-1:v2 1-0:v2 1-1:v2").await?;
    let status = server
        .reports(|status| status.current_revision == status.update_revision)
        .await?;
    assert_eq!(status.group_restarts, Some(0));
    let states = history.states(&server).await?;
    assert_eq!(incarnations(&states), [1, 1]);
    assert_eq!(fewest_available(&states, 2), 1);

    // A restart after the update is a loss again.
    let mut statuses = json!(server.pods.get("llm-0-1").await?.status)["containerStatuses"].take();
    statuses[0]["restartCount"] = 2.into();
    let patch = kube::api::Patch::Merge(json!({ "status": { "containerStatuses": statuses } }));
    server
        .pods
        .patch_status("llm-0-1", &Default::default(), &patch)
        .await?;
    server
        .reports(|status| status.group_restarts == Some(1))
        .await
        .map(drop)
}

#[tokio::test]
async fn group_serves_one_image_when_a_half_done_update_is_taken_back() -> Result<()> {
    let mut server = start().await?;
    server.controller = None;
    let _controller = server.run(with_options(|call| call.remove_by(Removal::Evict)));
    let history = History::from_now(&server).await?;
    let sends_an_image = |patch: &Request| patch.json()["spec"].is_object();
    let leader = server.proxy.on(Verb::Patch, "pods").name("llm-1-0");
    let _leader_stays = leader.when(sends_an_image).answer(500);
    server.edit(json!({ "template": template("v2") })).await?;
    server.runs("0-0:v1 0-1:v1 1-0:v1? 1-1:v2").await?;

    let worker = server.proxy.on(Verb::Patch, "pods/status").name("llm-1-1");
    let worker_serves = worker.times(3).answer(500);
    // The leader, which waits behind its gate, would use up a disruption budget.
    let _budget = server.proxy.on(Verb::Create, "pods/eviction").answer(429);
    server.edit(json!({ "template": template("v1") })).await?;
    worker_serves.fired_times(3).await?;
    server.runs("0-0:v1 0-1:v1 1-0:v1 1-1:v1").await?;

    for state in history.states(&server).await? {
        let serving = state
            .iter()
            .filter(|pod| pod.labels()[GROUP] == "1" && pod.is_ready());
        let images = HashSet::<_>::from_iter(
            serving.map(|pod| json!(pod.spec)["containers"][0]["image"].take()),
        );
        assert!(images.len() <= 1, "{images:?}");
    }
    Ok(())
}

#[tokio::test]
async fn group_is_replaced_if_only_its_leader_would_restart() -> Result<()> {
    let server = start().await?;
    let worker = server.pods.get("llm-0-1").await?;
    server
        .edit(json!({ "leaderTemplate": template("v2") }))
        .await?;
    server.runs("0-0:v2 0-1:v1 1-0:v2 1-1:v1").await?;
    assert_ne!(server.pods.get("llm-0-1").await?.uid(), worker.uid());
    Ok(())
}
