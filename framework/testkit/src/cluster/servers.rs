//! The control plane's processes: their flags, and how each shows that it is ready.

use std::collections::HashMap;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Request;
use kube::{Client, Config};
use parking_lot::Mutex;

use crate::access::CERTIFICATE;
use crate::error::{Context, Error, Result};
use crate::scratch::Scratch;
use crate::{Access, Port, Process, Program, Signal};

const START_LIMIT: Duration = Duration::from_secs(300);
const PROBE_LIMIT: Duration = Duration::from_secs(20);
/// The API server makes this key before it reads any other, so it can sign tokens too.
const KEY: &str = "apiserver.key";
const ETCD_DATA: &str = "etcd";

#[derive(Debug)]
pub(super) struct Servers {
    running: Mutex<HashMap<Program, Process>>,
    /// The controller manager and the scheduler, if they run, with their extra flags.
    components: Mutex<Vec<(Program, Vec<String>)>>,
    kubernetes_version: Option<String>,
    api_server_args: Vec<String>,
    api_port: Port,
    etcd_port: Port,
    token: String,
    scratch: Arc<Scratch>,
}

impl Servers {
    /// Starts etcd and the API server.
    pub async fn start(
        kubernetes_version: Option<String>,
        api_server_args: Vec<String>,
    ) -> Result<(Self, Access)> {
        let servers = Self {
            running: Mutex::default(),
            components: Mutex::default(),
            kubernetes_version,
            api_server_args,
            api_port: Port::reserve()?,
            etcd_port: Port::reserve()?,
            token: std::iter::repeat_with(fastrand::alphanumeric)
                .take(32)
                .collect(),
            scratch: Arc::new(Scratch::new()?),
        };
        let users = format!("{},admin,admin,system:masters\n", servers.token);
        std::fs::write(servers.scratch.path().join("tokens.csv"), users)
            .cannot("write the token file")?;
        servers.start_etcd().await?;
        let admin = servers.start_api_server().await?;
        Ok((servers, admin))
    }

    pub fn api_url(&self) -> String {
        format!("https://{}", self.api_port.address())
    }

    pub fn inspect<T>(&self, program: Program, look: impl FnOnce(&Process) -> T) -> Option<T> {
        self.running.lock().get(&program).map(look)
    }

    pub fn kill(&self, program: Program) {
        self.running.lock().remove(&program);
    }

    /// Stops the API server and etcd, and returns the folder with etcd's data.
    pub async fn stop_storage(&self) -> Result<PathBuf> {
        self.kill(Program::ApiServer);
        let etcd = self.running.lock().remove(&Program::Etcd);
        if let Some(etcd) = etcd {
            // It runs without fsync, so only an orderly end leaves all its data on disk.
            etcd.signal(Signal::Terminate)?;
            etcd.wait().await?;
        }
        Ok(self.scratch.path().join(ETCD_DATA))
    }

    pub async fn start_storage(&self) -> Result<()> {
        self.start_etcd().await?;
        self.start_api_server().await.map(drop)
    }

    pub async fn restart_components(&self, admin: &Access) -> Result<()> {
        let components = std::mem::take(&mut *self.components.lock());
        for (program, extra) in components {
            self.kill(program);
            self.start_component(program, admin, extra).await?;
        }
        Ok(())
    }

    async fn start_etcd(&self) -> Result<()> {
        let url = format!("http://{}", self.etcd_port.address());
        let args = [
            &format!("--data-dir={ETCD_DATA}"),
            "--unsafe-no-fsync",
            // A lone member needs no time to hear from others before it elects itself.
            "--heartbeat-interval=20",
            "--election-timeout=100",
            "--listen-peer-urls=http://127.0.0.1:0",
            &format!("--listen-client-urls={url}"),
            &format!("--advertise-client-urls={url}"),
        ];
        let etcd = self.spawn(Program::Etcd, args.map(str::to_owned)).await?;
        let mut config = Config::new(url.parse().cannot("parse etcd's address")?);
        config.root_cert = Some(Vec::new());
        let client = Client::try_from(config).cannot("make a client for etcd")?;
        // Writing shows that etcd is ready. It also moves the revision on before the API server's
        // caches start, so that a watch from version 1 gets a real 410.
        for _ in 0..3 {
            let put = || async {
                let request =
                    Request::post("/v3/kv/put").body(br#"{"key":"dGVzdGtpdA=="}"#.to_vec());
                client
                    .request_text(request.cannot("build a request")?)
                    .await
                    .cannot("write a key")
            };
            ready(&etcd, put).await?;
        }
        self.running.lock().insert(Program::Etcd, etcd);
        Ok(())
    }

    pub async fn start_api_server(&self) -> Result<Access> {
        let args = [
            &format!("--etcd-servers=http://{}", self.etcd_port.address()),
            &format!("--secure-port={}", self.api_port.address().port()),
            &format!("--service-account-key-file={KEY}"),
            &format!("--service-account-signing-key-file={KEY}"),
            "--service-account-issuer=https://kubernetes.default.svc",
            "--cert-dir=.",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--service-cluster-ip-range=10.0.0.0/16",
            // No node controller runs to lift the not-ready taint.
            "--disable-admission-plugins=TaintNodesByCondition",
        ];
        let args = args
            .map(str::to_owned)
            .into_iter()
            .chain(self.api_server_args.clone());
        let server = self.spawn(Program::ApiServer, args).await?;
        let listening = || async {
            tokio::net::TcpStream::connect(self.api_port.address())
                .await
                .cannot("connect")?;
            // The port opens after the certificate is written.
            Access::new(&self.scratch, &self.api_url(), Some(&self.token)).await
        };
        let admin = ready(&server, listening).await?;
        let client = admin.client()?;
        ready(&server, || get(&client, "/readyz")).await?;
        self.running.lock().insert(Program::ApiServer, server);
        Ok(admin)
    }

    /// Starts the controller manager or the scheduler.
    pub async fn start_component(
        &self,
        program: Program,
        admin: &Access,
        extra: Vec<String>,
    ) -> Result<()> {
        self.components.lock().push((program, extra.clone()));
        let port = Port::reserve()?;
        let args = [
            &format!("--kubeconfig={}", admin.kubeconfig().display()),
            &format!("--secure-port={}", port.address().port()),
            &format!("--tls-cert-file={CERTIFICATE}"),
            &format!("--tls-private-key-file={KEY}"),
            "--bind-address=127.0.0.1",
            "--leader-elect=false",
            "--kube-api-qps=10000",
            "--kube-api-burst=10000",
        ];
        let args: Vec<_> = args.map(str::to_owned).into_iter().chain(extra).collect();
        let process = self.spawn(program, args).await?;
        let client = Access::new(&self.scratch, &format!("https://{}", port.address()), None)
            .await?
            .client()?;
        let healthy = || async {
            let checks = get(&client, "/healthz?verbose").await?;
            // The controller manager is healthy from the start, but lists its controllers only once
            // they run. Until then, losing the API server would end it.
            if program == Program::ControllerManager && !checks.contains("controller ok") {
                return Err(Error::new("no controller has started"));
            }
            Ok(())
        };
        ready(&process, healthy).await?;
        self.running.lock().insert(program, process);
        Ok(())
    }

    async fn spawn(
        &self,
        program: Program,
        args: impl IntoIterator<Item = String>,
    ) -> Result<Process> {
        let path = program.path_for(self.kubernetes_version.as_deref()).await?;
        let mut command = Command::new(path);
        // etcd takes settings from `ETCD_*`, and the others look for a surrounding cluster.
        command
            .args(args)
            .env_clear()
            // A higher value trades memory for the time that Go spends collecting garbage.
            .envs(std::env::var_os("GOGC").map(|percent| ("GOGC", percent)))
            .current_dir(self.scratch.path());
        if cfg!(target_arch = "aarch64") {
            command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        }
        Process::spawn_with(&mut command, Stdio::null(), Some(&self.scratch))
    }
}

async fn get(client: &Client, path: &str) -> Result<String> {
    let request = Request::get(path)
        .body(Vec::new())
        .cannot("build a request")?;
    client
        .request_text(request)
        .await
        .cannot(format!("get {path}"))
}

/// Repeats `probe` until it succeeds, but not once the program has exited.
async fn ready<T, P: Future<Output = Result<T>>>(
    process: &Process,
    probe: impl Fn() -> P,
) -> Result<T> {
    let deadline = Instant::now() + START_LIMIT;
    loop {
        let cause = match tokio::time::timeout(PROBE_LIMIT, probe()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".to_owned(),
        };
        if let Some(status) = process.exit_status()? {
            return Err(process.failure(format_args!("ended while starting ({status})")));
        }
        if Instant::now() > deadline {
            return Err(
                process.failure(format_args!("is not ready after {START_LIMIT:?} ({cause})"))
            );
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}
