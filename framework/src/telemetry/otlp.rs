//! Exports spans as OTLP over HTTP, set up by the standard `OTEL_*` variables.
//!
//! Ending a span only puts it in a bounded queue, which a thread of its own empties. When the
//! collector is dead the queue fills and spans are dropped.

use std::{
    error::Error,
    iter::successors,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response, Uri};
use hyper_openssl::client::legacy::{HttpsConnector, MaybeHttpsStream};
use hyper_util::{client::legacy::connect::HttpConnector, rt::TokioIo};
use openssl::{
    ssl::{SslConnector, SslMethod},
    x509::store::X509StoreBuilder,
};
use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_http::{HttpClient, hyper::HyperClient};
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::{Resource, trace::SdkTracerProvider};
use tokio::{net::TcpStream, runtime::Handle};
use tower::util::BoxCloneSyncService;
use tracing::{Level, Subscriber};
use tracing_subscriber::{Layer, filter::filter_fn, registry::LookupSpan};

use crate::BoxError;

const FLUSH_DEADLINE: Duration = Duration::from_secs(3);
/// A time-out of zero means no limit, for which the specification allows this stand-in of 24 days.
const NO_LIMIT: Duration = Duration::from_millis(i32::MAX as u64);

#[derive(Debug)]
pub(super) struct Traces(SdkTracerProvider);

impl Traces {
    pub fn from_env(service: &str) -> Result<Option<Self>, BoxError> {
        if !are_wanted()? {
            return Ok(None);
        }
        let timeout = timeout()?;
        let exporter = SpanExporter::builder()
            .with_http()
            .with_timeout(timeout)
            .with_http_client(Collector::new(timeout)?)
            .build()?;
        let mut resource = Resource::builder();
        let named = Resource::builder().build().get(&"service.name".into());
        if named.is_none_or(|name| name.as_str().starts_with("unknown_service")) {
            resource = resource.with_service_name(service.to_owned());
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter);
        Ok(Some(Self(provider.build())))
    }

    /// Has a filter of its own, so that `RUST_LOG` cannot switch traces off.
    pub fn layer<S: Subscriber + for<'a> LookupSpan<'a>>(&self) -> impl Layer<S> + use<S> {
        let traced = filter_fn(|meta| {
            let api_call = meta.is_span() && meta.target().starts_with("workload_sdk::client");
            api_call || (*meta.level() <= Level::INFO && !super::secrets::may_quote_secrets(meta))
        });
        tracing_opentelemetry::layer()
            .with_tracer(self.0.tracer("workload-sdk"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(traced.with_max_level_hint(Level::DEBUG))
    }

    pub async fn flush(self) {
        let flush = move || self.0.shutdown_with_timeout(FLUSH_DEADLINE);
        if let Ok(Err(error)) = tokio::task::spawn_blocking(flush).await {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

pub(super) fn current_trace_id() -> Option<String> {
    opentelemetry::Context::map_current(|cx| {
        let span = cx.span();
        let span = span.span_context();
        span.is_valid().then(|| span.trace_id().to_string())
    })
}

/// Empty counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn exporter_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

/// The library has no switch of its own, and would ignore a protocol that it lacks.
fn are_wanted() -> Result<bool, &'static str> {
    let lowercase = |name| variable(name).map(|value| value.to_lowercase());
    let are_wanted = match lowercase("OTEL_TRACES_EXPORTER").as_deref() {
        _ if lowercase("OTEL_SDK_DISABLED").as_deref() == Some("true") => false,
        None => exporter_variable("ENDPOINT").is_some(),
        Some("otlp") => true,
        Some("none") => false,
        Some(_) => return Err("OTEL_TRACES_EXPORTER must be `otlp` or `none`"),
    };
    if are_wanted && exporter_variable("PROTOCOL").is_some_and(|it| it != "http/protobuf") {
        return Err("OTEL_EXPORTER_OTLP_PROTOCOL must be `http/protobuf`, usually on port 4318");
    }
    Ok(are_wanted)
}

/// The library applies its own reading of this only to a client that it builds, which takes no CA certificate.
fn timeout() -> Result<Duration, &'static str> {
    match exporter_variable("TIMEOUT").map(|millis| millis.parse()) {
        None => Ok(opentelemetry_otlp::OTEL_EXPORTER_OTLP_TIMEOUT_DEFAULT),
        Some(Ok(0)) => Ok(NO_LIMIT),
        Some(Ok(millis)) => Ok(Duration::from_millis(millis)),
        Some(Err(_)) => Err("OTEL_EXPORTER_OTLP_TIMEOUT must be a number of milliseconds"),
    }
}

/// `HyperClient` needs a connector that is `Debug`, as this box is.
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

/// The library's client, on the program's runtime, with a warning when exports begin to fail.
#[derive(Debug)]
struct Collector {
    client: HyperClient<Connector>,
    /// The exporter's thread has no reactor of its own.
    runtime: Handle,
    failing: AtomicBool,
}

impl Collector {
    fn new(timeout: Duration) -> Result<Self, BoxError> {
        let mut tls = SslConnector::builder(SslMethod::tls())?;
        if let Some(file) = exporter_variable("CERTIFICATE") {
            tls.set_cert_store(X509StoreBuilder::new()?.build());
            let unusable = |error| format!("cannot use OTEL_EXPORTER_OTLP_CERTIFICATE: {error}");
            tls.set_ca_file(file).map_err(unusable)?;
        }
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        let connector = Connector::new(HttpsConnector::with_connector(tcp, tls)?);
        Ok(Self {
            client: HyperClient::new(connector, timeout, None),
            runtime: Handle::try_current()?,
            failing: AtomicBool::new(false),
        })
    }
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, BoxError> {
        let client = self.client.clone();
        let post = async move { client.send_bytes(request).await };
        let outcome = self.runtime.spawn(post).await?;
        let error = match &outcome {
            Ok(reply) if reply.status().is_success() => None,
            Ok(reply) => Some(reply.status().to_string()),
            Err(error) => {
                let causes = successors(Some(&**error as &dyn Error), |&it| it.source());
                causes.last().map(ToString::to_string)
            }
        };
        let was_failing = self.failing.swap(error.is_some(), Relaxed);
        if let Some(error) = error.filter(|_| !was_failing) {
            tracing::warn!(
                error,
                "cannot export spans; check OTEL_EXPORTER_OTLP_ENDPOINT and OTEL_EXPORTER_OTLP_TIMEOUT"
            );
        }
        outcome
    }
}
