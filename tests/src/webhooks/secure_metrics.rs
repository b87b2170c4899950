//! `--metrics-secure`, scraped by a real Prometheus as the generated ServiceMonitor describes.

use std::fs;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use serde_json::{Value, json};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{
    https,
    installed::{Installed, SYSTEM},
};
use crate::operations::{prometheus::Prometheus, replica::get};

#[tokio::test]
async fn prometheus_scrapes_with_a_readers_token_and_is_refused_without() -> Result<()> {
    let installed = Installed::new().await?;
    let proxy = installed.cluster.proxy().await?;
    let mut config = proxy.config();
    config.default_namespace = SYSTEM.into();
    config.auth_info.impersonate = Some(format!("system:serviceaccount:{SYSTEM}:sessionpool"));
    let replica = installed
        .start_with(sessionpool::manager(), config, Installed::options())
        .await?;
    let token_of = async |account: &str| {
        installed
            .kubectl(&format!("create serviceaccount {account}"))
            .await?;
        installed.kubectl(&format!("create token {account}")).await
    };
    let (reader, stranger) = (token_of("reader").await?, token_of("stranger").await?);
    installed.kubectl("create clusterrolebinding reader --clusterrole=sessionpool-metrics-reader --serviceaccount=default:reader").await?;

    let generated =
        xtask::installation::kustomize_folder(sessionpool::manager(), "a", &["--monitoring"])
            .await?;
    let monitor: Value = serde_saphyr::from_str(&fs::read_to_string(
        generated.path().join("monitoring/servicemonitor.yaml"),
    )?)?;
    let endpoint = &monitor["spec"]["endpoints"][0];
    let [secret, key] =
        ["name", "key"].map(|field| endpoint["tlsConfig"]["ca"]["secret"][field].as_str());
    let folder = installed.cluster.temp_dir()?;
    let secrets = Api::<Secret>::namespaced(installed.cluster.client()?, SYSTEM);
    let data = secrets
        .get(secret.context("no Secret")?)
        .await?
        .data
        .unwrap_or_default();
    fs::write(folder.join("ca.crt"), &data[key.context("no key")?].0)?;
    let job = |name: &str, token: Option<&str>| {
        json!({
            "job_name": name, "scheme": endpoint["scheme"], "bearer_token": token,
            "tls_config": { "ca_file": folder.join("ca.crt"), "server_name": endpoint["tlsConfig"]["serverName"] },
            "static_configs": [{ "targets": [replica.metrics] }],
        })
    };
    let jobs = json!([
        job("reader", Some(&reader)),
        job("stranger", Some(&stranger)),
        job("nobody", None),
        job("forger", Some("forged"))
    ]);
    let prometheus = Prometheus::with_jobs(&installed.cluster, jobs).await?;
    prometheus
        .finds(r#"controller_runtime_webhook_requests_total{job="reader"}"#)
        .await?;
    let errors = || async {
        let targets = prometheus.api("targets").await?["activeTargets"].take();
        let targets = targets.as_array().into_iter().flatten();
        anyhow::Ok(Value::from_iter(targets.map(|target| {
            (
                target["scrapePool"].as_str().unwrap_or_default().to_owned(),
                target["lastError"].clone(),
            )
        })))
    };
    let [unknown, forbidden] = ["401 Unauthorized", "403 Forbidden"]
        .map(|status| format!("server returned HTTP status {status}"));
    eventually("the others are refused", errors)
        .is(json!({ "reader": "", "stranger": forbidden, "nobody": unknown, "forger": unknown }))
        .await?;
    drop(prometheus);
    assert!(get(replica.metrics, "/metrics").await.is_err());

    let _outage = proxy.on(Verb::Create, "tokenreviews").answer(500);
    let scrape = async |token: &str| {
        https::status(
            replica.metrics,
            &format!("GET /metrics HTTP/1.1\r\nAuthorization: Bearer {token}"),
        )
        .await
    };
    assert_eq!(
        (scrape(&reader).await?, scrape("unseen").await?),
        (200, 503)
    );
    Ok(())
}
