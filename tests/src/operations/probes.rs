//! `/healthz`, `/readyz`, and what their servers put up with. `election` has the standby's readiness.

use std::net::TcpListener;

use anyhow::Result;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};
use workload_sdk_testkit::{Process, eventually, proxy::Verb};

use super::replica::{Replica, get};
use crate::support::Scene;

#[tokio::test]
async fn leader_is_alive_at_once_and_ready_when_its_caches_are_in() -> Result<()> {
    let scene = Scene::new("readiness").await?;
    let list = scene.proxy.on(Verb::List, "pods").stall();
    let flags = ["--leader-elect", "--leader-elect-retry-period=200ms"];
    let leader = Replica::start(&scene, &flags)?;
    list.fired().await?;
    assert_eq!(get(leader.probes.address(), "/healthz").await?.0, 200);
    assert_eq!(get(leader.probes.address(), "/readyz").await?.0, 503);
    list.release().await?;
    leader.ready().await
}

#[tokio::test]
async fn taken_port_stops_the_start_and_names_its_flag() -> Result<()> {
    let scene = Scene::new("taken-port").await?;
    let taken = TcpListener::bind("127.0.0.1:0")?;
    let address = taken.local_addr()?.to_string();
    let (metrics, probes) = ("--metrics-bind-address", "--health-probe-bind-address");
    for (flag, other) in [(metrics, probes), (probes, metrics)] {
        let mut command = Replica::command(&scene, scene.proxy.kubeconfig());
        let process = Process::spawn(command.args([flag, &address, other, "0"]))?;
        assert_eq!(process.wait().await?.code(), Some(1));
        let error = process.stderr();
        assert!(error.contains(flag) && error.contains(&address), "{error}");
    }
    assert!(scene.proxy.requests().is_empty());
    Ok(())
}

#[tokio::test]
async fn slow_and_oversized_requests_hold_up_neither_server_nor_the_exit() -> Result<()> {
    let scene = Scene::new("slow-clients").await?;
    let replica = Replica::start(&scene, &[])?;
    replica.ready().await?;
    let mut unfinished = Vec::new();
    for (port, path) in [(&replica.metrics, "/metrics"), (&replica.probes, "/readyz")] {
        let oldest = unfinished.len();
        for _ in 0..140 {
            let mut stream = TcpStream::connect(port.address()).await?;
            stream.write_all(b"GET / HTTP/1.1\r\nHost:").await?;
            unfinished.push(stream);
        }
        assert_eq!(get(port.address(), path).await?.0, 200);
        let mut reply = Vec::new();
        let closed = unfinished[oldest].read_to_end(&mut reply).await;
        assert!(closed.is_err() || reply.is_empty());

        // The server may hang up before the client has read its 431.
        let oversized = format!("{path}?{}", "a".repeat(60_000));
        let status = get(port.address(), &oversized).await.map(|reply| reply.0);
        assert!(matches!(status, Ok(431) | Err(_)), "{status:?}");
        eventually("an answer", || get(port.address(), path))
            .satisfies(|reply| reply.0 == 200)
            .await?;
    }
    replica.stop().await.map(drop)
}
