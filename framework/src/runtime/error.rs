//! Why a manager could not start, or stopped before it was told to.

use super::leader::LeaseError;
use crate::{
    BoxError, client::ConnectError, controller::StartError, manifests::ManifestError,
    migration::DroppedVersion, serving::ListenError,
};

/// Why [`Manager::run`](super::Manager::run) failed. Its text gives the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct RunError(Box<Failure>);

impl From<Failure> for RunError {
    fn from(failure: Failure) -> Self {
        Self(Box::new(failure))
    }
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("{0}")]
    Option(String),
    #[error(transparent)]
    Listen(#[from] ListenError),
    #[error(transparent)]
    Certificate(crate::Error),
    #[error(transparent)]
    Declaration(#[from] ManifestError),
    #[error(transparent)]
    DroppedVersion(#[from] DroppedVersion),
    #[error(
        "cannot register the framework's metrics: {0}. Rename any of your own that start with \
         workload_, workqueue_, controller_runtime_, leader_election_, rest_client_ or process_"
    )]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error(transparent)]
    Start(#[from] StartError),
    #[error("the leader task {name:?} failed: {error}")]
    Task {
        name: String,
        #[source]
        error: BoxError,
    },
    #[error("a task of the manager ended unexpectedly: {0}")]
    Panic(#[from] tokio::task::JoinError),
}
