//! hyper's connection pools to the API server, direct or through a proxy.
//!
//! This is not kube's `ClientBuilder`, which speaks only HTTP/1.1. That has no ping, so it cannot find a
//! connection that has gone silent behind a load balancer, which still answers TCP keepalives.

use std::{sync::Arc, time::Duration};

use http::{Request, header::UPGRADE};
use hyper_util::{
    client::{
        legacy::{
            self,
            connect::{
                Connect, HttpConnector,
                proxy::{SocksV5, Tunnel},
            },
        },
        proxy::matcher::{Intercept, Matcher},
    },
    rt::{TokioExecutor, TokioIo, TokioTimer},
};
use kube::{Config, client::Body};
use parking_lot::Mutex;
use tower::ServiceExt;

use super::{
    call::Call,
    pacing::Pace,
    tls::{HTTP1, HTTP2_OR_HTTP1, Protocols, Tls},
    transport::{Reply, Transport, boxed},
};
use crate::BoxError;

/// A connection that has been quiet for this long is pinged, and has as long again to answer.
const PING: Duration = Duration::from_secs(10);
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// An HTTP/1.1 connection keeps its buffer, which would otherwise grow to 400 KB with its first list.
const LARGEST_BUFFER: usize = 64 << 10;
/// How far an HTTP/2 reply may run ahead of its reader.
const STREAM_WINDOW: u32 = 512 << 10;

/// As an extension of a request, it selects the connection that carries nothing but the Lease.
#[derive(Clone, Copy)]
pub(super) struct ForLease;

pub(super) struct Pools {
    connector: Connector,
    /// For the shared connection and the watches.
    pace: Pace,
    shared: Mutex<Transport>,
    lease: Mutex<Transport>,
}

impl Pools {
    pub fn new(config: &Config) -> Result<Self, BoxError> {
        let (connector, pace) = (Connector::new(config)?, Pace::default());
        Ok(Self {
            shared: Mutex::new(connector.pool(HTTP2_OR_HTTP1, pace.clone())),
            lease: Mutex::new(connector.pool(HTTP2_OR_HTTP1, Pace::never_pausing())),
            connector,
            pace,
        })
    }

    /// Makes later requests open new connections. Those under way keep theirs.
    pub fn reconnect(&self) {
        *self.shared.lock() = self.connector.pool(HTTP2_OR_HTTP1, self.pace.clone());
        *self.lease.lock() = self.connector.pool(HTTP2_OR_HTTP1, Pace::never_pausing());
    }

    /// A pool has one HTTP/2 connection, and queues the requests beyond the server's limit of streams, which
    /// is 100 by default. So the Lease, and each request that has no end, gets a connection of its own.
    pub async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Reply, BoxError> {
        let (head, body) = request.into_parts();
        let is_for_lease = head.extensions.get::<ForLease>().is_some();
        let pool = if head.headers.contains_key(UPGRADE) {
            self.connector.pool(HTTP1, Pace::never_pausing())
        } else if Call::of(&head).kind.is_endless() {
            self.connector.pool(HTTP2_OR_HTTP1, self.pace.clone())
        } else if is_for_lease {
            self.lease.lock().clone()
        } else {
            self.shared.lock().clone()
        };
        let _waiting = (!is_for_lease).then(|| self.pace.waiting());
        pool.oneshot(Request::from_parts(head, body)).await
    }
}

struct Connector {
    tcp: HttpConnector,
    proxy: Option<Intercept>,
    tls: Tls,
}

impl Connector {
    fn new(config: &Config) -> Result<Self, BoxError> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_connect_timeout(config.connect_timeout);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        tcp.set_keepalive_retries(Some(3));
        Ok(Self {
            tcp,
            proxy: proxy(config)?,
            tls: Tls::new(config)?,
        })
    }

    /// A new, empty pool.
    fn pool(&self, protocols: Protocols, pace: Pace) -> Transport {
        let tcp = self.tcp.clone().map_result(move |stream| {
            Ok::<_, BoxError>(TokioIo::new(pace.apply_to(stream?.into_inner())?))
        });
        let Some(proxy) = &self.proxy else {
            return pool_over(self.tls.over(tcp, protocols));
        };
        let url = proxy.uri().clone();
        if matches!(url.scheme_str(), Some("socks5" | "socks5h")) {
            let mut socks = SocksV5::new(url, tcp);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            return pool_over(self.tls.over(socks, protocols));
        }
        let mut tunnel = Tunnel::new(url, self.tls.over(tcp, HTTP1));
        if let Some(password) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(password.clone());
        }
        pool_over(self.tls.over(tunnel, protocols))
    }
}

fn proxy(config: &Config) -> Result<Option<Intercept>, &'static str> {
    const UNUSABLE: &str = "the proxy URL must start with http://, https:// or socks5://";
    let Some(url) = &config.proxy_url else {
        return Ok(None);
    };
    if !matches!(
        url.scheme_str(),
        Some("http" | "https" | "socks5" | "socks5h")
    ) {
        return Err(UNUSABLE);
    }
    let matcher = Matcher::builder().all(url.to_string()).build();
    let proxy = matcher.intercept(&config.cluster_url).ok_or(UNUSABLE)?;
    Ok(Some(proxy))
}

fn pool_over(connector: impl Connect + Clone + Send + Sync + 'static) -> Transport {
    let pool: legacy::Client<_, Body> = legacy::Builder::new(TokioExecutor::new())
        .timer(TokioTimer::new())
        .pool_timer(TokioTimer::new())
        .http1_max_buf_size(LARGEST_BUFFER)
        .http2_initial_stream_window_size(STREAM_WINDOW)
        .http2_keep_alive_interval(PING)
        .http2_keep_alive_timeout(PING)
        .http2_keep_alive_while_idle(true)
        .build(connector);
    Transport::new(pool.map_response(boxed).map_err(BoxError::from))
}
