//! What the manager lends to its controllers.

use super::installation::Installation;
use std::{sync::Arc, time::Duration};

use tokio::sync::Notify;

use crate::{
    Selector,
    clock::Clock,
    telemetry::{Events, Metrics},
};

pub(crate) struct Environment {
    pub manager_name: String,
    pub client: kube::Client,
    pub metrics: Metrics,
    pub events: Events,
    pub clock: Clock,
    /// Empty for all.
    pub namespaces: Vec<String>,
    pub owner_selector: Option<Selector>,
    /// `None` without an election.
    pub installation: Option<Arc<Installation>>,
    pub workers: usize,
    pub reconcile_timeout: Duration,
    pub election: Arc<Election>,
}

/// What the manager tells its controllers of the election.
#[derive(Default)]
pub(crate) struct Election {
    /// Notified once another process is known to lead. The caches are then filled, ready for a takeover.
    pub stands_by: Notify,
    /// Notified when the Lease cannot be read. A standby's watches may be silent through the same outage.
    pub lease_is_unreachable: Notify,
    /// Nothing is reconciled before this is notified.
    pub won: Notify,
}
