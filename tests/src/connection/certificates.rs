//! Client and server certificates that kubectl accepts, on an API server that has each kind.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::core::v1::Pod};
use kube::Api;
use myreplicaset::MyReplicaSet;
use serde_json::{Value, json};
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, SharedCluster};

use super::{
    client_of_manager, fixture,
    kubeconfig::{Kubeconfig, plugin, replace},
    tokens::recovers,
};
use crate::support::Scene;

/// It serves `NAME.crt` to a client that asks for `NAME.test`.
static CLUSTER: SharedCluster = SharedCluster::new(|| {
    replace(&client_authorities(), text("ca.crt") + &text("old-ca.crt")).unwrap();
    let serve = |certificate: &str, key: &str, name: &str| {
        let (certificate, key) = (fixture(&format!("{certificate}.crt")), fixture(key));
        let (certificate, key) = (certificate.display(), key.display());
        format!("--tls-sni-cert-key={certificate},{key}:{name}.test")
    };
    Cluster::builder()
        .crd(manifests::crd::<MyReplicaSet>())
        .controllers([])
        .scheduler(false)
        .nodes(0)
        .api_server_arg(format!(
            "--client-ca-file={}",
            client_authorities().display()
        ))
        .api_server_arg(serve("self-signed", "p256.key", "self-signed"))
        .api_server_arg(serve("self-signed", "p256.key", "other-name"))
        .api_server_arg(format!(
            "--tls-sni-cert-key={},{}:loopback",
            fixture("loopback.crt").display(),
            fixture("p256.key").display()
        ))
        .api_server_arg(serve("expired", "p256.key", "expired"))
        .api_server_arg(serve("p521-key", "p521.key", "p521-key"))
        .api_server_arg(serve("p521-issuer", "p256.key", "p521-issuer"))
});

/// The API server follows changes to this file.
fn client_authorities() -> PathBuf {
    let name = format!("client-authorities-{}.crt", std::process::id());
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

fn text(name: &str) -> String {
    fs::read_to_string(fixture(name)).unwrap()
}

fn files(certificate: &str, key: &str) -> Value {
    json!({ "client-certificate": fixture(certificate), "client-key": fixture(key) })
}

fn plugin_status(certificate: &str, key: &str) -> String {
    json!({ "clientCertificateData": text(certificate), "clientKeyData": text(key) }).to_string()
}

fn from_plugin(scene: &Scene, certificate: &str, key: &str) -> Result<Value> {
    let status = scene.cluster.temp_dir()?.join("status");
    replace(&status, plugin_status(certificate, key))?;
    Ok(plugin(&status))
}

async fn scene(name: &str) -> Result<Scene> {
    Scene::on(CLUSTER.get().await?, name).await
}

fn trusting<'a>(scene: &'a Scene, authority: &str, name: &str) -> Result<Kubeconfig<'a>> {
    let kubeconfig = Kubeconfig::new(scene)?.cluster("certificate-authority", fixture(authority));
    Ok(kubeconfig.cluster("tls-server-name", format!("{name}.test")))
}

#[tokio::test]
async fn version_1_and_p521_client_certificates_work() -> Result<()> {
    let scene = scene("v1").await?;
    let base64 = |name| ByteString(text(name).into());
    let inline = json!({
        "client-certificate-data": base64("client-v1.crt"), "client-key-data": base64("rsa.key"),
    });
    let mut wrapped = inline.clone();
    for field in ["client-certificate-data", "client-key-data"] {
        let data = inline[field].as_str().context("not base64")?;
        wrapped[field] = json!(format!("{}\n{}\n", &data[..76], &data[76..]));
    }
    for user in [
        inline,
        wrapped,
        files("client-v1.crt", "rsa.key"),
        files("client-p521.crt", "p521.key"),
        from_plugin(&scene, "client-v1.crt", "rsa.key")?,
    ] {
        Kubeconfig::new(&scene)?.user(user).works().await?;
    }
    Ok(())
}

#[tokio::test]
async fn unusable_client_certificate_is_explained() -> Result<()> {
    let scene = scene("bad-client").await?;
    for (user, words) in [
        (files("client-v1.crt", "p256.key"), &["is not the key of"]),
        (files("client.crt", "p521.key"), &["key values mismatch"]),
        (files("client.crt", "client.crt"), &["private key"]),
        (files("rsa.key", "rsa.key"), &["certificate chain is empty"]),
        (files("client.crt", "absent.key"), &["absent.key"]),
    ] {
        let kubeconfig = Kubeconfig::new(&scene)?.user(user);
        kubeconfig.fails_saying(words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn servers_own_certificate_serves_as_its_authority() -> Result<()> {
    let scene = scene("own").await?;
    for name in ["self-signed", "p521-issuer"] {
        let kubeconfig = trusting(&scene, &format!("{name}.crt"), name)?;
        kubeconfig.works().await?;
    }

    // The first of the two certificates that the API server made for itself, without its issuer.
    let chain = scene.cluster.config().root_cert.context("no authority")?;
    let leaf = json!(ByteString(chain[0].clone()));
    let leaf = leaf.as_str().context("not base64")?;
    let file = scene.cluster.temp_dir()?.join("leaf.crt");
    let pem = format!("-----BEGIN CERTIFICATE-----\n{leaf}\n-----END CERTIFICATE-----\n");
    fs::write(&file, pem)?;
    let kubeconfig = Kubeconfig::new(&scene)?.cluster("certificate-authority", file);
    kubeconfig.works().await.map(drop)
}

#[tokio::test]
async fn server_or_authority_with_a_p521_key_works() -> Result<()> {
    let scene = scene("p521").await?;
    for (authority, name) in [("ca.crt", "p521-key"), ("p521-ca.crt", "p521-issuer")] {
        trusting(&scene, authority, name)?.works().await?;
    }
    Ok(())
}

#[tokio::test]
async fn any_server_certificate_works_if_verification_is_off() -> Result<()> {
    let scene = scene("insecure").await?;
    let kubeconfig = trusting(&scene, "ca.crt", "expired")?;
    let kubeconfig = kubeconfig.cluster("insecure-skip-tls-verify", true);
    kubeconfig.works().await.map(drop)
}

/// In a Pod, the authority is a file that the kubelet replaces.
#[tokio::test]
async fn authority_file_is_read_for_each_connection() -> Result<()> {
    let scene = scene("pod-authority").await?;
    let file = scene.cluster.temp_dir()?.join("ca.crt");
    replace(&file, text("ca.crt"))?;
    let mut config = scene.cluster.config();
    config.root_cert_file = Some(file.clone());
    config.tls_server_name = Some("self-signed.test".into());
    let (client, _manager) = client_of_manager(&scene, config).await?;

    let pods = Api::<Pod>::namespaced(client, &scene.namespace);
    let connect = async || pods.watch(&Default::default(), "0").await.map(drop);
    let error = connect().await.unwrap_err().to_string();
    assert!(error.contains("self-signed certificate"), "{error}");
    replace(&file, text("self-signed.crt"))?;
    connect().await?;
    replace(&file, "no certificate")?;
    Ok(connect().await?)
}

#[tokio::test]
async fn server_certificate_that_cannot_be_trusted_is_explained() -> Result<()> {
    let scene = scene("bad-server").await?;
    for (authority, name, words) in [
        ("self-signed.crt", "other-name", &["hostname mismatch"]),
        ("expired.crt", "expired", &["certificate has expired"]),
        ("ca.crt", "self-signed", &["self-signed certificate"]),
        (
            "self-signed.crt",
            "p521-issuer",
            &["unable to get local issuer"],
        ),
    ] {
        let kubeconfig = trusting(&scene, authority, name)?;
        kubeconfig.fails_saying(words).await?;
    }
    Ok(())
}

#[tokio::test]
async fn common_name_does_not_stand_in_for_a_host_name() -> Result<()> {
    let scene = scene("common-name").await?;
    let mut config = scene.cluster.config();
    config.root_cert_file = Some(fixture("ca.crt"));
    config.tls_server_name = Some("loopback".into());
    let (client, _manager) = client_of_manager(&scene, config).await?;
    let error = client.apiserver_version().await.unwrap_err().to_string();
    assert!(error.contains("hostname mismatch"), "{error}");
    Ok(())
}

#[tokio::test]
async fn replaced_client_certificate_is_read_again_and_the_lease_is_kept() -> Result<()> {
    let (by_file, by_plugin) = (scene("new-file").await?, scene("new-plugin").await?);
    let folder = by_file.cluster.temp_dir()?;
    let [crt, key, status] = ["crt", "key", "status"].map(|name| folder.join(name));
    let issue = |certificate, its_key| {
        replace(&crt, text(certificate))?;
        replace(&key, text(its_key))?;
        replace(&status, plugin_status(certificate, its_key))
    };
    issue("client-old.crt", "rsa.key")?;
    let lead = |scene, user| {
        Kubeconfig::new(scene)?
            .user(user)
            .start(&["--leader-elect"])
    };
    let user = json!({ "client-certificate": crt, "client-key": key });
    let (first, second) = (lead(&by_file, user)?, lead(&by_plugin, plugin(&status))?);
    tokio::try_join!(first.ready(), second.ready())?;

    issue("client.crt", "p256.key")?;
    replace(&client_authorities(), text("ca.crt"))?;
    tokio::try_join!(recovers(&by_file, first), recovers(&by_plugin, second))?;
    Ok(())
}
