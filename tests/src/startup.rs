//! How the `myreplicaset` program finds its cluster, and what it says when it cannot start.

use std::{fs, process::Command};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use workload_sdk_testkit::{Cluster, Port, Process, Signal, eventually};

use crate::support::{BINARY, Scene, cluster, set};

/// A user's machine: an empty home folder, and no variable that could lead to another cluster.
struct Home(TempDir);

impl Home {
    fn new() -> Result<Self> {
        Ok(Self(tempfile::tempdir()?))
    }

    fn save(&self, name: &str, content: impl ToString) -> Result<()> {
        fs::create_dir_all(self.0.path().join(".kube"))?;
        Ok(fs::write(self.0.path().join(name), content.to_string())?)
    }

    fn program(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(line.split_whitespace())
            .current_dir(&self.0)
            .env_clear()
            .env("HOME", self.0.path());
        command
    }

    fn run(&self, flags: &str) -> Command {
        self.program(&format!(
            "run --metrics-bind-address=0 --health-probe-bind-address=0 {flags}"
        ))
    }

    async fn output(&self, line: &str) -> Result<String> {
        let process = Process::spawn(&mut self.program(line))?;
        ensure!(process.wait().await?.success(), "{}", process.stderr());
        Ok(process.stdout())
    }
}

async fn kubeconfig(cluster: &Cluster) -> Result<Value> {
    let view = ["config", "view", "--raw", "--flatten", "-o", "json"];
    Ok(serde_json::from_str(&cluster.kubectl(view).await?)?)
}

/// The program must fail, ending with one short line that holds each of `words`. Returns all it said.
async fn fails_saying(command: &mut Command, words: &[&str]) -> Result<String> {
    let process = Process::spawn(command)?;
    let code = process.wait().await?.code();
    let (said, last) = (process.stdout() + &process.stderr(), process.stderr());
    let last = last.lines().last().unwrap_or_default();
    assert_eq!(code, Some(1), "{said}");
    assert!(last.starts_with("error: ") && last.len() < 400, "{said}");
    assert!(said.lines().count() <= 5, "{said}");
    for word in words {
        assert!(last.contains(word), "no {word:?} in: {last}");
    }
    Ok(said)
}

/// The program must reconcile a set in a new namespace, and stop cleanly.
async fn works(command: &mut Command) -> Result<()> {
    let scene = Scene::new("startup").await?;
    let process = Process::spawn(command.args(["--namespace", &scene.namespace]))?;
    scene.create_set(set("web", 1)).await?;
    scene
        .ready("web", 1)
        .await
        .map_err(|error| error.context(process.stderr()))?;
    process.signal(Signal::Terminate)?;
    ensure!(process.wait().await?.success(), "{}", process.stderr());
    Ok(())
}

#[tokio::test]
async fn crd_command_prints_the_shipped_file() -> Result<()> {
    let printed = Home::new()?.output("crd").await?;
    let shipped = include_str!("../../examples/myreplicaset/deploy/crd.yaml");
    let shipped = shipped.lines().skip_while(|line| line.starts_with('#'));
    assert!(
        printed.lines().eq(shipped),
        "run `cargo xtask generate-crd`"
    );
    Ok(())
}

#[tokio::test]
async fn missing_crd_is_named_and_the_advice_cures_it() -> Result<()> {
    let bare = Cluster::builder().controllers([]).scheduler(false).nodes(0);
    let (cluster, home) = (bare.start().await?, Home::new()?);
    home.save(".kube/config", kubeconfig(&cluster).await?)?;
    fails_saying(
        &mut home.run(""),
        &["myreplicasets", "`crd`", "kubectl apply -f -"],
    )
    .await?;

    let apply = || cluster.kubectl(["apply", "-f", "-"]);
    apply().stdin(home.output("crd").await?).await?;
    let create = || apply().stdin(set("web", 1).to_string()).into_future();
    eventually("the kind is served", create)
        .satisfies(|_| true)
        .await?;
    let _process = Process::spawn(&mut home.run(""))?;
    let replicas = ["get", "mrs", "web", "-o", "jsonpath={.status.replicas}"];
    eventually("the set has its Pod", || {
        cluster.kubectl(replicas).into_future()
    })
    .is("1")
    .await?;
    Ok(())
}

#[tokio::test]
async fn missing_kubeconfig_is_named() -> Result<()> {
    let home = Home::new()?;
    fails_saying(&mut home.run(""), &["found no cluster", "--kubeconfig"]).await?;
    let words = ["absent.yaml", "No such file", "--kubeconfig or KUBECONFIG"];
    fails_saying(&mut home.run("--kubeconfig absent.yaml"), &words).await?;
    fails_saying(home.run("").env("KUBECONFIG", "absent.yaml"), &words)
        .await
        .map(drop)
}

#[tokio::test]
async fn bad_kubeconfig_is_named_but_not_quoted() -> Result<()> {
    let home = Home::new()?;
    home.save(
        "broken",
        "users:\n- name: me\n  user: {token: hunter2\nclusters: [\n",
    )?;
    let words = ["broken is not a valid kubeconfig", "line"];
    let said = fails_saying(&mut home.run("--kubeconfig broken"), &words).await?;
    assert!(!said.contains("hunter2"), "{said}");

    home.save("empty", "")?;
    fails_saying(
        &mut home.run("--kubeconfig empty"),
        &["empty", "no contexts"],
    )
    .await
    .map(drop)
}

#[tokio::test]
async fn unknown_context_lists_the_known_ones() -> Result<()> {
    let home = Home::new()?;
    home.save(".kube/config", kubeconfig(cluster().await?).await?)?;
    let words = ["no context \"prod\"", "--context with one of: testkit"];
    fails_saying(&mut home.run("--context prod"), &words)
        .await
        .map(drop)
}

#[tokio::test]
async fn denied_request_names_the_account_and_the_rbac_command() -> Result<()> {
    let cluster = cluster().await?;
    let namespace = cluster.namespace("denied").await?;
    let account = cluster.service_account(&namespace, "nobody").await?;
    let home = Home::new()?;
    for (elects, failure) in [
        (true, "not allowed to get the Lease"),
        (false, "cannot list"),
    ] {
        let mut command = home.run(&format!(
            "--leader-elect={elects} --namespace {namespace} --kubeconfig"
        ));
        fails_saying(
            command.arg(account.kubeconfig()),
            &[failure, ":nobody", "`rbac`"],
        )
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn bad_token_is_reported_but_not_quoted() -> Result<()> {
    let (mut config, home) = (kubeconfig(cluster().await?).await?, Home::new()?);
    config["users"][0]["user"] = json!({ "token": "hunter2" });
    home.save(".kube/config", config)?;
    let said = fails_saying(&mut home.run(""), &["credentials", "kubeconfig's user"]).await?;
    assert!(!said.contains("hunter2"), "{said}");
    Ok(())
}

/// The shared cluster's kubeconfig, whose current context `down` leads to a port that is closed.
async fn with_dead_context(port: &Port) -> Result<Value> {
    let mut config = kubeconfig(cluster().await?).await?;
    let (mut cluster, mut context) = (config["clusters"][0].clone(), config["contexts"][0].clone());
    cluster["name"] = json!("down");
    cluster["cluster"]["server"] = json!(format!("https://{}", port.address()));
    context["name"] = json!("down");
    context["context"]["cluster"] = json!("down");
    config["clusters"] = json!([cluster, config["clusters"][0]]);
    config["contexts"] = json!([context, config["contexts"][0]]);
    config["current-context"] = json!("down");
    Ok(config)
}

#[tokio::test]
async fn unreachable_server_is_reported() -> Result<()> {
    let (port, home) = (Port::reserve()?, Home::new()?);
    home.save(".kube/config", with_dead_context(&port).await?)?;
    fails_saying(&mut home.run(""), &["refused", "kubeconfig's server"])
        .await
        .map(drop)
}

#[tokio::test]
async fn context_flag_outranks_the_current_context() -> Result<()> {
    let (port, home) = (Port::reserve()?, Home::new()?);
    home.save(".kube/config", with_dead_context(&port).await?)?;
    works(&mut home.run("--context testkit")).await
}

#[tokio::test]
async fn flag_outranks_the_variable_which_outranks_the_home_folder() -> Result<()> {
    let (port, home) = (Port::reserve()?, Home::new()?);
    home.save(".kube/config", with_dead_context(&port).await?)?;
    home.save("good", kubeconfig(cluster().await?).await?)?;
    works(home.run("").env("KUBECONFIG", "good")).await?;
    works(
        home.run("--kubeconfig good")
            .env("KUBECONFIG", ".kube/config"),
    )
    .await
}

#[tokio::test]
async fn variable_merges_its_files_as_kubectl_does() -> Result<()> {
    let (port, home) = (Port::reserve()?, Home::new()?);
    home.save("choice", "current-context: testkit\n")?;
    home.save("both", with_dead_context(&port).await?)?;
    works(home.run("").env("KUBECONFIG", "choice:both")).await
}

#[tokio::test]
async fn absent_file_in_the_variable_is_passed_over() -> Result<()> {
    let home = Home::new()?;
    home.save("good", kubeconfig(cluster().await?).await?)?;
    works(home.run("").env("KUBECONFIG", "absent:good")).await
}

#[tokio::test]
async fn mistyped_user_is_pointed_out() -> Result<()> {
    let (mut config, home) = (kubeconfig(cluster().await?).await?, Home::new()?);
    config["contexts"][0]["context"]["user"] = "mistyped".into();
    home.save(".kube/config", config)?;
    let said = fails_saying(&mut home.run(""), &["system:anonymous"]).await?;
    assert!(
        said.contains("no credentials are sent; check that the kubeconfig's user"),
        "{said}"
    );
    Ok(())
}
