//! Keeps a pool's Pods and its Service. A new template replaces every Pod that is not busy.

use std::sync::Arc;

use serde_json::json;
use workload_sdk::k8s_openapi::api::core::v1::Service;
use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector};
use workload_sdk::{ranking, rollout::Revision};

use super::api::RunnerPool;

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|pool| Selector::try_from(&pool.spec.selector))
        .stores_revisions()
        .keeps::<Service>();
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

async fn reconcile(pool: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let kept = cx.dependents().keep(service(&pool)).await;

    let (spec, ranker) = (&pool.spec, ranking::stock_with(ranking::oldest_first()));
    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .roll_to(spec.replicas, Revision::of(&spec.template), &ranker)
        .strategy(&spec.strategy)
        .protect(|pod| pod.label("busy") == Some("true"))
        .await;

    cx.set_status(&rolled.status(pool.status.as_ref())).await?;
    rolled.into_result()?;
    kept.map(|()| Action::await_change())
}

fn service(pool: &RunnerPool) -> serde_json::Value {
    let (labels, port) = (&pool.spec.selector.match_labels, pool.spec.port);
    json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": pool.metadata.name },
        "spec": { "selector": labels, "ports": [{ "port": port }] },
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use workload_sdk_testkit::Result;
    use workload_sdk_testkit::simulation::{Fault, Simulation, Step};

    #[test]
    fn rollout_keeps_its_limit_and_ends_on_the_latest_template() -> Result<()> {
        let edit_template = Step::new("edit the template", |world| {
            let labels = json!({ "version": world.number(1..=9).to_string() });
            let patch = json!({ "spec": { "template": { "metadata": { "labels": labels } } } });
            world.patch("RunnerPool", "sample", patch)?;
            Ok(())
        });
        Simulation::new(super::manager)
            .apply(include_str!("../sample.yaml"))
            .without_faults([Fault::AlteredCreate])
            .steps([edit_template, Step::delete_a_pod()])
            .always("at most one Pod more than the three replicas", |world| {
                world.pods().iter().filter(|pod| pod.is_active()).count() <= 4
            })
            .when_settled("every Pod is up to date, behind a Service", |world| {
                let pool = world.get("RunnerPool", "sample").unwrap();
                assert_eq!(pool["status"]["updatedReplicas"], 3);
                assert!(world.get("Service", "sample").is_some());
            })
            .run(0..20)?;
        Ok(())
    }
}
