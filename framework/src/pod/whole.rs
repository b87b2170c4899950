//! Makes every resource type a [`View`] of itself. This is here because one of those types is
//! [`Pod`], whose state and readiness follow from its status.

use std::any::Any;

use k8s_openapi::{api::core::v1::ContainerStatus, api::core::v1::Pod, jiff::Timestamp};
use kube::Resource;
use serde::de::DeserializeOwned;

use super::{PodFacts, facts::ready_condition};
use crate::{State, View};

impl<K> View for K
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Send + Sync + 'static,
{
    type Resource = K;

    fn state(&self) -> State {
        as_pod(self).map_or(State::Active, |pod| pod.phase().state())
    }

    fn counts_as_ready(&self) -> bool {
        as_pod(self).is_none_or(PodFacts::is_ready)
    }

    fn counts_as_ready_since(&self) -> Option<Timestamp> {
        as_pod(self)?.ready_since()
    }

    fn ended_at(&self) -> Option<Timestamp> {
        let pod = as_pod(self)?;
        let finished = containers(pod).filter_map(|container| {
            container
                .state
                .as_ref()?
                .terminated
                .as_ref()?
                .finished_at
                .as_ref()
        });
        finished
            .map(|time| time.0)
            .max()
            .or_else(|| self.counts_as_unready_since())
    }

    fn restart_count(&self) -> u32 {
        let may_restart = |pod: &&Pod| {
            pod.spec
                .as_ref()
                .is_none_or(|spec| spec.restart_policy.as_deref() != Some("Never"))
        };
        let containers = as_pod(self)
            .filter(may_restart)
            .into_iter()
            .flat_map(containers);
        containers
            .filter_map(|container| u32::try_from(container.restart_count).ok())
            .fold(0, u32::saturating_add)
    }

    fn counts_as_unready_since(&self) -> Option<Timestamp> {
        let unready = ready_condition(as_pod(self)?).filter(|ready| ready.status != "True")?;
        Some(unready.last_transition_time.as_ref()?.0)
    }
}

fn as_pod(object: &dyn Any) -> Option<&Pod> {
    object.downcast_ref()
}

fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let lists = pod
        .status
        .iter()
        .flat_map(|status| [&status.container_statuses, &status.init_container_statuses]);
    lists.flatten().flatten()
}
