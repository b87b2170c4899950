//! The policy: keep `replicas` runners, retire the oldest first, and never a busy one.

use std::sync::Arc;

use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector, ranking};

use super::api::RunnerPool;

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|pool| Selector::try_from(&pool.spec.selector));
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

async fn reconcile(pool: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let ranker = ranking::stock_with(ranking::oldest_first());
    let mut pods = cx.claim::<PodView>().await?;
    let scaled = pods
        .scale_to(pool.spec.replicas, &pool.spec.template, &ranker)
        .protect(|pod| pod.label("busy") == Some("true"))
        .await;

    // Status comes before the error is returned, so that the pool's owner can see it.
    let mut status = pool.status.clone().unwrap_or_default();
    status.replicas = pods.count();
    let failure = scaled.as_ref().err();
    status.conditions.report("ReplicaFailure", failure);
    cx.set_status(&status).await?;
    scaled.map(|_| Action::await_change())
}
