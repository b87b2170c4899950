//! The manager's `kube::Client`s: three lanes over one connection pool, so that neither the
//! Lease nor events ever queue with the writes of reconcilers.

mod call;
mod fence;
mod lane;
mod limiter;
mod transport;

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use kube::{Client, Config};

pub(crate) use fence::Fence;
use lane::{Lane, Server, Traffic};
use limiter::Limiter;
pub(crate) use transport::cause;

use crate::telemetry::Metrics;

pub(crate) struct Settings {
    /// The program's name, for the User-Agent. The server also takes it as the field manager.
    pub name: String,
    pub qps: f64,
    pub burst: u32,
    pub request_timeout: Duration,
    pub lease_timeout: Duration,
    pub fence: Arc<Fence>,
    pub metrics: Metrics,
}

pub(crate) struct Clients {
    pub work: Client,
    pub events: Client,
    pub lease: Client,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up the connection to {host}: {cause}. Check the kubeconfig's cluster and user")]
pub(crate) struct ConnectError {
    host: String,
    cause: String,
}

impl Clients {
    /// Loads credentials, but sends nothing.
    pub async fn new(config: Config, settings: Settings) -> Result<Self, ConnectError> {
        let url = &config.cluster_url;
        let authority = url.authority().map_or("", |authority| authority.as_str());
        let host = authority.rsplit('@').next().unwrap_or_default().to_owned();
        let failed = |error: &(dyn std::error::Error + 'static)| ConnectError {
            host: host.clone(),
            cause: cause(error),
        };

        let namespace = config.default_namespace.clone();
        let transport = tokio::task::spawn_blocking(|| transport::build(config))
            .await
            .map_err(|error| failed(&error))?
            .map_err(|error| failed(&error))?;
        let version = env!("CARGO_PKG_VERSION");
        let user_agent = format!("{}/workload-sdk-{version}", settings.name);
        let user_agent = HeaderValue::try_from(user_agent).map_err(|error| failed(&error))?;
        // A standby sends little else, and a dashboard needs one series to find.
        settings.metrics.requests("200", "GET", &host);

        let server = Arc::new(Server {
            transport,
            host,
            user_agent,
            fence: settings.fence,
            metrics: settings.metrics,
        });
        let client = |traffic, qps, timeout| {
            let limiter = Limiter::new(qps, settings.burst);
            let lane = Arc::new(Lane::new(server.clone(), traffic, limiter, timeout));
            let service = tower::service_fn(move |request| lane.clone().send(request));
            Client::new(service, &namespace)
        };
        Ok(Self {
            work: client(Traffic::Work, settings.qps, settings.request_timeout),
            events: client(Traffic::Events, settings.qps, settings.request_timeout),
            lease: client(Traffic::Lease, 0.0, settings.lease_timeout),
        })
    }
}
