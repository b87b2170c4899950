//! Installs the process's `tracing` subscriber: logs on standard error and, if asked, OTLP traces.

use tracing_subscriber::{EnvFilter, filter::LevelFilter, prelude::*, util::TryInitError};

use super::logs::{self, LogFormat};

/// The installed logs and traces. `Manager::main` sets them up itself; use this with
/// [`Manager::run`](crate::Manager::run).
///
/// Logs go to standard error, filtered by `RUST_LOG` (default `info`). Whatever that says, the
/// lines in which kube quotes a response body or a kubeconfig are left out.
///
/// With the `otlp` feature, traces are exported when `OTEL_EXPORTER_OTLP_ENDPOINT` or
/// `OTEL_EXPORTER_OTLP_TRACES_ENDPOINT` is set, or `OTEL_TRACES_EXPORTER` is `otlp`, and log lines
/// then carry a `trace_id`. The protocol is `http/protobuf`, over HTTP or HTTPS. The standard
/// variables for headers, time-out, CA certificate, sampling, batching and the resource apply.
/// gRPC, JSON, compression, client certificates and proxies are not supported. A setting that
/// cannot be used is logged as an error, and the program runs without traces. `OTEL_SDK_DISABLED`
/// switches them off, and an `OTEL_EXPORTER_OTLP_TIMEOUT` of 0 means no limit.
///
/// Each reconcile is a trace, with spans for its claims, rankings and requests. A request outside a
/// reconcile, such as a Lease renewal, is a trace of its own.
///
/// ```no_run
/// use workload_sdk::{LogFormat, Telemetry};
///
/// # async fn example() -> Result<(), workload_sdk::BoxError> {
/// let telemetry = Telemetry::install("fleet", LogFormat::Json).await?;
/// // Run the manager here.
/// telemetry.flush().await;
/// # Ok(()) }
/// ```
#[derive(Debug)]
#[must_use = "call `flush` before exit, or the last spans are lost"]
#[non_exhaustive]
pub struct Telemetry {
    #[cfg(feature = "otlp")]
    traces: Option<super::otlp::Traces>,
}

/// The process already has a `tracing` subscriber.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up logs and traces: the process already has a tracing subscriber or logger")]
pub struct TelemetryError(#[source] TryInitError);

impl Telemetry {
    /// Sets the global subscriber. `service` is the traces' `service.name`, unless the environment
    /// gives one. Spans are sent on the tokio runtime that this is called on.
    pub async fn install(service: &str, format: LogFormat) -> Result<Self, TelemetryError> {
        let wanted = EnvFilter::builder()
            .with_default_directive(LevelFilter::INFO.into())
            .from_env_lossy();
        let logs = logs::layer(format, wanted, std::io::stderr);
        let subscriber = tracing_subscriber::registry().with(logs);

        #[cfg(feature = "otlp")]
        let traces = super::otlp::Traces::from_env(service);
        #[cfg(feature = "otlp")]
        if let Ok(Some(traces)) = traces {
            let subscriber = subscriber.with(traces.layer());
            subscriber.try_init().map_err(TelemetryError)?;
            let traces = Some(traces);
            return Ok(Self { traces });
        }

        subscriber.try_init().map_err(TelemetryError)?;
        #[cfg(feature = "otlp")]
        if let Err(error) = traces {
            tracing::error!(%error, "running without traces");
        }
        tracing::debug!(service, "traces are off");
        Ok(Self {
            #[cfg(feature = "otlp")]
            traces: None,
        })
    }

    /// Sends the remaining spans and stops exporting. Gives up after three seconds.
    pub async fn flush(self) {
        #[cfg(feature = "otlp")]
        if let Some(traces) = self.traces {
            traces.flush().await;
        }
    }
}
