//! The Secrets and ConfigMaps that an author's `make` creates for one child of a pool. They go when it does.

use kube::{Resource, ResourceExt};

use super::claim::Claim;
use crate::{
    View,
    api::object::Meta,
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
        let child_of = |object: &Meta| Some(object.key.sibling(&**object.labels().get(MADE_FOR)?));
        let left_over = self.entries(|entry| {
            child_of(entry.meta()).is_some_and(|child| !writer.pass.may_have_child(&child))
        });
        for object in left_over.iter().take(MAX_PER_CALL) {
            let deleted = async {
                if let Some(child) = child_of(object.meta())
                    && !writer.pass.has_hidden_child(&child).await?
                {
                    writer
                        .remove(object.meta(), Intent::Delete("left-over"), |_| false)
                        .await?;
                }
                Ok(())
            };
            if let Err(error) = deleted.await {
                writer.pass.fail(error);
            }
            self.refresh_one(object.meta().name());
        }
    }
}
