//! Spans and log lines: what they hold, what they must not, and what they may cost.

use std::{collections::BTreeSet, fs, net::TcpListener, time::Duration};

use anyhow::{Context, Result};
use myreplicaset::MyReplicaSetStatus;
use opentelemetry_proto::tonic::trace::v1::Span;
use serde_json::{Value, json};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{
    collector::{Collector, attribute},
    known_scenario,
    replica::Replica,
};
use crate::support::{Scene, set};

const ENDPOINT: &str = "OTEL_EXPORTER_OTLP_ENDPOINT";
const BATCH_DELAY: &str = "OTEL_BSP_SCHEDULE_DELAY";
const AN_HOUR: &str = "3600000";

fn start(scene: &Scene, env: &[(&str, &str)]) -> Result<Replica> {
    let mut command = Replica::command(scene, scene.proxy.kubeconfig());
    Replica::spawn(command.arg("--log-format=json").envs(env.iter().copied()))
}

/// The names from the root down to `span`.
fn path(span: &Span, all: &[Span]) -> String {
    let is_parent = |it: &&Span| it.span_id == span.parent_span_id && it.trace_id == span.trace_id;
    match all.iter().find(is_parent) {
        Some(parent) => format!("{} > {}", path(parent, all), span.name),
        None => span.name.clone(),
    }
}

#[tokio::test]
async fn span_tree_is_flushed_at_exit_and_json_logs_point_into_it() -> Result<()> {
    let (scene, collector) = (Scene::new("traces").await?, Collector::start().await?);
    let env = [(ENDPOINT, &*collector.endpoint), (BATCH_DELAY, AN_HOUR)];
    let replica = start(&scene, &env)?;
    known_scenario(&scene).await?;
    assert_eq!(collector.spans(), []);
    let log = replica.stop().await?;

    let spans = collector.spans();
    let paths: Vec<_> = spans.iter().map(|span| path(span, &spans)).collect();
    for expected in [
        "reconcile > claim > GET myreplicasets",
        "reconcile > claim > PATCH pods",
        "reconcile > rank",
        "reconcile > DELETE pods",
        "reconcile > PATCH myreplicasets/status",
    ] {
        assert!(paths.contains(&expected.into()), "{expected}: {paths:#?}");
    }
    let creates = paths.iter().filter(|it| *it == "reconcile > POST pods");
    assert_eq!(creates.count(), scene.proxy.count(Verb::Create, "pods"));
    let resource = collector.received().remove(0).resource.unwrap();
    let service = attribute(&resource.attributes, "service.name");
    assert_eq!(service, Some("myreplicaset"));

    let object = format!("{}/web", scene.namespace);
    let trace_ids: BTreeSet<_> = spans
        .iter()
        .filter(|span| attribute(&span.attributes, "object") == Some(&object))
        .map(|span| u128::from_be_bytes(span.trace_id[..].try_into().unwrap()))
        .map(|id| format!("{id:032x}"))
        .collect();
    let lines = log.lines().map(serde_json::from_str);
    let lines = lines.collect::<Result<Vec<Value>, _>>()?;
    let adopted = lines.iter().find(|it| it["message"] == "Adopted pod: bare");
    let adopted = adopted.with_context(|| log.clone())?;
    assert_eq!(adopted["object"], object);
    let trace_id = adopted["trace_id"].as_str().context("no trace id")?;
    assert!(trace_ids.contains(trace_id), "{adopted}");
    Ok(())
}

#[tokio::test]
async fn traces_are_off_when_unset_disabled_or_misconfigured() -> Result<()> {
    let collector = Collector::start().await?;
    let endpoint = (ENDPOINT, &*collector.endpoint);
    let grpc = ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc");
    for (env, complains) in [
        (&[][..], false),
        (&[endpoint, ("OTEL_SDK_DISABLED", "true")], false),
        (&[(ENDPOINT, "")], false),
        (&[endpoint, ("OTEL_TRACES_EXPORTER", "none")], false),
        (&[endpoint, grpc], true),
        (&[(ENDPOINT, "collector:4318")], true),
        (&[endpoint, ("OTEL_EXPORTER_OTLP_TIMEOUT", "1s")], true),
        (
            &[endpoint, ("OTEL_EXPORTER_OTLP_CERTIFICATE", "absent")],
            true,
        ),
    ] {
        let scene = Scene::new("no-traces").await?;
        let replica = start(&scene, env)?;
        scene.create_set(set("web", 1)).await?;
        replica.logs("Created pod").await?;
        let log = replica.stop().await?;
        assert!(!log.contains("trace_id"), "{log}");
        assert_eq!(log.contains("OTEL_"), complains, "{log}");
    }
    assert_eq!(collector.spans(), []);
    Ok(())
}

#[tokio::test]
async fn export_timeout_of_zero_is_no_limit() -> Result<()> {
    let scene = Scene::new("no-limit").await?;
    let collector = Collector::answering_after(Duration::from_millis(100)).await?;
    let env = [
        (ENDPOINT, &*collector.endpoint),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "0"),
        (BATCH_DELAY, "10"),
    ];
    let replica = start(&scene, &env)?;
    eventually("an export", || async { anyhow::Ok(collector.spans()) })
        .satisfies(|spans| !spans.is_empty())
        .await?;
    let log = replica.stop().await?;
    assert!(!log.contains("cannot export"), "{log}");
    Ok(())
}

/// The first export hangs for longer than the test may take, and the queue behind it overflows.
#[tokio::test]
async fn dead_collector_holds_up_neither_reconciles_nor_the_exit() -> Result<()> {
    let scene = Scene::new("dead-collector").await?;
    let silent = TcpListener::bind("127.0.0.1:0")?;
    let env = [
        (ENDPOINT, &*format!("http://{}", silent.local_addr()?)),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", AN_HOUR),
        ("OTEL_BSP_MAX_QUEUE_SIZE", "2"),
        ("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", "1"),
    ];
    let replica = start(&scene, &env)?;
    known_scenario(&scene).await?;
    let log = replica.stop().await?;
    assert!(log.contains("the last spans were not exported"), "{log}");
    Ok(())
}

#[tokio::test]
async fn no_token_or_environment_value_reaches_a_log_or_span() -> Result<()> {
    const SECRET: &str = "correct-horse-battery";
    let with_variable = |name, variable: &str| {
        let mut set = set(name, 1);
        set["spec"]["template"]["spec"]["containers"][0]["env"] =
            json!([{ "name": variable, "value": SECRET }]);
        set
    };
    for format in ["--log-format=text", "--log-format=json"] {
        let (scene, collector) = (Scene::new("secrets").await?, Collector::start().await?);
        // Not through the proxy, which takes no token.
        let kubeconfig = scene.cluster.kubeconfig();
        let file: Value = serde_json::from_slice(&fs::read(kubeconfig)?)?;
        let token = file["users"][0]["user"]["token"].as_str().unwrap();
        let mut command = Replica::command(&scene, kubeconfig);
        let env = [
            ("RUST_LOG", "trace"),
            (ENDPOINT, &collector.endpoint),
            (BATCH_DELAY, "100"),
        ];
        let replica = Replica::spawn(command.arg(format).envs(env))?;

        scene.create_set(with_variable("web", "PASSWORD")).await?;
        let typo = with_variable("typo", &format!("PASSWORD={SECRET}"));
        scene.create_set(typo).await?;
        scene.ready("web", 1).await?;
        scene.scale("web", 0).await?;
        scene.ready("web", 0).await?;
        // The API server's refusal quotes the value, and the set's owner may read that.
        let quotes = |it: &MyReplicaSetStatus| json!(it.conditions).to_string().contains(SECRET);
        scene.status("typo", quotes).await?;
        let is_exported =
            || async { anyhow::Ok(format!("{:?}", collector.spans()).contains("422 Invalid")) };
        eventually("the refusal's span", is_exported)
            .is(true)
            .await?;

        let log = replica.stop().await?;
        assert!(log.contains("TRACE"), "{log}");
        let spans = format!("{:#?}", collector.received());
        for output in [log, spans] {
            assert!(output.contains("422 Invalid"), "{output}");
            let leaks = |line: &&str| line.contains(SECRET) || line.contains(token);
            assert_eq!(output.lines().find(leaks), None);
        }
    }
    Ok(())
}
