//! A running control plane, and what a test asks of it.
//!
//! A cluster holds nothing that belongs to a Tokio runtime, so tests with a runtime each can share it.

mod builder;
mod running;
mod servers;
mod storage;

pub use builder::{ClusterBuilder, SharedCluster};
pub use running::Cluster;
pub use storage::Backup;
