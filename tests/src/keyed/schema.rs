//! Our kinds accept, refuse and default what the built-in ones do.

use anyhow::Result;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use workload_sdk_testkit::eventually;

use super::workload::{Workload, claim_templates};

async fn both(kind: &str) -> Result<[Workload; 2]> {
    let ours = Workload::without_controller(&format!("My{kind}")).await?;
    Ok([ours, Workload::without_controller(kind).await?])
}

async fn dry_run(side: &Workload, spec: &Value) -> Result<kube::Result<Value>> {
    let params = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let created = side.api.create(&params, &side.manifest(spec)?).await;
    Ok(created.map(|it| it.data))
}

#[tokio::test]
async fn specs_are_accepted_and_refused_as_by_the_built_in_kinds() -> Result<()> {
    let rolling = |field: &str, limits: Value| json!({ field: { "type": "RollingUpdate", "rollingUpdate": limits } });
    let (strategy, update) = (
        |it| rolling("strategy", it),
        |it| rolling("updateStrategy", it),
    );
    let common = [
        (json!({}), true),
        (json!({ "minReadySeconds": -1 }), false),
        (
            json!({ "selector": { "matchLabels": { "app": "other" } } }),
            false,
        ),
        (
            json!({ "template": { "spec": { "restartPolicy": "Never" } } }),
            false,
        ),
    ];
    let deployment = vec![
        (json!({ "replicas": -1 }), false),
        (json!({ "revisionHistoryLimit": -1 }), false),
        (json!({ "strategy": { "type": "" } }), true),
        (json!({ "minReadySeconds": 600 }), false),
        (
            json!({ "minReadySeconds": 600, "progressDeadlineSeconds": 601 }),
            true,
        ),
        (
            strategy(json!({ "maxSurge": 0, "maxUnavailable": "0%" })),
            false,
        ),
        (
            strategy(json!({ "maxSurge": "200%", "maxUnavailable": 0 })),
            true,
        ),
        (strategy(json!({ "maxUnavailable": "101%" })), false),
        (
            json!({ "strategy": { "type": "Recreate", "rollingUpdate": {} } }),
            false,
        ),
    ];
    let mut as_exported = claim_templates();
    let extras = json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "status": { "phase": "Pending" },
    });
    json_patch::merge(&mut as_exported[0], &extras);
    let stateful_set = vec![
        (json!({ "replicas": -1 }), false),
        (json!({ "serviceName": "Not_A_Label" }), false),
        (json!({ "podManagementPolicy": "Random" }), false),
        (json!({ "ordinals": { "start": -1 } }), false),
        (json!({ "volumeClaimTemplates": as_exported }), true),
        (
            json!({ "persistentVolumeClaimRetentionPolicy": { "whenScaled": "Keep" } }),
            false,
        ),
        (json!({ "updateStrategy": { "type": "Recreate" } }), false),
        (
            json!({ "updateStrategy": { "type": "OnDelete", "rollingUpdate": {} } }),
            false,
        ),
        (update(json!({ "partition": 2 })), true),
        (update(json!({ "partition": "50%" })), false),
        (
            json!({ "updateStrategy": { "type": "" }, "podManagementPolicy": "" }),
            true,
        ),
        (
            json!({ "persistentVolumeClaimRetentionPolicy": { "whenScaled": "" } }),
            true,
        ),
        (update(json!({ "partition": -1 })), false),
    ];
    let daemon_set = vec![
        (json!({ "revisionHistoryLimit": -1 }), false),
        (json!({ "updateStrategy": { "type": "Recreate" } }), false),
        (json!({ "updateStrategy": { "type": "OnDelete" } }), true),
        (update(json!({ "maxUnavailable": 0 })), false),
        (update(json!({ "maxUnavailable": "30%" })), true),
        (update(json!({ "maxSurge": 1 })), false),
        (
            update(json!({ "maxSurge": "200%", "maxUnavailable": 0 })),
            false,
        ),
        (
            update(json!({ "maxSurge": "100%", "maxUnavailable": 0 })),
            true,
        ),
        (json!({ "updateStrategy": { "type": "" } }), true),
        (
            json!({ "updateStrategy": { "type": "OnDelete", "rollingUpdate": { "maxUnavailable": 0 } } }),
            true,
        ),
        (
            update(json!({ "maxSurge": "10%", "maxUnavailable": 0 })),
            true,
        ),
        (
            update(json!({ "maxSurge": "0%", "maxUnavailable": 2 })),
            true,
        ),
    ];
    for (kind, cases) in [
        ("Deployment", deployment),
        ("StatefulSet", stateful_set),
        ("DaemonSet", daemon_set),
    ] {
        for side in both(kind).await? {
            for (spec, is_valid) in common.iter().chain(&cases) {
                let answer = dry_run(&side, spec).await?;
                let place = &side.namespace;
                assert_eq!(answer.is_ok(), *is_valid, "{spec} in {place}: {answer:?}");
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn defaults_are_those_of_the_built_in_kinds() -> Result<()> {
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let [ours, built_in] = both(kind).await?;
        let ours = dry_run(&ours, &json!({})).await??;
        let mut built_in = dry_run(&built_in, &json!({})).await??;
        for (field, value) in built_in["spec"].as_object_mut().into_iter().flatten() {
            if let Some(object) = value.as_object_mut() {
                object.remove("rollingUpdate");
            }
            assert!(
                field == "template" || ours["spec"][field] == *value,
                "{kind} {field}: {ours}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn same_fields_of_a_stateful_set_are_immutable() -> Result<()> {
    let mut smaller = claim_templates();
    smaller[0]["spec"]["resources"]["requests"]["storage"] = "1Mi".into();
    let edited = |patch: Value| {
        let mut templates = claim_templates();
        json_patch::merge(&mut templates[0], &patch);
        json!({ "volumeClaimTemplates": templates })
    };
    for side in both("StatefulSet").await? {
        side.create(json!({ "replicas": 0, "volumeClaimTemplates": claim_templates() }))
            .await?;
        for (spec, is_allowed) in [
            (json!({ "serviceName": "other" }), false),
            (json!({ "podManagementPolicy": "Parallel" }), false),
            (json!({ "volumeClaimTemplates": smaller }), false),
            (json!({ "volumeClaimTemplates": claim_templates() }), true),
            (json!({ "volumeClaimTemplates": [] }), false),
            (json!({ "podManagementPolicy": "" }), true),
            (
                edited(json!({ "spec": { "resources": { "requests": { "storage": "1024Mi" } } } })),
                true,
            ),
            (
                edited(json!({ "spec": { "resources": { "requests": { "storage": 1 << 30 } } } })),
                true,
            ),
            (
                edited(
                    json!({ "spec": { "volumeMode": "Filesystem" }, "status": { "phase": "Pending" } }),
                ),
                true,
            ),
            (edited(json!({ "spec": { "volumeMode": "Block" } })), false),
            (edited(json!({ "spec": { "storageClassName": "" } })), false),
            (
                edited(json!({ "metadata": { "labels": { "backup": "never" } } })),
                false,
            ),
            (
                json!({ "ordinals": { "start": 1 }, "minReadySeconds": 1 }),
                true,
            ),
        ] {
            let patch = Patch::Merge(json!({ "spec": spec }));
            let answer = side
                .api
                .patch("web", &PatchParams::default().dry_run(), &patch)
                .await;
            assert_eq!(answer.is_ok(), is_allowed, "{spec} in {}", side.namespace);
        }
    }
    Ok(())
}

#[tokio::test]
async fn empty_words_mean_the_defaults() -> Result<()> {
    let set = super::stateful_set::started(json!({
        "replicas": 1,
        "updateStrategy": { "type": "" },
        "podManagementPolicy": "",
        "persistentVolumeClaimRetentionPolicy": { "whenDeleted": "", "whenScaled": "" },
    }))
    .await?;
    set.set_image("v2").await?;
    set.runs("0:v2").await
}

#[tokio::test]
async fn name_gets_its_pods_or_is_refused() -> Result<()> {
    let dotted = format!("{}.{}", "a".repeat(57), "b".repeat(195));
    for (kind, name, is_valid) in [
        ("MyDeployment", dotted.clone(), true),
        ("MyDaemonSet", dotted, true),
        ("MyStatefulSet", "a".repeat(61), true),
        ("MyStatefulSet", "a".repeat(62), false),
        ("MyStatefulSet", "a.b".into(), false),
    ] {
        let side = Workload::new(kind).await?;
        let on_one_node = json!({ "template": { "spec": { "nodeSelector": { "kubernetes.io/hostname": "node-1" } } } });
        let mut object = side.manifest(&on_one_node)?;
        object.metadata.name = Some(name.clone());
        let created = side.api.create(&Default::default(), &object).await;
        if is_valid {
            created?;
            eventually(kind, || side.active(&name))
                .satisfies(|pods| pods.len() == 1)
                .await?;
        } else {
            let error = created.unwrap_err().to_string();
            assert!(
                error.contains("metadata.name") && error.contains("host names"),
                "{error}"
            );
        }
    }
    Ok(())
}
