//! Makes every resource type a [`View`] of itself. This is here because one of those types is
//! [`Pod`], whose state and readiness follow from its status.

use std::any::Any;

use k8s_openapi::{api::core::v1::Pod, jiff::Timestamp};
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

    fn counts_as_unready_since(&self) -> Option<Timestamp> {
        let unready = ready_condition(as_pod(self)?).filter(|ready| ready.status != "True")?;
        Some(unready.last_transition_time.as_ref()?.0)
    }
}

fn as_pod(object: &dyn Any) -> Option<&Pod> {
    object.downcast_ref()
}
