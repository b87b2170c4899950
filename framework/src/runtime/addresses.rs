//! Where a manager's servers listen.

use std::net::SocketAddr;

use tokio::sync::watch;

/// Where a manager's servers listen, from [`Manager::addresses`](super::Manager::addresses).
///
/// Each method waits until the manager has bound its ports. It gives `None` if that server is
/// off, or if the manager failed or was dropped before then.
#[derive(Clone, Debug)]
pub struct Addresses(pub(super) watch::Receiver<Option<Bound>>);

#[derive(Clone, Copy, Debug)]
pub(super) struct Bound {
    pub metrics: Option<SocketAddr>,
    pub probes: Option<SocketAddr>,
    pub webhooks: Option<SocketAddr>,
}

impl Addresses {
    /// The address of `/metrics`.
    pub async fn metrics(&self) -> Option<SocketAddr> {
        self.bound().await?.metrics
    }

    /// The address of `/healthz` and `/readyz`.
    pub async fn probes(&self) -> Option<SocketAddr> {
        self.bound().await?.probes
    }

    /// The address of the webhooks.
    pub async fn webhooks(&self) -> Option<SocketAddr> {
        self.bound().await?.webhooks
    }

    async fn bound(&self) -> Option<Bound> {
        *self.0.clone().wait_for(Option::is_some).await.ok()?
    }
}
