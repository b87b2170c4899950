//! The program's own certificate and one from files, through rotations and restarts.

use std::{
    fs,
    path::Path,
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use openssl::x509::X509;
use workload_sdk_testkit::{eventually, proxy::Verb};

use super::{
    https,
    installed::{CRD, Installed, Replica, SYSTEM, old_pool},
    laptop::assert_refused,
};
use crate::support::{Running, parked_pod};

const SECRET: &str = "secret sessionpool-serving-certificate -n sessionpool-system";

async fn serves_another(replica: &Replica, old: &X509) -> Result<X509> {
    Ok(eventually("another certificate", || {
        https::certificate(replica.webhooks)
    })
    .satisfies(|new| new != old)
    .await?)
}

#[tokio::test]
async fn no_write_fails_while_the_authority_is_replaced_and_both_replicas_restart() -> Result<()> {
    let installed = Installed::new().await?;
    let (first, second) = tokio::try_join!(installed.start(), installed.start())?;
    let old = https::certificate(first.webhooks).await?;
    assert_eq!(https::certificate(second.webhooks).await?, old);
    let writes = installed.write_steadily().await?;

    installed.kubectl(&format!("delete {SECRET}")).await?;
    let third = installed.start().await?;
    let new = serves_another(&first, &old).await?;
    assert_eq!(serves_another(&second, &old).await?, new);
    installed.stop(first, &writes).await?;
    let fourth = installed.start().await?;
    installed.stop(second, &writes).await?;
    for replica in [&third, &fourth] {
        assert_eq!(https::certificate(replica.webhooks).await?, new);
        assert_eq!(
            replica
                .running
                .counter("rest_client_requests_total", &[("code", "403")]),
            0
        );
    }
    writes.end().await
}

#[tokio::test]
async fn certificate_is_rotated_when_it_is_due_and_a_wiped_bundle_is_put_back() -> Result<()> {
    let installed = Installed::new().await?;
    let days = Arc::new(AtomicI64::new(-130));
    let offset = days.clone();
    let manager = sessionpool::manager()
        .clock(move || Timestamp::now() + SignedDuration::from_hours(24 * offset.load(Relaxed)));
    let replica = installed
        .start_with(manager, installed.config().await?, Installed::options())
        .await?;
    let old = https::certificate(replica.webhooks).await?;
    let writes = installed.write_steadily().await?;
    days.store(0, Relaxed);
    installed
        .kubectl(&format!("annotate {SECRET} look=now"))
        .await?;
    serves_another(&replica, &old).await?;
    writes.end().await?;

    let bundle = "-o jsonpath={..caBundle}";
    let trusted = installed.kubectl(&format!("get {CRD} {bundle}")).await?;
    installed
        .cluster
        .kubectl(["replace", "-f", "-"])
        .stdin(sessionpool::manager().webhooks_yaml(SYSTEM, &Default::default())?)
        .await?;
    installed
        .shows(
            &format!("get mutatingwebhookconfiguration sessionpool {bundle}"),
            &trusted,
        )
        .await
}

#[tokio::test]
async fn replica_keeps_its_certificate_while_the_new_one_cannot_be_trusted() -> Result<()> {
    let installed = Installed::new().await?;
    let proxy = installed.cluster.proxy().await?;
    let mut config = proxy.config();
    config.default_namespace = SYSTEM.into();
    let replica = installed
        .start_with(sessionpool::manager(), config, Installed::options())
        .await?;
    let (old, writes) = (
        https::certificate(replica.webhooks).await?,
        installed.write_steadily().await?,
    );
    let refusal = proxy
        .on(Verb::Patch, "customresourcedefinitions")
        .answer(500);
    let lost_reply = proxy
        .on(Verb::Update, "secrets")
        .once()
        .forward_then_answer(504);
    installed.kubectl(&format!("delete {SECRET}")).await?;
    lost_reply.fired().await?;
    refusal.fired_times(5).await?;
    assert_eq!(https::certificate(replica.webhooks).await?, old);
    drop(refusal);
    serves_another(&replica, &old).await?;
    writes.end().await
}

/// An authority and a certificate for the Service, as cert-manager would write them.
fn issue(folder: &Path) -> Result<X509> {
    let new_key = "-newkey rsa:2048 -nodes -days 1";
    for line in [
        format!(
            "req -x509 {new_key} -subj /CN=authority-{} -keyout ca.key -out ca.new",
            fastrand::u32(..)
        ),
        format!(
            "req -x509 {new_key} -subj /CN=server -CA ca.new -CAkey ca.key -addext subjectAltName=DNS:sessionpool.{SYSTEM}.svc -keyout tls.key -out tls.new"
        ),
    ] {
        let output = Command::new("openssl")
            .current_dir(folder)
            .args(line.split(' '))
            .output()?;
        ensure!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
    }
    // The new key does not fit the old certificate for a while.
    fs::rename(folder.join("ca.new"), folder.join("ca.crt"))?;
    fs::rename(folder.join("tls.new"), folder.join("tls.crt"))?;
    Ok(X509::from_pem(&fs::read(folder.join("tls.crt"))?)?)
}

#[tokio::test]
async fn certificate_from_files_is_trusted_and_reloaded() -> Result<()> {
    let installed = Installed::empty().await?;
    installed.apply(&sessionpool::manager().crd_yaml()?).await?;
    installed
        .apply_manifests(&["--cert-secret=from-elsewhere"])
        .await?;
    let mounted = format!(
        "get deployment sessionpool -n {SYSTEM} -o jsonpath={{..secretName}},{{..mountPath}},{{..args[-1]}}"
    );
    installed
        .shows(
            &mounted,
            "from-elsewhere,/etc/serving-certificate,--cert-dir=/etc/serving-certificate",
        )
        .await?;
    let folder = installed.cluster.temp_dir()?;
    let options = Installed::options().cert_dir(&folder);
    let too_early = sessionpool::manager().run(
        installed.config().await?,
        options.clone(),
        std::future::pending(),
    );
    assert_refused(too_early.await.map_err(Into::into), "tls.crt: No such file");

    let old = issue(&folder)?;
    let replica = installed
        .start_with(sessionpool::manager(), installed.config().await?, options)
        .await?;
    assert_eq!(https::certificate(replica.webhooks).await?, old);
    let writes = installed.write_steadily().await?;
    let new = tokio::task::spawn_blocking(move || issue(&folder)).await??;
    assert_eq!(serves_another(&replica, &old).await?, new);
    writes.end().await?;
    // The old connections are still open, so this shows that new ones are trusted.
    installed.cluster.restart_api_server().await?;
    installed.write_steadily().await?.end().await
}

#[tokio::test]
async fn cluster_comes_up_by_itself_and_an_uninstall_blocks_nobody() -> Result<()> {
    let installed = Installed::new().await?;
    let replica = installed.start().await?;
    installed.write_steadily().await?.end().await?;
    drop(replica);
    installed.cluster.restart_api_server().await?;

    let mut pod = parked_pod("a", "a");
    pod["metadata"]["labels"][sessionpool::HOLDS_SESSIONS] = "true".into();
    let create_in = async |namespace: &str| {
        let create = [
            "create",
            "-f",
            "-",
            "--dry-run=server",
            "-o",
            "jsonpath={.metadata.annotations}",
            "-n",
            namespace,
        ];
        anyhow::Ok(
            installed
                .cluster
                .kubectl(create)
                .stdin(pod.to_string())
                .await?,
        )
    };
    assert_refused(create_in("default").await, "failed calling webhook");
    // Pod security is checked after the mutating webhooks.
    assert_refused(create_in(SYSTEM).await, "violates PodSecurity");
    create_in("kube-system").await?;
    // It serves as a standby, since the Lease has yet to expire.
    let replica = installed.start().await?;
    assert!(create_in("default").await?.contains("safe-to-evict"));
    assert_refused(
        installed
            .apply(&old_pool("busy", ":80").to_string().replacen(
                r#""name":"busy""#,
                r#""name":"twin""#,
                1,
            ))
            .await,
        "spec.selector: selects the Pods of busy",
    );

    let folder = xtask::installation::kustomize_folder(sessionpool::manager(), "a", &[]).await?;
    installed
        .cluster
        .kubectl(["delete", "-k", &folder.path().to_string_lossy()])
        .await?;
    drop(replica);
    eventually("Pods are admitted", || create_in("default"))
        .is("")
        .await?;
    installed
        .kubectl("label sessionpool busy after=uninstall")
        .await?;
    installed.kubectl("delete sessionpool busy").await.map(drop)
}

#[tokio::test]
async fn laptop_beside_an_installation_takes_nothing_from_it() -> Result<()> {
    let installed = Installed::new().await?;
    let _replica = installed.start().await?;
    let writes = installed.write_steadily().await?;
    let laptop = Running::start(
        sessionpool::manager(),
        installed.cluster.config(),
        workload_sdk::Options::default().webhook_url(super::laptop::URL),
    );
    let names = "get validatingwebhookconfigurations -o jsonpath={.items[*].metadata.name}";
    installed
        .shows(names, "sessionpool sessionpool-local")
        .await?;
    writes.end().await?;
    laptop.stop().await?;
    installed.shows(names, "sessionpool").await?;
    installed
        .shows(
            &format!("get {CRD} -o jsonpath={{..service.namespace}}"),
            SYSTEM,
        )
        .await
}
