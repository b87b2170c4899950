//! A deployment leaves alone the Pods that merely match its selector.

use anyhow::Result;
use kube::ResourceExt;
use serde_json::json;

use super::{cases::Case, release::Release};
use crate::support::pod;

/// A replacement shows that the controller has seen every earlier change of a Pod.
async fn assert_is_left_alone(release: &Release, name: &str) -> Result<()> {
    release.heals(&release.first_of("v1").await?).await?;
    release.set_image("v2").await?;
    let status = release.rolls_out("v2").await?;
    assert_eq!(status["readyReplicas"], 4);
    let pod = release.pods.get(name).await?;
    assert_eq!(pod.owner_references(), []);
    assert_eq!(pod.metadata.deletion_timestamp, None);
    Ok(())
}

test_on!(bare_pod_that_matches_the_selector_is_left_alone: deployment, my_deployment);
async fn bare_pod_that_matches_the_selector_is_left_alone(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    release.create_pod(pod("debug", "web")).await?;
    assert_is_left_alone(&release, "debug").await
}

test_on!(pod_without_its_template_hash_is_replaced_and_left_alone: deployment, my_deployment);
async fn pod_without_its_template_hash_is_replaced_and_left_alone(case: Case) -> Result<()> {
    let release = Release::start(case).await?;
    let pod = release.first_of("v1").await?;
    let quarantine = json!({ "metadata": { "labels": { "pod-template-hash": null } } });
    release.patch_pod(&pod.name_any(), quarantine).await?;
    release.outlives(&pod).await?;
    release.rolls_out("v1").await?;
    assert_is_left_alone(&release, &pod.name_any()).await
}
