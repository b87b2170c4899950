//! What a process serves: probes, metrics and webhooks, with the certificate for them.

mod certificate;
mod files;
mod http;
mod keeper;
mod keys;
mod laptop;
mod metrics;
mod probes;
mod secret;
mod trust;
mod webhooks;

pub(crate) use certificate::Served;
pub(crate) use http::{ListenError, Server};
pub(crate) use keeper::{Keeper, Registration};
pub(crate) use laptop::Laptop;
pub(crate) use metrics::{Tokens, serve_metrics};
pub(crate) use probes::{Readiness, serve_probes};
pub(crate) use secret::secret_name;
pub(crate) use webhooks::WebhookServer;
