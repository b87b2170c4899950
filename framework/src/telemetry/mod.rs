//! What a running controller tells its operators: metrics, Kubernetes events, logs and traces.

mod events;
mod logs;
mod metrics;
#[cfg(feature = "otlp")]
mod otlp;
mod secrets;
mod subscriber;

pub(crate) use events::Events;
pub use logs::LogFormat;
pub(crate) use metrics::{ChildMetrics, ControllerMetrics, Metrics, WebhookMetrics};
pub use subscriber::{Telemetry, TelemetryError};
