//! The updates that no webhook is asked about, because an object could otherwise never be deleted or migrated.

use kube::api::{DynamicObject, ObjectMeta};

use crate::api::requests::RECONCILED_BY;

/// Whether the update changes nothing, but for removing finalizers or owner references, or naming the installation in charge.
pub(super) fn is_only_cleanup(old: &DynamicObject, new: &DynamicObject) -> bool {
    old.data == new.data
        && adds_nothing(&old.metadata.finalizers, &new.metadata.finalizers)
        && adds_nothing(
            &old.metadata.owner_references,
            &new.metadata.owner_references,
        )
        && rest_of(&old.metadata) == rest_of(&new.metadata)
}

fn adds_nothing<T: PartialEq>(old: &Option<Vec<T>>, new: &Option<Vec<T>>) -> bool {
    let old = old.as_deref().unwrap_or_default();
    new.iter().flatten().all(|element| old.contains(element))
}

/// The labels and the annotations. The API server sets or checks the other fields itself.
fn rest_of(metadata: &ObjectMeta) -> [Vec<(&String, &String)>; 2] {
    let annotations = metadata.annotations.iter().flatten();
    [
        metadata.labels.iter().flatten().collect(),
        annotations
            .filter(|(key, _)| !key.starts_with(RECONCILED_BY))
            .collect(),
    ]
}
