//! `/metrics`, open or behind a token.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::FutureExt;
use hashlink::LruCache;
use http::{HeaderMap, Request, Response, StatusCode, header::AUTHORIZATION};
use hyper::body::Incoming;
use k8s_openapi::api::{authentication::v1::TokenReview, authorization::v1::SubjectAccessReview};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DynamicObject},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{
    certificate::Served,
    http::{ListenError, Server, Site},
};
use crate::{Error, telemetry::Metrics, webhook::text_response};

const PATH: &str = "/metrics";
const ALLOWED_FOR: Duration = Duration::from_secs(60);
const REFUSED_FOR: Duration = Duration::from_secs(5);
/// The metrics matter most while the API server is down, so a token that was good is taken for this long if it cannot be checked.
const ALLOWED_IN_AN_OUTAGE_FOR: Duration = Duration::from_secs(600);
const TIME_FOR_REVIEWS: Duration = Duration::from_secs(5);
const REMEMBERED_TOKENS: usize = 256;

/// Checks bearer tokens with the API server.
pub(crate) struct Tokens {
    /// Set once the manager has its connection.
    pub client: OnceLock<Client>,
    /// The latest verdict on each token, by its SHA-256.
    verdicts: Mutex<LruCache<[u8; 32], (StatusCode, Instant)>>,
}

impl Default for Tokens {
    fn default() -> Self {
        Self {
            client: OnceLock::new(),
            verdicts: Mutex::new(LruCache::new(REMEMBERED_TOKENS)),
        }
    }
}

impl Tokens {
    async fn verdict(&self, headers: &HeaderMap) -> StatusCode {
        let credentials = headers
            .get(AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '));
        let Some((_, token)) =
            credentials.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        else {
            return StatusCode::UNAUTHORIZED;
        };
        let digest = openssl::sha::sha256(token.as_bytes());
        let earlier = self.verdicts.lock().get(&digest).copied();
        let lasts = |verdict| {
            if verdict == StatusCode::OK {
                ALLOWED_FOR
            } else {
                REFUSED_FOR
            }
        };
        if let Some((verdict, _)) =
            earlier.filter(|(verdict, time)| time.elapsed() < lasts(*verdict))
        {
            return verdict;
        }
        let reviewed = tokio::time::timeout(TIME_FOR_REVIEWS, self.review(token.trim())).await;
        match reviewed.map_err(Error::other).flatten() {
            Ok(verdict) => {
                self.verdicts
                    .lock()
                    .insert(digest, (verdict, Instant::now()));
                verdict
            }
            Err(error) => {
                tracing::warn!(%error, "cannot check the token of a scrape");
                let is_still_good = earlier.is_some_and(|(verdict, time)| {
                    verdict == StatusCode::OK && time.elapsed() < ALLOWED_IN_AN_OUTAGE_FOR
                });
                if is_still_good {
                    StatusCode::OK
                } else {
                    StatusCode::SERVICE_UNAVAILABLE
                }
            }
        }
    }

    async fn review(&self, token: &str) -> Result<StatusCode, Error> {
        let client = self
            .client
            .get()
            .ok_or_else(|| Error::other("there is no connection yet"))?;
        let status = ask::<TokenReview>(client, json!({ "token": token })).await?;
        if status["authenticated"] != true {
            return Ok(StatusCode::UNAUTHORIZED);
        }
        let user = &status["user"];
        let question = json!({
            "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
            "nonResourceAttributes": { "path": PATH, "verb": "get" },
        });
        let status = ask::<SubjectAccessReview>(client, question).await?;
        Ok(if status["allowed"] == true {
            StatusCode::OK
        } else {
            StatusCode::FORBIDDEN
        })
    }
}

/// Returns the review's status. Both are JSON, because the Rust types' fields differ between Kubernetes versions.
async fn ask<K: Resource<DynamicType = ()>>(client: &Client, spec: Value) -> Result<Value, Error> {
    let resource = ApiResource::erase::<K>(&());
    let review = DynamicObject::new("", &resource).data(json!({ "spec": spec }));
    let review = Api::all_with(client.clone(), &resource)
        .create(&Default::default(), &review)
        .await?;
    Ok(review.data["status"].clone())
}

pub(crate) async fn serve_metrics(
    address: &str,
    metrics: Metrics,
    secure: Option<(Served, Arc<Tokens>)>,
) -> Result<Option<Server>, ListenError> {
    let (tls, tokens) = secure.unzip();
    let handler = Arc::new(move |request| scrape(request, metrics.clone(), tokens.clone()).boxed());
    Site {
        handler,
        tls,
        keeps_alive: false,
    }
    .listen("metrics", address)
    .await
}

async fn scrape(
    request: Request<Incoming>,
    metrics: Metrics,
    tokens: Option<Arc<Tokens>>,
) -> Response<String> {
    if request.uri().path() != PATH {
        return text_response(StatusCode::NOT_FOUND, "not found");
    }
    if let Some(tokens) = tokens {
        let verdict = tokens.verdict(request.headers()).await;
        if verdict != StatusCode::OK {
            return text_response(
                verdict,
                "a scrape needs the bearer token of an account that may `get` the URL /metrics",
            );
        }
    }
    match metrics.scrape() {
        Ok(text) => text_response(StatusCode::OK, text),
        Err(error) => text_response(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()),
    }
}
