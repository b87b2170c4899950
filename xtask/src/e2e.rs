//! `cargo xtask e2e`: installs MyReplicaSet into a cluster, tries it there, and removes it again.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use anyhow::{Context, Result, anyhow, ensure};
use workload_sdk_testkit::eventually;

use crate::{
    installation::{MYREPLICASET_IMAGE, kustomize_folder},
    target::{Target, UsersCluster, kubectl},
    walkthrough,
};

const NAME: &str = "myreplicaset";
const IN_SYSTEM: &str = "--namespace=myreplicaset-system";
/// Where the walk-through is played.
const NAMESPACE: &str = "myreplicaset-e2e";

/// The flags of the task.
#[derive(clap::Args)]
pub struct Options {
    /// The kubeconfig of the cluster. There is no default, so that no cluster is changed by accident.
    #[arg(long, value_name = "FILE")]
    kubeconfig: PathBuf,
    /// The context in that file [default: its current one].
    #[arg(long)]
    context: Option<String>,
    /// The image built from examples/myreplicaset/Dockerfile. The cluster must have it, or be able to pull it.
    #[arg(long, default_value = MYREPLICASET_IMAGE)]
    image: String,
}

/// Runs the task. Ctrl-C skips to the clean-up.
#[tokio::main]
pub async fn run(options: &Options) -> Result<()> {
    let cluster = UsersCluster::open(&options.kubeconfig, options.context.as_deref()).await?;
    println!("The cluster is at {}", cluster.server());
    let interrupted = async { drop(tokio::signal::ctrl_c().await) };
    check(&cluster, &options.image, &mut io::stdout(), interrupted).await?;
    println!("\nEverything went as described, and has been removed again.");
    Ok(())
}

/// Installs the controller, plays the walk-through and hands leadership over. However that ends, even if
/// it is `interrupted`, it removes what it has made. It refuses a cluster that has any of that already.
pub async fn check(
    cluster: &impl Target,
    image: &str,
    out: &mut (dyn Write + Send),
    interrupted: impl Future<Output = ()>,
) -> Result<()> {
    let folder = kustomize_folder(myreplicaset::manager(), image, &[]).await?;
    let manifests = format!("--kustomize={}", folder.path().display());
    let (manifests, namespace) = (manifests.as_str(), &*format!("namespace/{NAMESPACE}"));
    let crds = &*format!("--filename={}", folder.path().join("crd.yaml").display());
    let mut present = String::new();
    for objects in [crds, manifests, namespace] {
        present += &kubectl(
            cluster,
            &["get", objects, "--ignore-not-found", "--output=name"],
        )
        .await?;
    }
    ensure!(
        present.is_empty(),
        "nothing was changed, because the clean-up would remove these, which the cluster has already:\n{present}"
    );

    // If two runs start together, only one can create it, and the other ends before it cleans up.
    kubectl(cluster, &["create", "namespace", NAMESPACE]).await?;

    let tried = tokio::select! {
        tried = install_and_try(cluster, [crds, manifests], out) => tried,
        () = interrupted => Err(anyhow!("interrupted")),
    };
    // A closed output must not keep the cluster from being cleaned up.
    if tried.is_err() {
        let _ = writeln!(out, "{}", state_of_controller(cluster).await);
    }
    let _ = writeln!(out, "\n=== Removing the namespace and the installation ===");
    let mut removed = Ok(());
    for objects in [namespace, manifests, crds] {
        let deleted = kubectl(
            cluster,
            &["delete", objects, "--ignore-not-found", "--timeout=3m"],
        )
        .await;
        removed = removed.and(deleted.map(drop));
    }
    match (tried, removed) {
        (Err(error), Err(left)) => Err(error.context(format!("the clean-up failed too: {left:#}"))),
        (tried, removed) => tried.and(removed.context("the clean-up failed")),
    }
}

async fn install_and_try(
    cluster: &impl Target,
    installation: [&str; 2],
    out: &mut (dyn Write + Send),
) -> Result<()> {
    writeln!(out, "\n=== Installing the controller ===")?;
    for objects in installation {
        write!(out, "{}", kubectl(cluster, &["apply", objects]).await?)?;
    }
    rolled_out(cluster)
        .await
        .context("the controller did not start; can the cluster get its image?")?;
    write!(
        out,
        "{}",
        kubectl(cluster, &["get", "pods", IN_SYSTEM]).await?
    )?;

    walkthrough::play(cluster, NAMESPACE, out).await?;
    hand_over(cluster, out)
        .await
        .context("the handover of leadership went wrong")
}

async fn rolled_out(cluster: &impl Target) -> Result<()> {
    let words = [
        "rollout",
        "status",
        "deployment",
        NAME,
        IN_SYSTEM,
        "--timeout=3m",
    ];
    kubectl(cluster, &words).await.map(drop)
}

/// The walk-through has left the set `frontend` with three Pods.
async fn hand_over(cluster: &impl Target, out: &mut (dyn Write + Send)) -> Result<()> {
    writeln!(out, "\n=== Handing leadership over ===")?;
    let in_namespace = &*format!("--namespace={NAMESPACE}");
    let pods = async || kubectl(cluster, &["get", "pods", in_namespace, "--output=name"]).await;
    let (before, old_leader) = (pods().await?, leader(cluster).await?);
    write!(
        out,
        "{}",
        kubectl(cluster, &["delete", "pod", &old_leader, IN_SYSTEM]).await?
    )?;
    let new_leader = eventually("another Pod holds the Lease", || leader(cluster))
        .satisfies(|it| *it != old_leader)
        .await?;
    writeln!(out, "{new_leader} has taken over from {old_leader}.")?;

    kubectl(
        cluster,
        &["scale", "mrs", "frontend", "--replicas=4", in_namespace],
    )
    .await?;
    let ready = [
        "get",
        "mrs",
        "frontend",
        in_namespace,
        "--output=jsonpath={.status.readyReplicas}",
    ];
    eventually("the new leader adds a Pod", || kubectl(cluster, &ready))
        .is("4")
        .await?;
    let after = pods().await?;
    ensure!(
        after.lines().count() == 4 && before.lines().all(|pod| after.contains(pod)),
        "the Pods were\n{before}and are now\n{after}"
    );
    writeln!(out, "It has added a fourth Pod, and left the others alone.")?;
    rolled_out(cluster).await
}

/// The name of the Pod that holds the Lease.
async fn leader(cluster: &impl Target) -> Result<String> {
    let words = [
        "get",
        "lease",
        NAME,
        IN_SYSTEM,
        "--output=jsonpath={.spec.holderIdentity}",
    ];
    let holder = kubectl(cluster, &words).await?;
    let (pod, _) = holder.split_once('_').context("nobody holds the Lease")?;
    Ok(pod.to_owned())
}

async fn state_of_controller(cluster: &impl Target) -> String {
    let selector = format!("--selector=app.kubernetes.io/name={NAME}");
    let mut report = String::from("\n=== The controller's Pods, events and logs ===\n");
    for words in [
        &["get", "pods,events", IN_SYSTEM][..],
        &["logs", &selector, "--prefix", "--tail=40", IN_SYSTEM],
    ] {
        report += &kubectl(cluster, words)
            .await
            .unwrap_or_else(|error| format!("{error:#}\n"));
    }
    report
}
