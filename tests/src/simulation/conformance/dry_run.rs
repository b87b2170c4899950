//! Dry runs of creates and evictions, and the templates that they refuse.

use anyhow::Result;
use http::Method;
use serde_json::{Value, json};

use super::{
    QUIET_CLUSTER,
    kinds::{self, Kind},
    pair::{Call, Pair},
};

async fn dry_run(pair: &mut Pair, kind: &Kind, object: Value) -> Result<Value> {
    let call = Call::new(Method::POST, "?dryRun=All", object);
    Ok(pair.send(kind, call).await?["code"].take())
}

async fn get(pair: &mut Pair, kind: &Kind) -> Result<Value> {
    pair.send(kind, Call::new(Method::GET, "/a", Value::Null))
        .await
}

/// The real server admits no Pod before its namespace has the service account.
async fn pair_for_pods() -> Result<Pair> {
    let pair = Pair::new(QUIET_CLUSTER.get().await?).await?;
    let pods = kinds::named("Pod");
    let trial = Call::new(Method::POST, "?dryRun=All", pods.sample("a"));
    pair.await_real_code(pods, &trial, 201).await?;
    Ok(pair)
}

#[tokio::test]
async fn create_is_answered_and_not_stored() -> Result<()> {
    let mut pair = pair_for_pods().await?;
    for kind in ["Pod", "PodTemplate", "Widget"].map(kinds::named) {
        assert_eq!(dry_run(&mut pair, kind, kind.sample("a")).await?, 201);
        assert_eq!(get(&mut pair, kind).await?["code"], 404);
        pair.create(kind, kind.sample("a")).await?;
        assert_eq!(dry_run(&mut pair, kind, kind.sample("a")).await?, 409);
    }
    Ok(())
}

#[tokio::test]
async fn request_above_its_limit_is_invalid() -> Result<()> {
    let mut pair = pair_for_pods().await?;
    for (resource, request, limit, code) in [
        ("cpu", "2", "1", 422),
        ("cpu", "1001m", "1", 422),
        ("cpu", "1000m", "1", 201),
        ("cpu", "0.5", "600m", 201),
        ("memory", "1Gi", "1G", 422),
        ("memory", "1e9", "1024Mi", 201),
    ] {
        let resources = json!({ "requests": { resource: request }, "limits": { resource: limit } });
        for (kind, spec) in [("Pod", "/spec"), ("PodTemplate", "/template/spec")] {
            let kind = kinds::named(kind);
            let mut object = kind.sample("a");
            object.pointer_mut(spec).unwrap()["containers"][0]["resources"] = resources.clone();
            assert_eq!(dry_run(&mut pair, kind, object).await?, code, "{resources}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn eviction_asks_the_budget_and_spends_nothing() -> Result<()> {
    let mut pair = pair_for_pods().await?;
    let pods = kinds::named("Pod");
    let budgets = kinds::named("PodDisruptionBudget");
    let set_status = |status: &Value| Call::new(Method::PATCH, "/a/status", status.clone());
    pair.create(pods, pods.sample("a")).await?;
    pair.send(pods, set_status(&pods.statuses[0])).await?;
    pair.create(budgets, budgets.sample("a")).await?;

    // The first status allows one disruption, and the second none.
    for (status, code) in budgets.statuses.iter().zip([201, 429]) {
        pair.send(budgets, set_status(status)).await?;
        let before = [get(&mut pair, pods).await?, get(&mut pair, budgets).await?];
        for (query, options) in [
            ("?dryRun=All", json!({})),
            ("", json!({ "dryRun": ["All"] })),
        ] {
            let eviction = json!({
                "apiVersion": "policy/v1", "kind": "Eviction",
                "metadata": { "name": "a" }, "deleteOptions": options,
            });
            let call = Call::new(Method::POST, format!("/a/eviction{query}"), eviction);
            assert_eq!(pair.send(pods, call).await?["code"], code);
        }
        assert_eq!(
            [get(&mut pair, pods).await?, get(&mut pair, budgets).await?],
            before
        );
    }
    Ok(())
}
