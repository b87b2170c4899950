//! Companions: a set's volume claims exist before their Pods, and go only as the policy says.

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use workload_sdk_testkit::{PodBehavior, eventually, proxy::Verb};

use super::{
    stateful_set::started,
    workload::{Workload, claim_templates},
};

const CLAIMS: &str = "persistentvolumeclaims";

fn policy(when_deleted: &str, when_scaled: &str) -> Value {
    let policy = json!({ "whenDeleted": when_deleted, "whenScaled": when_scaled });
    json!({ "persistentVolumeClaimRetentionPolicy": policy })
}

async fn with_claims(replicas: i32, mut spec: Value) -> Result<Workload> {
    spec["replicas"] = replicas.into();
    spec["volumeClaimTemplates"] = claim_templates();
    started(spec).await
}

/// Waits until the claims are these ordinals, each with a `*` if it has an owner.
async fn has_claims(set: &Workload, expected: &str) -> Result<()> {
    let word = |claim: PersistentVolumeClaim| {
        let owned = "*".repeat(claim.owner_references().len());
        claim.name_any().replace("data-web-", "") + &owned
    };
    let claims = || async {
        let all = set.claims.list(&Default::default()).await?;
        anyhow::Ok(all.into_iter().map(word).collect::<Vec<_>>().join(" "))
    };
    eventually("the claims", claims).is(expected).await?;
    Ok(())
}

#[tokio::test]
async fn claims_are_bound_and_by_default_outlive_the_pod_the_ordinal_and_the_set() -> Result<()> {
    let set = with_claims(2, json!({})).await?;
    let claim = set.claims.get("data-web-1").await?;
    assert!(
        claim
            .spec
            .as_ref()
            .is_some_and(|it| it.volume_name.is_some())
    );

    set.set_image("v2").await?;
    set.runs("0:v2 1:v2").await?;
    set.edit(json!({ "replicas": 1 })).await?;
    set.runs("0:v2").await?;
    set.another_pass().await?;
    set.api.delete("web", &Default::default()).await?;
    set.runs("").await?;
    has_claims(&set, "0 1").await?;
    let now = set.claims.get("data-web-1").await?;
    assert_eq!(
        (now.uid(), now.metadata.deletion_timestamp),
        (claim.uid(), None)
    );
    Ok(())
}

#[tokio::test]
async fn claims_go_with_their_ordinal_and_with_the_set_on_request() -> Result<()> {
    let set = with_claims(3, policy("Retain", "Retain")).await?;
    set.edit(json!({ "replicas": 2 })).await?;
    set.runs("0:v1 1:v1").await?;
    set.reports(|it| it["replicas"] == 2 && it["terminatingReplicas"].as_i64().unwrap_or(0) == 0)
        .await?;
    // What an earlier scale-down has retained is not affected by a later policy.
    set.edit(policy("Delete", "Delete")).await?;
    has_claims(&set, "0* 1* 2").await?;
    set.edit(json!({ "replicas": 1 })).await?;
    has_claims(&set, "0* 2").await?;
    set.api.delete("web", &Default::default()).await?;
    has_claims(&set, "2").await
}

#[tokio::test]
async fn going_back_to_retain_frees_the_claims_of_ordinals_that_are_gone_too() -> Result<()> {
    let set = with_claims(2, policy("Delete", "Retain")).await?;
    set.edit(json!({ "replicas": 1 })).await?;
    set.runs("0:v1").await?;
    has_claims(&set, "0* 1*").await?;
    set.edit(policy("Retain", "Retain")).await?;
    has_claims(&set, "0 1").await
}

#[tokio::test]
async fn late_delete_of_a_claim_misses_once_its_ordinal_is_wanted_again() -> Result<()> {
    let set = with_claims(2, policy("Retain", "Delete")).await?;
    let claim = set.claims.get("data-web-1").await?;
    let late = set.proxy.on(Verb::Delete, CLAIMS).answer_then_forward(504);
    set.edit(json!({ "replicas": 1 })).await?;
    late.fired().await?;

    let unmarking = set.proxy.on(Verb::Patch, CLAIMS).answer(500);
    set.edit(json!({ "replicas": 2 })).await?;
    unmarking.fired_times(3).await?;
    set.runs("0:v1").await?;
    drop(unmarking);
    set.runs("0:v1 1:v1").await?;

    late.release().await?;
    let now = set.claims.get("data-web-1").await?;
    assert_eq!(
        (now.uid(), now.metadata.deletion_timestamp),
        (claim.uid(), None)
    );
    Ok(())
}

#[tokio::test]
async fn pod_stays_until_its_claim_is_marked_and_the_mark_outlasts_a_restart() -> Result<()> {
    let mut set = with_claims(2, policy("Retain", "Delete")).await?;
    let marking = set.proxy.on(Verb::Patch, CLAIMS).answer(500);
    let deleting = set.proxy.on(Verb::Delete, CLAIMS).answer(403);
    set.edit(json!({ "replicas": 1 })).await?;
    marking.fired_times(3).await?;
    set.runs("0:v1 1:v1").await?;
    drop(marking);
    set.runs("0:v1").await?;
    set.fails_with("FailedDelete").await?;

    set.controller = None;
    drop(deleting);
    set.controller = Some(set.run(workloads::manager()));
    has_claims(&set, "0").await
}

#[tokio::test]
async fn replica_that_is_reset_under_a_lagging_watch_gets_a_new_claim() -> Result<()> {
    let set = with_claims(1, json!({})).await?;
    let (claim, pod) = (set.claims.get("data-web-0").await?, set.pod_of(0).await?);
    set.proxy.hold_watches(CLAIMS);
    let params = DeleteParams::default();
    set.claims.delete("data-web-0", &params).await?;
    set.pods.delete("web-0", &params).await?;
    set.outlives(&pod).await?;
    set.runs("0:v1").await?;
    assert_ne!(set.claims.get("data-web-0").await?.uid(), claim.uid());
    Ok(())
}

#[tokio::test]
async fn no_pod_is_created_while_its_claim_cannot_be() -> Result<()> {
    let set = Workload::new("MyStatefulSet").await?;
    let refused = set.proxy.on(Verb::Create, CLAIMS).answer(403);
    set.create(json!({ "volumeClaimTemplates": claim_templates() }))
        .await?;
    let message = set.fails_with("FailedCreate").await?;
    assert!(message.contains("data-web-0"), "{message}");
    refused.fired_times(3).await?;
    assert_eq!(set.proxy.count(Verb::Create, "pods"), 0);
    drop(refused);
    set.runs("0:v1").await
}

#[tokio::test]
async fn claim_of_a_surplus_pod_goes_although_the_set_is_deleted_first() -> Result<()> {
    let set = with_claims(2, policy("Retain", "Delete")).await?;
    let surplus = set.pod_of(1).await?;
    set.set_behavior(&surplus, PodBehavior::Manual).await?;
    set.edit(json!({ "replicas": 1 })).await?;
    set.runs("0:v1 1:v1-").await?;
    set.api.delete("web", &Default::default()).await?;
    set.set_behavior(&surplus, PodBehavior::Ready).await?;
    has_claims(&set, "0").await
}

#[tokio::test]
async fn claim_goes_with_an_ordinal_that_is_dropped_between_two_pods() -> Result<()> {
    let mut set = with_claims(2, policy("Retain", "Delete")).await?;
    set.controller = None;
    set.pods.delete("web-1", &Default::default()).await?;
    set.runs("0:v1").await?;
    set.edit(json!({ "replicas": 1 })).await?;
    set.controller = Some(set.run(workloads::manager()));
    has_claims(&set, "0").await
}

async fn create_claim(set: &Workload, name: &str, labels: Value) -> Result<()> {
    let mut claim = claim_templates()[0].take();
    claim["metadata"] = json!({ "name": name, "labels": labels });
    set.claims
        .create(&Default::default(), &serde_json::from_value(claim)?)
        .await?;
    Ok(())
}

#[tokio::test]
async fn prepared_claim_is_used_but_deleted_only_if_it_looks_like_the_sets_own() -> Result<()> {
    let set = Workload::new("MyStatefulSet").await?;
    create_claim(&set, "data-web-0", json!({ "team": "backup" })).await?;
    // This is how a StatefulSet would have left it.
    create_claim(
        &set,
        "data-web-1",
        json!({ "app": "web", "backup": "daily" }),
    )
    .await?;
    let mut spec = policy("Delete", "Delete");
    (spec["replicas"], spec["volumeClaimTemplates"]) = (2.into(), claim_templates());
    set.create(spec).await?;
    set.runs("0:v1 1:v1").await?;
    has_claims(&set, "0 1*").await?;
    set.edit(json!({ "replicas": 0 })).await?;
    set.runs("").await?;
    set.another_pass().await?;
    has_claims(&set, "0").await?;
    assert_eq!(set.claims.get("data-web-0").await?.labels().len(), 1);
    Ok(())
}

#[tokio::test]
async fn claim_that_another_set_has_made_under_the_same_name_is_not_used() -> Result<()> {
    let set = Workload::new("MyStatefulSet").await?;
    let with_claim = |name: &str| {
        let mut templates = claim_templates();
        templates[0]["metadata"]["name"] = name.into();
        json!({ "volumeClaimTemplates": templates })
    };
    let mut spec = with_claim("data");
    spec["selector"] = json!({ "matchLabels": { "app": "other" } });
    spec["template"] = json!({ "metadata": { "labels": { "app": "other" } } });
    let mut other = set.manifest(&spec)?;
    other.metadata.name = Some("old-web".into());
    set.api.create(&Default::default(), &other).await?;
    has_claims(&set, "data-old-web-0").await?;

    set.create(with_claim("data-old")).await?;
    let message = set.fails_with("NameTaken").await?;
    assert!(message.contains("data-old-web-0"), "{message}");
    set.runs("").await
}

#[tokio::test]
async fn restored_set_ignores_the_metadata_in_its_templates() -> Result<()> {
    let mut templates = claim_templates();
    let foreign = json!({ "namespace": "before", "uid": "1", "resourceVersion": "7", "creationTimestamp": null });
    json_patch::merge(&mut templates[0]["metadata"], &foreign);
    let set = started(json!({ "replicas": 1, "volumeClaimTemplates": templates })).await?;
    let pod = set.pod_of(0).await?;
    set.edit(json!({ "template": { "metadata": foreign } }))
        .await?;
    set.complete().await?;
    assert_eq!(set.pod_of(0).await?.uid(), pod.uid());
    Ok(())
}
