//! What the cache keeps of an object besides its identity.

use std::any::TypeId;

use k8s_openapi::{ClusterResourceScope, api::core::v1::Pod, jiff::Timestamp};
use kube::Resource;
use serde::de::DeserializeOwned;

use super::{DecodeError, protobuf::Protobuf};

pub(crate) type FromProtobuf<V> = Option<fn(&Protobuf) -> Result<V, DecodeError>>;

/// Where a child is in its life. Only active children count towards a replica count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// Doing its job, or on the way there.
    Active,
    /// On its way out.
    Draining,
    /// Finished well.
    Succeeded,
    /// Finished badly. Children that fail soon after their creation slow further creation.
    Failed,
}

impl State {
    pub(crate) fn has_ended(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

/// The fields of a kind that a controller reads. The cache stores these and drops the rest.
///
/// Every `k8s_openapi` type and custom resource is a view of itself. A smaller view saves
/// memory, and with [`same_as`](Self::same_as) a change outside it wakes nobody.
///
/// `PodView` and `MetadataView` are listed and watched as protobuf. `DataDigest` fetches the data but does not keep it.
///
/// ```
/// use workload_sdk::{View, k8s_openapi::api::core::v1::ConfigMap};
///
/// #[derive(serde::Deserialize, PartialEq)]
/// struct Frozen {
///     immutable: Option<bool>,
/// }
///
/// impl View for Frozen {
///     type Resource = ConfigMap;
///
///     fn same_as(&self, earlier: &Self) -> bool {
///         self == earlier
///     }
/// }
/// ```
pub trait View: DeserializeOwned + Send + Sync + 'static {
    /// The kind whose JSON this view is decoded from.
    type Resource: Resource<DynamicType = ()> + Send + Sync + 'static;

    /// Set this if the view reads nothing but `metadata`. Lists and watches then leave out the rest.
    const METADATA_ONLY: bool = false;

    /// For the framework's own views, which are asked for as protobuf. Any other view gets JSON.
    #[doc(hidden)]
    const FROM_PROTOBUF: FromProtobuf<Self> = None;

    /// False for the framework's own views that are never those of a replica.
    #[doc(hidden)]
    const MAY_REPORT_READINESS: bool = true;

    /// Whether nothing that the view shows has changed. By default every new version differs.
    fn same_as(&self, _earlier: &Self) -> bool {
        false
    }

    /// Where the object is in its life, whether or not it is being deleted.
    fn state(&self) -> State {
        State::Active
    }

    /// Whether an active child counts as ready, in a rollout and in the replica metrics. By default it does.
    /// A child that is no Pod must also be ready by the usual fields of its status, if it or a sibling has those.
    fn counts_as_ready(&self) -> bool {
        true
    }

    /// Since when it has been ready, for a rollout's `min_ready_seconds`. By default, since its
    /// creation.
    fn counts_as_ready_since(&self) -> Option<Timestamp> {
        None
    }

    /// Since when it has not been ready, by which a rollout tells a lasting failure from a passing
    /// one. By default, since the controller first saw it so.
    fn counts_as_unready_since(&self) -> Option<Timestamp> {
        None
    }

    /// When it failed or succeeded, from which the back-off of work runs. By default, when the controller first saw that.
    fn ended_at(&self) -> Option<Timestamp> {
        None
    }

    /// How often it has been restarted in place. That counts against the back-off limit of work, and restarts a group.
    fn restart_count(&self) -> u32 {
        0
    }
}

pub(crate) fn is_namespaced<K: Resource + 'static>() -> bool {
    TypeId::of::<K::Scope>() != TypeId::of::<ClusterResourceScope>()
}

pub(crate) fn is_pod<V: View>() -> bool {
    TypeId::of::<V::Resource>() == TypeId::of::<Pod>()
}

/// Whether `K` is a Secret or a ConfigMap.
pub(crate) fn is_configuration<K: Resource<DynamicType = ()>>() -> bool {
    K::group(&()).is_empty() && ["Secret", "ConfigMap"].contains(&&*K::kind(&()))
}

/// The kind as it reads in a sentence, such as `pod`.
pub(crate) fn noun<V: View>() -> String {
    <V::Resource as kube::Resource>::kind(&()).to_lowercase()
}
