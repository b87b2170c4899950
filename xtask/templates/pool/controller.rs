//! Keeps `replicas` Pods. A scale-down removes the oldest first, and never one that is busy.

use std::sync::Arc;

use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector, ranking};

use super::api::RunnerPool;

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|owner| Selector::try_from(&owner.spec.selector));
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

async fn reconcile(owner: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let (spec, ranker) = (&owner.spec, ranking::stock_with(ranking::oldest_first()));
    let mut pods = cx.claim::<PodView>().await?;
    let scaled = pods
        .scale_to(spec.replicas, &spec.template, &ranker)
        .protect(|pod| pod.label("busy") == Some("true"))
        .await;

    // The status is written before an error is returned, so that users can see the error in it.
    let counts = pods.replica_counts(&spec.template, 0);
    let mut status = owner.status.clone().unwrap_or_default();
    status.observed_generation = owner.metadata.generation.unwrap_or_default();
    status.replicas = counts.replicas;
    status.ready_replicas = counts.ready;
    status.selector = Selector::try_from(&spec.selector)?.to_string();
    let conditions = &mut status.conditions;
    conditions.report("ReplicaFailure", scaled.as_ref().err());
    conditions.report_progress(spec.replicas, counts.replicas, counts.available);
    cx.set_status(&status).await?;
    scaled.map(|_| Action::await_change())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use workload_sdk_testkit::{Result, simulation::Simulation};

    #[test]
    fn busy_pod_outlives_a_scale_down() -> Result<()> {
        let sample = include_str!("../sample.yaml");
        let mut run = Simulation::new(super::manager).apply(sample).start()?;
        run.settle()?;
        let busy = run.world().pods()[0].name().to_owned();
        let label = json!({ "metadata": { "labels": { "busy": "true" } } });
        run.world().patch("Pod", &busy, label)?;
        let scale_down = json!({ "spec": { "replicas": 0 } });
        run.world().patch("RunnerPool", "sample", scale_down)?;
        run.settle()?;

        let left = run.world().pods();
        assert_eq!(Vec::from_iter(left.iter().map(|pod| pod.name())), [busy]);
        // Helm and Flux wait for as long as this condition is there.
        let sample = run.world().get("RunnerPool", "sample").unwrap();
        assert_eq!(sample["status"]["conditions"][0]["type"], "Reconciling");
        Ok(())
    }
}
