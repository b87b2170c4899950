//! The client of a webhook's function.

use http::{Method, Request};
use kube::{Client, client::Body};

use crate::BoxError;

/// What is posted to these groups is a question, and is not stored.
const REVIEWS: [&str; 2] = [
    "/apis/authentication.k8s.io/",
    "/apis/authorization.k8s.io/",
];

/// The configurations promise the API server that no webhook has side effects, which lets it call them in a dry run.
pub(super) fn read_only(client: Client) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: Request<Body>| {
        let client = client.clone();
        async move {
            let is_review = REVIEWS
                .iter()
                .any(|group| request.uri().path().starts_with(group));
            if request.method() != Method::GET && !is_review {
                return Err(BoxError::from(
                    "a webhook must not write, since its request may yet fail; write from a reconciler",
                ));
            }
            Ok(client.send(request).await?)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}
