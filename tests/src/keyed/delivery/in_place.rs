//! What is updated in place, and what is replaced after all.

use std::sync::Arc;

use anyhow::Result;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use workload_sdk::{
    Action, Child, Context, Controller, Error, Manager, pod::PodFacts, ranking, rollout::Revision,
};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};
use workloads::MyDeployment;

use super::fixtures::{KINDS, assert_has, in_place};
use crate::{
    keyed::{image, ready_count, workload::Workload},
    rollouts::template,
    support::{History, State},
};

pub fn fewest_ready(states: &[State]) -> usize {
    states.iter().map(ready_count).min().unwrap_or(0)
}

/// Each image must have been changed in a Pod that was not ready.
pub fn assert_traffic_is_withdrawn(states: &[State]) {
    for [before, after] in states.array_windows() {
        let is_changed = |pod: &Pod| {
            after
                .iter()
                .any(|later| later.uid() == pod.uid() && image(later) != image(pod))
        };
        assert!(!before.iter().any(|pod| is_changed(pod) && pod.is_ready()));
    }
}

fn with_cpu(cpu: &str) -> Value {
    let mut template = template("v1");
    template["spec"]["containers"][0]["resources"] = json!({ "requests": { "cpu": cpu } });
    json!({ "template": template })
}

async fn sized(kind: &str) -> Result<Workload> {
    let set = Workload::rolling(kind, in_place()).await?;
    // This changes the class of service, which the API server allows in no running Pod.
    let first = set.identities().await?;
    set.edit(with_cpu("100m")).await?;
    set.is_at("RolledOut").await?;
    set.has("v1 v1 v1 v1").await?;
    assert!(set.identities().await?.is_disjoint(&first));
    Ok(set)
}

#[tokio::test]
async fn new_image_keeps_each_pod_and_the_limits() -> Result<()> {
    let check = async |kind| {
        let set = Workload::rolling(kind, in_place()).await?;
        let (first, history) = (set.identities().await?, History::from_now(&set).await?);
        set.set_image("v2").await?;
        let status = set.is_at("RolledOut").await?;
        set.has("v2 v2 v2 v2").await?;
        assert_eq!(status["updatedReplicas"], 4);
        assert_eq!(set.identities().await?, first, "{kind}");
        let states = history.states(&set).await?;
        assert_eq!(fewest_ready(&states), 3, "{kind}");
        assert_eq!(states.iter().map(Vec::len).max(), Some(4), "{kind}");
        assert_traffic_is_withdrawn(&states);
        anyhow::Ok(())
    };
    try_join_all(KINDS.map(check)).await.map(drop)
}

#[tokio::test]
async fn stand_in_serves_while_none_may_be_unavailable_and_then_goes() -> Result<()> {
    let set = Workload::rolling(
        "MyDeployment",
        json!({ "podUpdatePolicy": "InPlaceIfPossible", "maxSurge": 1, "maxUnavailable": 0 }),
    )
    .await?;
    let (first, history) = (set.identities().await?, History::from_now(&set).await?);
    set.set_image("v2").await?;
    set.is_at("RolledOut").await?;
    set.has("v2 v2 v2 v2").await?;
    assert_eq!(set.identities().await?, first);
    assert_eq!(fewest_ready(&history.states(&set).await?), 4);
    assert_eq!(
        set.proxy.count(Verb::Create, "pods")
            - set
                .proxy
                .requests()
                .iter()
                .filter(|it| it.is(Verb::Create, "pods") && it.query.contains_key("dryRun"))
                .count(),
        5
    );
    Ok(())
}

#[tokio::test]
async fn labels_annotations_and_resources_change_without_a_restart() -> Result<()> {
    let set = sized("MyStatefulSet").await?;
    let (first, history) = (set.identities().await?, History::from_now(&set).await?);
    let mut spec = with_cpu("0.5");
    spec["template"]["metadata"]["labels"]["tier"] = "gold".into();
    spec["template"]["metadata"]["annotations"][PodBehavior::KEY] = Value::Null;
    set.edit(spec).await?;
    set.is_at("RolledOut").await?;
    for pod in set.own_pods().await? {
        assert_eq!(pod.labels()["tier"], "gold");
        assert!(!pod.annotations().contains_key(PodBehavior::KEY));
        assert_eq!(
            json!(pod.status)["containerStatuses"][0]["resources"]["requests"]["cpu"],
            "500m"
        );
    }
    assert_eq!(set.identities().await?, first);
    assert_eq!(fewest_ready(&history.states(&set).await?), 4);
    Ok(())
}

#[tokio::test]
async fn pod_whose_node_has_no_room_for_a_resize_is_replaced() -> Result<()> {
    let set = sized("MyDeployment").await?;
    let (first, cramped) = (set.identities().await?, set.own_pods().await?.remove(0));
    set.patch_pod(
        &cramped.name_any(),
        json!({ "metadata": { "annotations": { PodBehavior::NO_ROOM_KEY: "yes" } } }),
    )
    .await?;
    set.edit(with_cpu("2")).await?;
    set.is_at("RolledOut").await?;
    set.outlives(&cramped).await?;
    assert_eq!(set.identities().await?.intersection(&first).count(), 3);
    let names_the_cause = |events: &Vec<String>| {
        events
            .iter()
            .any(|it| it.contains("its node cannot resize it"))
    };
    eventually("the event", || set.events("web", "NotUpdatedInPlace"))
        .satisfies(names_the_cause)
        .await?;
    Ok(())
}

#[tokio::test]
async fn any_other_change_replaces_and_so_does_a_restart_of_a_pod_without_the_gate() -> Result<()> {
    let set = Workload::rolling("MyDeployment", json!({})).await?;
    let mut with_arguments = template("v2");
    with_arguments["spec"]["containers"][0]["args"] = json!(["other"]);
    set.edit(set.strategy(in_place())).await?;
    for template in [template("v2"), with_arguments] {
        let before = set.identities().await?;
        set.edit(json!({ "template": template })).await?;
        set.is_at("RolledOut").await?;
        set.has("v2 v2 v2 v2").await?;
        assert!(set.identities().await?.is_disjoint(&before));
    }
    Ok(())
}

#[tokio::test]
async fn broken_image_stops_the_rollout_and_the_corrected_one_repairs_it() -> Result<()> {
    let check = async |kind| {
        let set = Workload::rolling(kind, in_place()).await?;
        let (first, history) = (set.identities().await?, History::from_now(&set).await?);
        set.set_image("broken").await?;
        set.has("broken? v1 v1 v1").await?;
        set.another_pass().await?;
        set.set_image("v2").await?;
        set.is_at("RolledOut").await?;
        set.has("v2 v2 v2 v2").await?;
        assert_eq!(set.identities().await?, first, "{kind}");
        assert_eq!(fewest_ready(&history.states(&set).await?), 3, "{kind}");
        anyhow::Ok(())
    };
    try_join_all(KINDS.map(check)).await.map(drop)
}

#[tokio::test]
async fn update_that_admission_denies_becomes_a_replacement() -> Result<()> {
    let set = Workload::rolling("MyStatefulSet", in_place()).await?;
    let rule = json!({ "expression": "object.spec.containers[0].image == oldObject.spec.containers[0].image", "message": "images are fixed" });
    set.add_policy("pods", &["UPDATE"], rule, "Deny").await?;
    let try_it = || async {
        anyhow::Ok(
            set.kubectl("set image pod/web-0 main=other --dry-run=server")
                .await
                .is_err(),
        )
    };
    eventually("the policy is in force", try_it)
        .is(true)
        .await?;
    let history = History::from_now(&set).await?;
    set.set_image("v2").await?;
    set.is_at("RolledOut").await?;
    set.has("v2 v2 v2 v2").await?;
    assert_eq!(fewest_ready(&history.states(&set).await?), 3);
    assert_has(
        &set.events("web", "NotUpdatedInPlace").await?.concat(),
        "images are fixed",
    );
    Ok(())
}

#[tokio::test]
async fn author_updates_another_kind_in_place() -> Result<()> {
    /// The image stands for the data, and one that starts with `new` needs a new object.
    async fn reconcile(
        owner: Arc<MyDeployment>,
        cx: Context<MyDeployment>,
    ) -> Result<Action, Error> {
        let image = json!(owner.spec.template)["spec"]["containers"][0]["image"].take();
        let map: ConfigMap =
            serde_json::from_value(json!({ "data": { "wanted": image } })).map_err(Error::other)?;
        let is_loaded =
            |map: &Child<ConfigMap>| map.data.iter().all(|data| data["wanted"] != "broken");
        let (mut maps, ranker) = (
            cx.claim::<ConfigMap>().await?.ready_by(is_loaded),
            ranking::oldest_first(),
        );
        let rolled = maps
            .roll_to(owner.spec.replicas, Revision::of(&map), &ranker)
            .strategy(&owner.spec.strategy)
            .update_in_place(|_, new| {
                (!json!(new.data)["wanted"].as_str()?.starts_with("new"))
                    .then(|| json!({ "data": new.data }))
            })
            .await;
        cx.set_status(&rolled.status(owner.status.as_ref())).await?;
        rolled.into_result().map(|_| Action::await_change())
    }
    let owner = Workload::without_controller("MyDeployment").await?;
    let _running = owner.run(
        Manager::new("maps").controller(
            Controller::new(reconcile)
                .owns::<ConfigMap>()
                .stores_revisions(),
        ),
    );
    owner.create_rolling(in_place()).await?;
    let api = Api::<ConfigMap>::namespaced(owner.client.clone(), &owner.namespace);
    let having = async |data: &str| {
        let maps = api.list(&Default::default()).await?.into_iter();
        anyhow::Ok(Vec::from_iter(
            maps.filter(|map| json!(map.data)["wanted"] == data)
                .map(|map| map.uid()),
        ))
    };
    let first = having("v1").await?;
    owner.set_image("broken").await?;
    owner
        .reports(|status| status["updatedReplicas"] == 1)
        .await?;
    owner.another_pass().await?;
    assert_eq!(having("v1").await?.len(), 3);
    owner.set_image("v2").await?;
    owner.is_at("RolledOut").await?;
    // The one that never worked has been replaced.
    assert_eq!(
        having("v2")
            .await?
            .iter()
            .filter(|uid| first.contains(uid))
            .count(),
        3
    );
    owner.set_image("new").await?;
    owner.is_at("RolledOut").await?;
    assert!(having("new").await?.iter().all(|uid| !first.contains(uid)));
    Ok(())
}
