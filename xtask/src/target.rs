//! A cluster that the walk-through or the end-to-end check acts on.

use std::{
    ffi::OsString,
    path::Path,
    process::{Output, Stdio},
};

use anyhow::{Context, Result, ensure};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use workload_sdk_testkit::Cluster;

/// The test kit's cluster, or the user's own.
pub trait Target: Sync {
    /// A client with the rights of [`kubectl`](Self::kubectl).
    fn client(&self) -> Result<Client>;

    /// Runs kubectl, and returns how that went.
    fn kubectl(&self, words: Vec<String>) -> impl Future<Output = Result<Output>> + Send;
}

/// Runs kubectl, which must succeed, and returns what it printed.
pub async fn kubectl(target: &impl Target, words: &[&str]) -> Result<String> {
    let output = target
        .kubectl(words.iter().map(|it| it.to_string()).collect())
        .await?;
    ensure!(
        output.status.success(),
        "`kubectl {}` failed: {}",
        words.join(" "),
        String::from_utf8_lossy(&output.stderr).trim_end()
    );
    Ok(String::from_utf8(output.stdout)?)
}

impl Target for Cluster {
    fn client(&self) -> Result<Client> {
        Ok(Cluster::client(self)?)
    }

    async fn kubectl(&self, words: Vec<String>) -> Result<Output> {
        Ok(Cluster::kubectl(self, words).output().await?)
    }
}

/// The cluster of a kubeconfig, reached with the `kubectl` on the `PATH`.
pub struct UsersCluster {
    config: Config,
    flags: Vec<OsString>,
}

impl UsersCluster {
    /// Without a `context`, the file's current one is used.
    pub async fn open(kubeconfig: &Path, context: Option<&str>) -> Result<Self> {
        let cannot_use = || format!("cannot use the kubeconfig {}", kubeconfig.display());
        let file = Kubeconfig::read_from(kubeconfig).with_context(cannot_use)?;
        // The context is fixed now, so that a switch in another terminal cannot redirect the clean-up.
        let context = context.map(String::from).or(file.current_context.clone());
        let context =
            context.context("the kubeconfig has no current context; name one with --context")?;
        let flags = vec![
            "--kubeconfig".into(),
            kubeconfig.into(),
            format!("--context={context}").into(),
        ];
        let options = KubeConfigOptions {
            context: Some(context),
            ..Default::default()
        };
        let config = Config::from_custom_kubeconfig(file, &options).await;
        Ok(Self {
            config: config.with_context(cannot_use)?,
            flags,
        })
    }

    /// The address of the API server.
    pub fn server(&self) -> String {
        self.config.cluster_url.to_string()
    }
}

impl Target for UsersCluster {
    fn client(&self) -> Result<Client> {
        Ok(self.config.clone().try_into()?)
    }

    async fn kubectl(&self, words: Vec<String>) -> Result<Output> {
        let mut command = tokio::process::Command::new("kubectl");
        command.args(&self.flags).args(words).stdin(Stdio::null());
        let output = command.kill_on_drop(true).output().await;
        output.context("cannot run kubectl, which must be on the PATH")
    }
}
