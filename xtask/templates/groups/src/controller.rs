//! Keeps `replicas` groups of Pods. A group that loses a member is made again as a whole.

use std::sync::Arc;

use workload_sdk::k8s_openapi::api::core::v1::Pod;
use workload_sdk::rollout::{Keys, MEMBER, Revision};
use workload_sdk::{Action, Context, Controller, Error, Manager, PodView, Selector};
use workload_sdk::{children::Template, kube::ResourceExt, pod};

use super::api::{GroupTemplate, RunnerPool};

/// Each Pod has this label, with the name of its owner.
const OWNER: &str = "ci.example.com/owner";

pub fn manager() -> Manager {
    let controller = Controller::new(reconcile)
        .claims::<PodView>(|owner| Selector::equals(OWNER, &owner.name_any()))
        .stores_revisions();
    Manager::new("runnerpool")
        .crd::<RunnerPool>()
        .controller(controller)
}

impl<'a> From<&'a GroupTemplate> for Template<'a, Pod> {
    /// The members are named `GROUP-0`, `GROUP-1` and so on. Change each here to suit its part.
    fn from(group: &'a GroupTemplate) -> Self {
        Self::members(|_group_name, _key| {
            vec![pod::from_template(&group.template); group.size.into()]
        })
    }
}

async fn reconcile(owner: Arc<RunnerPool>, cx: Context<RunnerPool>) -> Result<Action, Error> {
    let spec = &owner.spec;
    let mut pods = cx.claim::<PodView>().await?;
    let rolled = pods
        .keep_each(Keys::ordinals(0, spec.replicas), Revision::of(&spec.group))
        .adapt(|_, pod| drop(pod.labels_mut().insert(OWNER.into(), owner.name_any())))
        .strategy(&spec.update_strategy)
        .await;

    let mut status = rolled.status(owner.status.as_ref());
    // An autoscaler averages over the selected Pods and counts groups, so it must see one Pod of each.
    status.selector += &format!(",{MEMBER}=0");
    // The status is written before an error is returned, so that users can see the error in it.
    cx.set_status(&status).await?;
    rolled.into_result().map(|_| Action::await_change())
}
