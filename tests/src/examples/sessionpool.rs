//! SessionPool, with a loopback server on the address of each Pod that it may call.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex},
};

use anyhow::Result;
use kube::{Api, ResourceExt};
use serde_json::json;
use sessionpool::{DRAINING, IN_USE, SessionPool, SessionPoolStatus, manager};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
    task::JoinSet,
};
use workload_sdk_testkit::{Nodes, Port, eventually};

use super::{install, kubectl};
use crate::support::{Running, Scene, pod, set};

/// Writes `reply` to each caller and leaves the connection open, so an empty reply hangs.
#[derive(Clone)]
struct Server {
    reply: Arc<Mutex<String>>,
    calls: Arc<Mutex<Vec<String>>>,
}

fn ok(body: impl ToString) -> String {
    let body = body.to_string();
    format!(
        "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}",
        body.len()
    )
}

impl Server {
    async fn on(address: &str, port: u16, reply: String) -> Result<Self> {
        let listener = TcpListener::bind((address.parse::<IpAddr>()?, port)).await?;
        let server = Self {
            reply: Arc::new(reply.into()),
            calls: Arc::default(),
        };
        let this = server.clone();
        tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let this = this.clone();
                connections.spawn(async move {
                    let mut lines = BufReader::new(stream).lines();
                    while let Some(line) = lines.next_line().await? {
                        if let Some(call) = line.strip_suffix(" HTTP/1.1") {
                            this.calls.lock().unwrap().push(call.to_owned());
                        } else if line.is_empty() {
                            let reply = this.reply.lock().unwrap().clone();
                            lines.get_mut().write_all(reply.as_bytes()).await?;
                        }
                    }
                    std::io::Result::Ok(())
                });
            }
        });
        Ok(server)
    }

    fn answer(&self, reply: String) {
        *self.reply.lock().unwrap() = reply;
    }

    fn calls(&self, call: &str) -> usize {
        self.calls
            .lock()
            .unwrap()
            .iter()
            .filter(|it| it.starts_with(call))
            .count()
    }

    async fn asked_to_drain(&self, times: usize) -> Result<()> {
        let calls = || async { anyhow::Ok(self.calls("POST /drain")) };
        eventually("it is asked to drain", calls)
            .satisfies(|calls| *calls >= times)
            .await?;
        Ok(())
    }
}

struct Pool {
    scene: Scene,
    port: Port,
}

impl Pool {
    async fn new(name: &str) -> Result<Self> {
        Ok(Self {
            scene: Scene::new(name).await?,
            port: Port::reserve()?,
        })
    }

    /// A ready Pod for the pool to adopt, and the server at its address.
    async fn pod(&self, name: &str, address: &str, reply: String) -> Result<Server> {
        let server = Server::on(address, self.port.address().port(), reply).await?;
        let mut pod = pod(name, "pool");
        pod["metadata"]["annotations"] = json!({ Nodes::POD_IP_KEY: address });
        self.scene.create_pod(pod).await?;
        let ip = || async {
            self.scene
                .pods
                .get(name)
                .await
                .map(|pod| pod.status.and_then(|it| it.pod_ip))
        };
        eventually("the Pod runs", ip)
            .is(Some(address.to_owned()))
            .await?;
        Ok(server)
    }

    fn api(&self) -> Api<SessionPool> {
        Api::namespaced(self.scene.client.clone(), &self.scene.namespace)
    }

    async fn start(&self, replicas: i32) -> Result<Running> {
        let mut pool = set("pool", replicas);
        pool["kind"] = json!("SessionPool");
        pool["spec"]["port"] = json!(self.port.address().port());
        self.api()
            .create(&Default::default(), &serde_json::from_value(pool)?)
            .await?;
        Ok(self.scene.run(manager()))
    }

    async fn keeps(&self, names: &[&str]) -> Result<()> {
        eventually("the pool's Pods", || self.scene.active("pool"))
            .is(names)
            .await?;
        Ok(())
    }

    async fn fails_with(&self, text: &str) -> Result<()> {
        let status = || async {
            self.api()
                .get("pool")
                .await
                .map(|it| it.status.unwrap_or_default())
        };
        let says = |status: &SessionPoolStatus| {
            let failure = status.conditions.get("ReplicaFailure");
            failure.is_some_and(|it| it.message().contains(text))
        };
        eventually(text, status).satisfies(says).await?;
        Ok(())
    }
}

#[tokio::test]
async fn sample_fills_under_the_generated_rbac() -> Result<()> {
    let scene = Scene::new("sessions").await?;
    let account = install(&scene, "sessionpool", "desktops").await?;
    let controller = Running::start(manager(), account, scene.options());
    let ready = || {
        kubectl(
            &scene,
            "get sessionpool desktops -o jsonpath={.status.readyReplicas}",
        )
    };
    eventually("three are ready", ready).is("3").await?;
    assert_eq!(scene.active("desktops").await?.len(), 3);
    controller.stop().await
}

#[tokio::test]
async fn idlest_pod_not_in_use_drains_and_goes_while_another_hangs() -> Result<()> {
    let pool = Pool::new("idlest").await?;
    let busy = pool.pod("busy", "127.0.0.2", ok(9)).await?;
    let hanging = pool.pod("hanging", "127.0.0.3", String::new()).await?;
    let idle = pool.pod("idle", "127.0.0.4", ok("2\n")).await?;
    let in_use = pool.pod("in-use", "127.0.0.5", ok(0)).await?;
    let mark = json!({ "metadata": { "labels": { IN_USE: "true" } } });
    pool.scene.patch_pod("in-use", mark).await?;
    let controller = pool.start(3).await?;

    idle.asked_to_drain(2).await?;
    assert_eq!(pool.scene.active("pool").await?.len(), 4);
    idle.answer(ok(0));
    pool.keeps(&["busy", "hanging", "in-use"]).await?;
    let deletions = || pool.scene.events("pool", "SuccessfulDelete");
    eventually("the event", deletions)
        .is(["Deleted pod: idle (rule: sessions)"])
        .await?;
    assert!(hanging.calls("GET /sessions") > 0);
    assert_eq!(
        [busy.calls("POST"), hanging.calls("POST"), in_use.calls("")],
        [0; 3]
    );
    controller.stop().await
}

#[tokio::test]
async fn victim_on_ipv6_stays_the_victim_over_a_restart() -> Result<()> {
    let pool = Pool::new("restart").await?;
    let victim = pool.pod("victim", "::1", ok(1)).await?;
    let other = pool.pod("other", "127.0.0.2", ok(5)).await?;
    let controller = pool.start(1).await?;
    victim.asked_to_drain(1).await?;
    controller.stop().await?;
    assert!(
        pool.scene
            .pods
            .get("victim")
            .await?
            .labels()
            .contains_key(DRAINING)
    );

    other.answer(ok(0));
    let controller = pool.scene.run(manager());
    victim.asked_to_drain(victim.calls("POST") + 1).await?;
    victim.answer(ok(0));
    pool.keeps(&["other"]).await?;
    assert_eq!(other.calls("POST"), 0);
    controller.stop().await
}

#[tokio::test]
async fn victim_that_redirects_rambles_or_stalls_is_reported_and_kept() -> Result<()> {
    let pool = Pool::new("answers").await?;
    let port = pool.port.address().port();
    let elsewhere = Server::on("127.0.0.3", port, ok(0)).await?;
    let redirect = format!(
        "HTTP/1.1 307 Temporary Redirect\r\nlocation: http://127.0.0.3:{port}/drain\r\ncontent-length: 1\r\n\r\n0"
    );
    let victim = pool.pod("victim", "127.0.0.2", redirect).await?;
    let controller = pool.start(0).await?;
    pool.fails_with("answered 307").await?;
    for (reply, message) in [
        (ok(format!("0{}", " ".repeat(64))), "length limit exceeded"),
        (ok("none"), "did not answer with a whole number"),
        (
            "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n0".into(),
            "did not answer within",
        ),
    ] {
        victim.answer(reply);
        pool.fails_with(message).await?;
        assert_eq!(pool.scene.active("pool").await?, ["victim"]);
    }
    victim.answer(ok(0));
    pool.keeps(&[]).await?;
    assert_eq!(elsewhere.calls(""), 0);
    controller.stop().await
}
