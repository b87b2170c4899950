//! Deleting one child, at the version that the decision was made on.

use super::handle::Children;
use crate::{
    Child, Error, Meta, View,
    api::object::{Edit, Entry, noun},
    client::Attempt,
    ownership::CONFLICT_RETRIES,
    tracking::Intent,
};

impl<O, V: View> Children<O, V> {
    /// Deletes `child`, unless it has left the set since it was read, which counts as success.
    ///
    /// If anything that the view shows has changed, nothing is deleted and the error is a
    /// [conflict](Error::is_conflict). After a failure, later reconciles get the same error
    /// without a request until a growing pause has passed.
    pub async fn delete(&self, child: &Child<V>) -> Result<(), Error> {
        self.ensure_ours(child, "FailedDelete")?;
        let is_unchanged = |live: &Entry<V>| live.child().is_some_and(|it| it.looks_like(child));
        let survivor =
            self.delete_while(child.identity(), Intent::Delete("requested"), is_unchanged);
        let survivor = survivor.await;
        self.refresh_one(child.name());
        match survivor.map_err(|error| self.fail(error))? {
            Some(live) if self.claimant.keeps(live.meta()) => Err(self.has_changed(child)),
            _ => Ok(()),
        }
    }

    pub(super) fn ensure_ours(&self, child: &Child<V>, reason: &'static str) -> Result<(), Error> {
        if self.claimant.keeps(child.identity()) {
            return Ok(());
        }
        let message = format!("{} is not a child of {}", child.name(), self.claimant.key);
        Err(Error::new(reason, message))
    }

    pub(super) fn has_changed(&self, child: &Child<V>) -> Error {
        self.fail(changed::<V>(child.identity()))
    }

    /// Deletes a child whose labels admission changed, while its labels and owners are as they were
    /// at its creation. Once anyone has touched those, it is released like any other.
    pub(super) async fn delete_altered(&self, as_created: Meta) -> Result<(), Error> {
        if as_created.is_controlled_by(self.claimant.uid()) {
            let is_untouched = |live: &Entry<V>| live.meta().looks_like(&as_created);
            self.delete_while(
                &as_created,
                Intent::Delete("altered-by-admission"),
                is_untouched,
            )
            .await?;
        }
        Ok(())
    }

    /// Deletes or evicts, and after a conflict tries again as long as the live child `may_still_go`.
    /// Returns the child if it is still there.
    pub(crate) async fn delete_while(
        &self,
        target: &Meta,
        intent: Intent,
        may_still_go: impl Fn(&Entry<V>) -> bool,
    ) -> Result<Option<Entry<V>>, Error> {
        let mut survivor = self.delete_once(target, intent).await?;
        for _ in 0..CONFLICT_RETRIES {
            let Some(live) = survivor.take_if(|live| may_still_go(live)) else {
                break;
            };
            survivor = self.delete_once(live.meta(), intent).await?;
        }
        Ok(survivor)
    }

    /// Moves the child's version with an annotation, so that the precondition of its unconfirmed
    /// removal fails. A conflict means that the version has moved already.
    pub(crate) async fn cancel_removal(&self, child: &Meta) -> Result<(), Error> {
        let annotation =
            serde_json::json!({ "workload-sdk/removal-cancelled": child.resource_version() });
        let edit = Edit::metadata("annotations", annotation);
        self.write(child, Intent::Patch, Some(edit)).await.map(drop)
    }

    /// Returns the live child if its version has moved on and it is not being deleted.
    pub(super) async fn delete_once(
        &self,
        target: &Meta,
        intent: Intent,
    ) -> Result<Option<Entry<V>>, Error> {
        if target.is_deleting() {
            return Ok(None);
        }
        let attempt = match intent {
            Intent::Evict(rule) => self.evict(target, rule).await?,
            _ => self.write(target, intent, None).await?,
        };
        Ok(match attempt {
            Attempt::Applied(_) => None,
            Attempt::Conflict(live) => {
                live.filter(|it| it.meta().uid == target.uid && !it.meta().is_deleting())
            }
        })
    }
}

pub(super) fn changed<V: View>(object: &Meta) -> Error {
    let (noun, name) = (noun::<V>(), object.name());
    Error::conflict(format!("{noun} {name} has changed since it was read"))
}
