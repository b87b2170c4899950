//! What new children are made from.

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimTemplate};
use kube::Resource;

use crate::{BoxError, ownership::inherited_metadata};

/// What [`scale_to`](super::Children::scale_to) makes children of kind `K` from.
///
/// A reference to a `PodTemplateSpec`, to a `PersistentVolumeClaimTemplate` or to a `K` converts
/// into one. The framework sets each child's name, namespace and controller reference.
pub struct Template<'a, K>(pub(super) Recipe<'a, K>);

pub(super) enum Recipe<'a, K> {
    /// Called at most once a pass, and only if a child is missing.
    Fixed(Box<dyn Fn() -> K + Send + Sync + 'a>),
    Made(Box<dyn Fn(String) -> BoxFuture<'a, Result<K, BoxError>> + Send + Sync + 'a>),
}

impl<'a, K> Template<'a, K> {
    /// Makes each child by calling `make` with its name: for variation, or for prerequisites
    /// such as a Secret.
    ///
    /// If the create then fails, the name and the result are used again until the owner's spec
    /// changes. If `make` itself fails, it is called again with the same name.
    pub fn make<F, E>(make: impl Fn(String) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<K, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        Self(Recipe::Made(Box::new(move |name| {
            make(name).map_err(|e| e.into()).boxed()
        })))
    }

    pub(crate) fn fixed(build: impl Fn() -> K + Send + Sync + 'a) -> Self {
        Self(Recipe::Fixed(Box::new(build)))
    }
}

impl<'a, K: Resource + Clone + Sync> From<&'a K> for Template<'a, K> {
    fn from(prototype: &'a K) -> Self {
        Self::fixed(|| prototype.clone())
    }
}

impl<'a> From<&'a PersistentVolumeClaimTemplate> for Template<'a, PersistentVolumeClaim> {
    fn from(template: &'a PersistentVolumeClaimTemplate) -> Self {
        Self::fixed(|| PersistentVolumeClaim {
            metadata: inherited_metadata(template.metadata.as_ref()),
            spec: Some(template.spec.clone()),
            status: None,
        })
    }
}
