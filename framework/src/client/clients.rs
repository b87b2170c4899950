//! The manager's `kube::Client`s: several lanes to one server, so that neither the
//! Lease nor events ever queue with the writes of reconcilers.

use std::{sync::Arc, time::Duration};

use http::HeaderValue;
use kube::Client;

use super::{
    Connection, Endpoint, ExtraLayer, Fence, address,
    cause::cause,
    cluster::Cluster,
    lane::{Lane, Server, Traffic},
    limiter::Limiter,
    transport,
};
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
    /// The innermost first.
    pub layers: Vec<ExtraLayer>,
}

pub(crate) struct Clients {
    pub work: Client,
    pub events: Client,
    pub lease: Client,
    new_unfenced: Box<dyn Fn() -> Client + Send + Sync>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot set up the connection to {host}: {cause}. Check the kubeconfig's cluster and user")]
pub(crate) struct ConnectError {
    host: String,
    cause: String,
}

impl Clients {
    /// Loads credentials, but sends nothing.
    pub async fn new(endpoint: Endpoint, settings: Settings) -> Result<Self, ConnectError> {
        let (host, namespace) = match &endpoint {
            Endpoint::Cluster(config) => {
                let host = address::host(&config.cluster_url);
                (host.to_owned(), config.default_namespace.clone())
            }
            Endpoint::Service(client) => ("service".into(), client.default_namespace().into()),
        };
        let failed = |error: &(dyn std::error::Error + 'static)| ConnectError {
            host: host.clone(),
            cause: cause(error),
        };

        let (mut transport, cluster) = match endpoint {
            Endpoint::Cluster(config) => {
                let cluster = Cluster::new(*config).await;
                let cluster = cluster.map_err(|error| failed(&*error))?;
                (cluster.clone().transport(), Some(cluster))
            }
            Endpoint::Service(client) => (transport::through(client), None),
        };
        for layer in settings.layers {
            let inner = Connection(Client::new(transport, &namespace));
            transport = transport::through(layer(inner));
        }
        let version = env!("CARGO_PKG_VERSION");
        let user_agent = format!("{}/workload-sdk-{version}", settings.name);
        let user_agent = HeaderValue::try_from(user_agent).map_err(|error| failed(&error))?;
        // A standby sends little else, and a dashboard needs one series to find.
        settings.metrics.requests("200", "GET", &host);

        let server = Arc::new(Server {
            transport,
            cluster,
            host,
            user_agent,
            fence: settings.fence,
            metrics: settings.metrics,
            warnings: Default::default(),
        });
        let client = move |traffic, qps, timeout| {
            let limiter = Limiter::new(qps, settings.burst);
            let lane = Arc::new(Lane::new(server.clone(), traffic, limiter, timeout));
            let service = tower::service_fn(move |request| lane.clone().send(request));
            Client::new(service, &namespace)
        };
        Ok(Self {
            work: client(Traffic::Work, settings.qps, settings.request_timeout),
            events: client(Traffic::Events, settings.qps, settings.request_timeout),
            lease: client(Traffic::Lease, 0.0, settings.lease_timeout),
            new_unfenced: Box::new(move || {
                client(Traffic::AnyReplica, settings.qps, settings.request_timeout)
            }),
        })
    }

    /// A client that may write whether or not this process leads, with a rate limit of its own.
    pub fn for_any_replica(&self) -> Client {
        (self.new_unfenced)()
    }
}
