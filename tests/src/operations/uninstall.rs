//! Removing an installation in each of its forms leaves the workloads running.

use std::{fs, process::Command};

use anyhow::Result;
use workload_sdk_testkit::{Program, eventually};

use super::installation::{cluster, finished, manifests};
use crate::support::{Running, set};

#[tokio::test]
async fn helm_upgrades_the_crd_and_no_form_of_uninstall_deletes_a_set() -> Result<()> {
    let cluster = cluster().await?;
    let kubectl = |line: &str| cluster.kubectl(line.split(' ')).into_future();
    let chart = cluster.temp_dir()?;
    let helm = async |line: &str| {
        let mut helm = Command::new(Program::Helm.path().await?);
        helm.env_clear()
            .env("HOME", cluster.temp_dir()?)
            .env("KUBECONFIG", cluster.kubeconfig());
        finished(
            helm.current_dir(&chart)
                .args(line.split(' '))
                .arg("--namespace=default"),
        )
        .await
    };
    manifests(&["--image=a", "--helm", &chart.to_string_lossy()]).await?;
    helm("install pools .").await?;

    let namespace = cluster.namespace("workloads").await?;
    let apply = || {
        cluster
            .kubectl(["apply", "-n", &namespace, "-f", "-"])
            .stdin(set("web", 2).to_string())
            .into_future()
    };
    eventually("the kind is served", apply)
        .satisfies(|_| true)
        .await?;
    let controller = Running::start(
        myreplicaset::manager(),
        cluster.config(),
        Default::default(),
    );
    let all = format!(
        "get myreplicasets,pods -n {namespace} -o jsonpath={{.items[*].metadata['uid','deletionTimestamp']}}"
    );
    let before = eventually("a set and two Pods", || kubectl(&all))
        .satisfies(|uids| uids.split(' ').count() == 3)
        .await?;
    controller.stop().await?;

    let crd = chart.join("templates/crd.yaml");
    fs::write(
        &crd,
        fs::read_to_string(&crd)?.replace("- mrs\n", "- newer\n"),
    )?;
    helm("upgrade pools .").await?;
    let state = "get crd myreplicasets.apps.example.com -o jsonpath={.spec.names.shortNames[0]}{.metadata.deletionTimestamp}";
    assert_eq!(kubectl(state).await?, "newer");
    helm("uninstall pools").await?;

    let printed = manifests(&["--image=a"]).await?;
    let folder = cluster.temp_dir()?.display().to_string();
    manifests(&["--image=a", "--kustomize", &folder]).await?;
    for verb in ["apply", "delete"] {
        cluster.kubectl([verb, "-f", "-"]).stdin(&*printed).await?;
    }
    for verb in ["apply", "delete"] {
        cluster.kubectl([verb, "-k", &folder]).await?;
    }
    assert_eq!(kubectl(state).await?, "newer");
    assert_eq!(kubectl(&all).await?, before);
    Ok(())
}
