//! What new children are made from.

use std::marker::PhantomData;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimTemplate};
use kube::Resource;

use crate::{
    BoxError,
    api::callback::{AsyncFunction, Callback},
    ownership::inherited_metadata,
};

/// What [`scale_to`](super::Children::scale_to) makes children of kind `K` from.
///
/// A reference to a `PodTemplateSpec`, to a `PersistentVolumeClaimTemplate` or to a `K` converts
/// into one. The framework sets each child's name, namespace and controller reference.
#[must_use]
#[derive(derive_more::Debug)]
#[debug("Template")]
pub struct Template<'a, K> {
    pub(crate) recipe: Recipe<'a, K>,
}

pub(crate) enum Recipe<'a, K> {
    /// It has no side effects, so it may be called only to look at a child.
    Fixed(Box<dyn Fn() -> K + Send + Sync + 'a>),
    Made(Box<dyn Callback<String, K> + 'a>),
    /// It has no side effects either.
    Members(Box<MakeMembers<'a, K>>),
}

type MakeMembers<'a, K> = dyn Fn(&str, &str) -> Vec<K> + Send + Sync + 'a;

impl<'a, K> Template<'a, K> {
    /// Makes each child by calling `make` with its name: for variation, or for prerequisites
    /// such as a Secret. In a pool, a Secret or ConfigMap that it [creates](super::Children::create) with that name
    /// in its own is deleted once the child is gone.
    ///
    /// If the create then fails, the name and the result are used again. `make` is called again,
    /// with the same name, once the owner's spec changes, the API server finds the result invalid
    /// or refuses it twice for another cause than quota, or `make` itself has failed.
    ///
    /// ```
    /// use workload_sdk::k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};
    /// use workload_sdk::{Error, children::Template, kube::ResourceExt, pod};
    ///
    /// fn self_aware(template: &PodTemplateSpec) -> Template<'_, Pod> {
    ///     Template::make(move |name| async move {
    ///         let mut pod = pod::from_template(template);
    ///         pod.labels_mut().insert("instance".into(), name);
    ///         Ok::<_, Error>(pod)
    ///     })
    /// }
    /// ```
    pub fn make<F, E>(make: impl Fn(String) -> F + Send + Sync + 'a) -> Self
    where
        F: Future<Output = Result<K, E>> + Send + 'a,
        E: Into<BoxError>,
    {
        Self {
            recipe: Recipe::Made(Box::new(AsyncFunction(make, PhantomData))),
        }
    }

    /// Makes each replica a group of up to 500 children, for [`keep_each`](super::Children::keep_each) with ordinals or
    /// named keys. `members` is given the group's name, which is `OWNER-KEY`, and its key. The members that it returns
    /// are named `OWNER-KEY-0`, `OWNER-KEY-1` and so on, and the first one leads.
    ///
    /// Return it from the `From` of the type that [`Revision::of`](crate::rollout::Revision::of) is given. A group is
    /// then made from its own revision, size included, and never from a newer spec.
    pub fn members(members: impl Fn(&str, &str) -> Vec<K> + Send + Sync + 'a) -> Self {
        Self {
            recipe: Recipe::Members(Box::new(members)),
        }
    }

    pub(crate) fn has_members(&self) -> bool {
        matches!(self.recipe, Recipe::Members(_))
    }

    /// The children of one replica, to compare with those of another template. `None` if making them may have side effects,
    /// or if they are a group's and there is no `group` that any template can make, which is a name and a key.
    pub(crate) fn samples(&self, group: Option<&(String, &str)>) -> Option<Vec<K>> {
        match &self.recipe {
            Recipe::Members(members) => group.map(|(name, key)| members(name, key)),
            _ => Some(vec![self.fixed_child()?]),
        }
    }

    pub(crate) fn fixed(build: impl Fn() -> K + Send + Sync + 'a) -> Self {
        Self {
            recipe: Recipe::Fixed(Box::new(build)),
        }
    }

    /// The child, unless there are several or it comes from an author's `make`, which may have side effects.
    pub(crate) fn fixed_child(&self) -> Option<K> {
        match &self.recipe {
            Recipe::Fixed(build) => Some(build()),
            Recipe::Made(_) | Recipe::Members(_) => None,
        }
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
