//! Open connections that stop carrying data and stay open, while new ones work.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use http::{Request, Version, header::UPGRADE};
use k8s_openapi::api::core::v1::Pod;
use kube::{Api, api::WatchParams, client::Body};
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
};
use workload_sdk_testkit::eventually;

use super::{client_of_manager, kubeconfig::Kubeconfig, renewed};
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
    assert!(log.contains("a watch or list ended; retrying"), "{log}");
    Ok(())
}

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

/// One HTTP/2 connection to the API server carries only 100 requests at a time.
#[tokio::test]
async fn many_watches_hold_up_no_other_request() -> Result<()> {
    let scene = Scene::new("many-watches").await?;
    let (client, _manager) = client_of_manager(&scene, scene.cluster.config()).await?;
    let pods = Api::<Pod>::namespaced(client, &scene.namespace);
    let (params, mut watches) = (WatchParams::default(), Vec::new());
    for _ in 0..110 {
        watches.push(pods.watch(&params, "0").await?);
    }
    assert!(pods.get_opt("absent").await?.is_none());
    Ok(())
}

#[tokio::test]
async fn only_an_upgrade_goes_without_http2() -> Result<()> {
    let scene = Scene::new("versions").await?;
    let (client, _manager) = client_of_manager(&scene, scene.cluster.config()).await?;
    let plain = Request::get("/version");
    let upgrade = Request::get("/version").header(UPGRADE, "websocket");
    for (request, version) in [(plain, Version::HTTP_2), (upgrade, Version::HTTP_11)] {
        let reply = client.send(request.body(Body::empty())?).await?;
        assert_eq!(reply.version(), version);
    }
    Ok(())
}
