//! A real Prometheus scrapes the program, and runs the shipped dashboard and alert rules.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workload_sdk_testkit::{Cluster, Port, Process, Program, eventually, proxy::Verb};

use super::{
    STALE, known_scenario,
    replica::{Replica, get},
    shipped,
};
use crate::support::{Scene, set};

const MONITORING: &str = "examples/myreplicaset/deploy/monitoring";
const JOB: &str = "myreplicaset";

pub struct Prometheus {
    process: Process,
    port: Port,
}

impl Prometheus {
    async fn scraping(scene: &Scene, replica: &Replica) -> Result<Self> {
        let job = json!({ "job_name": JOB, "static_configs": [{ "targets": [replica.metrics.address()] }] });
        Self::with_jobs(scene.cluster, json!([job])).await
    }

    pub async fn with_jobs(cluster: &Cluster, jobs: Value) -> Result<Self> {
        let (folder, port) = (cluster.temp_dir()?, Port::reserve()?);
        let config = json!({
            "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
            "rule_files": [shipped(MONITORING).join("alerts.yaml")],
            "scrape_configs": jobs,
        });
        fs::write(folder.join("prometheus.yml"), config.to_string())?;
        let mut command = Command::new(Program::Prometheus.path().await?);
        command
            .env_clear()
            .current_dir(folder)
            .arg(format!("--web.listen-address={}", port.address()));
        let process = Process::spawn(&mut command)?;
        Ok(Self { process, port })
    }

    pub async fn api(&self, path: &str) -> Result<Value> {
        let reply = get(self.port.address(), &format!("/api/v1/{path}")).await;
        let (status, body) = reply.with_context(|| self.process.stderr())?;
        ensure!(status == 200, "{body}");
        Ok(serde_json::from_str::<Value>(&body)?["data"].take())
    }

    async fn values(&self, query: &str) -> Result<Vec<f64>> {
        let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
        let data = self.api(&format!("query?query={query}")).await?;
        let value = |series: &Value| Ok(text(&series["value"][1]).parse()?);
        items(&data["result"]).map(value).collect()
    }

    async fn returns(&self, query: &str, value: f64) -> Result<()> {
        eventually(query, || self.values(query)).is([value]).await?;
        Ok(())
    }

    pub async fn finds(&self, query: &str) -> Result<()> {
        eventually(query, || self.values(query))
            .satisfies(|values| !values.is_empty())
            .await?;
        Ok(())
    }

    /// The alert rules, once each has been evaluated without an error.
    async fn rules(&self) -> Result<Vec<Value>> {
        let rules = || async {
            let data = self.api("rules").await?;
            let rules = items(&data["groups"]).flat_map(|group| items(&group["rules"]));
            anyhow::Ok(rules.cloned().collect::<Vec<_>>())
        };
        Ok(eventually("the rules are evaluated", rules)
            .satisfies(|rules| !rules.is_empty() && rules.iter().all(|it| it["health"] == "ok"))
            .await?)
    }
}

fn items(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().expect("an array").iter()
}

fn text(string: &Value) -> &str {
    string.as_str().expect("a string")
}

/// Every word with an underscore, bar the one such function, is taken for a metric's name.
fn metric_names(query: &str) -> impl Iterator<Item = &str> {
    let words = query.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| word.contains('_') && *word != "histogram_quantile")
}

#[tokio::test]
async fn prometheus_sees_exact_counts_and_runs_every_panel_and_alert() -> Result<()> {
    let scene = Scene::new("prometheus").await?;
    let replica = Replica::start(&scene, &["--leader-elect"])?;
    let prometheus = Prometheus::scraping(&scene, &replica).await?;
    prometheus
        .returns("workload_children_created_total", 0.0)
        .await?;
    known_scenario(&scene).await?;

    // The last step comes first, so that the other counts are final when they are read.
    for (query, count) in [
        ("sum(workload_children_deleted_total)", 3),
        (
            r#"workload_children_deleted_total{rule="deletion-cost"}"#,
            1,
        ),
        ("workload_children_created_total", 4),
        ("workload_children_adopted_total", 1),
        ("workload_children_released_total", 1),
        (
            r#"rest_client_requests_total{method="DELETE",code="200"}"#,
            3,
        ),
        ("workload_replicas_desired", 1),
        ("workload_replicas_current", 1),
        ("workload_replicas_ready", 1),
        ("sum(workload_pending_writes)", 0),
        (r#"workload_cache_objects{kind="Pod"}"#, 2),
    ] {
        prometheus.returns(query, count.into()).await?;
    }

    let dashboard = fs::read_to_string(shipped(MONITORING).join("dashboard.json"))?
        .replace("$job", JOB)
        .replace("$__rate_interval", "5m");
    let dashboard: Value = serde_json::from_str(&dashboard)?;
    let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
    let mut queries: Vec<_> = targets.map(|target| text(&target["expr"])).collect();
    ensure!(!queries.is_empty());
    for query in &queries {
        prometheus.finds(query).await?;
    }
    let rules = prometheus.rules().await?;
    queries.extend(rules.iter().map(|rule| text(&rule["query"])));
    let jobs = text(&dashboard["templating"]["list"][1]["query"]);
    queries.push(jobs.trim_start_matches("label_values"));
    for name in queries.into_iter().flat_map(metric_names) {
        if name != STALE {
            prometheus.finds(name).await?;
        }
    }

    let no_alert = "absent(ALERTS) and on () up == 1";
    prometheus.returns(no_alert, 1.0).await?;
    replica.stop().await?;
    let down = r#"ALERTS{alertname="MyReplicaSetControllerDown"}"#;
    prometheus.returns(down, 1.0).await
}

#[tokio::test]
async fn refused_watch_is_replaced_by_lists_and_shows_in_a_warning_a_metric_and_an_alert()
-> Result<()> {
    let scene = Scene::new("unwatched").await?;
    let refusal = scene.proxy.on(Verb::Watch, "pods").answer(403);
    let replica = Replica::start(&scene, &[])?;
    let prometheus = Prometheus::scraping(&scene, &replica).await?;
    scene.create_set(set("web", 1)).await?;
    let lost = scene.ready("web", 1).await?;
    scene.pods.delete(&lost[0], &Default::default()).await?;
    eventually("the replacement", || scene.active("web"))
        .satisfies(|now| now.len() == 1 && *now != lost)
        .await?;

    replica
        .logs("cannot watch; listing with back-off instead")
        .await?;
    prometheus
        .finds(r#"ALERTS{alertname="MyReplicaSetCacheStale",kind="Pod"}"#)
        .await?;
    let lists = scene
        .proxy
        .requests()
        .into_iter()
        .filter(|it| it.is(Verb::List, "pods"));
    let times: Vec<_> = lists.skip(1).map(|it| it.time).collect();
    for (earlier, pair) in times.windows(2).enumerate().take(5) {
        assert!(
            pair[1] - pair[0] >= Duration::from_millis(150 << earlier),
            "{times:?}"
        );
    }

    drop(refusal);
    prometheus.returns(&format!("absent({STALE})"), 1.0).await
}
