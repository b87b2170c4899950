//! How a manager runs: what it watches, how hard it may press the API server, and its election.

use std::{collections::BTreeSet, path::PathBuf, time::Duration};

use super::scope::Scope;
use crate::{Selector, api::object::check_dns_subdomain};

const LONGEST: Duration = Duration::from_secs(365 * 86_400);
/// The API server gives up on a write after this long, whatever `timeout` it carries.
const LONGEST_WRITE: Duration = Duration::from_secs(34);

/// Settings for [`Manager::run`](super::Manager::run), which checks them.
///
/// ```
/// let options = workload_sdk::Options::default()
///     .namespace("games")
///     .metrics_bind_address(":8080");
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(super) scope: Scope,
    pub(super) workers: usize,
    pub(super) qps: f64,
    pub(super) burst: u32,
    pub(super) request_timeout: Duration,
    pub(super) reconcile_timeout: Duration,
    pub(super) shutdown_timeout: Duration,
    pub(super) metrics_address: String,
    pub(super) probe_address: String,
    pub(super) metrics_secure: bool,
    pub(super) webhook_address: Option<String>,
    pub(super) webhook_url: Option<String>,
    pub(super) cert_dir: Option<PathBuf>,
    pub(super) per_object_metrics: bool,
    pub(super) leader_elect: bool,
    pub(super) lease_duration: Duration,
    pub(super) renew_deadline: Duration,
    pub(super) retry_period: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            scope: Scope::default(),
            workers: 8,
            qps: 100.0,
            burst: 200,
            request_timeout: Duration::from_secs(30),
            reconcile_timeout: Duration::from_secs(300),
            shutdown_timeout: Duration::from_secs(25),
            metrics_address: "0".into(),
            probe_address: "0".into(),
            metrics_secure: false,
            webhook_address: None,
            webhook_url: None,
            cert_dir: None,
            per_object_metrics: false,
            leader_elect: true,
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

impl Options {
    /// Watches only this namespace, so that a Role is enough, and keeps the Lease there. By default all are watched.
    pub fn namespace(mut self, namespace: impl Into<String>) -> Self {
        self.scope.home = Some(namespace.into());
        self.scope.namespaces = self.scope.home.clone().map(|home| vec![home]);
        self
    }

    /// Watches only these namespaces, so that a Role in each is enough. There must be at least one.
    ///
    /// It replaces [`namespace`](Self::namespace). The Lease is in the process's own namespace, and its
    /// [name](Self::lease_name) follows from the list.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let names: BTreeSet<_> = namespaces.into_iter().filter_map(non_empty).collect();
        self.scope.home = None;
        self.scope.namespaces = Some(Vec::from_iter(names));
        self
    }

    /// Reconciles only the owners whose labels match, so that several deployments can share them out.
    ///
    /// The [Lease's name](Self::lease_name) then defaults to one that follows from the selector. An owner
    /// that several match is reconciled by the first to take it.
    pub fn owner_selector(mut self, selector: Selector) -> Self {
        self.scope.owner_selector = Some(selector).filter(|it| !it.is_everything());
        self
    }

    /// How many owners each controller reconciles at once. Default 8.
    ///
    /// All reconciles share one connection, on which the API server takes 100 requests at a time by default. Each
    /// may have one in flight and all share 24 more, so requests can queue there with over 70 workers in all.
    pub fn workers(mut self, workers: usize) -> Self {
        self.workers = workers;
        self
    }

    /// Requests per second to the API server. Default 100; zero or less lifts the limit. Events
    /// have an equal allowance of their own. Watches and the Lease are not counted.
    pub fn kube_api_qps(mut self, qps: f64) -> Self {
        self.qps = qps;
        self
    }

    /// How many requests may be sent at once after a lull. Default 200.
    pub fn kube_api_burst(mut self, burst: u32) -> Self {
        self.burst = burst;
        self
    }

    /// How long the API server has to send a whole reply. Default 30 s. A list gets four times
    /// as long, and the wait for the rate limit is not counted. The API server gives up on a write
    /// after 34 s, whatever this says.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = timeout;
        self
    }

    /// How long one reconcile may run before it is cancelled and retried. Default 5 min.
    pub fn reconcile_timeout(mut self, timeout: Duration) -> Self {
        self.reconcile_timeout = timeout;
        self
    }

    /// How long shutdown may take: finishing reconciles, sending events and giving up the Lease.
    /// Default 25 s, within a Pod's usual grace period.
    pub fn shutdown_timeout(mut self, timeout: Duration) -> Self {
        self.shutdown_timeout = timeout;
        self
    }

    /// Serves `/metrics` at `HOST:PORT`, or at `:PORT` on all interfaces. `0`, the default, is
    /// off. [`Manager::addresses`](super::Manager::addresses) tells which port a port of 0 got.
    pub fn metrics_bind_address(mut self, address: impl Into<String>) -> Self {
        self.metrics_address = address.into();
        self
    }

    /// Serves `/healthz` and `/readyz`, at an address written as for the metrics. Off by default.
    ///
    /// This server and that of the metrics each allow a connection 10 s and a request 16 KiB. Each keeps at most
    /// 128 connections open, and closes the oldest first.
    pub fn health_probe_bind_address(mut self, address: impl Into<String>) -> Self {
        self.probe_address = address.into();
        self
    }

    /// Serves `/metrics` over TLS, and only to the bearer token of an account that may `get` that URL. Off by default.
    ///
    /// The certificate is that of the webhooks. A good token is remembered for a minute, or for ten while the API
    /// server cannot be asked, and a bad one for 5 s.
    pub fn metrics_secure(mut self, on: bool) -> Self {
        self.metrics_secure = on;
        self
    }

    /// Serves the webhooks at an address written as for the metrics. Without a [URL](Self::webhook_url), the process is taken
    /// to be behind the Service of its manifests. By default the address follows from the URL, and else they are not served.
    pub fn webhook_bind_address(mut self, address: impl Into<String>) -> Self {
        self.webhook_address = non_empty(address);
        self
    }

    /// Registers the webhooks at `https://HOST:PORT` until the manager stops, for a process outside the cluster. A port of 0
    /// means any free one.
    pub fn webhook_url(mut self, url: impl Into<String>) -> Self {
        self.webhook_url = non_empty(url);
        self
    }

    /// Serves the `tls.crt` and `tls.key` in this folder, in place of a certificate of the program's own, and reloads them. If
    /// it has a `ca.crt`, that is added to the `caBundle`s.
    pub fn cert_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cert_dir = Some(folder.into()).filter(|folder| !folder.as_os_str().is_empty());
        self
    }

    /// Exports replica counts for each owner, as well as their sums. Off by default.
    pub fn per_object_metrics(mut self, on: bool) -> Self {
        self.per_object_metrics = on;
        self
    }

    /// Works only while holding a Lease, and only on owners that no other installation is reconciling. On by
    /// default. Without it, nothing stops two processes from scaling the same owner.
    pub fn leader_elect(mut self, on: bool) -> Self {
        self.leader_elect = on;
        self
    }

    /// Where the Lease is. By default in the one given to [`namespace`](Self::namespace), else in the
    /// Pod's own or the kubeconfig context's.
    pub fn lease_namespace(mut self, namespace: impl Into<String>) -> Self {
        self.scope.lease_namespace = non_empty(namespace);
        self
    }

    /// The Lease's name. By default the manager's, with a hash of any [owner selector](Self::owner_selector)
    /// and [list of namespaces](Self::namespaces).
    pub fn lease_name(mut self, name: impl Into<String>) -> Self {
        self.scope.lease_name = non_empty(name);
        self
    }

    /// How long a standby waits after the last renewal that it saw. Default 15 s.
    ///
    /// A write must commit between the renew deadline and this, so the server is told to give up
    /// on one after four fifths of the difference: 4 s by default. Once a write has run out of
    /// that time, as behind a slow webhook, the leader lengthens the Lease, and later writes get the
    /// whole [request timeout](Self::request_timeout).
    pub fn lease_duration(mut self, duration: Duration) -> Self {
        self.lease_duration = duration;
        self
    }

    /// How long a leader goes on without a renewal before it stops. Default 10 s.
    pub fn renew_deadline(mut self, deadline: Duration) -> Self {
        self.renew_deadline = deadline;
        self
    }

    /// The pause between tries to take or renew the Lease. Default 2 s.
    ///
    /// A process that finds no Lease waits one and a half of these, in case its holder puts it back. If the
    /// holder fails to renew in that time, both can act until its next renewal or its deadline.
    pub fn retry_period(mut self, period: Duration) -> Self {
        self.retry_period = period;
        self
    }

    /// The `timeout` that a write usually carries to the server.
    pub(super) fn write_timeout(&self) -> Duration {
        if !self.leader_elect {
            return self.request_timeout;
        }
        let margin = self.lease_duration.saturating_sub(self.renew_deadline);
        self.request_timeout.min(margin * 4 / 5)
    }

    /// What a leader adds to that, and to the Lease's duration, while writes are slow.
    pub(super) fn extra_write_time(&self) -> Duration {
        let longest = self.request_timeout.min(LONGEST_WRITE);
        longest.saturating_sub(self.write_timeout())
    }

    pub(super) fn check(&self, manager: &str) -> Result<(), String> {
        check_dns_subdomain("manager name", manager)?;
        self.scope.check()?;
        if self.workers == 0 {
            return Err("the number of workers must be at least 1".into());
        }
        if self.qps.is_nan() || (self.qps > 0.0 && self.burst == 0) {
            return Err(
                "the API rate limit needs a number for QPS and a burst of at least 1; \
                 a QPS of 0 lifts it"
                    .into(),
            );
        }
        for (what, time) in [
            ("request timeout", self.request_timeout),
            ("reconcile timeout", self.reconcile_timeout),
            ("shutdown timeout", self.shutdown_timeout),
            ("lease duration", self.lease_duration),
            ("renew deadline", self.renew_deadline),
            ("retry period", self.retry_period),
        ] {
            if time.is_zero() || time > LONGEST {
                return Err(format!("the {what} must be above zero and at most a year"));
            }
        }
        let lease = self.lease_duration;
        let renew = self.renew_deadline;
        let retry = self.retry_period;
        if lease <= renew || renew <= retry * 6 / 5 {
            return Err(format!(
                "the lease duration ({lease:?}) must exceed the renew deadline ({renew:?}), \
                 and that must exceed 1.2 times the retry period ({retry:?})"
            ));
        }
        Ok(())
    }
}

fn non_empty(text: impl Into<String>) -> Option<String> {
    Some(text.into()).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bad_setting_is_named() {
        let good = Options::default;
        let second = Duration::from_secs(1);
        assert_eq!(good().check("fleet.example"), Ok(()));
        for (options, named) in [
            (good().namespace("a/../b"), "namespace \"a/../b\""),
            (good().namespace("a.b"), "namespace \"a.b\""),
            (good().namespace(""), "is empty"),
            (good().namespaces([""]), "is empty"),
            (good().namespaces(["a", "B"]), "namespace \"B\""),
            (good().lease_name("A"), "lease name"),
            (good().workers(0), "workers"),
            (good().kube_api_burst(0), "burst"),
            (good().request_timeout(Duration::MAX), "request timeout"),
            (good().lease_duration(10 * second), "lease duration (10s)"),
            (good().retry_period(9 * second), "retry period (9s)"),
        ] {
            let error = options.check("fleet").unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }

    #[test]
    fn a_leaders_writes_expire_within_the_lease_margin() {
        let options = Options::default().leader_elect(true);
        assert_eq!(options.write_timeout(), Duration::from_secs(4));
        assert_eq!(options.extra_write_time(), Duration::from_secs(26));
        let patient = options.request_timeout(Duration::from_secs(3600));
        assert_eq!(patient.extra_write_time(), Duration::from_secs(30));
        assert_eq!(
            patient.leader_elect(false).extra_write_time(),
            Duration::ZERO
        );
    }
}
