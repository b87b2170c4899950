//! Open connections that stop carrying data and stay open, while new ones work.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{kubeconfig::Kubeconfig, renewed};
use crate::support::{Scene, set};

/// Passes TCP on to the API server, as a load balancer does. Serves until the test's runtime ends.
struct Relay {
    address: SocketAddr,
    silenced: watch::Sender<()>,
}

impl Relay {
    async fn start(scene: &Scene) -> Result<Self> {
        let url = scene.cluster.config().cluster_url;
        let server: SocketAddr = url.authority().context("no host")?.as_str().parse()?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, silenced) = (listener.local_addr()?, watch::Sender::new(()));
        let signal = silenced.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, signal.subscribe()));
            }
        });
        Ok(Self { address, silenced })
    }

    /// The kernel still acknowledges what is sent on the open connections, and their keepalives.
    fn silence(&self) {
        self.silenced.send_replace(());
    }
}

async fn relay(
    mut client: TcpStream,
    server: SocketAddr,
    mut silenced: watch::Receiver<()>,
) -> Result<()> {
    let mut server = TcpStream::connect(server).await?;
    tokio::select! {
        biased;
        _ = silenced.changed() => std::future::pending().await,
        _ = copy_bidirectional(&mut client, &mut server) => Ok(()),
    }
}

/// Silences the connections under a settled set and deletes one of its Pods, `times` over.
async fn lose_pods_in_silence(flags: &[&str], times: usize) -> Result<()> {
    let scene = Scene::new("silence").await?;
    let relay = Relay::start(&scene).await?;
    let server = format!("https://{}", relay.address);
    let replica = Kubeconfig::new(&scene)?
        .cluster("server", server)
        .start(flags)?;
    // Enough creates at once to leave several idle connections in the pool.
    scene.create_set(set("web", 15)).await?;
    for _ in 0..times {
        let lost = scene.ready("web", 15).await?.remove(0);
        relay.silence();
        scene.pods.delete(&lost, &Default::default()).await?;
        eventually("a replacement", || scene.active("web"))
            .satisfies(|pods| pods.len() == 15)
            .await
            .with_context(|| replica.process.stderr())?;
    }
    if flags.contains(&"--leader-elect") {
        renewed(&scene, 1).await?;
    }
    let log = replica.stop().await?;
    assert!(log.contains("gone silent"), "{log}");
    Ok(())
}

/// How soon the silence is noticed is a unit test on paused time, in `client::silence`.
#[tokio::test]
async fn lost_pod_is_replaced_and_the_lease_is_kept() -> Result<()> {
    // A renewal that is lost takes half of the deadline. The default would leave a busy machine 3 s for the next.
    let flags = [
        "--leader-elect",
        "--leader-elect-renew-deadline=20s",
        "--leader-elect-lease-duration=30s",
    ];
    let leader = lose_pods_in_silence(&flags, 2);
    tokio::try_join!(leader, lose_pods_in_silence(&[], 2)).map(drop)
}

#[tokio::test]
async fn short_watch_is_resumed_without_a_list() -> Result<()> {
    let scene = Scene::new("short-watch").await?;
    let _controller = scene.start();
    let count = |verb| scene.proxy.count(verb, "pods");
    eventually("a second watch", || async {
        anyhow::Ok(count(Verb::Watch))
    })
    .is(2)
    .await?;
    scene.create_set(set("web", 1)).await?;
    scene.ready("web", 1).await?;
    assert_eq!(count(Verb::List), 1);
    Ok(())
}
