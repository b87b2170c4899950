//! A ReplicaSet controller built on `workload-sdk`.

mod api;

pub use api::{MyReplicaSet, MyReplicaSetSpec, MyReplicaSetStatus};
