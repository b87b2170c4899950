//! One request's path to the server: a slot, a token, the fence, a deadline, and `Retry-After`.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use futures::{StreamExt, stream::unfold};
use http::{
    HeaderValue, Request, Response, StatusCode,
    header::{RETRY_AFTER, USER_AGENT},
    request::Parts,
};
use http_body_util::{BodyExt, Full, StreamBody};
use kube::client::Body;
use tokio::time::{Instant, sleep, timeout_at};
use tower::ServiceExt;
use tracing::{Instrument, field::Empty};

use super::{
    Fence,
    admission::{Admission, note_retry_after},
    answer::{Resent, may_commit_later},
    call::{Call, Kind, with_server_timeout},
    cause::cause,
    cluster::Cluster,
    limiter::Limiter,
    out_of_time,
    pool::ForLease,
    transport::{Reply, Transport, boxed, collected},
    warnings::Warnings,
};
use crate::{BoxError, telemetry::Metrics};

const RESENDS: usize = 4;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// A list may take this many times as long as another request.
const LIST_ALLOWANCE: u32 = 4;

#[derive(Debug, thiserror::Error)]
enum SendError {
    #[error("the write was stopped because this process is not the leader, or is shutting down")]
    Fenced,
    #[error("the API server at {0} did not answer within {1:?} ({2})")]
    TimedOut(String, Duration, &'static str),
    #[error("cannot reach the API server at {0}: {1}")]
    Failed(String, String),
}

/// As an extension of a request, it has the reply's body handed over as it arrives.
#[derive(Clone, Copy)]
pub(crate) struct Streamed;

/// As an extension of a write, it says that a name or a precondition lets only one of two copies commit.
#[derive(Clone, Copy)]
pub(super) struct Repeatable;

/// An extension on the reply to a write that ran out of time, and that a longer Lease would give more.
#[derive(Clone, Copy)]
struct NeedsMoreTime;

/// What the lanes share.
pub(super) struct Server {
    pub transport: Transport,
    /// What `transport` leads to, unless that is an author's service.
    pub cluster: Option<Arc<Cluster>>,
    pub host: String,
    pub user_agent: HeaderValue,
    pub fence: Arc<Fence>,
    pub metrics: Metrics,
    pub warnings: Warnings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    /// Reconcilers, watches and leader tasks.
    Work,
    /// Fenced, but a late event harms nobody, so it does not hold up a handover.
    Events,
    /// Not fenced, paused or resent: the elector keeps its own time.
    Lease,
    /// Not fenced: a standby too keeps the certificate, and asks for reviews.
    AnyReplica,
}

pub(super) struct Lane {
    server: Arc<Server>,
    traffic: Traffic,
    admission: Arc<Admission>,
    timeout: Duration,
}

impl Lane {
    pub fn new(server: Arc<Server>, traffic: Traffic, limiter: Limiter, timeout: Duration) -> Self {
        Self {
            server,
            traffic,
            admission: Arc::new(Admission::new(limiter)),
            timeout,
        }
    }

    pub async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let call = Call::of(&head);
        let kind = call.kind;
        let span = tracing::debug_span!(
            "request",
            otel.name = %call,
            otel.kind = "client",
            otel.status_code = Empty,
            http.request.method = head.method.as_str(),
            http.response.status_code = Empty,
            url.path = head.uri.path(),
            server.address = self.server.host,
        );
        let sending = self.send_and_resend(kind, head, body);
        let outcome = sending.instrument(span.clone()).await;
        let status = outcome.as_ref().ok().map(|reply| reply.status().as_u16());
        span.record("http.response.status_code", status.map(i64::from));
        if status.is_none_or(|status| status >= 400) {
            span.record("otel.status_code", "error");
        }
        outcome
    }

    async fn send_and_resend(
        &self,
        kind: Kind,
        mut head: Parts,
        body: Body,
    ) -> Result<Reply, BoxError> {
        let user_agent = head.headers.entry(USER_AGENT);
        user_agent.or_insert_with(|| self.server.user_agent.clone());
        if self.traffic == Traffic::Lease {
            head.extensions.insert(ForLease);
        }
        let body = body.collect_bytes().await?;

        let mut resends = 0;
        loop {
            let sent = Instant::now();
            let mut reply = self.attempt(kind, &head, &body).await?;
            // A 401 was refused before anything was done, so even a write can be sent again.
            if reply.status() == StatusCode::UNAUTHORIZED && self.reload_credentials(sent).await {
                reply = self.attempt(kind, &head, &body).await?;
            }
            let is_given_more_time = reply.extensions().get::<NeedsMoreTime>().is_some()
                && head.extensions.get::<Repeatable>().is_some()
                && self.server.fence.wait_for_extra_time().await;
            if is_given_more_time {
                reply = self.attempt(kind, &head, &body).await?;
            }
            if resends > 0 || is_given_more_time {
                reply.extensions_mut().insert(Resent);
            }
            // An eviction's 429 is usually a disruption budget's answer about one Pod. Waiting it
            // out here would hold a worker, and says nothing about the server's load.
            let may_wait = || self.traffic != Traffic::Lease && !Call::of(&head).is_eviction();
            let Some(delay) = retry_after(&reply).filter(|_| may_wait()) else {
                return Ok(reply);
            };
            // A 429 was refused before anything was done. After a 5xx a write may yet commit.
            if reply.status() != StatusCode::TOO_MANY_REQUESTS || resends == RESENDS {
                note_retry_after(delay);
                return Ok(reply);
            }
            resends += 1;
            sleep(delay.mul_f64(1.0 + fastrand::f64() / 4.0)).await;
        }
    }

    /// Whether there are newer credentials than a request that was sent at `sent` had.
    async fn reload_credentials(&self, sent: Instant) -> bool {
        let Some(cluster) = self.server.cluster.clone() else {
            return false;
        };
        let reload = tokio::time::timeout(self.timeout, cluster.reload_credentials(sent));
        reload.await.unwrap_or(false)
    }

    async fn attempt(&self, kind: Kind, head: &Parts, body: &Bytes) -> Result<Reply, BoxError> {
        let server = &*self.server;
        let _slot = if kind.is_endless() {
            None
        } else {
            Some(self.admission.admit().await?)
        };

        let fenced = kind == Kind::Write && matches!(self.traffic, Traffic::Work | Traffic::Events);
        if fenced && !server.fence.is_open() {
            return Err(SendError::Fenced.into());
        }
        let write = (fenced && self.traffic == Traffic::Work).then(|| server.fence.track());

        let mut request = Request::from_parts(head.clone(), body.clone().into());
        if kind == Kind::Write {
            let timeout = match &write {
                Some(write) => write.timeout(),
                None if fenced => server.fence.usual_timeout(),
                None => self.timeout,
            };
            *request.uri_mut() = with_server_timeout(&head.uri, timeout)?;
        }
        let mut exchange = pin!(self.exchange(kind, request));
        // Fetching a token or connecting can outlast the lease, so look again at every step.
        let guarded = poll_fn(|cx| {
            if fenced && !server.fence.is_open() {
                return Poll::Ready(Err(SendError::Fenced));
            }
            let failed = |error: BoxError| SendError::Failed(server.host.clone(), cause(&*error));
            exchange.as_mut().poll(cx).map_err(failed)
        });
        let (timeout, flag) = self.deadline(kind);
        let deadline = Deadline {
            due: Instant::now() + timeout,
            timeout,
            flag,
            server: self.server.clone(),
        };
        let mut outcome = deadline.wait(guarded).await.flatten();
        if head.extensions.get::<Streamed>().is_some() {
            outcome = outcome.map(|reply| deadline.cover_body(reply));
        }
        if matches!(outcome, Err(SendError::Failed(..)))
            && write.as_ref().is_some_and(|write| write.has_run_out())
        {
            outcome = Ok(out_of_time::in_place_of_a_hang_up());
        }

        let status = outcome.as_ref().ok().map(Response::status);
        let code = status.as_ref().map_or("<error>", StatusCode::as_str);
        let method = head.method.as_str();
        server.metrics.requests(code, method, &server.host).inc();
        let mut reply = server
            .warnings
            .report(body, outcome?, !kind.is_endless())
            .await?;
        if let Some(write) = write {
            let given = write.timeout();
            if write.answered(may_commit_later(reply.status().as_u16())) {
                if given < server.fence.longest_timeout() {
                    reply.extensions_mut().insert(NeedsMoreTime);
                }
                let advice = out_of_time::advice(given, server.fence.longest_timeout(), timeout);
                tracing::warn!("{advice}");
                return out_of_time::append(reply, &advice).await;
            }
        }
        Ok(reply)
    }

    /// How long the whole reply may take, and the flag that sets this.
    fn deadline(&self, kind: Kind) -> (Duration, &'static str) {
        match (self.traffic, kind) {
            (Traffic::Lease, _) => (self.timeout, "half of --leader-elect-renew-deadline"),
            (_, Kind::List) => (
                self.timeout * LIST_ALLOWANCE,
                "four times --request-timeout",
            ),
            _ => (self.timeout, "--request-timeout"),
        }
    }

    /// Reads the whole body too, unless it has no end or is streamed, so that the deadline and the slot cover it.
    async fn exchange(&self, kind: Kind, request: Request<Body>) -> Result<Reply, BoxError> {
        let is_streamed = kind.is_endless() || request.extensions().get::<Streamed>().is_some();
        let sending = self.server.transport.clone().oneshot(request);
        let reply = sending.await?;
        if is_streamed && reply.status().as_u16() < 400 {
            return Ok(reply);
        }
        Ok(boxed(collected(reply).await?.map(Full::new)))
    }
}

/// When the whole of one reply must have come.
struct Deadline {
    due: Instant,
    timeout: Duration,
    flag: &'static str,
    server: Arc<Server>,
}

impl Deadline {
    async fn wait<F: Future>(&self, part: F) -> Result<F::Output, SendError> {
        timeout_at(self.due, part).await.map_err(|_| {
            // The connection may be dead. The Lease has no time to wait for a ping to show that,
            // and HTTP/1.1 has none.
            if let Some(cluster) = &self.server.cluster {
                cluster.reconnect();
            }
            SendError::TimedOut(self.server.host.clone(), self.timeout, self.flag)
        })
    }

    fn cover_body(self, reply: Reply) -> Reply {
        reply.map(|body| {
            let frames = unfold(Some((body, self)), async |state| {
                let (mut body, deadline) = state?;
                match deadline.wait(body.frame()).await {
                    Ok(frame) => Some((frame?, Some((body, deadline)))),
                    Err(late) => Some((Err(late.into()), None)),
                }
            });
            StreamBody::new(frames.fuse()).boxed_unsync()
        })
    }
}

fn retry_after(reply: &Reply) -> Option<Duration> {
    let status = reply.status();
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    let seconds = reply.headers().get(RETRY_AFTER)?.to_str().ok()?;
    Some(Duration::from_secs(seconds.parse().ok()?).min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
#[path = "lane_tests.rs"]
mod tests;
