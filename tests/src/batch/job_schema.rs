//! A MyJob is accepted and refused where a Job is.

use anyhow::Result;
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};

use super::job::Job;

fn indexed(mut spec: Value) -> Value {
    spec["completionMode"] = "Indexed".into();
    if spec.get("completions").is_none() {
        spec["completions"] = 3.into();
    }
    spec
}

fn failure_rule(rule: Value) -> Value {
    json!({ "podFailurePolicy": { "rules": [rule] } })
}

fn exit_codes(requirement: Value) -> Value {
    failure_rule(json!({ "action": "FailJob", "onExitCodes": requirement }))
}

fn success_rule(rule: Value) -> Value {
    indexed(json!({ "successPolicy": { "rules": [rule] } }))
}

fn with(mut spec: Value, more: Value) -> Value {
    json_patch::merge(&mut spec, &more);
    spec
}

#[tokio::test]
async fn specs_are_accepted_and_refused_as_for_a_job() -> Result<()> {
    let disruption = json!([{ "type": "DisruptionTarget" }]);
    let ignoring = failure_rule(json!({ "action": "Ignore", "onPodConditions": disruption }));
    let failing_the_index =
        failure_rule(json!({ "action": "FailIndex", "onPodConditions": disruption }));
    let restart_policy =
        |policy: Value| json!({ "template": { "spec": { "restartPolicy": policy } } });
    let selected = json!({ "selector": { "matchLabels": { "app": "a" } }, "template": { "metadata": { "labels": { "app": "a" } } } });
    let valid = [
        json!({}),
        json!({ "completions": 0, "parallelism": 0, "backoffLimit": 0, "ttlSecondsAfterFinished": 0 }),
        json!({ "completionMode": "Indexed" }),
        restart_policy("OnFailure".into()),
        indexed(json!({ "backoffLimitPerIndex": 0, "maxFailedIndexes": 3 })),
        indexed(
            json!({ "completions": 100_001, "backoffLimitPerIndex": 0, "maxFailedIndexes": 10_000 }),
        ),
        ignoring.clone(),
        indexed(with(
            failing_the_index.clone(),
            json!({ "backoffLimitPerIndex": 1 }),
        )),
        exit_codes(json!({ "operator": "NotIn", "values": [0, 3], "containerName": "main" })),
        success_rule(json!({ "succeededIndexes": "0,1-2", "succeededCount": 2 })),
        with(selected.clone(), json!({ "manualSelector": true })),
    ];
    let invalid = [
        json!({ "completions": -1 }),
        json!({ "parallelism": -1 }),
        json!({ "backoffLimit": -1 }),
        json!({ "activeDeadlineSeconds": -1 }),
        json!({ "ttlSecondsAfterFinished": -1 }),
        json!({ "completionMode": "Sharded" }),
        json!({ "podReplacementPolicy": "Never" }),
        json!({ "completionMode": "Indexed", "parallelism": 2 }),
        json!({ "backoffLimitPerIndex": 1 }),
        json!({ "manualSelector": true }),
        json!({ "successPolicy": { "rules": [{ "succeededCount": 1 }] } }),
        selected.clone(),
        with(
            selected,
            json!({ "manualSelector": true, "selector": { "matchLabels": { "app": "b" } } }),
        ),
        restart_policy("Always".into()),
        restart_policy(Value::Null),
        indexed(json!({ "parallelism": 100_001 })),
        indexed(json!({ "maxFailedIndexes": 1 })),
        indexed(json!({ "backoffLimitPerIndex": 1, "maxFailedIndexes": 4 })),
        indexed(json!({ "completions": 100_001, "backoffLimitPerIndex": 1 })),
        indexed(json!({ "successPolicy": { "rules": [] } })),
        with(ignoring.clone(), restart_policy("OnFailure".into())),
        with(
            ignoring,
            json!({ "podReplacementPolicy": "TerminatingOrFailed" }),
        ),
        failing_the_index,
        failure_rule(json!({ "action": "Ignore" })),
        failure_rule(json!({ "action": "Retry", "onPodConditions": disruption })),
        exit_codes(json!({ "operator": "In", "values": [] })),
        exit_codes(json!({ "operator": "In", "values": [0] })),
        exit_codes(json!({ "operator": "In", "values": [2, 1] })),
        exit_codes(json!({ "operator": "In", "values": [1, 1] })),
        exit_codes(json!({ "operator": "Is", "values": [1] })),
        exit_codes(json!({ "operator": "In", "values": [1], "containerName": "other" })),
        success_rule(json!({})),
        success_rule(json!({ "succeededCount": 4 })),
        success_rule(json!({ "succeededIndexes": "1-3" })),
        success_rule(json!({ "succeededIndexes": "one" })),
    ];
    let named = [
        ("a".repeat(63), json!({}), true),
        ("a".repeat(64), json!({}), false),
        ("a.b".into(), json!({}), true),
        ("a.b".into(), indexed(json!({})), false),
        ("a".repeat(61), indexed(json!({ "completions": 10 })), true),
        ("a".repeat(61), indexed(json!({ "completions": 11 })), false),
    ];
    let mut cases = Vec::from(named);
    cases.extend(valid.map(|spec| ("work".into(), spec, true)));
    cases.extend(invalid.map(|spec| ("work".into(), spec, false)));
    for kind in ["Job", "MyJob"] {
        let job = Job::new(kind).await?;
        for (name, spec, is_valid) in &cases {
            let mut object = job.manifest(spec)?;
            object.metadata.name = Some(name.clone());
            let answer = job
                .api
                .create(
                    &PostParams {
                        dry_run: true,
                        field_manager: None,
                    },
                    &object,
                )
                .await
                .map(drop);
            assert_eq!(
                answer.is_ok(),
                *is_valid,
                "{kind} {name} {spec}: {answer:?}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn edits_are_accepted_and_refused_as_for_a_job() -> Result<()> {
    let other_image =
        json!({ "template": { "spec": { "containers": [{ "name": "main", "image": "other" }] } } });
    let other_nodes = json!({ "template": { "spec": { "nodeSelector": { "pool": "b" } } } });
    let counted = json!({ "completions": 3, "parallelism": 0 });
    let cases = [
        (
            counted.clone(),
            json!({ "parallelism": 2, "backoffLimit": 1, "activeDeadlineSeconds": 9, "suspend": true }),
            true,
        ),
        (
            counted.clone(),
            json!({ "completions": 2, "parallelism": 2 }),
            false,
        ),
        (
            counted.clone(),
            json!({ "completionMode": "Indexed" }),
            false,
        ),
        (
            counted.clone(),
            json!({ "managedBy": "example.com/queue" }),
            false,
        ),
        (counted.clone(), other_image, false),
        (counted.clone(), other_nodes.clone(), false),
        (json!({ "suspend": true }), other_nodes, true),
        (
            indexed(counted.clone()),
            json!({ "completions": 2, "parallelism": 2 }),
            true,
        ),
        (indexed(counted.clone()), json!({ "completions": 2 }), false),
        (
            indexed(counted.clone()),
            json!({ "backoffLimitPerIndex": 1 }),
            false,
        ),
        (
            indexed(counted),
            json!({ "successPolicy": { "rules": [{ "succeededCount": 1 }] } }),
            false,
        ),
    ];
    for kind in ["Job", "MyJob"] {
        let job = Job::new(kind).await?;
        for (number, (spec, edit, is_allowed)) in cases.iter().enumerate() {
            let name = format!("work-{number}");
            let mut object = job.manifest(spec)?;
            object.metadata.name = Some(name.clone());
            job.api.create(&Default::default(), &object).await?;
            let answer = job
                .api
                .patch(
                    &name,
                    &PatchParams::default().dry_run(),
                    &Patch::Merge(json!({ "spec": edit })),
                )
                .await
                .map(drop);
            assert_eq!(
                answer.is_ok(),
                *is_allowed,
                "{kind} {spec} {edit}: {answer:?}"
            );
        }
    }
    Ok(())
}
