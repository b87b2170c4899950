//! Runs one Pod to its success for each index below `completions`.

use std::sync::Arc;

use workload_sdk::{Action, Context, Controller, Error, Manager, PodView};
use workload_sdk::{kube::ResourceExt, pod, ranking, work::Work};

use super::api::RunnerPool;

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .owns::<PodView>()
        .counts_results_of::<PodView>();
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

async fn reconcile(owner: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let (spec, ranker) = (&owner.spec, ranking::stock());
    let mut pods = cx.claim::<PodView>().await?;
    let report = pods
        .run_to(Work::indexed(spec.completions), &spec.template, &ranker)
        .parallelism(spec.parallelism)
        .backoff_limit(spec.backoff_limit)
        .adapt(|index, pod| pod::give_index(pod, &owner.name_any(), index))
        .await;

    // The status is where results are counted, so it is written before any error is returned.
    cx.set_status(report.work_status()).await?;
    report.into_result().map(|_| Action::await_change())
}
