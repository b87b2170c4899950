//! Admission and conversion webhooks.
//!
//! Give a [`Webhook`] to [`Manager::webhook`](crate::Manager::webhook), and a pair of versions to
//! [`Manager::converts`](crate::Manager::converts). The manager serves them with a certificate of its own, and its
//! manifests register them.

mod admission;
mod cleanup;
mod configuration;
mod conversion;
mod declaration;
mod leftovers;
mod merge;
mod outcome;
mod read_only;
mod review;
mod routes;
mod stand_in;
mod templates;
#[cfg(test)]
mod tests;

#[cfg(feature = "cli")]
pub(crate) use configuration::SERVICE_PORT;
pub(crate) use configuration::{CONFIGURATION_KINDS, CONVERTED_BY, Destination, Reach};
pub(crate) use conversion::Conversion;
pub use declaration::Webhook;
pub use kube::core::admission::Operation;
pub(crate) use outcome::{Panicked, text_response};
pub use review::Review;
pub(crate) use routes::CONVERSION_PATH;
pub use routes::Webhooks;
pub(crate) use stand_in::cause_of_stand_in;
