//! A ReplicaSet controller built on `workload-sdk`.

mod api;
mod controller;

pub use api::{MyReplicaSet, MyReplicaSetSpec, MyReplicaSetStatus};
pub use controller::manager;
