//! The service beneath every lane, with its type erased.

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, combinators::UnsyncBoxBody};
use kube::client::Body;
use tower::util::BoxCloneSyncService;

use crate::BoxError;

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, BoxError>>;
pub(super) type Transport = BoxCloneSyncService<Request<Body>, Reply, BoxError>;

/// Sends each request through `client`, with whatever layers that has.
pub(super) fn through(client: kube::Client) -> Transport {
    Transport::new(tower::service_fn(move |request| {
        let client = client.clone();
        async move { Ok(boxed(client.send(request).await?)) }
    }))
}

/// Waits for the whole body.
pub(super) async fn collected<B: hyper::body::Body>(
    reply: Response<B>,
) -> Result<Response<Bytes>, B::Error> {
    let (head, body) = reply.into_parts();
    Ok(Response::from_parts(head, body.collect().await?.to_bytes()))
}

pub(super) fn boxed<B>(response: Response<B>) -> Reply
where
    B: hyper::body::Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
{
    response.map(|body| body.map_err(Into::into).boxed_unsync())
}
