//! Workloads that take the manifests of the built-in kinds, written against the public API only.

pub mod daemon_set;
pub mod deployment;
pub mod job;
pub mod stateful_set;

use k8s_openapi::api::apps::v1::ReplicaSet;
use workload_sdk::{Manager, manifests::Permission};

pub use daemon_set::{MyDaemonSet, MyDaemonSetSpec, MyDaemonSetStatus};
pub use deployment::{MyDeployment, MyDeploymentSpec};
pub use job::{MyJob, MyJobSpec};
pub use stateful_set::{MyStatefulSet, MyStatefulSetSpec, MyStatefulSetStatus};

/// The controllers with their CRDs and permissions. They share one cache of Pods.
pub fn manager() -> Manager {
    Manager::new("workloads")
        .crd::<MyDeployment>()
        .crd::<MyStatefulSet>()
        .crd::<MyDaemonSet>()
        .crd::<MyJob>()
        .controller(deployment::controller())
        .controller(stateful_set::controller())
        .controller(daemon_set::controller())
        .controller(job::controller())
        .permit(Permission::on::<MyJob>(&["delete"]))
        .permit(Permission::on::<ReplicaSet>(&["get", "delete"]))
}

/// The default of a field.
fn number<const N: i32>() -> i32 {
    N
}
