//! Keeps one Pod for each number below `replicas`, and replaces them in order when the template changes.

use std::sync::Arc;

use workload_sdk::rollout::{Keys, Revision};
use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector};

use super::api::RunnerPool;

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims_ordinals::<PodView>(|owner| Selector::try_from(&owner.spec.selector))
        .stores_revisions();
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

async fn reconcile(owner: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let spec = &owner.spec;
    let ordinals = Keys::ordinals(0, spec.replicas);
    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .keep_each(ordinals, Revision::of(&spec.template))
        .ordered(true)
        .strategy(&spec.update_strategy)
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
    fn new_template_replaces_every_pod_under_its_own_name() -> Result<()> {
        let sample = include_str!("../sample.yaml");
        let mut run = Simulation::new(super::manager).apply(sample).start()?;
        run.settle()?;
        let template = json!({ "metadata": { "labels": { "version": "2" } } });
        let change = json!({ "spec": { "template": template } });
        run.world().patch("RunnerPool", "sample", change)?;
        run.settle()?;

        let pods = run.world().pods();
        let names = Vec::from_iter(pods.iter().map(|pod| pod.name()));
        assert_eq!(names, ["sample-0", "sample-1", "sample-2"]);
        assert!(pods.iter().all(|pod| pod.label("version") == Some("2")));
        Ok(())
    }

    /// Each seed is one schedule of these steps, among lagging watches, lost replies and restarts.
    #[test]
    fn broken_template_takes_no_place_from_the_good_one() -> Result<()> {
        let broken = Step::release("RunnerPool", "sample", PodBehavior::Unready);
        Simulation::new(super::manager)
            .apply(include_str!("../sample.yaml"))
            .checks_rollout(RolloutCheck::ordinals("RunnerPool", "sample"))
            .first_steps([broken])
            .steps([Step::fail_probes(), Step::drain_a_node()])
            .last_steps([Step::scale("RunnerPool", "sample", 1..=6)])
            .run(0..20)?;
        Ok(())
    }
}
