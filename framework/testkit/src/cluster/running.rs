//! What a test asks of a running cluster.

use std::path::{Path, PathBuf};

use k8s_openapi::api::{
    authentication::v1::TokenRequest,
    core::v1::{Namespace, ServiceAccount},
};
use kube::{Api, Client, Config, ResourceExt, api::ObjectMeta};
use serde_json::json;

use super::{servers::Servers, storage::Backup};
use crate::{
    Access, Kubectl, Nodes, Process, Program,
    error::{Context, Result},
    proxy::Proxy,
};

const TOKEN_SECONDS: u32 = 7 * 24 * 3600;

/// A real control plane on loopback, with simulated nodes. Dropping it ends its processes.
#[derive(Debug)]
pub struct Cluster {
    pub(super) nodes: Nodes,
    pub(super) servers: Servers,
    pub(super) admin: Access,
}

impl Cluster {
    /// The administrator's configuration.
    pub fn config(&self) -> Config {
        self.admin.config()
    }

    /// A new administrator's client. It belongs to the calling runtime, so do not share it between
    /// tests.
    pub fn client(&self) -> Result<Client> {
        self.admin.client()
    }

    /// The administrator's kubeconfig file.
    pub fn kubeconfig(&self) -> &Path {
        self.admin.kubeconfig()
    }

    /// Prepares `kubectl` as the administrator.
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<str>>) -> Kubectl {
        self.admin.kubectl(args)
    }

    /// Starts a fault proxy that acts as the administrator.
    pub async fn proxy(&self) -> Result<Proxy> {
        self.admin.proxy().await
    }

    /// The simulated nodes.
    pub fn nodes(&self) -> &Nodes {
        &self.nodes
    }

    /// Creates a namespace named `prefix` plus a random suffix, in which Pods can be created at once.
    pub async fn namespace(&self, prefix: &str) -> Result<String> {
        let client = self.client()?;
        let metadata = ObjectMeta {
            generate_name: Some(format!("{prefix}-")),
            ..Default::default()
        };
        let namespace = Api::<Namespace>::all(client.clone())
            .create(
                &Default::default(),
                &Namespace {
                    metadata,
                    ..Default::default()
                },
            )
            .await
            .cannot(format_args!("create a namespace for {prefix:?}"))?
            .name_any();
        admit_pods(&client, &namespace).await?;
        Ok(namespace)
    }

    /// Credentials of a service account, which is created if it does not exist. It may do only
    /// what RBAC grants it.
    pub async fn service_account(&self, namespace: &str, name: &str) -> Result<Access> {
        let client = self.client()?;
        ensure_service_account(&client, namespace, name).await?;
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let action = format!("get a token for the service account {namespace}/{name}");
        let reply: TokenRequest = Api::<ServiceAccount>::namespaced(client, namespace)
            .create_subresource("token", name, &Default::default(), &request)
            .await
            .cannot(&action)?;
        let status = serde_json::to_value(reply.status).cannot(&action)?;
        let token = status["token"]
            .as_str()
            .ok_or("the reply holds none")
            .cannot(&action)?;
        let access = Access::new(&self.admin.scratch, &self.servers.api_url(), Some(token)).await?;
        Ok(access.in_namespace(namespace))
    }

    /// Creates an empty folder that is removed with the cluster.
    pub fn temp_dir(&self) -> Result<PathBuf> {
        let path = self.admin.scratch.fresh("dir");
        std::fs::create_dir(&path).cannot(format_args!("create {}", path.display()))?;
        Ok(path)
    }

    /// Kills the API server, as in a crash. Its port and data are kept.
    pub fn stop_api_server(&self) {
        self.servers.kill(Program::ApiServer);
    }

    /// Kills the API server if it runs, starts it at the same address and waits until it is ready.
    /// Existing credentials stay valid.
    pub async fn restart_api_server(&self) -> Result<()> {
        self.stop_api_server();
        self.servers.start_api_server().await.map(drop)
    }

    /// Copies etcd's data. The API server and etcd are stopped meanwhile, and are ready again when
    /// this returns.
    pub async fn back_up(&self) -> Result<Backup> {
        self.servers
            .back_up(self.admin.scratch.fresh("backup"))
            .await
    }

    /// Takes etcd back to `backup`, resource versions included, and waits until the API server is
    /// ready again. The controller manager, the scheduler and the simulated nodes are restarted, as
    /// Kubernetes asks of an administrator.
    pub async fn restore(&self, backup: &Backup) -> Result<()> {
        self.servers.restore(backup).await?;
        self.nodes.restart()?;
        self.servers.restart_components(&self.admin).await
    }

    /// The process id of one of the cluster's programs, if it has been started and not stopped.
    pub fn pid(&self, program: Program) -> Option<u32> {
        self.servers.inspect(program, Process::pid)
    }

    /// The log of one of the cluster's programs, if it has been started and not stopped.
    pub fn log(&self, program: Program) -> Option<String> {
        self.servers.inspect(program, Process::stderr)
    }
}

/// Admission refuses Pods until their namespace has a `default` service account.
pub(super) async fn admit_pods(client: &Client, namespace: &str) -> Result<()> {
    ensure_service_account(client, namespace, "default").await
}

async fn ensure_service_account(client: &Client, namespace: &str, name: &str) -> Result<()> {
    let metadata = ObjectMeta {
        name: Some(name.to_owned()),
        ..Default::default()
    };
    let account = ServiceAccount {
        metadata,
        ..Default::default()
    };
    match Api::namespaced(client.clone(), namespace)
        .create(&Default::default(), &account)
        .await
    {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        other => other.map(drop).cannot(format_args!(
            "create the service account {namespace}/{name}"
        )),
    }
}
