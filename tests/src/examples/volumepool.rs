//! VolumePool. The tests stand in for the provisioner, and write each claim's phase.

use anyhow::Result;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use serde_json::json;
use workload_sdk_testkit::eventually;

use super::{install, kubectl};
use crate::support::{Running, Scene};

#[tokio::test]
async fn taken_claim_is_released_lost_one_replaced_and_unbound_ones_go_first() -> Result<()> {
    let scene = Scene::new("volumes").await?;
    let account = install(&scene, "volumepool", "scratch").await?;
    let controller = Running::start(volumepool::manager(), account, scene.options());
    let claims = Api::<PersistentVolumeClaim>::namespaced(scene.client.clone(), &scene.namespace);
    let pooled = || async {
        let all = claims
            .list(&ListParams::default().labels("pool=scratch"))
            .await?;
        let kept = all
            .iter()
            .filter(|it| it.metadata.deletion_timestamp.is_none());
        anyhow::Ok(kept.map(|it| it.name_any()).collect::<Vec<_>>())
    };
    let set_phase = async |name: &str, phase: &str| {
        let patch = Patch::Merge(json!({ "status": { "phase": phase } }));
        claims.patch_status(name, &Default::default(), &patch).await
    };
    let counts = || {
        kubectl(
            &scene,
            "get volumepool scratch -o jsonpath={.status.readyReplicas}/{.status.replicas}",
        )
    };

    eventually("the pool fills", counts).is("0/3").await?;
    let first = pooled().await?;
    let [taken, lost, bound] = [&first[0], &first[1], &first[2]];
    for name in &first {
        set_phase(name, "Bound").await?;
    }
    eventually("all are bound", counts).is("3/3").await?;

    let version = claims
        .get(taken)
        .await?
        .resource_version()
        .unwrap_or_default();
    let take = format!("label pvc {taken} pool=taken --overwrite --resource-version={version}");
    kubectl(&scene, &take).await?;
    eventually("it is replaced", counts).is("2/3").await?;
    assert_eq!(claims.get(taken).await?.owner_references(), []);

    set_phase(lost, "Lost").await?;
    let replaced = |names: &Vec<String>| names.len() == 3 && !names.contains(lost);
    eventually("the lost one is replaced", pooled)
        .satisfies(replaced)
        .await?;

    // Age alone would spare the oldest, so the oldest is made the unbound one.
    let mut newer = pooled().await?;
    newer.retain(|name| name != bound);
    set_phase(bound, "Pending").await?;
    for name in &newer {
        set_phase(name, "Bound").await?;
    }
    eventually("two are bound", counts).is("2/3").await?;
    kubectl(
        &scene,
        r#"patch volumepool scratch --type=merge -p {"spec":{"replicas":2}}"#,
    )
    .await?;
    eventually("the bound ones stay", pooled).is(newer).await?;
    assert_eq!(claims.get(taken).await?.metadata.deletion_timestamp, None);
    assert_eq!(
        controller.counter("workload_children_created_total", &[]),
        5
    );
    controller.stop().await
}
