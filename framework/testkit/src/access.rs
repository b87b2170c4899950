//! One identity's way to one endpoint, as a `kube::Config` and as a kubeconfig file.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use serde_json::json;

use crate::{
    error::{Context, Result},
    scratch::Scratch,
};

/// Where the API server puts the certificate that it makes for itself, within the scratch folder.
pub(crate) const CERTIFICATE: &str = "apiserver.crt";

/// Credentials for a test cluster: see [`Cluster::service_account`](crate::Cluster::service_account).
#[derive(Clone, Debug)]
pub struct Access {
    config: Config,
    kubeconfig: PathBuf,
    pub(crate) scratch: Arc<Scratch>,
}

impl Access {
    pub(crate) async fn new(
        scratch: &Arc<Scratch>,
        server: &str,
        token: Option<&str>,
    ) -> Result<Self> {
        let authority = scratch.path().join(CERTIFICATE).display().to_string();
        let document = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testkit",
            "contexts": [{"name": "testkit", "context": {"cluster": "testkit", "user": "testkit"}}],
            "clusters": [{"name": "testkit", "cluster": {"server": server, "certificate-authority": authority}}],
            "users": [{"name": "testkit", "user": {"token": token}}],
        });
        let kubeconfig = scratch.fresh("kubeconfig");
        std::fs::write(&kubeconfig, format!("{document:#}")).cannot("write a kubeconfig")?;
        let parsed: Kubeconfig = serde_json::from_value(document).cannot("parse the kubeconfig")?;
        let mut config = Config::from_custom_kubeconfig(parsed, &KubeConfigOptions::default())
            .await
            .cannot("load the kubeconfig")?;
        // kube would send even loopback traffic to the environment's HTTPS_PROXY.
        config.proxy_url = None;
        Ok(Self {
            config,
            kubeconfig,
            scratch: scratch.clone(),
        })
    }

    /// As in a Pod, the account's own namespace is the default, and so the place of a manager's Lease.
    pub(crate) fn in_namespace(mut self, namespace: &str) -> Self {
        self.config.default_namespace = namespace.to_owned();
        self
    }

    /// The configuration for a client in this process.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// A new client. It belongs to the calling runtime, so do not share it between tests.
    pub fn client(&self) -> Result<Client> {
        Client::try_from(self.config()).cannot("make a client")
    }

    /// A kubeconfig file for another process.
    pub fn kubeconfig(&self) -> &Path {
        &self.kubeconfig
    }
}
