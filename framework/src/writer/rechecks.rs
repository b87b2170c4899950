//! The live reads that must come before a create, where the cache may not show the whole truth.

use std::time::Duration;

use tokio::time::{Instant, timeout};

use super::{handle::Writer, transfer::confirm_owner_alive, write::FAILED_CREATE};
use crate::{
    Error, Meta, View,
    api::object::{Entry, Name, noun},
};

/// A read that only saves time later must not hold up the status for long.
const LONGEST_READ_AHEAD: Duration = Duration::from_secs(1);

impl<V: View> Writer<V> {
    /// Fails with a conflict if the API server no longer has this very owner, or is deleting it.
    pub async fn confirm_owner_alive(&self, reason: &'static str) -> Result<(), Error> {
        confirm_owner_alive(self.client(), &self.owner, reason).await
    }

    /// Does the same, but only if children have gone as they would after the owner's deletion.
    pub async fn recheck_owner(&self) -> Result<(), Error> {
        if let Some(Some(recheck)) =
            self.tracked(|state| state.rechecks.owner_needs_recheck(Instant::now()))
        {
            let alive = self.confirm_owner_alive(FAILED_CREATE).await;
            alive.map_err(|error| self.pass.fail(error))?;
            self.tracked(|state| state.rechecks.owner_was_alive(recheck));
        }
        Ok(())
    }

    /// Call this after creating children. Those that replace recent ones may well be lost soon too, and a
    /// read of the owner now lets them be replaced without waiting for one. If it fails, that replacement reads.
    pub async fn recheck_owner_ahead(&self) {
        if let Some(Some(recheck)) =
            self.tracked(|state| state.rechecks.take_read_ahead(Instant::now()))
            && let Ok(Ok(())) =
                timeout(LONGEST_READ_AHEAD, self.confirm_owner_alive(FAILED_CREATE)).await
        {
            self.tracked(|state| state.rechecks.owner_was_alive(recheck));
        }
    }

    /// The names of the children that have left the cache, and may only have left its filter.
    pub fn maybe_hidden(&self) -> Vec<Name> {
        let names = self.tracked(|state| state.maybe_hidden.iter().cloned().collect());
        names.unwrap_or_default()
    }

    /// Reads such a child live, and returns it if it is outside the filter.
    pub async fn read_hidden(
        &self,
        name: &str,
        reason: &'static str,
    ) -> Result<Option<Entry<V>>, Error> {
        let found = self.read_live(name, reason).await?;
        let hidden = found.filter(|found| found.meta().hidden);
        if let Some(child) = hidden.as_ref().and_then(Entry::child) {
            self.tracked(|state| state.recent.record_hiding(child));
        }
        Ok(hidden)
    }

    /// Call this once such a child has been dealt with.
    pub fn forget_hidden(&self, name: &str) {
        self.tracked(|state| state.maybe_hidden.remove(name));
    }

    /// Children may have left the cache's filter before this process began, or before there was one. So the
    /// API server is asked for them once, before the owner's first create. They then count as maybe hidden.
    pub async fn look_outside_the_filter(&self) -> Result<(), Error> {
        let cache = &self.kind.cache;
        let owner = &self.owner;
        let is_due = || self.tracked(|state| !state.rechecks.has_listed_unfiltered) == Some(true);
        if !self.filter().can_hide() || !is_due() {
            return Ok(());
        }
        let listed = cache.list_unfiltered(&owner.key.namespace, owner.selector.clone());
        let listed = listed.await.map_err(|error| {
            let action = format!("look for a {} outside the cache's filter", noun::<V>());
            self.pass.fail(error.into_error(FAILED_CREATE, &action))
        })?;
        cache.with(|store, owners| {
            if let Some(state) = owners.get_mut(owner) {
                let is_unseen = |child: &Meta| {
                    child.is_controlled_by(owner.uid())
                        && owner.must_follow(child)
                        && store.get(&child.key).is_none()
                };
                let unseen = listed.into_iter().filter(is_unseen);
                for child in unseen {
                    state.rechecks.found_outside.insert(child.uid);
                    state.maybe_hidden.insert(child.key.name);
                }
                state.rechecks.has_listed_unfiltered = true;
            }
        });
        Ok(())
    }

    /// Reads live a child that the cache shows under an earlier owner of the same name. That owner's
    /// deletion may have orphaned it for us, and creating now would double it.
    pub async fn ensure_not_inherited(&self, child: Meta) -> Result<(), Error> {
        if self.tracked(|state| state.rechecks.may_be_inherited(&child.uid)) == Some(false) {
            return Ok(());
        }
        if let Some(live) = self.read_live(child.name(), FAILED_CREATE).await?
            && live
                .meta()
                .controller()
                .is_none_or(|owner| owner.uid == self.owner.uid())
        {
            let message = "an earlier owner's children are yet to be adopted";
            return Err(Error::conflict(message));
        }
        // That owner was gone before ours existed, so it has orphaned all that it ever will.
        self.tracked(|state| state.rechecks.mark_not_inherited(child.uid));
        Ok(())
    }
}
