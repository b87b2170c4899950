//! What an author can put beneath the manager's clients: a service of their own, or extra layers.

use std::task::{Context, Poll};

use futures::{FutureExt, future::BoxFuture};
use http::{Request, Response};
use kube::{Client, Config, client::Body};

use crate::BoxError;

/// Where a manager's requests go.
pub(crate) enum Endpoint {
    Cluster(Box<Config>),
    /// An author's service.
    Service(Client),
}

/// An author's tower layer, with its type erased.
pub(crate) type ExtraLayer = Box<dyn FnOnce(Connection) -> Client + Send>;

/// The way to the API server: the tower service that a [layer](crate::Manager::layer) wraps.
#[derive(Clone, derive_more::Debug)]
#[debug("Connection")]
pub struct Connection(pub(super) Client);

impl tower::Service<Request<Body>> for Connection {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Response<Body>, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let client = self.0.clone();
        async move { Ok(client.send(request).await?) }.boxed()
    }
}
