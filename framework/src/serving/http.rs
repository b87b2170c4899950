//! An HTTP server with bounded connections, in plain text or over TLS.

use std::{
    collections::VecDeque,
    convert::Infallible,
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_openssl::SslStream;
use hyper_util::rt::{TokioIo, TokioTimer};
use openssl::ssl::Ssl;
use tokio::{
    net::{TcpListener, TcpStream, lookup_host},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use super::certificate::Served;
use crate::BoxError;

pub(super) const CONNECTIONS: usize = 128;
/// An API server opens one for each request that it has under way.
const LASTING_CONNECTIONS: usize = 900;
/// For a handshake, and for all of a connection that takes one request.
const CONNECTION_TIME: Duration = Duration::from_secs(10);
/// Longer than the 90 s after which Go's client closes an idle connection, so that it never sends into one that is closing.
const IDLE_TIME: Duration = Duration::from_secs(120);
const HEAD_BYTES: usize = 16 * 1024;

pub(super) type Handler =
    Arc<dyn Fn(Request<Incoming>) -> BoxFuture<'static, Response<String>> + Send + Sync>;

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot listen on {address:?}: {error}. Give --{server}-bind-address a free HOST:PORT or :PORT, or 0 to turn that server off"
)]
pub(crate) struct ListenError {
    server: &'static str,
    address: String,
    error: io::Error,
}

/// Serves until dropped.
pub(crate) struct Server {
    pub address: SocketAddr,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone)]
pub(super) struct Site {
    pub handler: Handler,
    pub tls: Option<Served>,
    /// Whether a connection takes more than one request.
    pub keeps_alive: bool,
}

impl Site {
    /// `None` for the address `0`. `server` names its flag.
    pub async fn listen(
        self,
        server: &'static str,
        address: &str,
    ) -> Result<Option<Server>, ListenError> {
        if address == "0" {
            return Ok(None);
        }
        let failed = |error| ListenError {
            server,
            address: address.into(),
            error,
        };
        let candidates = resolve(address).await.map_err(failed)?;
        let listener = TcpListener::bind(&*candidates).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        tracing::info!(server, %address, "listening");
        let task = AbortOnDropHandle::new(tokio::spawn(self.accept(listener)));
        Ok(Some(Server {
            address,
            _task: task,
        }))
    }

    async fn accept(self, listener: TcpListener) {
        let limit = if self.keeps_alive {
            LASTING_CONNECTIONS
        } else {
            CONNECTIONS
        };
        let mut open = VecDeque::<AbortOnDropHandle<()>>::new();
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Out of file descriptors, most likely. Trying again at once would spin.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            // The oldest connection makes room, so that idle ones cannot lock the kubelet or the API server out.
            open.retain(|connection| !connection.is_finished());
            if open.len() >= limit {
                open.pop_front();
            }
            let site = self.clone();
            open.push_back(AbortOnDropHandle::new(tokio::spawn(async move {
                if let Err(error) = site.serve(stream).await {
                    tracing::debug!(%error, "a connection has failed");
                }
            })));
        }
    }

    async fn serve(&self, stream: TcpStream) -> Result<(), BoxError> {
        stream.set_nodelay(true)?;
        let stream = TokioIo::new(stream);
        let Some(served) = &self.tls else {
            return self.exchange(stream).await;
        };
        let context = timeout(CONNECTION_TIME, served.context())
            .await?
            .ok_or("there is no certificate")?;
        let mut stream = SslStream::new(Ssl::new(&context)?, stream)?;
        timeout(CONNECTION_TIME, Pin::new(&mut stream).accept()).await??;
        self.exchange(stream).await
    }

    async fn exchange(
        &self,
        stream: impl hyper::rt::Read + hyper::rt::Write + Unpin,
    ) -> Result<(), BoxError> {
        let handler = self.handler.clone();
        let service = service_fn(move |request| {
            let response = handler(request);
            async { Ok::<_, Infallible>(response.await) }
        });
        let connection = http1::Builder::new()
            .keep_alive(self.keeps_alive)
            .half_close(true)
            .max_buf_size(HEAD_BYTES)
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIME)
            .serve_connection(stream, service);
        if self.keeps_alive {
            Ok(connection.await?)
        } else {
            Ok(timeout(CONNECTION_TIME, connection).await??)
        }
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_bare_port_means_every_interface_of_either_family() {
        let resolved = async |address| format!("{:?}", resolve(address).await.unwrap());
        assert_eq!(resolved(":8080").await, "[[::]:8080, 0.0.0.0:8080]");
        assert_eq!(resolved("[::1]:80").await, "[[::1]:80]");
        for bad in ["", "8080", ":", ":http", ":65536"] {
            assert!(resolve(bad).await.is_err(), "{bad}");
        }
    }
}
