//! etcd is restored from a backup under a running controller, so resource versions go back.

use anyhow::Result;
use k8s_openapi::{
    api::core::v1::Pod,
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch},
};
use myreplicaset::MyReplicaSet;
use serde_json::{Value, json};
use workload_sdk::{Options, manifests};
use workload_sdk_testkit::{
    Cluster, eventually,
    proxy::{Proxy, Verb},
};

use super::trial::annotation;
use crate::support::{Running, parked_set};

/// A control plane of its own, used through the `default` namespace.
struct Plane {
    cluster: Cluster,
    proxy: Proxy,
    sets: Api<MyReplicaSet>,
    pods: Api<Pod>,
}

impl Plane {
    async fn start() -> Result<Self> {
        let cluster = Cluster::builder()
            .controllers([""; 0])
            .scheduler(false)
            .nodes(0);
        let cluster = cluster.start().await?;
        Ok(Self {
            proxy: cluster.proxy().await?,
            sets: Api::default_namespaced(cluster.client()?),
            pods: Api::default_namespaced(cluster.client()?),
            cluster,
        })
    }

    async fn install_crd(&self) -> Result<()> {
        let crds = Api::<CustomResourceDefinition>::all(self.cluster.client()?);
        crds.create(&Default::default(), &manifests::crd::<MyReplicaSet>())
            .await?;
        let all = ListParams::default();
        let served = eventually("the CRD is served", || self.sets.list(&all));
        served.satisfies(|_| true).await?;
        Ok(())
    }

    fn run_controller(&self) -> Running {
        Running::start(
            myreplicaset::manager(),
            self.proxy.config(),
            Options::default().leader_elect(false),
        )
    }

    async fn create(&self, name: &str, replicas: i32) -> Result<()> {
        let set = serde_json::from_value(parked_set(name, replicas))?;
        self.sets.create(&Default::default(), &set).await?;
        Ok(())
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<()> {
        self.sets
            .patch(name, &Default::default(), &Patch::Merge(patch))
            .await?;
        Ok(())
    }

    /// Waits until the set's status answers its spec with this count, and returns its Pods.
    async fn settled(&self, name: &str, count: i32) -> Result<Vec<String>> {
        let answers_spec = |set: &MyReplicaSet| {
            let status = set.status.as_ref();
            status.map(|it| (it.replicas, Some(it.observed_generation)))
                == Some((count, set.metadata.generation))
        };
        eventually(name, || self.sets.get(name))
            .satisfies(answers_spec)
            .await?;
        let its_own = ListParams::default().labels(&format!("app={name}"));
        let pods = eventually("its Pods", || self.pods.list(&its_own));
        let pods = pods
            .satisfies(|it| it.items.len() == count as usize)
            .await?;
        Ok(pods.iter().map(ResourceExt::name_any).collect())
    }

    /// Moves both watches' versions far beyond what a restored server reaches during a test.
    async fn advance_versions(&self, name: &str, count: i32) -> Result<()> {
        for n in 0..400 {
            self.patch(name, annotation("filler", n)).await?;
        }
        self.patch(name, json!({ "spec": { "replicas": count } }))
            .await?;
        self.settled(name, count).await.map(drop)
    }

    /// A new set gets exactly its Pods, however often it is reconciled.
    async fn assert_new_set_is_exact(&self) -> Result<()> {
        self.create("new", 10).await?;
        self.settled("new", 10).await?;
        for n in 0..3 {
            let template = annotation("pass", n);
            self.patch("new", json!({ "spec": { "template": template } }))
                .await?;
            self.settled("new", 10).await?;
        }
        Ok(())
    }

    /// How many Pods the controller has created and deleted since the proxy's log was cleared.
    fn writes(&self) -> [usize; 2] {
        [Verb::Create, Verb::Delete].map(|verb| self.proxy.count(verb, "pods"))
    }
}

#[tokio::test]
async fn restore_causes_no_surplus_and_lost_pods_are_replaced() -> Result<()> {
    let plane = Plane::start().await?;
    plane.install_crd().await?;
    plane.create("web", 5).await?;
    let first = plane.run_controller();
    let backed_up = plane.settled("web", 5).await?;
    first.stop().await?;
    let backup = plane.cluster.back_up().await?;
    let _controller = plane.run_controller();

    // The second time, the controller's requests wait out the outage and then succeed. Nothing but
    // the versions can then tell it what has happened.
    for sees_the_outage in [true, false] {
        // If the restored spec of 5 met the cached 2 Pods, there would be 3 too many.
        plane.advance_versions("web", 2).await?;
        let stall = |resource| plane.proxy.on(Verb::Watch, resource).stall();
        let stalled = (!sees_the_outage).then(|| ["pods", "myreplicasets"].map(stall));
        plane.proxy.clear_requests();
        plane.cluster.restore(&backup).await?;
        drop(stalled);

        plane.assert_new_set_is_exact().await?;
        assert_eq!(plane.settled("web", 5).await?, backed_up);
        plane
            .pods
            .delete(&backed_up[0], &Default::default())
            .await?;
        plane.settled("web", 5).await?;
        assert_eq!(
            plane.writes(),
            [11, 0],
            "sees the outage: {sees_the_outage}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn wiped_control_plane_is_served_once_its_crd_is_back() -> Result<()> {
    let plane = Plane::start().await?;
    let empty = plane.cluster.back_up().await?;
    plane.install_crd().await?;
    let _controller = plane.run_controller();
    plane.create("web", 1).await?;
    plane.advance_versions("web", 2).await?;

    plane.proxy.clear_requests();
    plane.cluster.restore(&empty).await?;
    let not_served = || async {
        let requests = plane.proxy.requests();
        anyhow::Ok(requests.iter().any(|it| it.upstream_status == Some(404)))
    };
    eventually("the controller misses its CRD", not_served)
        .is(true)
        .await?;
    plane.install_crd().await?;
    plane.assert_new_set_is_exact().await?;
    assert_eq!(plane.writes(), [10, 0]);
    Ok(())
}
