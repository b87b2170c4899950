//! Keeps `replicas` Pods, and replaces them a few at a time when the template changes.

use std::sync::Arc;

use workload_sdk::rollout::Revision;
use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector, ranking};

use super::api::RunnerPool;

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|owner| Selector::try_from(&owner.spec.selector))
        .stores_revisions();
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

async fn reconcile(owner: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let (spec, ranker) = (&owner.spec, ranking::stock());
    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .roll_to(spec.replicas, Revision::of(&spec.template), &ranker)
        .strategy(&spec.strategy)
        .await;

    // The status is written before an error is returned, so that users can see the error in it.
    cx.set_status(&rolled.status(owner.status.as_ref())).await?;
    rolled.into_result().map(|_| Action::await_change())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use workload_sdk_testkit::simulation::{RolloutCheck, Simulation, Step};
    use workload_sdk_testkit::{PodBehavior, Result};

    #[test]
    fn new_template_replaces_every_pod() -> Result<()> {
        let sample = include_str!("../sample.yaml");
        let mut run = Simulation::new(super::manager).apply(sample).start()?;
        run.settle()?;
        let template = json!({ "metadata": { "labels": { "version": "2" } } });
        let change = json!({ "spec": { "template": template } });
        run.world().patch("RunnerPool", "sample", change)?;
        run.settle()?;

        let pods = run.world().pods();
        let versions = pods.iter().map(|pod| pod.label("version"));
        assert_eq!(Vec::from_iter(versions), [Some("2"); 3]);
        Ok(())
    }

    /// Each seed is one schedule of these steps, among lagging watches, lost replies and restarts.
    #[test]
    fn broken_template_takes_no_place_from_the_good_one() -> Result<()> {
        let broken = Step::release("RunnerPool", "sample", PodBehavior::Unready);
        Simulation::new(super::manager)
            .apply(include_str!("../sample.yaml"))
            .checks_rollout(RolloutCheck::pool("RunnerPool", "sample"))
            .first_steps([broken])
            .steps([Step::fail_probes(), Step::drain_a_node()])
            .last_steps([Step::scale("RunnerPool", "sample", 1..=6)])
            .run(0..20)?;
        Ok(())
    }
}
