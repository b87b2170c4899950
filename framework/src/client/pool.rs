//! Pools of HTTP/1.1 connections to the API server, direct or through a proxy.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderValue, Uri};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{
        self,
        connect::{
            Connect, HttpConnector,
            proxy::{SocksV5, Tunnel},
        },
    },
    rt::{TokioExecutor, TokioTimer},
};
use kube::{Config, client::Body};
use percent_encoding::percent_decode_str;
use rustls::{ClientConfig, pki_types::ServerName};
use tower::ServiceExt;

use super::transport::{Transport, boxed};
use crate::BoxError;

const KEEPALIVE: Duration = Duration::from_secs(15);
/// A connection keeps its buffer, which would otherwise grow to 400 KB with its first list.
const LARGEST_BUFFER: usize = 64 << 10;

/// Each call gives a new, empty pool.
pub(super) type NewPool = Box<dyn Fn() -> Transport + Send + Sync>;

pub(super) fn factory(config: &Config, tls: ClientConfig) -> Result<NewPool, BoxError> {
    let name = config.tls_server_name.clone().filter(|it| !it.is_empty());
    let name = name.map(ServerName::try_from).transpose();
    let tls = Tls {
        settings: tls,
        name: name.map_err(|_| "tls-server-name must be a host name or an IP address")?,
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(config.connect_timeout);
    tcp.set_keepalive(Some(KEEPALIVE));
    tcp.set_keepalive_interval(Some(KEEPALIVE));
    tcp.set_keepalive_retries(Some(3));

    let Some(proxy) = &config.proxy_url else {
        return Ok(pools_of(tls.over(tcp)));
    };
    match proxy.scheme_str() {
        Some("http" | "https") => Ok(pools_of(tls.over(tunnel(proxy, tls.over(tcp))?))),
        Some("socks5" | "socks5h") => Ok(pools_of(tls.over(SocksV5::new(proxy.clone(), tcp)))),
        _ => Err("the proxy URL must start with http://, https:// or socks5://".into()),
    }
}

struct Tls {
    settings: ClientConfig,
    name: Option<ServerName<'static>>,
}

impl Tls {
    /// An `http` URL passes through unencrypted.
    fn over<C>(&self, connector: C) -> HttpsConnector<C> {
        let mut builder = HttpsConnectorBuilder::new()
            .with_tls_config(self.settings.clone())
            .https_or_http();
        if let Some(name) = &self.name {
            builder = builder.with_server_name_resolver(FixedServerNameResolver::new(name.clone()));
        }
        builder.enable_http1().wrap_connector(connector)
    }
}

fn tunnel<C>(proxy: &Uri, connector: C) -> Result<Tunnel<C>, BoxError> {
    let tunnel = Tunnel::new(proxy.clone(), connector);
    let authority = proxy.authority().map_or("", |it| it.as_str());
    let Some((user, _)) = authority.rsplit_once('@') else {
        return Ok(tunnel);
    };
    let user = STANDARD.encode(Vec::from_iter(percent_decode_str(user)));
    Ok(tunnel.with_auth(HeaderValue::try_from(format!("Basic {user}"))?))
}

fn pools_of(connector: impl Connect + Clone + Send + Sync + 'static) -> NewPool {
    Box::new(move || {
        let pool: legacy::Client<_, Body> = legacy::Builder::new(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .http1_max_buf_size(LARGEST_BUFFER)
            .build(connector.clone());
        Transport::new(pool.map_response(boxed).map_err(BoxError::from))
    })
}
