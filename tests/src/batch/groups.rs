//! What groups do without faults of the controller or its connection.

use std::sync::Arc;

use anyhow::Result;
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::Patch};
use modelserver::{ModelServer, SERVER};
use serde_json::json;
use workload_sdk::rollout::{
    Amount, KeepEach, Keys, MemberLoss, Replicas, Revision, StepCheck, Strategy,
};
use workload_sdk::{
    Action, Context, Controller, Manager, PodView, Selector, children::Removal, pod,
};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::server::{Server, fewest_available, incarnations, template};
use crate::support::{History, Running};

type Call<'a> = Replicas<'a, ModelServer, PodView, KeepEach>;

#[tokio::test]
async fn sample_has_its_service_and_addresses_and_an_autoscaler_scales_it() -> Result<()> {
    let scene = super::scene("llama").await?;
    let account = crate::examples::install(&scene, "modelserver", "llama").await?;
    let controller = Running::start(modelserver::manager(), account, scene.options());
    let ready = "get modelserver llama -o jsonpath={.status.readyReplicas}";
    scene.shows(ready, "2").await?;
    scene
        .shows(
            "get service llama -o jsonpath={.spec.clusterIP},{.spec.publishNotReadyAddresses}",
            "None,true",
        )
        .await?;
    let identity =
        "jsonpath={.spec.hostname}.{.spec.subdomain},{.spec.containers[0].name},{..env[*].value}";
    scene
        .shows(
            &format!("get pod llama-1-0 -o {identity}"),
            "llama-1-0.llama,leader,llama-1-0.llama 3 0",
        )
        .await?;
    scene
        .shows(
            &format!("get pod llama-1-2 -o {identity}"),
            "llama-1-2.llama,worker,llama-1-0.llama 3 2",
        )
        .await?;

    let selector = scene
        .kubectl("get modelserver llama --subresource=scale -o jsonpath={.status.selector}")
        .await?;
    scene
        .shows(
            &format!("get pods -l {selector} -o name"),
            "pod/llama-0-0\npod/llama-1-0\n",
        )
        .await?;
    scene
        .kubectl("autoscale modelserver llama --min=3 --max=5")
        .await?;
    scene.shows(ready, "3").await?;
    assert_eq!(scene.active("llama").await?.len(), 9);
    controller.stop().await
}

#[tokio::test]
async fn group_is_available_only_with_all_members_and_is_scaled_as_one() -> Result<()> {
    let server = Server::started(3, 2).await?;
    server.set_behavior("llm-0-1", PodBehavior::Unready).await?;
    server
        .reports(|status| {
            (
                status.replicas,
                status.ready_replicas,
                status.available_replicas,
            ) == (3, 2, 2)
        })
        .await?;
    server.edit(json!({ "replicas": 1 })).await?;
    server.runs("0-0:v1 0-1:v1?").await?;
    server
        .reports(|status| (status.replicas, status.group_restarts) == (1, Some(0)))
        .await
        .map(drop)
}

#[tokio::test]
async fn any_loss_of_a_member_makes_the_whole_group_again_once() -> Result<()> {
    let server = Server::started(3, 2).await?;
    let history = History::from_now(&server).await?;
    server.pods.delete("llm-0-1", &Default::default()).await?;
    server
        .reports(|status| status.group_restarts == Some(1))
        .await?;
    server.set_behavior("llm-1-0", PodBehavior::Failed).await?;
    server
        .reports(|status| status.group_restarts == Some(2))
        .await?;
    let mut containers =
        json!(server.pods.get("llm-2-1").await?.status)["containerStatuses"].take();
    containers[0]["restartCount"] = 1.into();
    server
        .pods
        .patch_status(
            "llm-2-1",
            &Default::default(),
            &Patch::Merge(json!({ "status": { "containerStatuses": containers } })),
        )
        .await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(3), 3))
        .await?;

    assert_eq!(incarnations(&history.states(&server).await?), [2, 2, 2]);
    let names_each = |events: &Vec<String>| {
        ["llm-0-1 ", "llm-1-0 has ended", "llm-2-1 has restarted"]
            .iter()
            .all(|cause| events.concat().contains(cause))
    };
    eventually("the events", || server.events("llm", "GroupRestarted"))
        .satisfies(names_each)
        .await?;
    Ok(())
}

/// #877
#[tokio::test]
async fn group_that_keeps_failing_is_slowed_and_counted() -> Result<()> {
    let server = Server::started(1, 2).await?;
    let history = History::from_now(&server).await?;
    server
        .cluster
        .nodes()
        .set_pod(&server.namespace, "llm-0-1", PodBehavior::Failed);
    server
        .reports(|status| status.group_restarts >= Some(3))
        .await?;
    server
        .cluster
        .nodes()
        .set_pod(&server.namespace, "llm-0-1", PodBehavior::Ready);
    let status = server
        .reports(|status| status.available_replicas == 1)
        .await?;
    let states = history.states(&server).await?;
    assert_eq!(
        Some(incarnations(&states)[0] as i64 - 1),
        status.group_restarts
    );

    let creates = server
        .proxy
        .requests()
        .into_iter()
        .filter(|it| it.is(Verb::Create, "pods") && it.name.as_deref() == Some("llm-0-0"));
    let times = Vec::from_iter(creates.map(|request| request.time));
    assert!(
        (times[2] - times[1]).as_secs() >= 2 && (times[3] - times[2]).as_secs() >= 4,
        "{times:?}"
    );
    Ok(())
}

/// #963
#[tokio::test]
async fn group_that_the_rollout_has_not_reached_comes_back_in_its_own_size() -> Result<()> {
    let server = Server::started(2, 2).await?;
    server.edit(json!({ "size": 3, "template": template("v2"), "strategy": { "rollingUpdate": { "partition": 1 } } })).await?;
    let both = "0-0:v1 0-1:v1 1-0:v2 1-1:v2 1-2:v2";
    server.runs(both).await?;
    server.pods.delete("llm-0-1", &Default::default()).await?;
    server
        .reports(|status| {
            (
                status.group_restarts,
                status.available_replicas,
                status.updated_replicas,
            ) == (Some(1), 2, 1)
        })
        .await?;
    server.runs(both).await?;
    server
        .edit(json!({ "strategy": { "rollingUpdate": { "partition": 0 } } }))
        .await?;
    server
        .runs("0-0:v2 0-1:v2 0-2:v2 1-0:v2 1-1:v2 1-2:v2")
        .await
}

#[tokio::test]
async fn broken_worker_template_costs_one_group_and_a_refused_one_none() -> Result<()> {
    let server = Server::started(3, 2).await?;
    let history = History::from_now(&server).await?;
    let mut refused = template("v2");
    refused["spec"]["containers"][0]["resources"] =
        json!({ "requests": { "cpu": "2" }, "limits": { "cpu": "1" } });
    server
        .edit(json!({ "leaderTemplate": template("v2"), "template": refused }))
        .await?;
    server
        .reports(|status| status.conditions.get("ReplicaFailure").is_some())
        .await?;
    server
        .runs("0-0:v1 0-1:v1 1-0:v1 1-1:v1 2-0:v1 2-1:v1")
        .await?;

    server
        .edit(json!({ "template": template("broken") }))
        .await?;
    let stuck = "0-0:v1 0-1:v1 1-0:v1 1-1:v1 2-0:v2 2-1:broken?";
    server.runs(stuck).await?;
    assert_eq!(fewest_available(&history.states(&server).await?, 2), 2);
    server.pods.delete("llm-0-0", &Default::default()).await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 2))
        .await?;
    server.runs(stuck).await
}

#[tokio::test]
async fn half_made_group_does_not_keep_the_others_from_completing() -> Result<()> {
    let mut server = Server::new(3, 3).await?;
    server.kubectl("create quota pods --hard=pods=7").await?;
    server
        .shows("get quota pods -o jsonpath={.status.hard.pods}", "7")
        .await?;
    server.restart();
    server
        .reports(|status| {
            status.available_replicas == 2 && status.conditions.get("ReplicaFailure").is_some()
        })
        .await?;
    server.pods.delete("llm-0-2", &Default::default()).await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 2))
        .await?;
    server.kubectl("delete quota pods").await?;
    server
        .reports(|status| (status.group_restarts, status.available_replicas) == (Some(1), 3))
        .await
        .map(drop)
}

/// A controller like the example's, with other options.
pub(super) fn with_options(options: for<'a> fn(Call<'a>) -> Call<'a>) -> Manager {
    let reconcile = move |server: Arc<ModelServer>, cx: Context<ModelServer>| async move {
        let mut pods = cx.claim::<PodView>().await?;
        let call = pods.keep_each(
            Keys::ordinals(0, server.spec.replicas),
            Revision::of(&server.spec.group),
        );
        let rolled = options(call.strategy(&server.spec.strategy)).await;
        cx.set_status(&rolled.status(server.status.as_ref()))
            .await?;
        rolled.into_result().map(|_| Action::await_change())
    };
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|server| Selector::equals(SERVER, &server.name_any()))
        .stores_revisions();
    Manager::new("groups")
        .controller(controller)
        .permit(pod::eviction_permission())
}

#[tokio::test]
async fn surge_that_groups_cannot_have_stops_the_rollout_but_not_healing_or_scaling() -> Result<()>
{
    let server = Server::new(1, 2).await?;
    let plain = server.run(with_options(|call| call));
    server.runs("0-0:v1 0-1:v1").await?;
    plain.stop().await?;
    let _surging = server.run(with_options(|call| {
        call.strategy(&Strategy::rolling_update(Amount::Count(1), Amount::Count(0)).into())
    }));
    server
        .edit(json!({ "replicas": 2, "template": template("v2") }))
        .await?;
    server.pods.delete("llm-0-1", &Default::default()).await?;
    server
        .reports(|status| {
            status.group_restarts == Some(1)
                && json!(status.conditions)
                    .to_string()
                    .contains("InvalidStrategy")
        })
        .await?;
    server.runs("0-0:v1 0-1:v1 1-0:v1 1-1:v1").await
}

#[tokio::test]
async fn scaling_a_failed_canary_away_costs_no_good_group() -> Result<()> {
    let server = Server::new(3, 1).await?;
    server
        .edit(json!({ "strategy": { "rollingUpdate": { "steps": [{ "replicas": 1 }] } } }))
        .await?;
    let _controller = server.run(with_options(|call| {
        call.check_step(|_| async {
            Ok::<_, workload_sdk::Error>(StepCheck::Fail("errors".into()))
        })
    }));
    server
        .reports(|status| !status.current_revision.is_empty())
        .await?;
    server.runs("0-0:v1 1-0:v1 2-0:v1").await?;
    server.edit(json!({ "template": template("v2") })).await?;
    server
        .reports(|status| !status.failed_revision.is_empty())
        .await?;
    let good = server.pods.get("llm-1-0").await?.uid();
    server.edit(json!({ "replicas": 2 })).await?;
    server.runs("0-0:v1 1-0:v1").await?;
    assert_eq!(server.pods.get("llm-1-0").await?.uid(), good);
    Ok(())
}

#[tokio::test]
async fn only_the_lost_member_is_replaced_if_the_author_says_so() -> Result<()> {
    let server = Server::new(1, 3).await?;
    let history = History::start(&server).await?;
    let _controller = server.run(with_options(|call| {
        call.on_member_loss(MemberLoss::ReplaceMember)
    }));
    server.runs("0-0:v1 0-1:v1 0-2:v1").await?;
    let lost = [
        server.pods.get("llm-0-0").await?.uid(),
        server.pods.get("llm-0-2").await?.uid(),
    ];
    server.pods.delete("llm-0-0", &Default::default()).await?;
    server.set_behavior("llm-0-2", PodBehavior::Failed).await?;
    let uids = || async {
        server
            .pods
            .list(&Default::default())
            .await
            .map(|pods| Vec::from_iter(pods.iter().map(Pod::uid)))
    };
    eventually("both are replaced", uids)
        .satisfies(|uids| uids.len() == 3 && lost.iter().all(|uid| !uids.contains(uid)))
        .await?;
    server
        .reports(|status| (status.available_replicas, status.group_restarts) == (1, Some(0)))
        .await?;
    assert_eq!(history.end(&server).await?.created, 5);
    Ok(())
}

#[tokio::test]
async fn workers_wait_for_a_ready_leader_if_the_author_says_so() -> Result<()> {
    let server = Server::new(2, 2).await?;
    server
        .cluster
        .nodes()
        .set_pod(&server.namespace, "llm-0-0", PodBehavior::Unready);
    let _controller = server.run(with_options(|call| call.leader_first(true)));
    server.runs("0-0:v1? 1-0:v1 1-1:v1").await?;
    server
        .cluster
        .nodes()
        .set_pod(&server.namespace, "llm-0-0", PodBehavior::Ready);
    server
        .reports(|status| (status.available_replicas, status.group_restarts) == (2, Some(0)))
        .await
        .map(drop)
}

#[tokio::test]
async fn one_protected_member_spares_its_group_and_the_others_are_evicted() -> Result<()> {
    let server = Server::new(2, 2).await?;
    let _controller = server.run(with_options(|call| {
        call.protect(|pod| pod.label("busy").is_some())
            .remove_by(Removal::Evict)
    }));
    server
        .reports(|status| status.available_replicas == 2)
        .await?;
    server
        .patch_pod(
            "llm-1-1",
            json!({ "metadata": { "labels": { "busy": "yes" } } }),
        )
        .await?;
    server.edit(json!({ "replicas": 0 })).await?;
    server.runs("1-0:v1 1-1:v1").await?;
    assert!(server.proxy.count(Verb::Create, "pods/eviction") > 0);
    server
        .patch_pod(
            "llm-1-1",
            json!({ "metadata": { "labels": { "busy": null } } }),
        )
        .await?;
    server.runs("").await
}

#[tokio::test]
async fn schema_refuses_any_surge_but_zero() -> Result<()> {
    let server = Server::new(1, 2).await?;
    let with_surge = |surge| json!({ "strategy": { "rollingUpdate": { "maxSurge": surge, "maxUnavailable": 1 } } });
    for surge in [json!(1), json!("25%")] {
        let refusal = format!("{:?}", server.edit(with_surge(surge)).await);
        assert!(
            refusal.contains("spec.strategy") && refusal.contains("cannot have a maxSurge"),
            "{refusal}"
        );
    }
    for surge in [json!(0), json!("0%")] {
        server.edit(with_surge(surge)).await?;
    }
    Ok(())
}
