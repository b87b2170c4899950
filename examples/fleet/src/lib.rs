//! Game servers: a rolling update that spares allocated Pods, with a Service, a ConfigMap and an
//! optional PodDisruptionBudget beside them.

mod api;

use std::sync::Arc;

use k8s_openapi::api::{
    core::v1::{ConfigMap, Secret, Service},
    policy::v1::PodDisruptionBudget,
};
use kube::ResourceExt;
use serde_json::json;
use workload_sdk::{
    Action, Context, Controller, DataDigest, Error, Manager, PodView, Selector,
    children::Removal,
    pod, ranking,
    rollout::{Amount, Revision},
};

pub use api::{Fleet, FleetSpec};

/// Each server has this label, with the name of its fleet.
pub const FLEET: &str = "games.example.com/fleet";
/// A matchmaker puts this label on a server while it has players.
pub const ALLOCATED: &str = "games.example.com/allocated";

/// The controller with its CRD and permissions.
pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|fleet| Selector::equals(FLEET, &fleet.name_any()))
        .stores_revisions()
        .keeps::<Service>()
        .keeps::<ConfigMap>()
        .keeps::<PodDisruptionBudget>()
        .reads::<DataDigest<Secret>>();
    Manager::new("fleet")
        .crd::<Fleet>()
        .controller(controller)
        .permit(pod::eviction_permission())
}

async fn reconcile(fleet: Arc<Fleet>, cx: Context<Fleet>) -> Result<Action, Error> {
    // Trouble with one of these must not stop the servers from being scaled, so its error waits.
    let kept = keep_dependents(&fleet, &cx).await;

    let (spec, ranker) = (&fleet.spec, ranking::stock());
    let mut template = spec.template.clone();
    let labels = &mut template.metadata.get_or_insert_default().labels;
    (labels.get_or_insert_default()).insert(FLEET.into(), fleet.name_any());
    let mut revision = Revision::of(&template);
    let mut missing = None;
    if let Some(name) = &spec.secret_name {
        match cx.get::<DataDigest<Secret>>(name)? {
            Some(secret) => revision = revision.with("secret", &*secret),
            // No retry is needed, because asking for the Secret has the fleet woken when it appears.
            None => missing = Some(Error::terminal(format!("there is no Secret {name}"))),
        }
    }

    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .roll_to(spec.replicas, revision, &ranker)
        .strategy(&spec.strategy)
        .paused(spec.paused || missing.is_some())
        .protect(|pod| pod.label(ALLOCATED).is_some())
        .remove_by(Removal::Evict)
        .await;
    cx.set_status(&rolled.status(fleet.status.as_ref())).await?;
    rolled.into_result()?;
    kept?;
    missing.map_or(Ok(Action::await_change()), Err)
}

/// None of these is adopted, because a fleet could otherwise take over any Service or ConfigMap by its name.
async fn keep_dependents(fleet: &Fleet, cx: &Context<Fleet>) -> Result<(), Error> {
    let (spec, name) = (&fleet.spec, fleet.name_any());
    let service = json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "name": name },
        "spec": { "clusterIP": "None", "selector": { FLEET: name } },
    });
    let settings = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name },
        "data": spec.settings,
    });
    let selector = Selector::equals(FLEET, &name)?;
    let budget = spec.max_disrupted.map(|most| {
        pod::disruption_budget(&name, &selector, spec.replicas, Amount::Count(most.into()))
    });
    let budget = budget.transpose()?;
    cx.dependents()
        .keep(service)
        .keep(settings)
        .keep(budget)
        .await
}
