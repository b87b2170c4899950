//! Pods that hold user sessions. At scale-down the idlest goes, once it has drained.
//!
//! Each Pod serves two calls on `spec.port`, and answers both with its number of sessions:
//! `GET /sessions`, and `POST /drain`, after which it takes no new ones. A Pod that does not
//! answer may hold sessions, so it is chosen last and is not deleted until it does.

mod api;
mod sessions;
pub mod v1alpha1;
mod webhooks;

use std::sync::Arc;

use serde_json::json;
use workload_sdk::{
    Action, BoxError, Child, Context, Controller, Error, Manager, PodView, Selector, State,
    children::Retire,
    ranking::{self, Cost, OnFailure},
    webhook::{Operation, Webhook},
};

pub use api::{SessionPool, SessionPoolSpec, SessionPoolStatus};
use sessions::{PATIENCE, ask};

/// A Pod with this label set to `true` is never chosen or deleted.
pub const IN_USE: &str = "apps.example.com/in-use";
/// A Pod with this label is kept from Cluster Autoscaler, whatever has made it.
pub const HOLDS_SESSIONS: &str = "apps.example.com/holds-sessions";
/// Marks a victim, so that it is still the victim after the controller restarts.
pub const DRAINING: &str = "apps.example.com/draining";

/// The controller with its CRD, its webhooks and its permissions.
pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|pool| Selector::try_from(&pool.spec.selector));
    Manager::new("sessionpool")
        .converts::<v1alpha1::SessionPool, SessionPool>()
        .webhook(Webhook::validating(webhooks::refuse_overlap).on([Operation::Create]))
        .webhook(Webhook::mutating(webhooks::keep_on_its_node).selecting(HOLDS_SESSIONS))
        .controller(controller)
}

async fn reconcile(pool: Arc<SessionPool>, cx: Context<SessionPool>) -> Result<Action, Error> {
    let (spec, port) = (&pool.spec, pool.spec.port);
    let count = move |_: &_, pod: Child<PodView>| ask(pod.ip(), port, "GET", "/sessions");
    let idlest = Cost::new("sessions", count)
        .timeout(PATIENCE)
        .on_failure(OnFailure::DeleteLast);
    let ranker = ranking::stock_with(idlest.into_rule());

    let pods = cx.claim::<PodView>().await?;
    let mut pods = pods.classified_by(|pod| match pod.state() {
        State::Active if pod.label(DRAINING).is_some() => State::Draining,
        state => state,
    });
    let scaled = pods
        .scale_to(spec.replicas, &spec.template, &ranker)
        .protect(|pod| pod.label(IN_USE) == Some("true"))
        .retire(|pod, _| drain(&cx, pod, port))
        .await;

    let counts = pods.replica_counts(&spec.template, 0);
    let mut status = pool.status.clone().unwrap_or_default();
    (status.replicas, status.ready_replicas) = (counts.replicas, counts.ready);
    status.observed_generation = pool.metadata.generation.unwrap_or_default();
    let conditions = &mut status.conditions;
    conditions.report("ReplicaFailure", scaled.as_ref().err());
    conditions.report_progress(spec.replicas, counts.replicas, counts.ready);
    cx.set_status(&status).await?;
    scaled.map(|_| Action::await_change())
}

async fn drain(
    cx: &Context<SessionPool>,
    pod: Child<PodView>,
    port: u16,
) -> Result<Retire, BoxError> {
    if pod.label(DRAINING).is_none() {
        let mark = json!({ "metadata": { "labels": { DRAINING: "true" } } });
        cx.claim().await?.patch(&pod, mark).await?;
    }
    Ok(match ask(pod.ip(), port, "POST", "/drain").await? {
        0 => Retire::Delete,
        _ => Retire::Draining,
    })
}
