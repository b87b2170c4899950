//! A cluster-scoped owner, with children and dependents in the namespaces that it names, and
//! cluster-scoped children. The simulation runs the same controller.

mod real;
mod simulated;

use std::{collections::BTreeSet, sync::Arc};

use k8s_openapi::api::core::v1::{ConfigMap, PodTemplateSpec};
use kube::{CustomResource, ResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use workload_sdk::{
    Action, Conditions, Context, Controller, Error, Filter, Manager, PodView, Selector, ranking,
    rollout::{Amount, Revision, Strategy},
};

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "test.example.com",
    version = "v1",
    kind = "Tenant",
    status = "TenantStatus"
)]
pub struct TenantSpec {
    namespaces: BTreeSet<String>,
    /// Pods in each namespace, and slots.
    replicas: usize,
    image: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TenantStatus {
    conditions: Conditions,
}

#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Slot")]
pub struct SlotSpec {
    image: String,
}

fn tenant(name: &str, namespaces: &[&str], replicas: usize) -> Value {
    json!({
        "apiVersion": "test.example.com/v1", "kind": "Tenant",
        "metadata": { "name": name, "labels": { "tenant": name } },
        "spec": { "namespaces": namespaces, "replicas": replicas, "image": "v1" },
    })
}

/// `home` is the namespace for the slots' revisions. Only Pods with the label `cached` are cached.
fn manager(home: &str) -> Manager {
    let selector = |it: &Tenant| Selector::equals("tenant", &it.name_any());
    let controller = Controller::new(reconcile)
        .claims::<PodView>(selector)
        .filter::<PodView>(Filter::default().labels("cached".parse().unwrap()))
        .claims::<Slot>(selector)
        .stores_revisions_in(home)
        .keeps::<ConfigMap>();
    Manager::new("tenants")
        .crd::<Tenant>()
        .crd::<Slot>()
        .controller(controller)
}

async fn reconcile(tenant: Arc<Tenant>, cx: Context<Tenant>) -> Result<Action, Error> {
    let (spec, name) = (&tenant.spec, tenant.name_any());
    let settings = spec.namespaces.iter().map(|namespace| {
        json!({
            "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "namespace": namespace },
            "data": { &spec.image: "yes" },
        })
    });
    let mut result = cx.dependents().keep(Vec::from_iter(settings)).await;

    let template: PodTemplateSpec = serde_json::from_value(json!({
        "metadata": { "labels": { "tenant": name, "cached": "yes" } },
        "spec": { "containers": [{ "name": "main", "image": spec.image }] },
    }))
    .map_err(Error::terminal)?;
    let strategy = Strategy::rolling_update(Amount::Count(1), Amount::Count(0));
    let ranker = ranking::stock();
    for (_, pods) in cx.claim_each::<PodView>(&spec.namespaces).await? {
        let roll = async {
            let mut pods = pods?;
            let rolled = pods.roll_to(spec.replicas, Revision::of(&template), &ranker);
            rolled.strategy(&strategy).await.into_result().map(drop)
        };
        result = result.and(roll.await);
    }

    let mut slot = Slot::new(
        "",
        SlotSpec {
            image: spec.image.clone(),
        },
    );
    slot.labels_mut().insert("tenant".into(), name);
    let (mut slots, oldest) = (cx.claim::<Slot>().await?, ranking::oldest_first());
    let rolled = slots
        .roll_to(spec.replicas, Revision::of(&slot), &oldest)
        .strategy(&strategy);
    result
        .and(rolled.await.into_result())
        .map(|_| Action::await_change())
}
