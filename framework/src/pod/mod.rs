//! What a controller reads of a Pod: a slim view, and the replica counts of a set of Pods.

mod children;
mod counts;
mod decode;
mod facts;
#[cfg(test)]
mod tests;
mod view;

pub use children::from_template;
pub use counts::ReplicaCounts;
pub use facts::{Phase, PodFacts};
pub use view::PodView;

use std::any::Any;

use k8s_openapi::api::core::v1::Pod;

use crate::State;

/// The state of `object` if it is a full [`Pod`].
pub(crate) fn state_if_pod(object: &dyn Any) -> Option<State> {
    object.downcast_ref::<Pod>().map(|pod| pod.phase().state())
}

/// Likewise, whether it is ready.
pub(crate) fn ready_if_pod(object: &dyn Any) -> Option<bool> {
    object.downcast_ref::<Pod>().map(PodFacts::is_ready)
}
