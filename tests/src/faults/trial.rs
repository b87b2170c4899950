//! What the fault tests share: Pods that keep still, barriers, and readings of the proxy's log.

use std::{net::SocketAddr, ops::Deref, process::Command, sync::Arc, time::Duration};

use anyhow::{Context as _, Result};
use myreplicaset::{MyReplicaSet, MyReplicaSetStatus};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use workload_sdk::{Action, Context, Controller, Error, Manager, Options, View};
use workload_sdk_testkit::{
    Process, eventually,
    proxy::{Request, Verb},
};

use crate::support::{BINARY, Running, Scene, claims, failure, parked_pod, parked_set};

pub const SETS: &str = "myreplicasets";
pub const COST: &str = "controller.kubernetes.io/pod-deletion-cost";

pub fn label(key: &str, value: &str) -> Value {
    json!({ "metadata": { "labels": { key: value } } })
}

pub fn annotation(key: &str, value: impl ToString) -> Value {
    json!({ "metadata": { "annotations": { key: value.to_string() } } })
}

/// Moves the clock of this test's controller forward, firing every timer on the way.
pub async fn leap(time: Duration) {
    tokio::time::pause();
    tokio::time::advance(time).await;
    tokio::time::resume();
}

/// Checks that the pauses between `requests` double from `first`, less the quarter that jitter
/// may take. Load only makes them longer.
pub fn assert_pauses_double(requests: &[Request], first: Duration) {
    let pauses = requests.windows(2).map(|pair| pair[1].time - pair[0].time);
    let pauses: Vec<_> = pauses.collect();
    let long_enough = |(pause, n): (&Duration, u32)| *pause >= first * 2u32.pow(n) * 3 / 4;
    assert!(pauses.iter().zip(0..).all(long_enough), "{pauses:?}");
}

/// Another author's controller for MyReplicaSets.
pub fn manager<V, F>(
    reconcile: impl Fn(Arc<MyReplicaSet>, Context<MyReplicaSet>) -> F + Send + Sync + 'static,
) -> Manager
where
    V: View<Resource = k8s_openapi::api::core::v1::Pod>,
    F: Future<Output = Result<Action, Error>> + Send + 'static,
{
    Manager::new("trial").controller(claims::<V>(Controller::new(reconcile)))
}

/// A scene whose set is named `web`.
pub struct Trial(Scene);

impl Deref for Trial {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.0
    }
}

impl Trial {
    pub async fn new(name: &str) -> Result<Self> {
        Scene::new(name).await.map(Self)
    }

    /// Creates `pod-0` and up, which are victims in that order, and a set that will adopt them.
    pub async fn seed(&self, count: i32) -> Result<()> {
        for n in 0..count {
            let mut pod = parked_pod(&format!("pod-{n}"), "web");
            pod["metadata"]["annotations"] = json!({ COST: n.to_string() });
            self.create_pod(pod).await?;
        }
        self.create_set(parked_set("web", count)).await.map(drop)
    }

    /// Runs MyReplicaSet's controller until it has adopted a [seed](Self::seed).
    pub async fn start_with(&self, count: i32) -> Result<Metered> {
        self.seed(count).await?;
        let controller = self.metered(self.options()).await?;
        self.counted(count).await?;
        Ok(controller)
    }

    /// Runs MyReplicaSet's controller with its metrics endpoint.
    pub async fn metered(&self, options: Options) -> Result<Metered> {
        let manager = myreplicaset::manager();
        let addresses = manager.addresses();
        let options = options.metrics_bind_address("127.0.0.1:0");
        let running = Running::start(manager, self.proxy.config(), options);
        let address = addresses.metrics().await.context("no metrics endpoint")?;
        Ok(Metered { running, address })
    }

    /// Runs the real program, with one worker.
    pub fn spawn(&self) -> Result<Process> {
        let mut command = Command::new(BINARY);
        command
            .args([
                "run",
                "--leader-elect=false",
                "--workers=1",
                "--kube-api-qps=0",
            ])
            .args(["--metrics-bind-address=0", "--health-probe-bind-address=0"])
            .args(["--namespace", &self.namespace, "--kubeconfig"])
            .arg(self.proxy.kubeconfig());
        Ok(Process::spawn(&mut command)?)
    }

    /// Waits for a status that answers the current spec with this count and no failure.
    pub async fn counted(&self, count: i32) -> Result<()> {
        let reached = |it: &MyReplicaSetStatus| it.replicas == count && failure(it).is_none();
        self.status("web", reached).await.map(drop)
    }

    pub async fn resize(&self, count: i32) -> Result<()> {
        self.scale("web", count).await?;
        self.counted(count).await
    }

    /// Waits for a whole pass that begins after now: a chance to do what must not be done.
    pub async fn another_pass(&self) -> Result<MyReplicaSetStatus> {
        // A leap can break the test's own idle connections.
        let set = eventually("the set is read", || self.sets.get("web"));
        let generation = set.satisfies(|_| true).await?.metadata.generation;
        let template = annotation("pass", generation.unwrap_or_default());
        self.patch_set("web", json!({ "spec": { "template": template } }))
            .await?;
        self.status("web", |_| true).await
    }

    pub async fn delete_pod(&self, name: &str) -> Result<()> {
        self.pods.delete(name, &Default::default()).await?;
        Ok(())
    }

    /// Whether this Pod, which must be there and not on its way out, has an owner.
    pub async fn is_owned(&self, name: &str) -> Result<bool> {
        let metadata = self.pods.get(name).await?.metadata;
        assert_eq!(metadata.deletion_timestamp, None, "{name} is being deleted");
        Ok(metadata.owner_references.is_some_and(|it| !it.is_empty()))
    }

    pub fn sent(&self, verb: Verb, resource: &str) -> Vec<Request> {
        let mut requests = self.proxy.requests();
        requests.retain(|request| request.is(verb, resource));
        requests
    }

    /// Waits until at least `count` such requests have been sent.
    pub async fn until_sent(&self, count: usize, verb: Verb, resource: &str) -> Result<()> {
        let sent = || async { anyhow::Ok(self.proxy.count(verb, resource)) };
        eventually(format!("{count} of {verb:?} {resource}"), sent)
            .satisfies(|sent| *sent >= count)
            .await?;
        Ok(())
    }

    /// The Pods that requests with this verb were for, in order.
    pub fn targets(&self, verb: Verb) -> Vec<String> {
        let requests = self.sent(verb, "pods").into_iter();
        requests.filter_map(|request| request.name).collect()
    }

    /// What the API server answered to the requests for Pods with this verb.
    pub fn answers(&self, verb: Verb) -> Vec<u16> {
        let requests = self.sent(verb, "pods").into_iter();
        requests.filter_map(|it| it.upstream_status).collect()
    }

    /// The status patches so far.
    pub fn reported(&self) -> Vec<Value> {
        let patches = self.sent(Verb::Patch, "myreplicasets/status");
        patches
            .iter()
            .map(|it| it.json()["status"].take())
            .collect()
    }

    /// How many Pod creates, and how many requests of any kind, came within `window` of the first
    /// create. Load only makes them fewer.
    pub async fn traffic(&self, window: Duration) -> Result<(usize, usize)> {
        self.until_sent(1, Verb::Create, "pods").await?;
        let start = self.sent(Verb::Create, "pods")[0].time;
        tokio::time::sleep(window.saturating_sub(start.elapsed())).await;
        let mut requests = self.proxy.requests();
        requests.retain(|request| (start..start + window).contains(&request.time));
        let creates = requests.iter().filter(|it| it.is(Verb::Create, "pods"));
        Ok((creates.count(), requests.len()))
    }
}

/// A running controller and its metrics endpoint.
pub struct Metered {
    pub running: Running,
    address: SocketAddr,
}

impl Metered {
    /// The sum of a metric's series.
    pub async fn metric(&self, name: &str) -> Result<u64> {
        let (mut stream, mut text) = (TcpStream::connect(self.address).await?, String::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.read_to_string(&mut text).await?;
        let values = text.lines().filter_map(|line| {
            let (_, value) = line
                .strip_prefix(name)?
                .strip_prefix('{')?
                .rsplit_once(' ')?;
            value.parse::<u64>().ok()
        });
        let sum = values.reduce(|sum, value| sum + value);
        sum.with_context(|| format!("no metric {name}"))
    }

    pub async fn until(&self, name: &str, value: u64) -> Result<()> {
        eventually(name, || self.metric(name)).is(value).await?;
        Ok(())
    }

    pub fn passes(&self) -> u64 {
        self.running
            .counter("controller_runtime_reconcile_total", &[])
    }

    /// Waits until more than `earlier` passes have ended.
    pub async fn until_pass_after(&self, earlier: u64) -> Result<()> {
        eventually("a pass ends", || async { anyhow::Ok(self.passes()) })
            .satisfies(|passes| *passes > earlier)
            .await?;
        Ok(())
    }
}
