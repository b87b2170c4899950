//! A larger size in a claim template.

use anyhow::Result;
use serde_json::{Value, json};

use super::fixtures::assert_has;
use crate::keyed::workload::{Workload, claim_templates, condition};

fn claims(class: &str, size: &str) -> Value {
    let mut claims = claim_templates();
    claims[0]["spec"]["storageClassName"] = class.into();
    claims[0]["spec"]["resources"]["requests"]["storage"] = size.into();
    json!({ "volumeClaimTemplates": claims })
}

/// Two Pods with claims of 1Gi, whose class has the namespace's name.
async fn start(can_expand: bool) -> Result<Workload> {
    let set = Workload::new("MyStatefulSet").await?;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": { "name": set.namespace },
        "provisioner": "example.com/none", "allowVolumeExpansion": can_expand,
    });
    set.cluster
        .kubectl(["create", "-f", "-"])
        .stdin(class.to_string())
        .await?;
    let mut spec = claims(&set.namespace, "1Gi");
    spec["replicas"] = 2.into();
    set.create(spec).await?;
    set.is_at("RolledOut").await?;
    Ok(set)
}

#[tokio::test]
async fn claims_grow_with_no_restart_and_never_shrink() -> Result<()> {
    let set = start(true).await?;
    let first = set.identities().await?;
    set.edit(claims(&set.namespace, "2048Mi")).await?;
    set.shows(
        "get pvc -o jsonpath={..spec.resources.requests.storage}",
        "2Gi 2Gi",
    )
    .await?;
    assert_eq!(
        set.is_at("ClaimsGrowing").await?["growingClaims"],
        json!(["data-web-0", "data-web-1"])
    );

    let grown = r#"--subresource=status --type=merge -p {"status":{"capacity":{"storage":"2Gi"}}}"#;
    set.kubectl(&format!("patch pvc data-web-0 {grown}"))
        .await?;
    set.reports(|status| status["growingClaims"] == json!(["data-web-1"]))
        .await?;
    set.kubectl(&format!("patch pvc data-web-1 {grown}"))
        .await?;
    assert!(set.is_at("RolledOut").await?["growingClaims"].is_null());
    assert_eq!(set.identities().await?, first);

    let refusal = set
        .edit(claims(&set.namespace, "2G"))
        .await
        .unwrap_err()
        .to_string();
    assert_has(&refusal, "spec.volumeClaimTemplates");
    assert_has(&refusal, "may only grow");
    Ok(())
}

#[tokio::test]
async fn claim_that_cannot_grow_says_why_and_holds_nothing_up() -> Result<()> {
    let set = start(false).await?;
    set.edit(claims(&set.namespace, "2Gi")).await?;
    set.set_image("v2").await?;
    set.edit(json!({ "replicas": 1 })).await?;
    set.runs("0:v2").await?;
    let status = set.is_at("FailedGrow").await?;
    assert_has(
        &condition(&status, "RolledOut")["message"].to_string(),
        "must support resize",
    );
    assert!(condition(&status, "Reconciling").is_null());

    set.kubectl(&format!(
        r#"patch storageclass {} -p {{"allowVolumeExpansion":true}}"#,
        set.namespace
    ))
    .await?;
    set.shows(
        "get pvc -o jsonpath={..spec.resources.requests.storage}",
        "2Gi 1Gi",
    )
    .await
}
