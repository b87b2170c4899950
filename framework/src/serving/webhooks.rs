//! The server of the webhooks: its limits, its threads, its metrics and its orderly end.

use std::{
    collections::HashMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::FutureExt;
use http::{HeaderValue, Method, Request, Response, StatusCode, header::CONNECTION};
use http_body_util::BodyExt;
use hyper::body::{Body, Incoming};
use kube::Client;
use tokio::{
    runtime::Handle,
    sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch},
    time::{Instant, timeout},
};
use tracing::{Instrument, field::Empty};

use super::{
    certificate::Served,
    http::{ListenError, Server, Site},
};
use crate::{
    telemetry::{Metrics, WebhookMetrics},
    webhook::{Panicked, Webhooks, text_response},
};

/// Room for a new and an old object of the 3 MiB that the API server takes.
const MAX_BODY_BYTES: usize = 7 << 20;
/// For the bodies of all requests that are under way.
const MAX_BUFFERED_BYTES: usize = 32 << 20;
/// It ends a request whose body stalls, or whose function blocks its thread.
const TIME_FOR_A_REQUEST: Duration = Duration::from_secs(9);
/// A process that is stopping serves until it has had no request for this long. By then its Service has dropped it.
const QUIET_TIME: Duration = Duration::from_secs(5);

pub(crate) struct WebhookServer {
    pub server: Server,
    shared: Arc<Shared>,
}

struct Shared {
    webhooks: Webhooks,
    client: OnceLock<Client>,
    metrics: HashMap<String, WebhookMetrics>,
    buffer: Arc<Semaphore>,
    is_draining: AtomicBool,
    in_flight: watch::Sender<usize>,
}

impl WebhookServer {
    pub async fn start(
        address: &str,
        webhooks: Webhooks,
        served: Served,
        metrics: &Metrics,
    ) -> Result<Option<Self>, ListenError> {
        let shared = Arc::new(Shared {
            metrics: webhooks
                .paths()
                .into_iter()
                .map(|path| (path.to_owned(), metrics.webhook(path)))
                .collect(),
            webhooks,
            client: OnceLock::new(),
            buffer: Arc::new(Semaphore::new(MAX_BUFFERED_BYTES)),
            is_draining: AtomicBool::new(false),
            in_flight: watch::Sender::new(0),
        });
        let serving = shared.clone();
        let handler = Arc::new(move |request| serving.clone().observe(request).boxed());
        let server = Site {
            handler,
            tls: Some(served),
            keeps_alive: true,
        }
        .listen("webhook", address)
        .await?;
        Ok(server.map(|server| Self { server, shared }))
    }

    /// Gives the functions their client. Until then each request is refused.
    pub fn connect(&self, client: Client) {
        let _ = self.shared.client.set(client);
    }

    /// Has each client close its connection after its next request, and returns once they have all gone elsewhere.
    pub async fn drain(&self) {
        self.shared.is_draining.store(true, Relaxed);
        let mut in_flight = self.shared.in_flight.subscribe();
        while timeout(QUIET_TIME, in_flight.changed()).await.is_ok() || *in_flight.borrow() > 0 {}
    }
}

/// Counts a request as under way until it is dropped.
struct InFlight<'a>(&'a Shared, Option<&'a WebhookMetrics>);

impl<'a> InFlight<'a> {
    fn new(shared: &'a Shared, metrics: Option<&'a WebhookMetrics>) -> Self {
        shared.in_flight.send_modify(|count| *count += 1);
        metrics.inspect(|metrics| metrics.in_flight.inc());
        Self(shared, metrics)
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.in_flight.send_modify(|count| *count -= 1);
        self.1.inspect(|metrics| metrics.in_flight.dec());
    }
}

impl Shared {
    async fn observe(self: Arc<Self>, request: Request<Incoming>) -> Response<String> {
        // Anyone can choose a path, so only the known ones become labels.
        let known = self.metrics.get_key_value(request.uri().path());
        let (path, metrics) = known.unzip();
        let span = tracing::info_span!(
            "webhook",
            otel.kind = "server",
            webhook = path,
            operation = Empty,
            object = Empty,
            allowed = Empty
        );
        let (began, _in_flight) = (Instant::now(), InFlight::new(&self, metrics));
        let answered = timeout(
            TIME_FOR_A_REQUEST,
            self.clone().answer(request).instrument(span),
        )
        .await;
        let answered = answered.unwrap_or_else(|_| {
            Err((
                StatusCode::GATEWAY_TIMEOUT,
                format!("the request has taken over {TIME_FOR_A_REQUEST:?}"),
            ))
        });
        let mut response = answered.unwrap_or_else(|(status, cause)| text_response(status, cause));
        if let Some(metrics) = metrics {
            metrics.answered(response.status().as_str(), began.elapsed());
            metrics
                .panics
                .inc_by(response.extensions().get::<Panicked>().is_some().into());
        }
        if self.is_draining.load(Relaxed) {
            response
                .headers_mut()
                .insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }

    /// A function that blocks must not hold up the runtime's threads, which renew the Lease. Nor does the runtime wait for a
    /// thread of its own at exit, as it would for one of its pool.
    async fn answer(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<String>, (StatusCode, String)> {
        let unavailable =
            |cause: &dyn std::fmt::Display| (StatusCode::SERVICE_UNAVAILABLE, cause.to_string());
        if request.method() != Method::POST {
            return Err((
                StatusCode::METHOD_NOT_ALLOWED,
                "a review must be posted".into(),
            ));
        }
        let client = self
            .client
            .get()
            .cloned()
            .ok_or_else(|| unavailable(&"starting"))?;
        let (head, body) = request.into_parts();
        let (body, _room) = self.read(body).await?;
        let (runtime, span, (sender, receiver)) = (
            Handle::current(),
            tracing::Span::current(),
            oneshot::channel(),
        );
        let work = move || {
            sender
                .send(
                    runtime.block_on(
                        self.webhooks
                            .answer(head.uri.path(), &body, client)
                            .instrument(span),
                    ),
                )
                .is_ok()
        };
        std::thread::Builder::new()
            .name("webhook".into())
            .spawn(work)
            .map_err(|error| unavailable(&error))?;
        receiver.await.map_err(|error| unavailable(&error))
    }

    async fn read(
        &self,
        mut body: Incoming,
    ) -> Result<(Vec<u8>, Option<OwnedSemaphorePermit>), (StatusCode, String)> {
        let (mut bytes, mut room) = (Vec::new(), None);
        loop {
            let announced = usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX);
            if bytes.len().saturating_add(announced) > MAX_BODY_BYTES {
                return Err((
                    StatusCode::PAYLOAD_TOO_LARGE,
                    format!("a review may have {} MiB", MAX_BODY_BYTES >> 20),
                ));
            }
            let Some(frame) = body.frame().await else {
                return Ok((bytes, room));
            };
            let data = frame
                .map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))?
                .into_data()
                .unwrap_or_default();
            let permit = self
                .buffer
                .clone()
                .try_acquire_many_owned(data.len().try_into().unwrap_or(u32::MAX));
            let permit = permit.map_err(|_| {
                (
                    StatusCode::SERVICE_UNAVAILABLE,
                    "too many large reviews are under way".into(),
                )
            })?;
            match &mut room {
                Some(earlier) => OwnedSemaphorePermit::merge(earlier, permit),
                None => room = Some(permit),
            }
            bytes.extend_from_slice(&data);
        }
    }
}
