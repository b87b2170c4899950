//! `cargo xtask cluster`: a control plane on loopback, with the `myreplicaset` program running on it.

use std::{
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result, bail};
use myreplicaset::MyReplicaSet;

use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, Port, Process, Program};

const ZONE: &str = "topology.kubernetes.io/zone";

#[derive(clap::Args)]
pub struct Options {
    /// Start no controller, so that you can run one yourself.
    #[arg(long)]
    no_controller: bool,
}

#[tokio::main]
pub async fn run(options: &Options) -> Result<()> {
    let program = (!options.no_controller)
        .then(|| build("myreplicaset"))
        .transpose()?;
    let cluster = start().await?;
    let controller = program.map(|program| Controller::start(&program, &cluster));
    let controller = controller.transpose()?;

    let kubectl = Program::Kubectl.path().await?;
    let programs = kubectl.parent().context("kubectl is in no folder")?;
    let samples = crate::workspace_root().join("examples/myreplicaset/samples");
    println!("\nThe cluster is up. To use it, in another terminal:\n");
    println!("  export KUBECONFIG={}", quoted(cluster.kubeconfig()));
    println!(
        "  export PATH={}:\"$PATH\"   # for kubectl",
        quoted(programs)
    );
    println!(
        "  kubectl apply -f {}",
        quoted(&samples.join("frontend.yaml"))
    );
    println!("  kubectl get mrs,pods\n");
    match &controller {
        Some(controller) => println!(
            "The controller's metrics are at http://{}/metrics",
            controller.metrics.address()
        ),
        None => println!("No controller runs. Start one with `cargo run -p myreplicaset -- run`."),
    }
    println!("Ctrl-C stops the cluster and removes its data.");

    let interrupted = async { Ok(tokio::signal::ctrl_c().await?) };
    match controller {
        Some(controller) => controller.outlasts(interrupted).await,
        None => interrupted.await,
    }
}

fn quoted(path: &Path) -> String {
    format!("'{}'", path.display().to_string().replace('\'', r"'\''"))
}

/// Starts a cluster that knows MyReplicaSet, with a node in each of three zones.
pub async fn start() -> Result<Cluster> {
    println!(
        "Starting etcd, kube-apiserver, kube-controller-manager and kube-scheduler on loopback."
    );
    println!("The three nodes are simulated: they report Pods as running, but run no containers.");
    let builder = Cluster::builder()
        .crd(manifests::crd::<MyReplicaSet>())
        .controllers([
            "garbagecollector",
            "namespace",
            "serviceaccount",
            "replicaset",
            "resourcequota",
        ])
        .nodes(0)
        .node("node-1", [(ZONE, "a")])
        .node("node-2", [(ZONE, "b")])
        .node("node-3", [(ZONE, "c")]);
    Ok(builder.start().await?)
}

/// Builds the example of this `name`, and returns where Cargo put it.
pub fn build(name: &str) -> Result<PathBuf> {
    println!("Building {name}.");
    // With xtask selected too, dependencies keep the features that they were just built with.
    crate::cargo::build(&["-p", name, "-p", "xtask", "--bin", name], name)
}

/// A program's `run`, until this is dropped.
pub struct Controller {
    process: Process,
    metrics: Port,
}

impl Controller {
    pub fn start(program: &Path, cluster: &Cluster) -> Result<Self> {
        println!(
            "Starting the controller: {} run",
            program.file_name().unwrap_or_default().display()
        );
        let metrics = Port::reserve()?;
        let mut command = Command::new(program);
        command
            .args(["run", "--health-probe-bind-address=0"])
            .arg(format!("--metrics-bind-address={}", metrics.address()))
            .arg("--kubeconfig")
            .arg(cluster.kubeconfig())
            // kube would send even loopback traffic to a proxy.
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy");
        let process = Process::spawn(&mut command)?;
        Ok(Self { process, metrics })
    }

    /// Runs `work`, and gives up as soon as the controller exits. A failure shows its log.
    pub async fn outlasts(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        let exited = async {
            loop {
                if let Some(status) = self.process.exit_status()? {
                    bail!("the controller stopped ({status})");
                }
                tokio::time::sleep(Duration::from_millis(200)).await;
            }
        };
        let outcome = tokio::select! {
            outcome = work => outcome,
            outcome = exited => outcome,
        };
        outcome.inspect_err(|_| {
            let log = self.process.stdout() + &self.process.stderr();
            eprintln!("\nThe controller's log:\n{log}");
        })
    }
}
