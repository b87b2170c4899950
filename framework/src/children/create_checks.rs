//! What must hold before a child is created: the count is whole, the owner is alive, and creation
//! is not backing off.

use tokio::time::Instant;

use super::{
    concurrency::{REQUESTS_AT_ONCE, concurrently},
    handle::Children,
    transfer::confirm_owner_alive,
};
use crate::{
    Child, Error, Meta, State, View,
    api::object::noun,
    tracking::{NAMESPACE_TERMINATING, Permit, Purpose},
};

pub(super) const REPEATED_FAILURE: &str = "RepeatedFailure";

/// Whether a recent child should slow creation. One that soon leaves the cache's filter is replaced too, so
/// without a pause they would pile up unseen.
pub(super) fn has_failed<V>(child: &Child<V>, state: State) -> bool {
    state == State::Failed || (child.identity().hidden && state != State::Succeeded)
}

impl<O, V: View> Children<O, V> {
    /// Fails if the owner may have children that it has not claimed yet.
    pub(crate) async fn ensure_nothing_to_adopt(&self) -> Result<(), Error> {
        self.ensure_count_is_whole()?;
        self.ensure_none_left_unseen().await?;
        self.ensure_nothing_inherited().await
    }

    /// Children may have left the cache's filter before this process began, or before there was one. So the
    /// API server is asked for them once, before the owner's first create.
    async fn ensure_none_left_unseen(&self) -> Result<(), Error> {
        let (cache, owner) = (&self.kind.cache, &self.claimant);
        let is_due = || self.tracked(|it| !it.rechecks.has_listed_unfiltered) == Some(true);
        if !cache.objects().filter().can_hide() || !is_due() {
            return Ok(());
        }
        let listed = cache
            .list_unfiltered(&owner.key.namespace, owner.selector.clone())
            .await;
        let action = format!("look for a {} outside the cache's filter", noun::<V>());
        let listed =
            listed.map_err(|error| self.fail(error.into_error("FailedCreate", &action)))?;
        cache.with(|store, owners| {
            if let Some(state) = owners.get_mut(owner) {
                let is_unseen = |it: &Meta| {
                    it.is_controlled_by(owner.uid())
                        && !it.is_deleting()
                        && store.get(&it.key).is_none()
                };
                let unseen = listed.into_iter().filter(is_unseen);
                state.maybe_hidden.extend(unseen.map(|it| it.key.name));
                state.rechecks.has_listed_unfiltered = true;
            }
        });
        self.ensure_count_is_whole()
    }

    /// Fails if a claim has failed, an orphan waits to be adopted, or a child may only have left the filter.
    ///
    /// An orphan that has appeared since the claim may be one of our own children, orphaned by a
    /// deletion of the owner that the owner's watch has yet to show.
    pub(crate) fn ensure_count_is_whole(&self) -> Result<(), Error> {
        if let Some(failure) = self.failures.first() {
            return Err(failure.clone());
        }
        if let Some(name) = self.maybe_hidden().first() {
            let message = format!("{name} has left the cache, and is yet to be read");
            return Err(self.fail(Error::conflict(message)));
        }
        let listing = self.listing();
        let mut unsettled = listing.unsettled.values().map(|entry| entry.meta());
        let Some(orphan) = unsettled.find(|it| it.controller().is_none()) else {
            return Ok(());
        };
        let message = format!("{} is yet to be adopted", orphan.name());
        Err(self.fail(Error::conflict(message)))
    }

    /// Reads the owner live if its children have gone as they would after its deletion.
    pub(super) async fn ensure_owner_alive(&self) -> Result<(), Error> {
        if let Some(Some(recheck)) = self.tracked(|state| state.rechecks.owner_needs_recheck()) {
            let client = self.kind.cache.objects().client();
            let alive = confirm_owner_alive(client, &self.claimant, "FailedCreate").await;
            alive.map_err(|error| self.fail(error))?;
            self.tracked(|state| state.rechecks.owner_was_alive(recheck));
        }
        Ok(())
    }

    /// Reads live the children that the cache shows under an earlier owner of the same name. Its
    /// deletion may have orphaned them for us, and creating now would double them.
    async fn ensure_nothing_inherited(&self) -> Result<(), Error> {
        let listed = self.listing();
        let mut unread: Vec<_> = listed
            .predecessors
            .values()
            .map(|it| it.meta().clone())
            .collect();
        drop(listed);
        if unread.is_empty() {
            return Ok(());
        }
        self.tracked(|state| unread.retain(|it| state.rechecks.may_be_inherited(&it.uid)));
        let checks = concurrently(REQUESTS_AT_ONCE, unread, |it| self.ensure_not_inherited(it));
        let errors = checks.await.into_iter().filter_map(Result::err);
        match errors.min_by(Error::reporting_order) {
            Some(error) => Err(self.fail(error)),
            None => Ok(()),
        }
    }

    async fn ensure_not_inherited(&self, child: Meta) -> Result<(), Error> {
        let action = "read an earlier owner's children";
        if let Some(live) = self
            .kind
            .read_live(self.claimant.uid(), &child.key, "FailedCreate", action)
            .await?
            && (live.meta().controller()).is_none_or(|it| it.uid == self.claimant.uid())
        {
            let message = "an earlier owner's children are yet to be adopted";
            return Err(Error::conflict(message));
        }
        // That owner was gone before ours existed, so it has orphaned all that it ever will.
        self.tracked(|state| state.rechecks.mark_not_inherited(child.uid));
        Ok(())
    }

    /// How many children the back-off allows now, or else why it allows none.
    pub(super) fn creates_allowed(
        &self,
        purpose: &Purpose,
        active: usize,
        classify: &(dyn Fn(&Child<V>) -> State + Sync),
    ) -> Result<usize, Error> {
        let now = Instant::now();
        let recent = self
            .kind
            .cache
            .with(|store, owners| Some(owners.get_mut(&self.claimant)?.recent_children(store)));
        let latest_failed = (recent.into_iter().flatten())
            .filter(|(child, _)| purpose.is_met_by(child.identity()))
            .filter(|(child, _)| has_failed(child, classify(child)))
            .map(|(_, created_at)| created_at)
            .max();
        let asked = self.tracked(|state| {
            let backoff = &mut state.create_backoff;
            let pause_began =
                latest_failed.is_some_and(|at| backoff.child_failed(purpose, at, now));
            (pause_began, backoff.permit(purpose, active, now))
        });
        let (pause_began, permit) = asked.ok_or_else(|| Error::conflict("the owner is gone"))?;
        let report = |cause| if pause_began { self.fail(cause) } else { cause };
        self.obey(permit).map_err(report)
    }

    /// How many creates `permit` allows. If none, the owner is woken when that changes.
    pub(super) fn obey(&self, permit: Permit) -> Result<usize, Error> {
        let (until, cause) = match permit {
            Permit::UpTo(count) => return Ok(count),
            Permit::AfterError { until, cause } => (until, cause),
            Permit::ChildrenFailing { until } => {
                let noun = noun::<V>();
                let message = format!(
                    "each new {noun} fails soon after it is created, so replacement is slowed; \
                     the status of a failed {noun} has the cause"
                );
                (until, Error::new(REPEATED_FAILURE, message))
            }
        };
        self.wake_at(until);
        Err(cause)
    }

    pub(super) fn creates_succeeded(&self, purpose: &Purpose) {
        let now = Instant::now();
        self.tracked(|state| state.create_backoff.creates_succeeded(purpose, now));
    }

    /// Reports `error`, and starts the pause that it calls for.
    pub(super) fn create_failed(&self, purpose: &Purpose, active: usize, error: &Error) {
        // A key whose name is still taken pauses too, so that the other keys get their turn.
        if !error.is_conflict() || purpose.key().is_some() {
            let (error, now) = (error.clone(), Instant::now());
            let paused =
                self.tracked(|it| it.create_backoff.create_failed(purpose, error, active, now));
            if let Some(until) = paused {
                self.wake_at(until);
            }
        }
        // The owner is about to go with its namespace, which accepts no events either.
        if error.reason() != NAMESPACE_TERMINATING {
            self.pass.failed(error);
        }
    }
}
