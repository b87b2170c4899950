//! `/healthz` and `/readyz`.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::FutureExt;
use http::StatusCode;

use super::{
    certificate::Served,
    http::{ListenError, Server, Site},
};
use crate::webhook::text_response;

/// What `/readyz` waits for.
#[derive(Clone, Default)]
pub(crate) struct Readiness {
    /// Set once the caches are filled, or another process has been seen to lead. It does not count behind a Service, which sends
    /// requests only to ready Pods, since the caches may need a conversion.
    pub caches: Option<Arc<AtomicBool>>,
    pub webhooks: Option<Served>,
}

impl Readiness {
    fn holds(&self) -> bool {
        self.caches
            .as_ref()
            .is_none_or(|filled| filled.load(Relaxed))
            && self.webhooks.as_ref().is_none_or(Served::is_trusted)
    }
}

pub(crate) async fn serve_probes(
    address: &str,
    readiness: Readiness,
) -> Result<Option<Server>, ListenError> {
    let handler = Arc::new(move |request: http::Request<_>| {
        let response = match (request.uri().path(), readiness.holds()) {
            ("/healthz", _) | ("/readyz", true) => text_response(StatusCode::OK, "ok"),
            ("/readyz", false) => text_response(StatusCode::SERVICE_UNAVAILABLE, "starting"),
            _ => text_response(StatusCode::NOT_FOUND, "not found"),
        };
        std::future::ready(response).boxed()
    });
    Site {
        handler,
        tls: None,
        keeps_alive: false,
    }
    .listen("health-probe", address)
    .await
}

#[cfg(test)]
mod tests {
    use tokio::{
        io::{AsyncReadExt, AsyncWriteExt},
        net::TcpStream,
    };

    use super::*;
    use crate::serving::http::CONNECTIONS;

    async fn status(server: &Server, path: &str) -> String {
        let mut stream = TcpStream::connect(server.address).await.unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut line = [0; 12];
        stream.read_exact(&mut line).await.unwrap();
        String::from_utf8_lossy(&line[9..]).into()
    }

    #[tokio::test]
    async fn probes_answer_despite_idle_connections() {
        let filled = Arc::new(AtomicBool::new(false));
        let readiness = Readiness {
            caches: Some(filled.clone()),
            webhooks: None,
        };
        let server = serve_probes("127.0.0.1:0", readiness)
            .await
            .unwrap()
            .unwrap();
        let mut idle = Vec::new();
        for _ in 0..CONNECTIONS + 10 {
            idle.push(TcpStream::connect(server.address).await.unwrap());
        }
        assert_eq!(status(&server, "/healthz").await, "200");
        assert_eq!(status(&server, "/readyz").await, "503");
        filled.store(true, Relaxed);
        assert_eq!(status(&server, "/readyz?verbose").await, "200");
        assert_eq!(status(&server, "/metrics").await, "404");
    }

    #[tokio::test]
    async fn a_taken_port_names_its_flag() {
        let first = serve_probes("127.0.0.1:0", Readiness::default())
            .await
            .unwrap()
            .unwrap();
        let address = first.address.to_string();
        let error = serve_probes(&address, Readiness::default())
            .await
            .err()
            .unwrap()
            .to_string();
        assert!(error.contains(&address) && error.contains("--health-probe-bind-address"));
    }
}
