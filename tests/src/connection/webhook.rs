//! Webhooks on loopback, for the objects of one namespace.

use std::{
    fs,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use anyhow::Result;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_openssl::SslStream;
use hyper_util::rt::TokioIo;
use k8s_openapi::ByteString;
use kube::api::PostParams;
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use workload_sdk_testkit::eventually;

use super::fixture;
use crate::support::{Scene, pod};

/// Longer than the API server waits for any webhook.
pub const FOR_EVER: Duration = Duration::from_secs(3600);

/// Admits each new Pod after a delay, and a dry run at once.
pub struct Webhook;

impl Webhook {
    /// Returns once the API server calls it. `settings` are more fields of its configuration.
    pub async fn install(scene: &Scene, delay: Duration, mut settings: Value) -> Result<()> {
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        settings["rules"] = json!([{
            "apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"],
        }]);
        serve(scene, "Validating", settings, move |request| {
            counter.fetch_add(1, SeqCst);
            async move {
                if request["dryRun"] != true {
                    tokio::time::sleep(delay).await;
                }
                json!({ "allowed": true })
            }
        })
        .await?;
        let probe = serde_json::from_value(pod("probe", "probe"))?;
        let dry_run = PostParams {
            dry_run: true,
            ..Default::default()
        };
        let calls = || async {
            scene.pods.create(&dry_run, &probe).await?;
            anyhow::Ok(calls.load(SeqCst))
        };
        eventually("the webhook is called", calls)
            .satisfies(|calls| *calls > 0)
            .await?;
        Ok(())
    }
}

/// Registers a `Validating` or `Mutating` webhook, and serves it until the test's runtime ends. `review`
/// gives the response to each request.
pub async fn serve<F: Future<Output = Value> + Send + 'static>(
    scene: &Scene,
    kind: &str,
    mut settings: Value,
    review: impl Fn(Value) -> F + Clone + Send + Sync + 'static,
) -> Result<()> {
    let (listener, tls) = (TcpListener::bind("127.0.0.1:0").await?, acceptor()?);
    settings["name"] = json!("slow.example.com");
    settings["admissionReviewVersions"] = json!(["v1"]);
    settings["sideEffects"] = json!("None");
    settings["clientConfig"] = json!({
        "url": format!("https://{}", listener.local_addr()?),
        "caBundle": ByteString(fs::read(fixture("ca.crt"))?),
    });
    settings["namespaceSelector"] =
        json!({ "matchLabels": { "kubernetes.io/metadata.name": scene.namespace } });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (review, session) = (review.clone(), Ssl::new(tls.context()));
            tokio::spawn(async move {
                let service = service_fn(move |request| answer(request, review.clone()));
                let mut stream = SslStream::new(session?, TokioIo::new(stream))?;
                Pin::new(&mut stream).accept().await?;
                anyhow::Ok(
                    http1::Builder::new()
                        .serve_connection(stream, service)
                        .await?,
                )
            });
        }
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": format!("{kind}WebhookConfiguration"),
        "metadata": { "name": scene.namespace }, "webhooks": [settings],
    });
    let create = scene.cluster.kubectl(["create", "-f", "-"]);
    create.stdin(configuration.to_string()).await?;
    Ok(())
}

async fn answer<F: Future<Output = Value>>(
    request: Request<Incoming>,
    review: impl Fn(Value) -> F,
) -> Result<Response<String>> {
    let body = request.into_body().collect().await?.to_bytes();
    let request = serde_json::from_slice::<Value>(&body)?["request"].take();
    let uid = request["uid"].clone();
    let mut response = review(request).await;
    response["uid"] = uid;
    let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response });
    let response = Response::builder().header("content-type", "application/json");
    Ok(response.body(review.to_string())?)
}

fn acceptor() -> Result<SslAcceptor> {
    let mut acceptor = SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server())?;
    acceptor.set_certificate_chain_file(fixture("loopback.crt"))?;
    acceptor.set_private_key_file(fixture("p256.key"), SslFiletype::PEM)?;
    Ok(acceptor.build())
}
