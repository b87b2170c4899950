//! The forms of a kubeconfig's `server` and `proxy-url`.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_bidirectional},
    net::{TcpListener, TcpStream},
};
use workload_sdk_testkit::{Port, Process, Program};

use super::kubeconfig::Kubeconfig;
use crate::support::Scene;

#[tokio::test]
async fn server_without_a_scheme_is_plain_http_as_for_kubectl() -> Result<()> {
    let scene = Scene::new("no-scheme").await?;
    let url = scene.proxy.config().cluster_url;
    let address = url.authority().context("no host")?;
    for server in [format!("{address}"), format!("{address}/")] {
        // Neither program turns to TLS for the authority, or runs this user's plugin.
        let exec = json!({
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "/bin/false",
            "interactiveMode": "Never",
        });
        let kubeconfig = Kubeconfig::new(&scene)?.cluster("server", server);
        let kubeconfig = kubeconfig.user(json!({ "exec": exec }));
        let mut kubectl = std::process::Command::new(Program::Kubectl.path().await?);
        kubectl.env_clear().env("KUBECONFIG", kubeconfig.save()?);
        let kubectl = Process::spawn(kubectl.args(["get", "--raw=/api"]))?;
        ensure!(kubectl.wait().await?.success(), "{}", kubectl.stderr());

        let log = kubeconfig.works().await?;
        assert!(log.contains("no credentials are sent"), "{log}");
    }
    Ok(())
}

#[tokio::test]
async fn tls_server_without_a_scheme_is_explained() -> Result<()> {
    let scene = Scene::new("no-https").await?;
    let url = scene.cluster.config().cluster_url;
    let server = url.authority().context("no host")?.as_str();
    let kubeconfig = Kubeconfig::new(&scene)?.cluster("server", server);
    let log = kubeconfig.fails_saying(&["server"]).await?;
    assert!(log.contains("start it with https://"), "{log}");
    Ok(())
}

#[tokio::test]
async fn server_that_is_no_web_address_is_refused() -> Result<()> {
    let scene = Scene::new("bad-address").await?;
    for server in ["/api", "ftp://127.0.0.1"] {
        let kubeconfig = Kubeconfig::new(&scene)?.cluster("server", server);
        kubeconfig.fails_saying(&["https://HOST:PORT"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn ipv6_address_is_checked_against_the_certificates_addresses() -> Result<()> {
    let scene = Scene::new("ipv6").await?;
    // This is 127.0.0.1, but the certificate does not have it in this form.
    let port = scene
        .cluster
        .config()
        .cluster_url
        .port_u16()
        .context("no port")?;
    let server = format!("https://[::ffff:127.0.0.1]:{port}");
    let kubeconfig = Kubeconfig::new(&scene)?.cluster("server", server);
    kubeconfig
        .fails_saying(&["IP address mismatch"])
        .await
        .map(drop)
}

/// Serves one `CONNECT` for the user `me` with the password `p@ss`, always to `server`.
async fn tunnel(client: TcpStream, server: String) -> Result<()> {
    let (mut client, mut head) = (BufReader::new(client), String::new());
    while !head.ends_with("\r\n\r\n") {
        ensure!(client.read_line(&mut head).await? > 0);
    }
    ensure!(head.starts_with("CONNECT localhost:1 ") && head.contains("Basic bWU6cEBzcw=="));
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}

#[tokio::test]
async fn proxy_url_is_used_with_its_password_whatever_no_proxy_says() -> Result<()> {
    let scene = Scene::new("http-proxy").await?;
    let url = scene.cluster.config().cluster_url;
    let server = url.authority().context("no host")?.to_string();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = format!("http://me:p%40ss@{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(tunnel(client, server.clone()));
        }
    });
    // Only the proxy knows where this address leads.
    let kubeconfig = Kubeconfig::new(&scene)?.cluster("server", "https://localhost:1");
    let kubeconfig = kubeconfig.cluster("tls-server-name", "127.0.0.1");
    let log = kubeconfig
        .cluster("proxy-url", proxy)
        .variable("NO_PROXY", "*")
        .works()
        .await?;
    assert!(!log.contains("p%40ss"), "{log}");
    Ok(())
}

#[tokio::test]
async fn proxy_of_the_environment_is_not_used_for_a_loopback_server() -> Result<()> {
    let scene = Scene::new("loopback").await?;
    let closed = Port::reserve()?;
    let proxy = format!("http://{}", closed.address());
    Kubeconfig::new(&scene)?
        .variable("HTTPS_PROXY", &proxy)
        .works()
        .await
        .map(drop)
}

/// Serves one SOCKS5 connection for the user `me` with the password `p@ss`, always to `server`.
async fn socks(mut client: TcpStream, server: String) -> Result<()> {
    let exchanges: [(&[u8], &[u8]); 3] = [
        (b"\x05\x01\x02", b"\x05\x02"),
        (b"\x01\x02me\x04p@ss", b"\x01\x00"),
        (
            b"\x05\x01\x00\x03\x09localhost\x00\x01",
            b"\x05\x00\x00\x01\0\0\0\0\0\0",
        ),
    ];
    for (expected, answer) in exchanges {
        let mut received = vec![0; expected.len()];
        client.read_exact(&mut received).await?;
        ensure!(received == expected);
        client.write_all(answer).await?;
    }
    copy_bidirectional(&mut client, &mut TcpStream::connect(server).await?).await?;
    Ok(())
}

#[tokio::test]
async fn socks_proxy_is_given_its_password() -> Result<()> {
    let scene = Scene::new("socks").await?;
    let url = scene.cluster.config().cluster_url;
    let server = url.authority().context("no host")?.to_string();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let proxy = format!("socks5://me:p%40ss@{}", listener.local_addr()?);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(socks(client, server.clone()));
        }
    });
    let kubeconfig = Kubeconfig::new(&scene)?.cluster("server", "https://localhost:1");
    let kubeconfig = kubeconfig.cluster("tls-server-name", "127.0.0.1");
    kubeconfig
        .cluster("proxy-url", proxy)
        .works()
        .await
        .map(drop)
}
