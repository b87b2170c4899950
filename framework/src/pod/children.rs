//! Pods as children: making one from a template, and counting a set's own.

use k8s_openapi::api::core::v1::{Pod, PodTemplateSpec};

use super::{PodFacts, ReplicaCounts};
use crate::{
    State,
    api::object::Entry,
    children::{Children, Template},
    clock,
    manifests::Permission,
    ownership::inherited_metadata,
};

/// A Pod with the template's labels, annotations, finalizers and spec, as the built-in
/// controllers make it. Start from this to vary each Pod in [`Template::make`].
pub fn from_template(template: &PodTemplateSpec) -> Pod {
    Pod {
        metadata: inherited_metadata(template.metadata.as_ref()),
        spec: template.spec.clone(),
        status: None,
    }
}

/// What [`Removal::Evict`](crate::children::Removal::Evict) needs: `create` on `pods/eviction`.
pub fn eviction_permission() -> Permission {
    Permission::on::<Pod>(&["create"]).subresource("eviction")
}

impl<'a> From<&'a PodTemplateSpec> for Template<'a, Pod> {
    fn from(template: &'a PodTemplateSpec) -> Self {
        Self::fixed(|| from_template(template))
    }
}

impl<O, V: PodFacts> Children<O, V> {
    /// The counts for a status. The owner is woken when time alone will make a Pod available.
    ///
    /// Readiness is that of the Pod's own `Ready` condition, whatever [`ready_by`](Self::ready_by) says.
    pub fn replica_counts(
        &self,
        template: &PodTemplateSpec,
        min_ready_seconds: i32,
    ) -> ReplicaCounts {
        let none = Default::default();
        let labels = template
            .metadata
            .as_ref()
            .and_then(|it| it.labels.as_ref())
            .unwrap_or(&none);
        let claim = &self.claim;
        let listing = self.claim.listing();
        let is_counted =
            |pod: &&Entry<V>| pod.meta().is_deleting() || claim.state(pod) == State::Active;
        let pods = listing
            .children
            .values()
            .filter(is_counted)
            .filter_map(Entry::child);
        let mut counts = ReplicaCounts::of(pods, labels, min_ready_seconds, clock::now());
        counts.replicas = self.count().try_into().unwrap_or(i32::MAX);
        if let Some(wait) = counts.next_available {
            claim.writer.pass.wake_after(wait);
        }
        counts
    }
}
