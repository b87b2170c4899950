//! The adopt/orphan helper and a ranker in a plain `kube_runtime::Controller`.
//!
//! | Guarantee | Here |
//! |---|---|
//! | Adoption and release hold only for the version read, and spare other owners' references | Yes |
//! | An owner that is gone adopts nothing | Yes |
//! | A Pod that changed or left the set since it was read is not deleted | Yes |
//! | The ranker's answer is checked | Yes |
//! | No Pod too many from a stale cache | Only by listing the namespace's Pods on every reconcile |
//! | No Pod too many after a create that timed out | Needs the SDK's runtime |
//! | Slow start, and back-off when new Pods fail or admission alters them | Needs the SDK's runtime |
//! | One writer at a time, metrics, probes and events | Needs the SDK's runtime |

use std::{sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::runtime::{Controller, controller::Action, reflector::ObjectRef};
use kube::{Api, Client, ResourceExt};
use serde::{Deserialize, Serialize};
use workload_sdk::manifests::{Permission, rules};
use workload_sdk::{Error, Selector, State, ownership::Claimant, pod, ranking};

/// The Pods that should exist.
#[derive(kube::CustomResource, Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[kube(group = "apps.example.com", version = "v1", kind = "Crew", namespaced)]
#[kube(doc = "Crew keeps a given number of Pods, and deletes the oldest first.")]
#[schemars(transform = rules::selector_and_template("selector", "template"))]
pub struct CrewSpec {
    /// How many Pods to keep.
    pub replicas: u16,
    /// Which Pods belong to the crew. It must match the template's labels, and cannot be changed.
    pub selector: LabelSelector,
    /// What new Pods are made from.
    #[schemars(transform = rules::long_running_pod)]
    pub template: PodTemplateSpec,
}

/// What [`run`] needs.
pub fn permissions() -> [Permission; 3] {
    [
        Permission::on::<Crew>(&["get", "list", "watch"]),
        Permission::on::<Crew>(&["update"]).subresource("finalizers"),
        Permission::on::<Pod>(&["get", "list", "watch", "create", "patch", "delete"]),
    ]
}

/// Reconciles the crews of the client's default namespace until it is dropped.
pub async fn run(client: Client) {
    let crews = Api::<Crew>::default_namespaced(client.clone());
    let pods = Api::<Pod>::default_namespaced(client.clone());
    let controller = Controller::new(crews, Default::default());
    let crews = controller.store();
    // `owns` would miss an orphan that a crew should adopt.
    let concerned = move |pod: Pod| {
        let crews = crews.state().into_iter().filter(move |crew| {
            let mut owners = pod.owner_references().iter();
            owners.any(|owner| Some(&owner.uid) == crew.metadata.uid.as_ref())
                || Selector::try_from(&crew.spec.selector).is_ok_and(|it| it.matches(pod.labels()))
        });
        crews.map(|crew| ObjectRef::from_obj(&*crew))
    };
    let retry = |_, _: &Error, _| Action::requeue(Duration::from_secs(1));
    let mut results = controller
        .watches(pods, Default::default(), concerned)
        .run(reconcile, retry, Arc::new(client))
        .boxed();
    while let Some(result) = results.next().await {
        if let Err(error) = result {
            eprintln!("{}", Error::other(error));
        }
    }
}

async fn reconcile(crew: Arc<Crew>, client: Arc<Client>) -> Result<Action, Error> {
    if crew.metadata.deletion_timestamp.is_some() {
        return Ok(Action::await_change());
    }
    let api = Api::<Pod>::default_namespaced(Client::clone(&client));
    let claimant = Claimant::new(&*crew, Selector::try_from(&crew.spec.selector)?)?;
    // A `Store` may not show the last reconcile's creates yet, and they would be made again.
    let listed = api.list(&Default::default()).await?;
    let mut pods = claimant.claim(&client, &listed).await.into_result()?;
    pods.retain(|pod| pod.state() == State::Active);

    let wanted = usize::from(crew.spec.replicas);
    for _ in pods.len()..wanted {
        let mut pod = pod::from_template(&crew.spec.template);
        pod.metadata.generate_name = Some(format!("{}-", crew.name_any()));
        pod.metadata.owner_references = Some(vec![claimant.reference().clone()]);
        api.create(&Default::default(), &pod).await?;
    }

    let ranker = ranking::stock_with(ranking::oldest_first());
    let request = ranking::Request::new(&*crew, &pods, pods.len().saturating_sub(wanted));
    let victims = ranking::choose(&ranker, &request).await;
    for victim in victims.map_err(Error::other)? {
        claimant.delete(&client, victim.child()).await?;
    }
    Ok(Action::await_change())
}
