//! `sessionpool` from its own manifests, on a cluster of its own. Its replicas run in the test, behind a stand-in for kube-proxy.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use kube::{
    Api, CustomResourceExt,
    api::{DynamicObject, Patch},
};
use serde_json::{Value, json};
use sessionpool::v1alpha1;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinHandle,
};
use tokio_util::task::AbortOnDropHandle;
use workload_sdk::{Manager, Options};
use workload_sdk_testkit::{Cluster, eventually};

use crate::{
    operations::replica::get,
    support::{Running, parked_set},
};

pub const SYSTEM: &str = "sessionpool-system";
pub const CRD: &str = "crd sessionpools.apps.example.com";

/// A pool of no Pods in the old version.
pub fn old_pool(name: &str, listen: &str) -> Value {
    let spec = &parked_set(name, 0)["spec"];
    let spec = json!({ "size": 0, "listen": listen, "selector": spec["selector"], "pod": spec["template"] });
    json!({ "apiVersion": "apps.example.com/v1alpha1", "kind": "SessionPool", "metadata": { "name": name }, "spec": spec })
}

pub struct Installed {
    pub cluster: Cluster,
    /// The webhooks and the probes of each replica that has not been told to stop.
    endpoints: Arc<Mutex<Vec<[SocketAddr; 2]>>>,
    service: Ipv4Addr,
    _proxy: AbortOnDropHandle<()>,
}

pub struct Replica {
    pub running: Running,
    pub webhooks: SocketAddr,
    pub probes: SocketAddr,
    pub metrics: SocketAddr,
}

impl Installed {
    /// Nothing is applied yet.
    pub async fn empty() -> Result<Self> {
        let cluster = Cluster::builder()
            .scheduler(false)
            .nodes(0)
            .api_server_arg("--enable-admission-plugins=OwnerReferencesPermissionEnforcement");
        let cluster = cluster
            .controllers(["garbagecollector", "serviceaccount", "namespace"])
            .start()
            .await?;
        // The port is fixed, so each test has an address of its own.
        let [_, _, high, low] = std::process::id().to_be_bytes();
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let service = Ipv4Addr::new(127, NEXT.fetch_add(1, Relaxed) as u8, high, low);
        let (listener, endpoints) = (TcpListener::bind((service, 9443)).await?, Arc::default());
        let _proxy = AbortOnDropHandle::new(tokio::spawn(forward_to_ready_replicas(
            listener,
            Arc::clone(&endpoints),
        )));
        Ok(Self {
            cluster,
            endpoints,
            service,
            _proxy,
        })
    }

    pub async fn new() -> Result<Self> {
        let installed = Self::empty().await?;
        installed.apply(&sessionpool::manager().crd_yaml()?).await?;
        installed.apply_manifests(&[]).await?;
        Ok(installed)
    }

    pub async fn apply(&self, yaml: &str) -> Result<String> {
        Ok(self
            .cluster
            .kubectl(["apply", "-f", "-"])
            .stdin(yaml)
            .await?)
    }

    /// The API server follows an ExternalName where it could not reach a cluster IP.
    pub async fn apply_manifests(&self, flags: &[&str]) -> Result<()> {
        let folder =
            xtask::installation::kustomize_folder(sessionpool::manager(), "a", flags).await?;
        let service = folder.path().join("service.yaml");
        std::fs::write(
            &service,
            format!(
                "{}  type: ExternalName\n  externalName: {}\n",
                std::fs::read_to_string(&service)?,
                self.service
            ),
        )?;
        self.cluster
            .kubectl(["apply", "-k", &folder.path().to_string_lossy()])
            .await?;
        for right in ["list pods", "create leases"] {
            let question = format!(
                "auth can-i {right} -n {SYSTEM} --as=system:serviceaccount:{SYSTEM}:sessionpool"
            );
            eventually("the role", || self.kubectl(&question))
                .is("yes\n")
                .await?;
        }
        Ok(())
    }

    pub async fn kubectl(&self, line: &str) -> Result<String> {
        Ok(self.cluster.kubectl(line.split(' ')).await?)
    }

    pub async fn shows(&self, line: &str, expected: &str) -> Result<()> {
        eventually(line, || self.kubectl(line)).is(expected).await?;
        Ok(())
    }

    pub fn options() -> Options {
        let any = "127.0.0.1:0";
        Options::default()
            .webhook_bind_address(any)
            .health_probe_bind_address(any)
            .metrics_bind_address(any)
            .metrics_secure(true)
    }

    /// As its service account.
    pub async fn config(&self) -> Result<kube::Config> {
        Ok(self
            .cluster
            .service_account(SYSTEM, "sessionpool")
            .await?
            .config())
    }

    /// Returns once it is ready.
    pub async fn start_with(
        &self,
        manager: Manager,
        config: kube::Config,
        options: Options,
    ) -> Result<Replica> {
        let addresses = manager.addresses();
        let running = Running::start(manager, config, options);
        let webhooks = addresses
            .webhooks()
            .await
            .context("the manager has failed")?;
        let (probes, metrics) = addresses
            .probes()
            .await
            .zip(addresses.metrics().await)
            .context("a server is off")?;
        self.endpoints.lock().unwrap().push([webhooks, probes]);
        eventually("the replica is ready", || get(probes, "/readyz"))
            .satisfies(|(status, _)| *status == 200)
            .await?;
        Ok(Replica {
            running,
            webhooks,
            probes,
            metrics,
        })
    }

    pub async fn start(&self) -> Result<Replica> {
        self.start_with(
            sessionpool::manager(),
            self.config().await?,
            Self::options(),
        )
        .await
    }

    /// The Service goes on choosing it for some requests after it has been told to stop, as a slow kube-proxy does.
    pub async fn stop(&self, replica: Replica, writes: &Writes) -> Result<()> {
        let endpoint = [replica.webhooks, replica.probes];
        let dropping = async {
            writes.go_on().await?;
            self.endpoints
                .lock()
                .unwrap()
                .retain(|other| *other != endpoint);
            Ok(())
        };
        tokio::try_join!(replica.running.stop(), dropping).map(drop)
    }

    /// Edits a pool in the old version without pause, which takes a conversion and an admission each time.
    pub async fn write_steadily(&self) -> Result<Writes> {
        let pool = old_pool("busy", ":80").to_string();
        eventually("the webhooks answer", || self.apply(&pool))
            .satisfies(|_| true)
            .await?;
        let pools = Api::<DynamicObject>::namespaced_with(
            self.cluster.client()?,
            "default",
            &v1alpha1::SessionPool::api_resource(),
        );
        let count = Arc::new(AtomicUsize::new(0));
        let counter = count.clone();
        let task = tokio::spawn(async move {
            loop {
                let port = 1 + counter.fetch_add(1, Relaxed) % 1000;
                let patch = Patch::Merge(json!({ "spec": { "listen": format!(":{port}") } }));
                pools.patch("busy", &Default::default(), &patch).await?;
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        });
        Ok(Writes { task, count })
    }
}

pub struct Writes {
    task: JoinHandle<Result<()>>,
    count: Arc<AtomicUsize>,
}

impl Writes {
    /// Waits for some more writes, or for one to fail.
    pub async fn go_on(&self) -> Result<()> {
        let enough = self.count.load(Relaxed) + 20;
        let has_gone_on =
            || async { anyhow::Ok(self.task.is_finished() || self.count.load(Relaxed) >= enough) };
        eventually("more writes", has_gone_on).is(true).await?;
        Ok(())
    }

    /// Returns the error of the first that has failed.
    pub async fn end(self) -> Result<()> {
        self.go_on().await?;
        self.task.abort();
        self.task.await.unwrap_or(Ok(()))
    }
}

async fn forward_to_ready_replicas(
    listener: TcpListener,
    endpoints: Arc<Mutex<Vec<[SocketAddr; 2]>>>,
) {
    while let Ok((mut caller, _)) = listener.accept().await {
        let mut all = endpoints.lock().unwrap().clone();
        fastrand::shuffle(&mut all);
        tokio::spawn(async move {
            for [webhooks, probes] in all {
                if get(probes, "/readyz")
                    .await
                    .is_ok_and(|(status, _)| status == 200)
                {
                    let mut replica = TcpStream::connect(webhooks).await?;
                    replica.set_nodelay(true).and(caller.set_nodelay(true))?;
                    return tokio::io::copy_bidirectional(&mut caller, &mut replica)
                        .await
                        .map(drop);
                }
            }
            Ok(())
        });
    }
}
