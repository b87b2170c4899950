//! The two small HTTP servers: `/metrics`, and `/healthz` with `/readyz`.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::{HeaderValue, Response, StatusCode, header::CONTENT_TYPE};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, lookup_host},
    sync::watch,
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::{Options, error::Failure};
use crate::telemetry::Metrics;

const CONNECTIONS: usize = 128;
const CONNECTION_TIME: Duration = Duration::from_secs(10);
const REQUEST_BYTES: usize = 16 * 1024;

/// Where a manager's servers listen, from [`Manager::addresses`](super::Manager::addresses).
///
/// Each method waits until the manager has bound its ports. It gives `None` if that server is
/// off, or if the manager failed or was dropped before then.
#[derive(Clone, Debug)]
pub struct Addresses(pub(super) watch::Receiver<Option<Bound>>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    metrics: Option<SocketAddr>,
    probes: Option<SocketAddr>,
}

impl Addresses {
    /// The address of `/metrics`.
    pub async fn metrics(&self) -> Option<SocketAddr> {
        self.bound().await?.metrics
    }

    /// The address of `/healthz` and `/readyz`.
    pub async fn probes(&self) -> Option<SocketAddr> {
        self.bound().await?.probes
    }

    async fn bound(&self) -> Option<Bound> {
        *self.0.clone().wait_for(Option::is_some).await.ok()?
    }
}

/// Serves until dropped.
pub(super) struct Servers {
    pub bound: Bound,
    /// What `/readyz` answers.
    pub ready: Arc<AtomicBool>,
    _tasks: [Option<AbortOnDropHandle<()>>; 2],
}

type Answer = (StatusCode, String);

impl Servers {
    pub async fn start(options: &Options, metrics: Metrics) -> Result<Self, Failure> {
        let ready = Arc::new(AtomicBool::new(false));
        let flag = ready.clone();
        let scrape = move |path: &str| {
            (path == "/metrics").then(|| match metrics.scrape() {
                Ok(text) => (StatusCode::OK, text),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
            })
        };
        let probe = move |path: &str| match (path, flag.load(Relaxed)) {
            ("/healthz", _) | ("/readyz", true) => Some((StatusCode::OK, "ok".into())),
            ("/readyz", false) => Some((StatusCode::SERVICE_UNAVAILABLE, "starting".into())),
            _ => None,
        };
        let (metrics, scraping) = listen("metrics", &options.metrics_address, scrape)
            .await?
            .unzip();
        let (probes, probing) = listen("health-probe", &options.probe_address, probe)
            .await?
            .unzip();
        Ok(Self {
            bound: Bound { metrics, probes },
            ready,
            _tasks: [scraping, probing],
        })
    }
}

async fn listen(
    server: &'static str,
    address: &str,
    route: impl Fn(&str) -> Option<Answer> + Clone + Send + Sync + 'static,
) -> Result<Option<(SocketAddr, AbortOnDropHandle<()>)>, Failure> {
    if address == "0" {
        return Ok(None);
    }
    let failed = |error| Failure::Listen {
        server,
        address: address.into(),
        error,
    };
    let candidates = resolve(address).await.map_err(failed)?;
    let listener = TcpListener::bind(&*candidates).await.map_err(failed)?;
    let address = listener.local_addr().map_err(failed)?;
    tracing::info!(server, %address, "listening");
    let task = tokio::spawn(serve(listener, route));
    Ok(Some((address, AbortOnDropHandle::new(task))))
}

/// The addresses to try, in order. A Pod may have either IP family alone, and an IPv6 socket takes
/// both, so that comes first for a bare `:PORT`.
async fn resolve(address: &str) -> io::Result<Vec<SocketAddr>> {
    let Some(port) = address.strip_prefix(':') else {
        return Ok(lookup_host(address).await?.collect());
    };
    let port: u16 = port.parse().map_err(io::Error::other)?;
    Ok(vec![
        (Ipv6Addr::UNSPECIFIED, port).into(),
        (Ipv4Addr::UNSPECIFIED, port).into(),
    ])
}

async fn serve(
    listener: TcpListener,
    route: impl Fn(&str) -> Option<Answer> + Clone + Send + Sync + 'static,
) {
    let mut open = VecDeque::<AbortOnDropHandle<_>>::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely. Trying again at once would spin.
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        // The oldest connection makes room, so that idle ones cannot lock the kubelet out.
        open.retain(|connection| !connection.is_finished());
        if open.len() >= CONNECTIONS {
            open.pop_front();
        }
        let route = route.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(respond(route(request.uri().path()))))
        });
        let connection = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        let task = tokio::spawn(timeout(CONNECTION_TIME, connection));
        open.push_back(AbortOnDropHandle::new(task));
    }
}

fn respond(answer: Option<Answer>) -> Response<String> {
    let (status, body) = answer.unwrap_or((StatusCode::NOT_FOUND, "not found".into()));
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let text = HeaderValue::from_static("text/plain; version=0.0.4; charset=utf-8");
    response.headers_mut().insert(CONTENT_TYPE, text);
    response
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;

    async fn start(address: &str) -> Result<Servers, Failure> {
        let metrics = Metrics::new(&prometheus::Registry::new()).unwrap();
        let options = Options::default().health_probe_bind_address(address);
        Servers::start(&options, metrics).await
    }

    async fn status(servers: &Servers, path: &str) -> String {
        let address = servers.bound.probes.unwrap();
        let mut stream = TcpStream::connect(address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.unwrap();
        String::from_utf8_lossy(&line[9..]).into()
    }

    #[tokio::test]
    async fn probes_answer_despite_idle_connections() {
        let servers = start("127.0.0.1:0").await.unwrap();
        assert_eq!(servers.bound.metrics, None);
        let mut idle = Vec::new();
        for _ in 0..CONNECTIONS + 10 {
            let address = servers.bound.probes.unwrap();
            idle.push(TcpStream::connect(address).await.unwrap());
        }
        assert_eq!(status(&servers, "/healthz").await, "200");
        assert_eq!(status(&servers, "/readyz").await, "503");
        servers.ready.store(true, Relaxed);
        assert_eq!(status(&servers, "/readyz?verbose").await, "200");
        assert_eq!(status(&servers, "/metrics").await, "404");
    }

    #[tokio::test]
    async fn a_bare_port_means_every_interface_of_either_family() {
        let resolved = async |address| format!("{:?}", resolve(address).await.unwrap());
        assert_eq!(resolved(":8080").await, "[[::]:8080, 0.0.0.0:8080]");
        assert_eq!(resolved("[::1]:80").await, "[[::1]:80]");
        for bad in ["", "8080", ":", ":http", ":65536"] {
            assert!(resolve(bad).await.is_err(), "{bad}");
        }
    }

    #[tokio::test]
    async fn a_taken_port_names_its_flag() {
        let first = start("127.0.0.1:0").await.unwrap();
        let address = first.bound.probes.unwrap().to_string();
        let error = start(&address).await.err().unwrap().to_string();
        assert!(error.contains(&address) && error.contains("--health-probe-bind-address"));
    }
}
