//! The command `manifests` in its three forms, and `cargo xtask e2e`, each on a cluster of its own.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use workload_sdk::Manager;
use workload_sdk_testkit::{Cluster, Process, Program, eventually};
use xtask::{e2e, installation::kustomize_folder};

use super::replica::Replica;

/// Each would be read as something else if it were not quoted, or as a template.
const IMAGE: &str = r#"*a:{{.Chart.Name}}#@NAME@"'\"#;
const FLAGS: [&str; 5] = [
    "no",
    "1e3",
    "--note=a: b\n---\n- {{ c }}",
    "é \u{2028} 🦀",
    "$(HOME)",
];

pub(super) async fn cluster() -> Result<Cluster> {
    let controllers = [
        "garbagecollector",
        "deployment",
        "replicaset",
        "namespace",
        "serviceaccount",
    ];
    Ok(Cluster::builder().controllers(controllers).start().await?)
}

pub async fn finished(command: &mut Command) -> Result<String> {
    let process = Process::spawn(command)?;
    ensure!(process.wait().await?.success(), "{}", process.stderr());
    Ok(process.stdout())
}

/// It needs no cluster.
pub(super) async fn manifests(flags: &[&str]) -> Result<String> {
    let mut command = Replica::program(Path::new("absent"));
    finished(command.arg("manifests").args(flags)).await
}

/// Stand-ins for the Prometheus Operator's kinds.
async fn serve_monitoring_kinds(cluster: &Cluster) -> Result<()> {
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true });
        let crd = json!({
            "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": { "name": format!("{plural}.monitoring.coreos.com") },
            "spec": {
                "group": "monitoring.coreos.com", "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
                "versions": [{ "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema } }],
            },
        });
        cluster
            .kubectl(["apply", "-f", "-"])
            .stdin(crd.to_string())
            .await?;
        let served = || cluster.kubectl(["get", &plural]).into_future();
        eventually(kind, served).satisfies(|_| true).await?;
    }
    Ok(())
}

/// Checks an installation of [`IMAGE`] and [`FLAGS`], with monitoring.
async fn assert_installed(cluster: &Cluster, namespace: &str) -> Result<()> {
    let get = async |object: &str| {
        let json = cluster
            .kubectl(["get", object, "-n", namespace, "-o", "json"])
            .await?;
        anyhow::Ok(serde_json::from_str::<Value>(&json)?)
    };
    let deployment = eventually("two replicas", || get("deployment/myreplicaset"))
        .satisfies(|it| it["status"]["readyReplicas"] == 2)
        .await?;
    let pod = &deployment["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    assert_eq!(container["image"], IMAGE);
    let always = [
        "run",
        "--leader-elect",
        "--log-format=json",
        "--metrics-secure=true",
    ];
    assert_eq!(
        container["args"],
        json!([&always[..], &FLAGS[..4], &["$$(HOME)"]].concat())
    );
    assert!(container["resources"]["limits"]["memory"].is_string());

    let budget = get("pdb/myreplicaset").await?;
    assert_eq!(
        budget["spec"]["selector"]["matchLabels"],
        pod["metadata"]["labels"]
    );
    let binding = get("clusterrolebinding/myreplicaset").await?;
    assert_eq!(binding["subjects"][0]["namespace"], namespace);
    get(&format!(
        "flowschema/myreplicaset-leader-election.{namespace}"
    ))
    .await?;
    get("crd/myreplicasets.apps.example.com").await?;
    get("service/myreplicaset").await?;
    get("servicemonitor/myreplicaset").await?;

    let monitoring = super::shipped("examples/myreplicaset/deploy/monitoring");
    let shipped = |file| {
        anyhow::Ok(serde_saphyr::from_str::<Value>(&fs::read_to_string(
            monitoring.join(file),
        )?)?)
    };
    let job = r#"job=\"myreplicaset\""#;
    let in_namespace = format!(r#"{job}, namespace=\"{namespace}\""#);
    let alerts = shipped("alerts.yaml")?.to_string();
    assert!(alerts.contains(job));
    assert_eq!(
        get("prometheusrule/myreplicaset").await?["spec"],
        serde_json::from_str::<Value>(&alerts.replace(job, &in_namespace))?
    );
    let dashboard = get("configmap/myreplicaset-dashboard").await?;
    let dashboard = dashboard["data"]["myreplicaset.json"]
        .as_str()
        .context("no dashboard")?;
    assert_eq!(
        serde_json::from_str::<Value>(dashboard)?,
        shipped("dashboard.json")?
    );
    Ok(())
}

#[tokio::test]
async fn each_form_installs_the_controller_with_what_was_typed_as_text() -> Result<()> {
    let cluster = cluster().await?;
    serve_monitoring_kinds(&cluster).await?;
    let generate = async |form: &[&str]| {
        manifests(&[&["--image", IMAGE, "--monitoring"], form, &["--"], &FLAGS].concat()).await
    };

    let chart = cluster.temp_dir()?.display().to_string();
    assert_eq!(generate(&["--helm", &chart]).await?, "");
    let mut helm = Command::new(Program::Helm.path().await?);
    helm.env_clear()
        .env("HOME", cluster.temp_dir()?)
        .env("KUBECONFIG", cluster.kubeconfig())
        .args([
            "install",
            "--wait",
            "--create-namespace",
            "--namespace=123",
            "pools",
            &chart,
        ]);
    finished(&mut helm).await?;
    assert_installed(&cluster, "123").await?;

    let printed = generate(&[]).await?;
    cluster.kubectl(["apply", "-f", "-"]).stdin(printed).await?;
    assert_installed(&cluster, "myreplicaset-system").await?;

    let folder = cluster.temp_dir()?.display().to_string();
    generate(&["--kustomize", &folder, "--install-namespace=true"]).await?;
    assert!(!Path::new(&folder).join("namespace.yaml").exists());
    cluster.kubectl(["create", "namespace", "true"]).await?;
    for folder in [folder.clone(), folder + "/monitoring"] {
        cluster.kubectl(["apply", "-k", &folder]).await?;
    }
    assert_installed(&cluster, "true").await
}

#[tokio::test]
async fn scope_reaches_the_roles_and_the_arguments_and_a_shared_namespace_is_left_out() -> Result<()>
{
    let flags = [
        "--image=a",
        "--namespace=team",
        "--owner-selector=shard in (a,b)",
    ];
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests(&flags).await?)?;
    let find = |kind: &str| objects.iter().find(|it| it["kind"] == kind);
    assert_eq!((find("Namespace"), find("FlowSchema")), (None, None));
    let deployment = find("Deployment").context("no Deployment")?;
    let account = &find("ServiceAccount").context("no account")?["metadata"];
    let pod = &deployment["spec"]["template"]["spec"];
    assert_eq!(deployment["metadata"]["namespace"], "team");
    assert_eq!(pod["serviceAccountName"], account["name"]);
    assert_ne!(account["name"], "myreplicaset");
    assert_eq!(pod["containers"][0]["args"][3], flags[1]);
    assert_eq!(pod["containers"][0]["args"][4], flags[2]);
    Ok(())
}

#[tokio::test]
async fn installations_for_different_lists_of_namespaces_share_no_object() -> Result<()> {
    let objects_for = async |flag| {
        let objects: Vec<Value> =
            serde_saphyr::from_multiple(&manifests(&["--image=a", flag]).await?)?;
        let identity = |it: &Value| {
            json!([
                it["kind"],
                it["metadata"]["namespace"],
                it["metadata"]["name"]
            ])
        };
        anyhow::Ok(Vec::from_iter(objects.iter().map(identity)))
    };
    let first = objects_for("--watch-namespaces=east,west").await?;
    let second = objects_for("--watch-namespaces=west,north").await?;
    assert!(first.len() > 5);
    assert_eq!(first.iter().find(|it| second.contains(it)), None);
    Ok(())
}

#[tokio::test]
async fn flow_schema_follows_the_namespace_of_an_overlay() -> Result<()> {
    let folder = tempfile::tempdir()?;
    manifests(&[
        "--image=a",
        &format!("--kustomize={}/base", folder.path().display()),
    ])
    .await?;
    fs::write(
        folder.path().join("kustomization.yaml"),
        "namespace: ops\nresources: [base]\n",
    )?;
    let cluster = crate::support::cluster().await?;
    let built = cluster
        .kubectl(["kustomize", &folder.path().to_string_lossy()])
        .await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&built)?;
    let schema = objects
        .iter()
        .find(|it| it["kind"] == "FlowSchema")
        .context("no FlowSchema")?;
    let account = &schema["spec"]["rules"][0]["subjects"][0]["serviceAccount"];
    assert_eq!(
        *account,
        json!({ "name": "myreplicaset", "namespace": "ops" })
    );
    Ok(())
}

#[tokio::test]
async fn controller_without_a_kind_of_its_own_gets_its_own_names() -> Result<()> {
    let folder = kustomize_folder(
        Manager::new("pod-reaper.example.com"),
        "a",
        &["--monitoring"],
    )
    .await?;
    let read = |file| fs::read_to_string(folder.path().join(file));
    assert!(!read("kustomization.yaml")?.contains("crd.yaml"));
    let alerts = read("monitoring/alerts.yaml")?;
    assert!(
        alerts.contains("alert: PodReaperExampleComNoLeader"),
        "{alerts}"
    );
    assert!(
        alerts.contains(r#"job="pod-reaper-example-com""#),
        "{alerts}"
    );
    assert!(read("service.yaml")?.contains(r#"name: "pod-reaper-example-com""#));
    Ok(())
}

#[tokio::test]
async fn bad_flags_are_refused_and_no_file_of_the_users_is_overwritten() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let kustomize = &*format!("--kustomize={}", folder.path().display());
    fs::write(
        folder.path().join("service.yaml"),
        "# Generated by `other manifests`. Do not edit.",
    )?;
    for (flags, reason) in [
        (&["--image=a b"][..], "without spaces"),
        (&["--image="], "without spaces"),
        (&["--image=a", "--install-namespace=A"], "lower-case"),
        (
            &["--image=a", "--namespace="],
            "the namespace to watch is empty",
        ),
        (&["--image=a", "--owner-selector="], "leave the flag out"),
        (&["--image=a", "--", "--namespace=a"], "before the `--`"),
        (
            &["--image=a", "--", "--metrics-bind-address", "0"],
            "rely on the value",
        ),
        (&["--image=a", "--", "a\u{85}"], "control character"),
        (&["--image=a", "--", "-nteam"], "before the `--`"),
        (
            &["--image=a", "--", "--leader-elect=false"],
            "rely on the value",
        ),
        (
            &["--image=a", "--", "--shutdown-timeout=1m"],
            "rely on the value",
        ),
        (
            &[
                "--image=a",
                "--owner-selector=a",
                "--leader-elect-resource-name=admin",
            ],
            "objects of its own",
        ),
        (&["--image=a", kustomize], "service.yaml was not generated"),
    ] {
        let error = manifests(flags).await.unwrap_err().to_string();
        assert!(error.contains(reason), "{flags:?}: {error}");
    }
    assert_eq!(fs::read_dir(folder.path())?.count(), 1);

    fs::remove_file(folder.path().join("service.yaml"))?;
    for image in ["--image=first", "--image=second"] {
        manifests(&[image, kustomize, "--monitoring"]).await?;
    }
    assert!(fs::read_to_string(folder.path().join("deployment.yaml"))?.contains("second"));
    Ok(())
}

/// The simulated nodes run no containers, so this runs the program once for each of the Deployment's Pods.
async fn act_as_kubelet(cluster: &Cluster) -> Result<()> {
    const SYSTEM: &str = "myreplicaset-system";
    let (mut running, mut seen) = (Vec::<(String, Replica)>::new(), String::new());
    loop {
        let pods = || {
            cluster
                .kubectl([
                    "get",
                    "pods",
                    "-n",
                    SYSTEM,
                    "-o",
                    "jsonpath={.items[*].metadata.name}",
                ])
                .into_future()
        };
        let changed =
            eventually("the Pods change", pods).within(std::time::Duration::from_secs(600));
        seen = changed.satisfies(|now| *now != seen).await?;
        for (_, replica) in running.extract_if(.., |(name, _)| !seen.contains(name.as_str())) {
            replica
                .process
                .signal(workload_sdk_testkit::Signal::Terminate)?;
            replica.process.wait().await?;
        }
        for name in seen.split_whitespace() {
            if running.iter().all(|(other, _)| other != name) {
                let served = || cluster.kubectl(["get", "myreplicasets"]).into_future();
                eventually("the kind is served", served)
                    .satisfies(|_| true)
                    .await?;
                let mut command = Replica::program(cluster.kubeconfig());
                command.env("HOSTNAME", name).args([
                    "run",
                    "--leader-elect",
                    "--leader-elect-resource-namespace",
                    SYSTEM,
                ]);
                running.push((name.to_owned(), Replica::spawn(&mut command)?));
            }
        }
    }
}

#[tokio::test]
async fn end_to_end_check_removes_what_it_made_and_nothing_else() -> Result<()> {
    let cluster = cluster().await?;
    let all = "namespaces,crds,clusterroles,clusterrolebindings,flowschemas";
    let ours = async || {
        let names = cluster.kubectl(["get", all, "-o", "name"]).await?;
        anyhow::Ok(String::from_iter(
            names.lines().filter(|it| it.contains("myreplicaset")),
        ))
    };
    let (mut shown, never) = (Vec::new(), std::future::pending);
    let checked = tokio::select! {
        checked = e2e::check(&cluster, "a", &mut shown, never()) => checked,
        failed = act_as_kubelet(&cluster) => failed,
    };
    let text = String::from_utf8(shown.clone())?;
    checked.with_context(|| text.clone())?;
    assert!(text.contains("has taken over from"), "{text}");
    assert_eq!(ours().await?, "");

    let sets = || {
        cluster
            .kubectl(["get", "mrs", "-A", "-o", "name"])
            .into_future()
    };
    let interrupted = async {
        let has_a_set = eventually("the walk-through has begun", sets);
        drop(has_a_set.satisfies(|names| !names.is_empty()).await)
    };
    let error = e2e::check(&cluster, "a", &mut shown, interrupted).await;
    assert_eq!(error.unwrap_err().to_string(), "interrupted");
    assert_eq!(ours().await?, "");

    cluster
        .kubectl(["apply", "-f", "-"])
        .stdin(myreplicaset::manager().crd_yaml()?)
        .await?;
    let before = ours().await?;
    let error = e2e::check(&cluster, "a", &mut shown, never())
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("myreplicasets.apps.example.com"),
        "{error}"
    );
    assert_eq!(ours().await?, before);
    Ok(())
}
