//! One Pod for each node: where they go, and that no fault gives a node two.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, proxy::Verb};

use super::{
    NodePool, key, most_for_one_key, ready_count,
    workload::{Workload, condition},
};
use crate::support::History;

pub fn on(pool: &NodePool) -> Value {
    json!({ "template": { "spec": { "nodeSelector": { "pool": pool.name } } } })
}

fn pod_spec(spec: Value) -> Value {
    json!({ "template": { "spec": spec } })
}

fn affinity(terms: Value) -> Value {
    let required = json!({ "nodeSelectorTerms": terms });
    json!({ "affinity": { "nodeAffinity": { "requiredDuringSchedulingIgnoredDuringExecution": required } } })
}

fn number(operator: &str, values: &[&str]) -> Value {
    json!({ "matchExpressions": [{ "key": "number", "operator": operator, "values": values }] })
}

async fn started(nodes: usize) -> Result<(Workload, NodePool)> {
    let set = Workload::new("MyDaemonSet").await?;
    let pool = NodePool::new(&set, nodes).await?;
    set.create(on(&pool)).await?;
    set.reports(|it| it["numberAvailable"] == nodes).await?;
    Ok((set, pool))
}

#[tokio::test]
async fn same_nodes_are_chosen_as_by_the_built_in() -> Result<()> {
    let sides = [
        Workload::new("MyDaemonSet").await?,
        Workload::new("DaemonSet").await?,
    ];
    let pool = NodePool::new(&sides[0], 5).await?;
    pool.taint(2, Some("PreferNoSchedule")).await?;
    pool.taint(3, Some("NoSchedule")).await?;
    pool.taint(4, Some("NoExecute")).await?;
    let cordon = json!([{ "key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule" }]);
    pool.patch(
        1,
        json!({ "spec": { "unschedulable": true, "taints": cordon } }),
    )
    .await?;
    // No node is selected until this label, so a controller that selects one has seen its taints.
    for number in 0..5 {
        pool.patch(
            number,
            json!({ "metadata": { "labels": { "prepared": "yes" } } }),
        )
        .await?;
    }

    let tolerating = |it: Value| json!({ "tolerations": [it] });
    let named = |operator| json!({ "matchFields": [{ "key": "metadata.name", "operator": operator, "values": [pool.node(1)] }] });
    for (placement, nodes) in [
        (json!({}), "012"),
        (tolerating(json!({ "operator": "Exists" })), "01234"),
        (
            tolerating(json!({ "key": "reserved", "value": "no" })),
            "012",
        ),
        (
            tolerating(json!({ "key": "reserved", "value": "yes", "effect": "NoExecute" })),
            "0124",
        ),
        (affinity(json!([number("Gt", &["0"])])), "12"),
        (
            affinity(json!([number("Lt", &["1"]), number("In", &["2", "3"])])),
            "02",
        ),
        (affinity(json!([number("NotIn", &["0"]), {}])), "12"),
        (affinity(json!([named("In")])), "1"),
        (affinity(json!([named("NotIn")])), "02"),
    ] {
        let mut spec = on(&pool);
        spec["template"]["spec"]["nodeSelector"]["prepared"] = json!("yes");
        json_patch::merge(&mut spec, &pod_spec(placement));
        let expected: Vec<_> = nodes.chars().map(|node| format!("{node}:v1")).collect();
        for side in &sides {
            side.create(spec.clone()).await?;
        }
        for side in &sides {
            side.runs(&expected.join(" ")).await?;
            side.reports(|it| it["desiredNumberScheduled"] == nodes.len())
                .await?;
            side.api.delete("web", &Default::default()).await?;
        }
        for side in &sides {
            side.runs("").await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn mistyped_placement_is_reported_and_removes_no_pod() -> Result<()> {
    let (set, _pool) = started(2).await?;
    let history = History::from_now(&set).await?;
    let mistyped = affinity(json!([number("in", &["0", "1"])]));
    set.edit(pod_spec(mistyped)).await?;
    let stall = |status: &Value| condition(status, "Stalled").to_string();
    set.reports(|it| stall(it).contains("invalid node affinity"))
        .await?;
    set.edit(pod_spec(json!({ "affinity": null }))).await?;
    assert_eq!(stall(&set.reports(|_| true).await?), "null");
    let states = history.states(&set).await?;
    assert_eq!(states.iter().map(ready_count).min(), Some(2));
    Ok(())
}

#[tokio::test]
async fn create_that_commits_after_a_restart_gives_its_node_no_second_pod() -> Result<()> {
    let mut set = Workload::new("MyDaemonSet").await?;
    let (pool, history) = (NodePool::new(&set, 2).await?, History::start(&set).await?);
    let creates = set.proxy.on(Verb::Create, "pods");
    let late = creates.once().answer_then_forward(504);
    let refused = set.proxy.on(Verb::Create, "pods").skip(1).answer(403);
    set.create(on(&pool)).await?;
    late.fired().await?;
    set.controller = None;
    drop(refused);
    set.controller = Some(set.run(workloads::manager()));
    set.runs("0:v1 1:v1").await?;
    late.release().await?;
    assert_eq!(most_for_one_key(&history.states(&set).await?), 1);
    Ok(())
}

#[tokio::test]
async fn unconfirmed_create_holds_the_surge_while_the_nodes_change() -> Result<()> {
    let (set, pool) = started(3).await?;
    pool.taint(2, Some("NoExecute")).await?;
    set.runs("0:v1 1:v1").await?;
    let surge = json!({ "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } });
    set.edit(json!({ "updateStrategy": surge })).await?;
    pool.taint(1, Some("NoSchedule")).await?;
    set.reports(|it| it["desiredNumberScheduled"] == 1).await?;

    let node = pool.node(0);
    let creates = set.proxy.on(Verb::Create, "pods");
    let is_for_node_0 =
        creates.when(move |it| it.json()["spec"]["affinity"].to_string().contains(&node));
    let late = is_for_node_0.answer_then_forward(504);
    set.set_image("broken").await?;
    late.fired().await?;
    // Node 1 is now the last key, which would otherwise be the first to surge.
    pool.taint(1, None).await?;
    set.reports(|it| it["desiredNumberScheduled"] == 2).await?;
    set.another_pass().await?;
    late.release().await?;
    set.runs("0:broken? 0:v1 1:v1").await
}

#[tokio::test]
async fn unconfirmed_create_for_a_node_that_is_then_tainted_does_not_hold_up_the_rollout()
-> Result<()> {
    let (set, pool) = started(2).await?;
    let surge = json!({ "rollingUpdate": { "maxSurge": 1, "maxUnavailable": 0 } });
    set.edit(json!({ "updateStrategy": surge })).await?;
    let lost = set.proxy.on(Verb::Create, "pods").answer(504);
    set.set_image("v2").await?;
    lost.fired().await?;
    // The last node is the first to surge.
    pool.taint(1, Some("NoSchedule")).await?;
    set.reports(|it| it["desiredNumberScheduled"] == 1).await?;
    set.runs("0:v1 1:v1").await?;
    lost.discard();
    set.runs("0:v2").await
}

#[tokio::test]
async fn node_whose_pods_keep_failing_is_slowed_and_slows_no_other() -> Result<()> {
    let (set, pool) = started(2).await?;
    let node = pool.node(0);
    let fail = |pod: &mut Value| pod["metadata"]["annotations"][PodBehavior::KEY] = "failed".into();
    let creates = set.proxy.on(Verb::Create, "pods");
    let is_for_node_0 =
        creates.when(move |it| it.json()["spec"]["affinity"].to_string().contains(&node));
    let failing = is_for_node_0.alter(fail);
    set.set_behavior(&set.pod_of(0).await?, PodBehavior::Failed)
        .await?;
    set.fails_with("RepeatedFailure").await?;
    failing.fired_times(3).await?;

    let healthy = set.pod_of(1).await?;
    set.pods
        .delete(&healthy.name_any(), &Default::default())
        .await?;
    set.outlives(&healthy).await?;
    set.runs("1:v1").await?;
    let requests = set.proxy.requests();
    let creates = requests.iter().filter(|it| it.is(Verb::Create, "pods"));
    let pods = creates.map(|it| serde_json::from_value(it.json()).map(|pod| (key(&pod), it.time)));
    let mut times = pods.collect::<Result<Vec<_>, _>>()?;
    times.retain(|(key, _)| key == "0");
    assert!((times[3].1 - times[2].1).as_secs_f64() >= 1.0, "{times:?}");
    drop(failing);
    set.another_pass().await?;
    set.runs("0:v1 1:v1").await
}

#[tokio::test]
async fn pod_that_admission_unpins_is_deleted_and_reported() -> Result<()> {
    let set = Workload::new("MyDaemonSet").await?;
    let pool = NodePool::new(&set, 1).await?;
    let unpin = |pod: &mut Value| pod["spec"]["affinity"] = Value::Null;
    let altering = set.proxy.on(Verb::Create, "pods").alter(unpin);
    let mut spec = on(&pool);
    spec["template"]["spec"]["schedulerName"] = "nobody".into();
    set.create(spec).await?;
    set.fails_with("AlteredByAdmission").await?;
    altering.fired_times(3).await?;
    drop(altering);
    set.runs("0:v1?").await
}

#[tokio::test]
async fn pod_of_a_deleted_node_is_left_for_the_node_to_come_back() -> Result<()> {
    let (set, pool) = started(2).await?;
    pool.api.delete(&pool.node(1), &Default::default()).await?;
    set.reports(|it| it["desiredNumberScheduled"] == 1).await?;
    set.another_pass().await?;
    set.runs("0:v1 1:v1").await
}

#[tokio::test]
async fn drain_evicts_a_daemon_unless_a_selector_excludes_it() -> Result<()> {
    let (set, pool) = started(1).await?;
    let first = set.pod_of(0).await?;
    // Other tests' Pods may be on the node too, and this test is not about them.
    set.patch_pod(
        &first.name_any(),
        json!({ "metadata": { "labels": { "daemon": pool.name } } }),
    )
    .await?;
    let drain = format!(
        "drain {} --ignore-daemonsets --dry-run=server --pod-selector=daemon={}",
        pool.node(0),
        pool.name
    );
    assert!(set.kubectl(&drain).await?.contains(&first.name_any()));
    assert!(
        !set.kubectl(&format!("{drain},app!=web"))
            .await?
            .contains(&first.name_any())
    );
    Ok(())
}
