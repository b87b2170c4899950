//! Work that runs to completion, and groups of Pods, on the real API server.
//!
//! A number in a comment is that of a report in kubernetes/kubernetes, or for groups in kubernetes-sigs/lws.

mod group_faults;
mod groups;
mod groups_in_place;
mod job;
mod job_faults;
mod job_histories;
mod job_schema;
mod jobs;
mod server;

use anyhow::Result;
use workload_sdk::manifests;
use workload_sdk_testkit::{Cluster, SharedCluster};

use crate::support::Scene;

static CLUSTER: SharedCluster = SharedCluster::new(|| {
    Cluster::builder()
        .crd(manifests::crd::<workloads::MyJob>())
        .crd(manifests::crd::<modelserver::ModelServer>())
        .controllers([
            "garbagecollector",
            "horizontalpodautoscaling",
            "job",
            "resourcequota",
            "ttl-after-finished",
        ])
        .controller_manager_arg("--kube-api-qps=200")
        .api_server_arg("--enable-priority-and-fairness=false")
});

async fn scene(name: &str) -> Result<Scene> {
    Scene::on(CLUSTER.get().await?, name).await
}
