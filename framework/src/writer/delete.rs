//! Removing one child at the version that the decision was made on, and calling off a removal.

use serde_json::json;

use super::{evict::IsStillDue, handle::Writer, records::Intent, write::Write};
use crate::{
    Error, Meta, View,
    api::object::{Edit, Entry},
    client::Attempt,
    ownership::CONFLICT_RETRIES,
};

impl<V: View> Writer<V> {
    /// Deletes or evicts, and after a conflict tries again as long as the live child `may_still_go`.
    /// Returns the child if its version has moved on and it is not being deleted.
    pub async fn remove(
        &self,
        target: &Meta,
        intent: Intent,
        may_still_go: impl Fn(&Entry<V>) -> bool,
    ) -> Result<Option<Entry<V>>, Error> {
        let mut survivor = self.remove_once(target, intent, &|| true).await?;
        for _ in 0..CONFLICT_RETRIES {
            let Some(live) = survivor.take_if(|live| may_still_go(live)) else {
                break;
            };
            survivor = self.remove_once(live.meta(), intent, &|| true).await?;
        }
        Ok(survivor)
    }

    /// Like [`remove`](Self::remove), with no second try. An eviction waits for its turn, and is then sent only if it `is_still_due`.
    pub async fn remove_once(
        &self,
        target: &Meta,
        intent: Intent,
        is_still_due: IsStillDue<'_>,
    ) -> Result<Option<Entry<V>>, Error> {
        let attempt = match intent {
            Intent::Delete(rule) if !target.is_deleting() => {
                self.send(Write::Delete { target, rule }).await?
            }
            Intent::Evict(rule) if !target.is_deleting() => {
                self.evict(target, rule, is_still_due).await?
            }
            _ => return Ok(None),
        };
        let Attempt::Conflict(live) = attempt else {
            return Ok(None);
        };
        Ok(live.filter(|live| live.meta().uid == target.uid && !live.meta().is_deleting()))
    }

    /// The new children whose labels admission changed, each as it was created.
    pub fn altered_children(&self) -> Vec<Meta> {
        self.tracked(|state| state.altered.all())
            .unwrap_or_default()
    }

    /// Deletes such a child, while its labels and owners are as they were at its creation. Once anyone has
    /// touched those, it is released like any other.
    pub async fn delete_altered(&self, as_created: &Meta) -> Result<(), Error> {
        if as_created.is_controlled_by(self.owner.uid()) {
            let intent = Intent::Delete("altered-by-admission");
            let is_untouched = |live: &Entry<V>| live.meta().looks_like(as_created);
            self.remove(as_created, intent, is_untouched).await?;
        }
        Ok(())
    }

    /// If `target` has an unconfirmed removal, moves its version with an annotation, so that the removal's
    /// precondition fails. A conflict means that the version has moved already.
    pub async fn cancel_removal(&self, target: &Meta) -> Result<(), Error> {
        if self.tracked(|state| state.unconfirmed.is_removal(target.name())) == Some(true) {
            let annotation = json!({ "workload-sdk/removal-cancelled": target.resource_version() });
            let edit = Edit::metadata("annotations", annotation);
            let intent = Intent::Patch;
            self.send(Write::Patch {
                target,
                intent,
                edit,
            })
            .await?;
        }
        Ok(())
    }
}
