//! The Secrets and ConfigMaps that an author's `make` creates for one child of a pool. They go when it does.

use kube::{Resource, ResourceExt};

use super::claim::Claim;
use crate::{
    View,
    api::object::{Name, is_configuration},
    plan::MAX_PER_CALL,
    writer::Intent,
};

/// The label that holds the child's name.
const MADE_FOR: &str = "workload-sdk/made-for-child";

tokio::task_local! {
    static CHILD: Name;
}

/// Runs an author's `make` for the child of this generated name.
pub(crate) fn making<F: Future>(child: Name, make: F) -> impl Future<Output = F::Output> {
    CHILD.scope(child, make)
}

/// The label for `object`, if it is being created for one child. Unless it is named after that child, other
/// children may use it too.
pub(super) fn label_for<K: Resource<DynamicType = ()>>(object: &K) -> Option<(String, String)> {
    let child = CHILD.try_with(Name::clone).ok()?;
    let is_its_own = is_configuration::<K>() && object.name_any().contains(&*child);
    is_its_own.then(|| (MADE_FOR.to_owned(), child.to_string()))
}

impl<V: View> Claim<V> {
    /// Deletes the objects that were made for a child which is gone, or which was never created.
    pub(super) async fn delete_left_overs(&self) {
        let writer = &self.writer;
        if !is_configuration::<V::Resource>() || writer.owner.deleting {
            return;
        }
        let left_over = self.entries(|entry| {
            let child = entry.meta().labels().get(MADE_FOR);
            child.is_some_and(|name| {
                !writer
                    .pass
                    .may_have_child(&entry.meta().key.sibling(&**name))
            })
        });
        for object in left_over.iter().take(MAX_PER_CALL) {
            if let Err(error) = writer
                .remove(object.meta(), Intent::Delete("left-over"), |_| false)
                .await
            {
                writer.pass.fail(error);
            }
            self.refresh_one(object.meta().name());
        }
    }
}
