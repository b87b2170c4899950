//! The proxy's HTTP server: logs each request, picks its rule and carries the fault out.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use http::header::{
    ACCEPT_ENCODING, AUTHORIZATION, CONNECTION, CONTENT_LENGTH, HOST, TRANSFER_ENCODING,
};
use http::request::Parts;
use http_body_util::BodyExt;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use kube::Client;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use super::reply::{Response, boxed};
use super::rule::{Active, Fault};
use super::state::State;
use super::{Reply, Request, Verb};

pub(super) async fn serve(listener: TcpListener, upstream: Client, state: Arc<State>) {
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, most likely: wait for some to be freed.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let link = state.link.lock().clone();
        let (upstream, state, request_link) = (upstream.clone(), state.clone(), link.clone());
        let service = service_fn(move |request| {
            receive(
                request,
                upstream.clone(),
                state.clone(),
                request_link.is_cancelled(),
            )
        });
        let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
        if link.is_cancelled() {
            // Served as far as its first request, so that the log shows how clients back off.
            tokio::spawn(connection);
        } else {
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    () = link.cancelled() => {}
                    _ = connection => {}
                }
            });
        }
    }
}

/// An error makes hyper close the connection without an answer.
async fn receive(
    request: http::Request<Incoming>,
    upstream: Client,
    state: Arc<State>,
    cut_off: bool,
) -> io::Result<Response> {
    let (head, body) = request.into_parts();
    let body = body.collect().await.map_err(io::Error::other)?.to_bytes();
    let request = Request::parse(&head, body);
    let entry = Arc::new(Mutex::new(request.clone()));
    state.log.lock().push(entry.clone());
    if cut_off {
        return Err(io::ErrorKind::ConnectionAborted.into());
    }
    let claim = state
        .rules
        .lock()
        .iter()
        .find_map(|rule| Some((rule.claim(&request)?, rule.clone())));
    let (client, answer) = oneshot::channel();
    let mut exchange = Exchange {
        head,
        request,
        entry,
        upstream,
        state,
        client: Some(client),
    };
    // On a task of its own, since hyper drops this future when the client leaves, whereas a request
    // that has been sent can still take effect.
    tokio::spawn(async move {
        match claim {
            Some((_in_hand, rule)) => drop(exchange.apply(&rule).await),
            None => exchange.pass().await,
        }
    });
    answer.await.map_err(io::Error::other)
}

struct Exchange {
    head: Parts,
    request: Request,
    entry: Arc<Mutex<Request>>,
    upstream: Client,
    state: Arc<State>,
    client: Option<oneshot::Sender<Response>>,
}

impl Exchange {
    async fn apply(&mut self, rule: &Active) -> Option<()> {
        match &rule.fault {
            Fault::Answer(reply) => {
                rule.fire();
                self.make_up(reply);
            }
            Fault::ForwardThenAnswer(reply) => {
                self.forward().await;
                rule.fire();
                self.make_up(reply);
            }
            Fault::AnswerThenForward(reply) => {
                rule.fire();
                self.make_up(reply);
                rule.released().await?;
                self.forward().await;
            }
            Fault::Stall => {
                rule.fire();
                rule.released().await?;
                self.pass().await;
            }
            Fault::ForwardThenStall => {
                let response = self.forward().await;
                rule.fire();
                rule.released().await?;
                self.answer(response);
            }
            Fault::Alter(change) => {
                rule.fire();
                let Ok(mut body) = serde_json::from_slice(&self.request.body) else {
                    self.make_up(
                        &Reply::status(415).message("the fault proxy can alter only a JSON body"),
                    );
                    return None;
                };
                change(&mut body);
                self.request.body = body.to_string().into();
                self.pass().await;
            }
        }
        Some(())
    }

    async fn pass(&mut self) {
        let response = self.forward().await;
        self.answer(response);
    }

    /// `None` if the API server cannot be reached, which the client then sees as a broken connection.
    async fn forward(&self) -> Option<Response> {
        let mut head = self.head.clone();
        // Without `Accept-Encoding`, watch events arrive in a form that can be told apart.
        for header in [
            HOST,
            AUTHORIZATION,
            CONNECTION,
            CONTENT_LENGTH,
            TRANSFER_ENCODING,
            ACCEPT_ENCODING,
        ] {
            head.headers.remove(header);
        }
        let watches = self.state.watches(&self.request.resource);
        let response = if self.request.verb == Verb::Watch {
            watches.open(self.upstream.clone(), head).await?
        } else {
            if self.request.verb == Verb::List {
                watches.note_list();
            }
            let request = http::Request::from_parts(head, self.request.body.clone().into());
            boxed(self.upstream.send(request).await.ok()?)
        };
        self.entry.lock().upstream_status = Some(response.status().as_u16());
        Some(response)
    }

    fn make_up(&mut self, reply: &Reply) {
        self.answer(reply.response().map(boxed));
    }

    /// `None` hangs up.
    fn answer(&mut self, response: Option<Response>) {
        if let (Some(client), Some(response)) = (self.client.take(), response) {
            self.entry.lock().status = Some(response.status().as_u16());
            let _ = client.send(response);
        }
    }
}
