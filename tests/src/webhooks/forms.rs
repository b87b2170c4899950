//! The webhooks in a kustomize overlay and in a Helm chart.

use std::{fs, process::Command};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use workload_sdk::Manager;
use workload_sdk_testkit::Program;

use super::{
    installed::{CRD, Installed},
    laptop::assert_refused,
};
use crate::operations::installation::finished;

#[tokio::test]
async fn overlays_namespace_is_called_and_spared() -> Result<()> {
    let base = xtask::installation::kustomize_folder(sessionpool::manager(), "a", &[]).await?;
    let overlay = tempfile::tempdir()?;
    std::os::unix::fs::symlink(base.path(), overlay.path().join("base"))?;
    fs::write(
        overlay.path().join("kustomization.yaml"),
        "namespace: ops\nresources: [base]\n",
    )?;
    let built = crate::support::cluster()
        .await?
        .kubectl(["kustomize", &overlay.path().to_string_lossy()])
        .await?;
    let objects: Vec<Value> = serde_saphyr::from_multiple(&built)?;
    let find = |kind: &str| {
        objects
            .iter()
            .find(|object| object["kind"] == kind)
            .context("it is missing")
    };
    let webhook = &find("MutatingWebhookConfiguration")?["webhooks"][0];
    assert_eq!(
        webhook["namespaceSelector"]["matchExpressions"][0]["values"],
        json!(["kube-node-lease", "kube-system", "ops"])
    );
    let (called, port) = (
        &webhook["clientConfig"]["service"],
        &find("Service")?["spec"]["ports"][1],
    );
    assert_eq!(
        json!([called["namespace"], called["name"], called["port"]]),
        json!(["ops", find("Service")?["metadata"]["name"], port["port"]])
    );
    let container = &find("Deployment")?["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(container["ports"][2]["name"], port["targetPort"]);
    assert_eq!(
        container["args"][4],
        format!(
            "--webhook-bind-address=:{}",
            container["ports"][2]["containerPort"]
        )
    );
    Ok(())
}

#[tokio::test]
async fn helm_upgrade_keeps_the_bundles_and_an_uninstall_takes_the_secret() -> Result<()> {
    let installed = Installed::empty().await?;
    let chart = installed.cluster.temp_dir()?;
    xtask::installation::generate(
        sessionpool::manager(),
        &["--image=a", "--helm", &chart.to_string_lossy()],
    )
    .await?;
    let helm = async |line: &str| {
        let mut helm = Command::new(Program::Helm.path().await?);
        helm.env_clear()
            .env("HOME", installed.cluster.temp_dir()?)
            .env("KUBECONFIG", installed.cluster.kubeconfig());
        finished(
            helm.current_dir(&chart)
                .args(line.split(' '))
                .arg("--namespace=ops"),
        )
        .await
    };
    helm("install pools . --create-namespace").await?;
    installed
        .shows(
            &format!("get {CRD} -o jsonpath={{..service.namespace}}"),
            "ops",
        )
        .await?;
    installed
        .shows(
            "auth can-i list pods --as=system:serviceaccount:ops:sessionpool",
            "yes\n",
        )
        .await?;
    let config = installed
        .cluster
        .service_account("ops", "sessionpool")
        .await?
        .config();
    let replica = installed
        .start_with(
            sessionpool::manager(),
            config,
            Installed::options().leader_elect(false),
        )
        .await?;

    drop(replica);
    let bundles = "get crd,validatingwebhookconfigurations,mutatingwebhookconfigurations -o jsonpath={..caBundle}";
    let before = installed.kubectl(bundles).await?;
    assert_eq!(before.split(' ').count(), 4);
    helm("upgrade pools . --set=replicas=3").await?;
    assert_eq!(installed.kubectl(bundles).await?, before);
    helm("uninstall pools").await?;
    installed.shows("get secrets,validatingwebhookconfigurations,mutatingwebhookconfigurations -n ops -o name", "").await
}

#[test]
fn webhook_that_would_never_be_asked_is_refused() {
    let at_home = sessionpool::manager()
        .webhooks_yaml("team", &workload_sdk::Options::default().namespace("team"));
    assert_refused(
        at_home.map_err(Into::into),
        "give --install-namespace another",
    );

    let check = async |_: sessionpool::SessionPool, _| Ok::<_, workload_sdk::Error>(());
    let manager = Manager::new("a")
        .webhook(workload_sdk::webhook::Webhook::validating(check).selecting("a b"));
    assert_refused(
        manager
            .webhooks_yaml("a", &Default::default())
            .map_err(Into::into),
        "validate.sessionpools.v1.apps.example.com",
    );
}
