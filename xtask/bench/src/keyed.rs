//! One run of one controller through the kinds that have a Pod for each ordinal or node, at two sizes.

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::{
    comparison::set_names,
    manifests,
    plane::{Plane, Status},
    report::Figures,
    subject::{Controller, Kind, Subject},
};

const SMALL: usize = 200;
const LARGE: usize = 2000;
/// How many Pods are rolled one at a time. A partition holds the others back.
const ONE_BY_ONE: usize = 40;

pub async fn run(subject: Subject) -> Result<Figures> {
    let mut figures = Figures::default();
    let (small, among_few) = stateful_set(subject, SMALL).await?;
    let (large, among_many) = stateful_set(subject, LARGE).await?;
    figures.add_with_ratio(
        "Start and roll a `Parallel` StatefulSet of 2,000: controller CPU (s)",
        large,
        0.2,
    );
    figures.add_with_limit("The same: times the CPU for 200", large / small, 12.0);
    figures.add(
        "Roll a StatefulSet of 200 one Pod at a time: CPU for each Pod (ms)",
        among_few,
    );
    figures.add("The same among 2,000 (ms)", among_many);
    figures.add_with_limit(
        "The same: times the CPU among 200",
        among_many / among_few,
        2.0,
    );

    let (small, large) = (
        daemon_set(subject, SMALL).await?,
        daemon_set(subject, LARGE).await?,
    );
    figures.add_with_ratio(
        "Start and roll a DaemonSet on 2,000 Nodes: controller CPU (s)",
        large,
        0.2,
    );
    figures.add_with_limit("The same: times the CPU for 200 Nodes", large / small, 12.0);
    Ok(figures)
}

/// Returns the seconds of CPU to start and roll it, and the milliseconds for each Pod that is then rolled alone.
async fn stateful_set(subject: Subject, size: usize) -> Result<(f64, f64)> {
    let mut workload = Workload::start(subject, Kind::StatefulSet, size, 1).await?;
    let spec = json!({
        "replicas": size,
        "podManagementPolicy": "Parallel",
        "template": { "spec": { "nodeName": "node-0" } },
    });
    let whole = workload.create_and_roll(spec).await?;
    let one_by_one = json!({ "maxUnavailable": 1, "partition": size - ONE_BY_ONE });
    let last = workload.roll(one_by_one, ONE_BY_ONE).await?;
    Ok((whole, last * 1e3 / ONE_BY_ONE as f64))
}

async fn daemon_set(subject: Subject, size: usize) -> Result<f64> {
    let mut workload = Workload::start(subject, Kind::DaemonSet, size, size).await?;
    workload.create_and_roll(json!({ "replicas": null })).await
}

struct Workload {
    plane: Plane,
    controller: Controller,
    name: Vec<String>,
    size: usize,
    version: usize,
}

impl Workload {
    async fn start(subject: Subject, kind: Kind, size: usize, nodes: usize) -> Result<Self> {
        let plane = Plane::start(subject, kind).await?;
        let add = async |number| {
            plane
                .cluster
                .nodes()
                .add(&format!("node-{number}"), [])
                .await
        };
        stream::iter(0..nodes)
            .map(add)
            .buffer_unordered(16)
            .try_collect::<()>()
            .await?;
        let controller = subject.start(kind, plane.cluster.kubeconfig()).await?;
        controller.until_idle().await?;
        Ok(Self {
            plane,
            controller,
            name: set_names("web", 1),
            size,
            version: 0,
        })
    }

    /// Returns the seconds of CPU for both. `spec` is merged into the usual one.
    async fn create_and_roll(&mut self, spec: Value) -> Result<f64> {
        let create = self.plane.create_sets_as(&self.name, |resource, name| {
            let mut set = manifests::set(resource, name, 0);
            json_patch::merge(&mut set["spec"], &spec);
            set
        });
        let start = self.cpu_until_updated(create, self.size).await?;
        Ok(start
            + self
                .roll(json!({ "maxUnavailable": "10%" }), self.size)
                .await?)
    }

    async fn roll(&mut self, limits: Value, updated: usize) -> Result<f64> {
        self.version += 1;
        let spec = json!({
            "template": { "metadata": { "annotations": { "version": self.version.to_string() } } },
            "updateStrategy": { "type": "RollingUpdate", "rollingUpdate": limits },
        });
        let edit = self.plane.patch_sets(&self.name, json!({ "spec": spec }));
        self.cpu_until_updated(edit, updated).await
    }

    async fn cpu_until_updated(
        &self,
        change: impl Future<Output = Result<()>>,
        updated: usize,
    ) -> Result<f64> {
        let before = self.controller.cpu()?;
        change.await?;
        let is_done = |it: &Status| {
            let of_ordinals = [it.replicas, it.available_replicas, it.updated_replicas];
            let of_nodes = [
                it.current_number_scheduled,
                it.number_available,
                it.updated_number_scheduled,
            ];
            [of_ordinals, of_nodes].contains(&[self.size, self.size, updated])
        };
        self.plane.until_sets(&self.name, is_done).await?.await?;
        self.plane.quiet().await?;
        Ok(self.controller.cpu()? - before)
    }
}
