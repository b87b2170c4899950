//! All of a manager's webhooks, by the paths that they are served at.

use http::{Response, StatusCode};
use kube::{
    Client,
    api::DynamicObject,
    core::admission::{AdmissionResponse, AdmissionReview},
};

use super::{
    admission::{Request, admit, admit_if_convertible},
    conversion::{Conversion, Conversions},
    declaration::Webhook,
    outcome::{Panics, json_response, text_response},
};
use crate::DecodeError;

pub(crate) const CONVERSION_PATH: &str = "/convert";
pub(super) const CONVERTIBLE_PATH: &str = "/validate-convertible";

/// A manager's webhooks without their server, from [`Manager::webhooks`](crate::Manager::webhooks). The simulation calls them
/// through this.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("Webhooks({:?})", self.paths())]
pub struct Webhooks {
    pub(super) admission: Vec<Route>,
    pub(super) conversions: Conversions,
}

#[derive(Clone)]
pub(super) struct Route {
    pub path: String,
    /// What the API server calls it in a refusal.
    pub name: String,
    pub webhook: Webhook,
}

impl Webhooks {
    /// The path is controller-runtime's, and stays the same when a webhook for another kind is added.
    pub(crate) fn add(&mut self, webhook: Webhook) {
        let resource = &webhook.resource;
        let is_alike = |route: &&Route| {
            route.webhook.mutates == webhook.mutates && route.webhook.resource == *resource
        };
        let verb = if webhook.mutates {
            "mutate"
        } else {
            "validate"
        };
        let number = match self.admission.iter().filter(is_alike).count() {
            0 => String::new(),
            earlier => format!("-{}", earlier + 1),
        };
        let (group, version) = (&resource.group, &resource.version);
        let path = format!(
            "/{verb}-{}-{version}-{}{number}",
            group.replace('.', "-"),
            resource.kind.to_lowercase()
        );
        let name = format!("{verb}{number}.{}.{version}.{group}", resource.plural)
            .trim_end_matches('.')
            .to_owned();
        self.admission.push(Route {
            path,
            name,
            webhook,
        });
    }

    pub(crate) fn add_conversion(&mut self, conversion: Conversion) {
        self.conversions.0.push(conversion);
    }

    pub(crate) fn conversions(&self) -> &[Conversion] {
        &self.conversions.0
    }

    /// Whether there is nothing to serve.
    pub fn is_empty(&self) -> bool {
        self.paths().is_empty()
    }

    pub(crate) fn paths(&self) -> Vec<&str> {
        let mut paths = Vec::from_iter(self.admission.iter().map(|route| &*route.path));
        if !self.conversions().is_empty() {
            paths.extend([CONVERSION_PATH, CONVERTIBLE_PATH]);
        }
        paths
    }

    /// Answers the AdmissionReview or ConversionReview that has been posted to `path`. The functions read through `client`.
    pub async fn answer(&self, path: &str, body: &[u8], client: Client) -> Response<String> {
        let panics = Panics::default();
        let answered = if path == CONVERSION_PATH {
            let converted = serde_json::from_slice(body)
                .and_then(|review| self.conversions.answer(review, &panics));
            converted
                .map(|response| json_response(&response.into_review()))
                .map_err(DecodeError::from)
        } else if path.starts_with("/validate-") || path.starts_with("/mutate-") {
            self.admit(path, body, client, &panics).await
        } else {
            return text_response(StatusCode::NOT_FOUND, "not found");
        };
        let mut response = answered.unwrap_or_else(|error| {
            text_response(
                StatusCode::BAD_REQUEST,
                format!("the body is no review: {error}"),
            )
        });
        panics.mark(&mut response);
        response
    }

    async fn admit(
        &self,
        path: &str,
        body: &[u8],
        client: Client,
        panics: &Panics,
    ) -> Result<Response<String>, DecodeError> {
        let review: AdmissionReview<DynamicObject> = serde_json::from_slice(body)?;
        let request: Request = review
            .try_into()
            .map_err(|_| DecodeError::new("missing field `request`"))?;
        let span = tracing::Span::current();
        span.record("operation", tracing::field::debug(&request.operation));
        span.record(
            "object",
            format!(
                "{}/{}",
                request.namespace.as_deref().unwrap_or_default(),
                request.name
            ),
        );
        let response = match self.admission.iter().find(|route| route.path == path) {
            Some(route) => admit(&route.webhook, &request, client, panics).await,
            None if path == CONVERTIBLE_PATH => {
                admit_if_convertible(&self.conversions, &request, panics)
            }
            // In an upgrade, the configuration is ahead of the old replicas, which go on as they did before it.
            None => {
                let mut response = AdmissionResponse::from(&request);
                response.warnings = Some(vec![format!(
                    "the replica that was asked has no webhook {path}"
                )]);
                response
            }
        };
        span.record("allowed", response.allowed);
        Ok(json_response(&response.into_review()))
    }
}
