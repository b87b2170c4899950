//! Starting a proxy, and what a test asks of it.

use std::net::{Ipv4Addr, TcpListener};
use std::path::Path;
use std::sync::Arc;

use kube::{Client, Config};

use tokio_util::sync::CancellationToken;

use super::request::{Request, Verb};
use super::rule::RuleBuilder;
use super::server;
use super::state::State;
use crate::Access;
use crate::error::{Context, Result};
use crate::worker::Worker;

/// A loopback server that passes requests on to the API server, logs them, and applies faults.
/// It is cheap: start one for each test. It stops when dropped.
///
/// It speaks plain HTTP and asks for no credentials: while it runs, any local process can act
/// through it on the test cluster.
pub struct Proxy {
    access: Access,
    state: Arc<State>,
    _server: Worker,
}

impl std::fmt::Debug for Proxy {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proxy")
            .field("url", &self.config().cluster_url)
            .finish_non_exhaustive()
    }
}

impl Access {
    /// Starts a fault proxy that acts with these credentials.
    pub async fn proxy(&self) -> Result<Proxy> {
        const LISTEN: &str = "listen on loopback";
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).cannot(LISTEN)?;
        listener.set_nonblocking(true).cannot(LISTEN)?;
        let url = format!("http://{}", listener.local_addr().cannot(LISTEN)?);
        let mut upstream = self.config();
        // One request in must be one request out, or the log would not be true.
        upstream.default_retry = false;
        let state = Arc::<State>::default();
        let shared = state.clone();
        let server = Worker::spawn("fault proxy", move || {
            let listener = tokio::net::TcpListener::from_std(listener).cannot(LISTEN)?;
            Ok(server::serve(
                listener,
                Client::try_from(upstream).cannot("make a client")?,
                shared,
            ))
        })?;
        Ok(Proxy {
            access: Access::new(&self.scratch, &url, None).await?,
            state,
            _server: server,
        })
    }
}

impl Proxy {
    /// The configuration for a controller in this process. As with any kubeconfig, a client made
    /// from it retries 429, 503 and 504 by itself unless `default_retry` is turned off.
    pub fn config(&self) -> Config {
        self.access.config()
    }

    /// A kubeconfig file for a controller in another process.
    pub fn kubeconfig(&self) -> &Path {
        self.access.kubeconfig()
    }

    /// Starts a rule for requests with this verb and resource. Where several rules match a
    /// request, the oldest applies.
    pub fn on(&self, verb: Verb, resource: &str) -> RuleBuilder {
        RuleBuilder::new(self.state.rules.clone(), verb, resource)
    }

    /// Holds back every event on watches of `resource`, including watches opened later. Lists and
    /// gets still show the truth.
    pub fn hold_watches(&self, resource: &str) {
        self.state.watches(resource).hold(true);
    }

    /// Ends the hold, and delivers the held events in order.
    pub fn release_watches(&self, resource: &str) {
        self.state.watches(resource).hold(false);
    }

    /// Breaks the connections of the open watches of `resource`. Clients resume where they were.
    pub fn cut_watches(&self, resource: &str) {
        self.state.watches(resource).cut();
    }

    /// Drops any held events and has the API server end the watches of `resource` with its own
    /// 410, so that clients must list again. If none is open, the next one gets it. A hold stays in
    /// force for the watches that follow.
    pub fn expire_watches(&self, resource: &str) {
        self.state.watches(resource).expire();
    }

    /// Does [`expire_watches`](Self::expire_watches), then waits until a client has listed again
    /// and opened a new watch.
    ///
    /// The proxy carries protobuf as well as JSON, and lets a streaming list through after a 410, which
    /// is how client-go first tries to list again. So this also works against `kube-controller-manager`.
    pub async fn force_relist(&self, resource: &str) -> Result<()> {
        let watches = self.state.watches(resource);
        watches.expire();
        crate::wait::patiently(
            format!("a client lists and watches {resource} again"),
            watches.renewed(),
        )
        .await
    }

    /// Starts an outage: open connections break, and new requests are logged and hung up on.
    pub fn cut_off(&self) {
        self.state.link.lock().cancel();
    }

    /// Ends the outage.
    pub fn restore(&self) {
        let mut link = self.state.link.lock();
        if link.is_cancelled() {
            *link = CancellationToken::new();
        }
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state
            .log
            .lock()
            .iter()
            .map(|entry| entry.lock().clone())
            .collect()
    }

    /// How many requests so far had this verb and resource, whatever became of them.
    pub fn count(&self, verb: Verb, resource: &str) -> usize {
        self.state
            .log
            .lock()
            .iter()
            .filter(|entry| entry.lock().is(verb, resource))
            .count()
    }

    /// Empties the log, so that `requests` and `count` start from now.
    pub fn clear_requests(&self) {
        self.state.log.lock().clear();
    }
}
