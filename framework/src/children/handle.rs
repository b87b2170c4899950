//! The author's handle on one owner's children: looking at them, and creating one.

use std::sync::Arc;

use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use serde::Serialize;

use super::{claim::Claim, prerequisites::label_for};
use crate::{
    Child, Error, Meta, State, View,
    api::object::Entry,
    ownership::{Draft, generate_name},
    writer::{Expected, FAILED_CREATE, NewObject, Purpose, Reservation, Writer},
};

/// One owner's children of one kind, from [`Context::claim`](crate::Context::claim).
///
/// It shows them as of the claim, plus what was done through it since. A scaling or rollout reads the
/// cache again between its writes, so it can act on a change that [`all`](Self::all) did not show.
///
/// It belongs to one reconcile: in a task that outlives that, [`scale_to`](Self::scale_to) and a
/// [`create`](Self::create) with a generated name fail, because the next reconcile counts for itself.
pub struct Children<O, V> {
    pub(crate) owner: Arc<O>,
    pub(crate) claim: Claim<V>,
}

impl<O, V: View> Children<O, V> {
    pub(crate) async fn new(owner: Arc<O>, writer: Writer<V>) -> Self {
        let claim = Claim::new(writer).await;
        claim.delete_left_overs().await;
        Self { owner, claim }
    }

    /// Says where each child is in its life, in place of [`Child::state`], for everything that is done
    /// through this handle: [`active`](Self::active), [`count`](Self::count), replica counts, scaling
    /// and rollouts. So a status counts by the same rule as the scaling does.
    ///
    /// Only active children count. A child that only `classify` calls finished is yours to delete, unless it holds
    /// a [key](Self::keep_each). Those that are draining are asked to [retire](crate::rollout::Replicas::retire).
    /// Without `retire`, a draining child is yours to delete, and counts in the report's `draining` until then.
    /// `keep_each` removes it once its key is no longer wanted.
    #[must_use]
    pub fn classified_by(
        mut self,
        classify: impl Fn(&Child<V>) -> State + Send + Sync + 'static,
    ) -> Self {
        self.claim.classify = Box::new(classify);
        self.claim.is_reclassified = true;
        self
    }

    /// Says whether an active child is ready, in place of [`View::counts_as_ready`], for the rollouts
    /// that are done through this handle and for the replica metrics.
    #[must_use]
    pub fn ready_by(
        mut self,
        is_ready: impl Fn(&Child<V>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.claim.is_ready = Box::new(is_ready);
        self
    }

    /// Says since when a child has been ready, in place of [`View::counts_as_ready_since`]. Only a
    /// rollout's `min_ready_seconds` needs that.
    #[must_use]
    pub fn ready_since_by(
        mut self,
        since: impl Fn(&Child<V>) -> Option<Timestamp> + Send + Sync + 'static,
    ) -> Self {
        self.claim.ready_since = Box::new(since);
        self
    }

    /// Every child by name, draining and finished ones too.
    pub fn all(&self) -> Vec<Child<V>> {
        self.decoded(|_| true)
    }

    /// The children that are [active](State::Active), by name.
    pub fn active(&self) -> Vec<Child<V>> {
        self.decoded(|entry| self.claim.state(entry) == State::Active)
    }

    fn decoded(&self, is_wanted: impl Fn(&Entry<V>) -> bool) -> Vec<Child<V>> {
        let listing = self.claim.listing();
        let wanted = listing.children.values().filter(|entry| is_wanted(entry));
        wanted.filter_map(Entry::child).cloned().collect()
    }

    /// The child of this name.
    pub fn get(&self, name: &str) -> Option<Child<V>> {
        self.claim.get(name)
    }

    /// How many children are active, the [undecodable](Self::undecodable) ones included.
    pub fn count(&self) -> usize {
        self.claim.count_active()
    }

    /// The children whose JSON does not fit the view. They count, and are never victims, since
    /// nothing can tell whether they are protected.
    pub fn undecodable(&self) -> Vec<Meta> {
        let broken = self.claim.entries(|entry| entry.child().is_none());
        broken.iter().map(Entry::meta).cloned().collect()
    }

    /// The adoptions and releases that failed. While there are any, the count cannot be trusted
    /// and nothing is scaled; status can still be written. The pass is retried by itself.
    pub fn failures(&self) -> &[Error] {
        &self.claim.failures
    }

    /// Creates one child, under the owner's control and in the namespace of the claim. An object that names
    /// another namespace is refused.
    ///
    /// Without `metadata.name`, the name is generated from `metadata.generateName` or the owner's
    /// name. With it, the call is idempotent: a child of that name is returned as it is. After a
    /// failure, further calls fail without a request until a growing pause has passed.
    ///
    /// A generated name whose create got no answer is used for the next call. If that create did
    /// commit, the next call returns its child in place of making another.
    pub async fn create(&self, object: &V::Resource) -> Result<Child<V>, Error>
    where
        V::Resource: Serialize,
    {
        let claim = &self.claim;
        let writer = &self.claim.writer;
        if writer.owner.deleting {
            return Err(Error::invalid(FAILED_CREATE, "the owner is being deleted"));
        }
        let draft = Draft::labelled(object, &writer.owner, label_for(object))?;
        let (unreserved, prefix) = match object.meta().name.as_deref() {
            Some(name) => match self.get(name).filter(|child| !child.is_deleting()) {
                Some(child) => return Ok(child),
                None => (Reservation::of_name(&name.into()), None),
            },
            None => {
                claim.ensure_nothing_to_adopt().await?;
                let given = object.meta().generate_name.clone();
                let prefix = given.unwrap_or_else(|| format!("{}-", writer.owner.key.name));
                (
                    Reservation::new(generate_name(&prefix), Purpose::Direct),
                    Some(prefix),
                )
            }
        };
        let purpose = unreserved.purpose().clone();
        let create = async {
            writer.recheck_owner().await?;
            let reservation = self.take_reserved(&purpose).unwrap_or(unreserved);
            let new = NewObject::new::<V>(
                &writer.owner,
                reservation.with_draft(draft),
                prefix.as_deref(),
            );
            let expected = Expected {
                awaits_result: false,
                revision: None,
                has_its_key: &|_| true,
            };
            let created = writer.create_child(&new, expected).await;
            claim.refresh_one(new.reservation.name());
            if created.as_ref().is_err_and(|error| !error.is_conflict()) {
                claim.edit_listing(|listing| listing.writes.reserved.insert(0, new.reservation));
            }
            created
        };
        match writer
            .with_backoff(&purpose, self.count(), &claim.classify, create)
            .await?
        {
            Entry::Decoded(child) => Ok(child),
            Entry::Undecodable(broken) => Err(Error::other(broken.1.clone())),
        }
    }

    /// A name that was reserved when the children were counted.
    fn take_reserved(&self, purpose: &Purpose) -> Option<Reservation> {
        self.claim.edit_listing(|listing| {
            let reserved = &mut listing.writes.reserved;
            let position = reserved.iter().position(|name| name.serves(purpose))?;
            Some(reserved.remove(position).for_purpose(purpose.clone()))
        })
    }
}

impl<O, V: View> std::fmt::Debug for Children<O, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.claim.listing().children.keys())
            .finish()
    }
}
