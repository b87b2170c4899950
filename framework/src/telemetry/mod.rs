//! What a running controller tells its operators: metrics, Kubernetes events, logs and traces.

mod events;
mod metrics;

pub(crate) use events::Events;
pub(crate) use metrics::{CacheMetrics, ChildMetrics, ControllerMetrics, Metrics};
