//! Finds connections that have gone silent, as behind a load balancer that lost its backend.
//!
//! HTTP/1.1 has no ping, and such a middlebox still answers TCP keepalives. So the server is asked
//! to end each of the framework's watches soon. One that is quiet for longer is on a dead
//! connection, and the connections that were open beside it are then not trusted either.

use std::{
    future::pending,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use futures::stream::unfold;
use http::{Request, Uri};
use http_body_util::{BodyExt, StreamBody};
use kube::client::Body;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::{
    call::{Call, Kind},
    transport::{Reply, Transport},
};
use crate::BoxError;

const WATCH_SECONDS: u32 = 20;
const LONGEST_QUIET: Duration = Duration::from_secs(24);
/// Once a connection has been found dead, the others have this long to show that they are not.
const LAST_CHANCE: Duration = Duration::from_secs(3);

#[derive(Debug, thiserror::Error)]
#[error("the connection has gone silent")]
struct Silent;

/// A watch's `timeoutSeconds`. As an extension of the request, it allows the watch to be made
/// shorter, and then tells the sender its real limit.
#[derive(Clone)]
pub(crate) struct WatchLimit(Arc<AtomicU32>);

impl WatchLimit {
    pub fn new(seconds: u32) -> Self {
        Self(Arc::new(seconds.into()))
    }

    pub fn seconds(&self) -> u32 {
        self.0.load(Relaxed)
    }
}

/// Sends `request` through `pool`. `found` is shared by the requests that are under way, and is
/// cancelled by the first to find its connection dead.
pub(super) async fn send(
    pool: Transport,
    found: CancellationToken,
    request: Request<Body>,
) -> Result<Reply, BoxError> {
    let (mut head, body) = request.into_parts();
    let kind = Call::of(&head).kind;
    let limit = head.extensions.get::<WatchLimit>();
    let is_short = limit.is_some();
    if let Some(limit) = limit {
        limit.0.store(WATCH_SECONDS, Relaxed);
        head.uri = shortened(&head.uri)?;
    }
    let monitor = Monitor { found, is_short };
    let sending = pool.oneshot(Request::from_parts(head, body));
    let reply = monitor.wait(sending).await??;
    // A log or a terminal may be quiet for any time, and cannot be resumed.
    if kind == Kind::Stream {
        return Ok(reply);
    }
    Ok(reply.map(|body| {
        let frames = unfold(Some((body, monitor)), async |state| {
            let (mut body, monitor) = state?;
            match monitor.wait(body.frame()).await {
                Ok(frame) => Some((frame?, Some((body, monitor)))),
                Err(silent) => Some((Err(silent.into()), None)),
            }
        });
        StreamBody::new(futures::StreamExt::fuse(frames)).boxed_unsync()
    }))
}

struct Monitor {
    found: CancellationToken,
    is_short: bool,
}

impl Monitor {
    /// Waits for the next part of a reply.
    async fn wait<T>(&self, next: impl Future<Output = T>) -> Result<T, Silent> {
        let overdue = async {
            match self.is_short {
                true => sleep(LONGEST_QUIET).await,
                false => pending().await,
            }
        };
        let distrusted = async {
            self.found.cancelled().await;
            sleep(LAST_CHANCE).await;
        };
        tokio::select! {
            biased;
            next = next => return Ok(next),
            () = overdue => self.found.cancel(),
            () = distrusted => {}
        }
        Err(Silent)
    }
}

fn shortened(watch: &Uri) -> Result<Uri, http::Error> {
    let query = watch.query().unwrap_or_default().split('&');
    let kept: Vec<_> = query
        .filter(|pair| !pair.starts_with("timeoutSeconds="))
        .collect();
    let (path, kept) = (watch.path(), kept.join("&"));
    Ok(format!("{path}?{kept}&timeoutSeconds={WATCH_SECONDS}").try_into()?)
}

#[cfg(test)]
mod tests {
    use http::Response;
    use tokio::time::{Instant, timeout};

    use super::*;

    const WATCH: &str = "/api/v1/pods?watch=true&timeoutSeconds=290";

    fn request(uri: &str) -> Request<Body> {
        Request::get(uri).body(Body::empty()).unwrap()
    }

    /// The time until a request fails, on a connection that dies before or after the reply's head.
    async fn fails_after(
        head: bool,
        found: &CancellationToken,
        request: Request<Body>,
    ) -> Option<Duration> {
        let pool = Transport::new(tower::service_fn(move |_| async move {
            if !head {
                pending::<()>().await;
            }
            Ok(Response::new(
                StreamBody::new(futures::stream::pending()).boxed_unsync(),
            ))
        }));
        let started = Instant::now();
        let read = async { send(pool, found.clone(), request).await?.collect().await };
        let outcome = timeout(Duration::from_secs(3600), read).await.ok()?;
        assert!(outcome.unwrap_err().is::<Silent>());
        Some(started.elapsed())
    }

    #[tokio::test(start_paused = true)]
    async fn a_silent_watch_ends_the_requests_that_wait_beside_it() {
        for head in [false, true] {
            let found = CancellationToken::new();
            let mut short = request(WATCH);
            short.extensions_mut().insert(WatchLimit::new(290));
            let times = tokio::join!(
                fails_after(head, &found, short),
                fails_after(head, &found, request(WATCH)),
                fails_after(head, &found, request("/api/v1/pods")),
                fails_after(
                    true,
                    &found,
                    request("/api/v1/namespaces/a/pods/b/log?follow=true")
                ),
            );
            let [first, later] = [24, 27].map(|it| Some(Duration::from_secs(it)));
            assert_eq!(times, (first, later, later, None));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_authors_watch_may_be_quiet_for_any_time() {
        let found = CancellationToken::new();
        assert_eq!(fails_after(true, &found, request(WATCH)).await, None);
    }
}
