//! Server-side apply by two managers, among plain patches and deletes.

use anyhow::{Context, Result};
use fastrand::Rng;
use http::Method;
use serde_json::{Value, json};

use super::{
    QUIET_CLUSTER, kinds,
    pair::{Call, Pair},
};
use crate::support;

#[tokio::test]
async fn random_applies_get_the_same_answers() -> Result<()> {
    let (first, maps) = (support::seed()?, kinds::named("ConfigMap"));
    let mut codes = Vec::new();
    for seed in (0..support::cases(4)?).map(|case| first.wrapping_add(case)) {
        let (mut pair, mut rng) = (
            Pair::new(QUIET_CLUSTER.get().await?).await?,
            Rng::with_seed(seed),
        );
        let mut last = Value::Null;
        for step in 0..60 {
            // No value comes twice, because the simulation tells who owns a field by its value.
            let manager = rng.choice(["ours", "theirs"]).unwrap();
            let mut object = maps.sample("a");
            let keys = ["a", "b", "c"].into_iter().filter(|_| rng.bool());
            object["data"] = keys.map(|key| (key, format!("{manager} {step}"))).collect();
            match rng.u8(..6) {
                0 => object["metadata"]["resourceVersion"] = json!("1"),
                1 if last.is_object() => object["metadata"]["uid"] = last["uid"].clone(),
                2 if last.is_object() => {
                    object["metadata"]["resourceVersion"] = last["resourceVersion"].clone()
                }
                _ => {}
            }
            let call = match rng.u8(..10) {
                0 => Call::new(Method::DELETE, "/a", Value::Null),
                1 | 2 => Call::new(
                    Method::PATCH,
                    "/a",
                    json!({ "data": { "a": format!("patched {step}") } }),
                ),
                roll => Call {
                    content_type: "application/apply-patch+yaml",
                    ..Call::new(
                        Method::PATCH,
                        format!("/a?fieldManager={manager}&force={}", roll > 4),
                        object,
                    )
                },
            };
            let answer = pair
                .send(maps, call)
                .await
                .with_context(|| format!("seed {seed}"))?;
            if answer["metadata"].is_object() {
                last = answer["metadata"].clone();
            }
        }
        codes.extend(pair.codes);
    }
    assert!(
        [200, 201, 409].iter().all(|code| codes.contains(code)),
        "too tame"
    );
    Ok(())
}

fn apply_by(manager: &str, object: Value) -> Call {
    let rest = format!(
        "/{}?fieldManager={manager}&force=true",
        object["metadata"]["name"].as_str().unwrap_or_default()
    );
    Call {
        content_type: "application/apply-patch+yaml",
        ..Call::new(Method::PATCH, rest, object)
    }
}

#[tokio::test]
async fn lists_with_keys_are_merged_item_by_item() -> Result<()> {
    let (mut pair, services) = (
        Pair::new(QUIET_CLUSTER.get().await?).await?,
        kinds::named("Service"),
    );
    for (manager, ports, expected) in [
        ("ours", &[80, 81][..], &[80, 81][..]),
        ("theirs", &[90], &[80, 81, 90]),
        ("ours", &[81], &[81, 90]),
    ] {
        let mut service = services.sample("a");
        service["spec"]["ports"] = ports
            .iter()
            .map(|port| json!({ "name": format!("p{port}"), "port": port }))
            .collect();
        for answer in pair.answers(services, apply_by(manager, service)).await? {
            let ports = answer["spec"]["ports"].as_array().context("no ports")?;
            assert_eq!(
                Vec::from_iter(ports.iter().filter_map(|it| it["port"].as_i64())),
                expected
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn same_metadata_is_refused_for_each_kind() -> Result<()> {
    let mut pair = Pair::new(QUIET_CLUSTER.get().await?).await?;
    let mut differences = Vec::new();
    for kind in kinds::ALL.iter().filter(|kind| kind.is_namespaced()) {
        for metadata in [
            json!({ "name": "a", "annotations": { "no spaces": "" } }),
            json!({ "name": "b", "annotations": { "Example.com/Fine": "" } }),
            json!({ "name": "c", "finalizers": ["a/b/c"] }),
            json!({ "name": "d", "finalizers": ["unqualified"] }),
            json!({ "name": "1v1" }),
            json!({ "name": "e.f" }),
        ] {
            let mut object = kind.sample("");
            object["metadata"] = metadata.clone();
            let answer = pair.send(kind, Call::new(Method::POST, "", object)).await;
            differences.extend(
                answer
                    .err()
                    .map(|_| format!("{} {metadata}: {:?}", kind.name, pair.codes.last())),
            );
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    assert!(pair.codes.contains(&422) && pair.codes.contains(&201));
    Ok(())
}
