//! Test a Kubernetes controller in a simulation, or against a real control plane.
//!
//! A [`simulation`] runs a manager against an API server in memory, on paused time and under seeded
//! faults. It needs no installed program, and no particular operating system.
//!
//! A [`Cluster`] is real `etcd`, `kube-apiserver`, `kube-controller-manager` and `kube-scheduler`
//! processes on loopback. Only the kubelet is simulated, by [`Nodes`]. A [`proxy`] puts faults
//! between a controller and the API server. Nothing outlives the test process, even if it is
//! killed. This part of the kit runs on Linux.
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::Pod;
//! use workload_sdk_testkit::{Cluster, SharedCluster, eventually};
//!
//! static CLUSTER: SharedCluster = SharedCluster::new(Cluster::builder);
//!
//! # async fn test() -> Result<(), Box<dyn std::error::Error>> {
//! let cluster = CLUSTER.get().await?;
//! let namespace = cluster.namespace("runs").await?;
//! cluster.kubectl(["run", "web", "--image=nginx", "-n", &namespace]).await?;
//!
//! let pods = kube::Api::<Pod>::namespaced(cluster.client()?, &namespace);
//! eventually("web runs", || async {
//!     pods.get("web").await.map(|pod| pod.status.and_then(|status| status.phase))
//! })
//! .is(Some("Running".to_owned()))
//! .await?;
//! # Ok(()) }
//! ```

#![deny(missing_docs)]

mod behavior;
mod error;
mod round_trip;
pub mod simulation;
mod wait;

pub use behavior::PodBehavior;
pub use error::{Error, Result};
pub use round_trip::RoundTrip;
pub use wait::{Eventually, eventually};

// The real control plane and what serves it need Unix processes and files.
#[cfg(unix)]
mod access;
#[cfg(unix)]
mod cluster;
#[cfg(unix)]
mod kubectl;
#[cfg(unix)]
mod nodes;
#[cfg(unix)]
mod port;
#[cfg(unix)]
mod process;
#[cfg(unix)]
mod programs;
#[cfg(unix)]
pub mod proxy;
#[cfg(unix)]
mod scratch;
#[cfg(unix)]
mod worker;

#[cfg(unix)]
pub use {
    access::Access,
    cluster::{Backup, Cluster, ClusterBuilder, SharedCluster},
    kubectl::Kubectl,
    nodes::Nodes,
    port::Port,
    process::{Process, Signal},
    programs::Program,
};
