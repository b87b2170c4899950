//! Leader election on a Lease, with client-go's fields, each write guarded by resourceVersion.
//!
//! A renewal sent at `t` opens the fence until `t + renew_deadline`. A standby sees that renewal
//! after `t`, so it cannot take over before `t + lease_duration`. The difference is the time that
//! the leader's last writes have to commit or expire. While writes are slow, a renewal carries a
//! longer duration: see [`Fence`].
//!
//! No crate for kube 5 both guards the Lease in this way and stops a leader that is cut off.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client, api::PostParams};
use prometheus::{IntCounter, IntGauge};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::Options;
use crate::{
    client::{
        ApiError, Fence,
        lease::{Coverage, Observer, held, holder, released},
    },
    telemetry::Metrics,
    writer::NAMESPACE_TERMINATING,
};

#[derive(Debug, thiserror::Error)]
pub(super) enum LeaseError {
    #[error(
        "not allowed to {verb} the Lease {lease}: {cause}. Grant what the `rbac` command prints, or \
         choose another --leader-elect-resource-namespace"
    )]
    Denied {
        verb: &'static str,
        lease: String,
        cause: String,
    },
    #[error("cannot {verb} the Lease {lease}: {cause}. {fix}")]
    Failed {
        verb: &'static str,
        lease: String,
        cause: String,
        fix: &'static str,
    },
    #[error("lost the Lease {lease}, and stopped writing: {cause}")]
    Lost { lease: String, cause: String },
}

pub(super) struct Elector {
    api: Api<Lease>,
    name: String,
    /// `namespace/name`, for messages.
    key: String,
    identity: String,
    coverage: Coverage,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    fence: Arc<Fence>,
    leading: IntGauge,
    slow_renewals: IntCounter,
    /// The reply to our last write, while it is known to be the latest.
    written: Option<Lease>,
    deadline: Instant,
}

impl Elector {
    pub fn new(
        client: Client,
        manager: &str,
        options: &Options,
        fence: Arc<Fence>,
        metrics: &Metrics,
    ) -> Self {
        let name = &*options.scope.lease_name(manager);
        let namespace = options.scope.lease_namespace(client.default_namespace());
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| manager.into());
        Self {
            api: Api::namespaced(client.clone(), namespace),
            name: name.into(),
            key: format!("{namespace}/{name}"),
            // A restarted container has the same host name, but not the old one's pending writes.
            identity: format!("{host}_{:032x}", fastrand::u128(..)),
            coverage: options.scope.coverage(),
            lease_duration: options.lease_duration,
            renew_deadline: options.renew_deadline,
            retry_period: options.retry_period,
            fence,
            leading: metrics.leading(name),
            slow_renewals: metrics.slow_renewals(name),
            written: None,
            deadline: Instant::now(),
        }
    }

    /// Stands by until the Lease is ours. Fails only on what looks like a mistake in the set-up:
    /// once the Lease has been read, an outage is ridden out. It tells of each read that finds the Lease
    /// `held_by_another`, and of the start of each `outage`.
    pub async fn acquire(
        &mut self,
        held_by_another: impl Fn(),
        outage: impl Fn(),
    ) -> Result<(), LeaseError> {
        tracing::info!(lease = self.key, identity = self.identity, "standing by");
        let mut observer = Observer::new(self.retry_period * 3 / 2);
        let mut reached = false;
        let mut failing = false;
        loop {
            let mut pause = self.retry_period.mul_f64(1.0 + fastrand::f64() / 5.0);
            let failure = match self.read().await {
                Err(error) if !reached && !matches!(error.code(), Some(429 | 500..)) => {
                    return Err(self.explain("get", &error));
                }
                Err(error) => Some(error),
                Ok(lease) => {
                    reached = true;
                    let spec = lease.as_ref().map(|l| l.spec.clone().unwrap_or_default());
                    let wait = observer.wait(spec.as_ref(), &self.identity);
                    if wait.is_zero() {
                        let verb = if lease.is_some() { "update" } else { "create" };
                        match self.write(lease).await {
                            Ok(()) => break,
                            Err(error) => match error.code() {
                                Some(409) => None,
                                Some(400 | 403 | 404 | 422) => {
                                    return Err(self.explain(verb, &error));
                                }
                                _ => Some(error),
                            },
                        }
                    } else {
                        if lease.is_some() {
                            held_by_another();
                        }
                        pause = pause.min(wait);
                        None
                    }
                }
            };
            if let Some(error) = failure.as_ref().filter(|_| !failing) {
                tracing::warn!(
                    lease = self.key,
                    error = error.in_full(),
                    "cannot try for the lease"
                );
                if error.suggests_outage() {
                    outage();
                }
            }
            failing = failure.is_some();
            sleep(pause).await;
        }

        self.leading.set(1);
        tracing::info!(lease = self.key, "became the leader");
        Ok(())
    }

    /// Renews the Lease until it is lost.
    pub async fn hold(&mut self) -> LeaseError {
        let mut last_error = None;
        let cause = loop {
            let deadline = self.deadline;
            let renewal = timeout_at(deadline, async {
                _ = timeout(self.retry_period, self.fence.extra_time_wanted()).await;
                self.renew().await
            });
            match renewal.await {
                Ok(Ok(false)) => break "it was given to another process".into(),
                Ok(Ok(true)) if self.fence.is_open() => last_error = None,
                Ok(Err(error)) => {
                    let error = error.in_full();
                    tracing::warn!(lease = self.key, error, "cannot renew the lease");
                    last_error = Some(error);
                }
                Ok(Ok(true)) | Err(_) => {
                    let why = last_error.map(|e| format!(" ({e})")).unwrap_or_default();
                    break format!(
                        "it was not renewed within {:?}, the --leader-elect-renew-deadline{why}",
                        self.renew_deadline
                    );
                }
            }
        };
        self.fence.close();
        self.leading.set(0);
        let lease = self.key.clone();
        LeaseError::Lost { lease, cause }
    }

    /// Frees the Lease for a standby. No write of ours may still be able to commit.
    pub async fn release(&mut self) {
        self.leading.set(0);
        let mut outcome = self.try_release().await;
        // A renewal that was cancelled may have committed between our read and our write.
        if outcome.as_ref().is_err_and(|e| e.code() == Some(409)) {
            outcome = self.try_release().await;
        }
        match outcome {
            Ok(()) => tracing::info!(lease = self.key, "gave up the lease"),
            Err(e) => tracing::warn!(
                lease = self.key,
                error = e.in_full(),
                "left the lease to expire"
            ),
        }
    }

    async fn try_release(&self) -> Result<(), ApiError> {
        let lease = self.read().await?;
        if let Some(mut lease) = lease.filter(|lease| self.is_ours(lease)) {
            lease.spec = lease.spec.map(released);
            let params = PostParams::default();
            self.api.replace(&self.name, &params, &lease).await?;
        }
        Ok(())
    }

    /// Whether the Lease is still ours.
    async fn renew(&mut self) -> Result<bool, ApiError> {
        if let Some(lease) = self.written.take()
            && self.write(Some(lease)).await.is_ok()
        {
            return Ok(true);
        }
        self.slow_renewals.inc();
        match self.read().await? {
            Some(lease) if !self.is_ours(&lease) => Ok(false),
            lease => self.write(lease).await.map(|()| true),
        }
    }

    async fn read(&self) -> Result<Option<Lease>, ApiError> {
        Ok(self.api.get_opt(&self.name).await?)
    }

    /// Takes or renews the Lease, provided that it is still as it was read.
    async fn write(&mut self, read: Option<Lease>) -> Result<(), ApiError> {
        let exists = read.is_some();
        let params = PostParams::default();
        let mut lease = read.unwrap_or_default();
        lease.metadata.name = Some(self.name.clone());
        lease.metadata.managed_fields = None;
        self.coverage.write_to(&mut lease);
        let extra_time = self.fence.begin_renewal();
        let duration = self.lease_duration + extra_time;
        lease.spec = Some(held(lease.spec, &self.identity, duration));
        let sent = Instant::now();
        self.written = Some(if exists {
            self.api.replace(&self.name, &params, &lease).await?
        } else {
            self.api.create(&params, &lease).await?
        });
        self.deadline = sent + self.renew_deadline;
        self.fence.extend(self.deadline, extra_time);
        Ok(())
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        lease.spec.as_ref().and_then(holder) == Some(&self.identity)
    }

    fn explain(&self, verb: &'static str, error: &ApiError) -> LeaseError {
        let lease = self.key.clone();
        let cause = error.in_full();
        let fix = match error.code() {
            Some(403) if !error.has_cause(NAMESPACE_TERMINATING) => {
                return LeaseError::Denied { verb, lease, cause };
            }
            Some(401) => "Check the credentials of the kubeconfig's user",
            Some(400) if verb == "get" => "Check the kubeconfig's server, which may need https://",
            Some(_) => "Choose an existing namespace with --leader-elect-resource-namespace",
            None => {
                "Check the kubeconfig's server and certificate-authority, and that the server is up"
            }
        };
        LeaseError::Failed {
            verb,
            lease,
            cause,
            fix,
        }
    }
}
