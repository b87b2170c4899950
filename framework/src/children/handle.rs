//! The author's handle on one owner's children: looking at them, and keeping that view current.

use std::{
    any::{Any, TypeId},
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::{
    kind::ChildKind,
    listing::{Listing, Standing},
    readiness::Readiness,
};
use crate::{
    Child, Error, Meta, Selector, State, View,
    api::object::{Entry, Name, noun},
    ownership::Claimant,
    tracking::{ConfirmedWrite, Observed, OwnerState, observe},
};

/// The reconcile that a [`Children`] belongs to.
pub(crate) trait Pass: Send + Sync {
    /// Reports a write to the child of this `name`. `noun` is its kind, such as `pod`.
    fn confirmed(&self, write: ConfirmedWrite, noun: String, name: &str);
    /// The `ChildKind` of this type, with the owner as its claimant, if the controller has declared it.
    fn child_kind(&self, kind: TypeId) -> Option<(Arc<dyn Any + Send + Sync>, Claimant)>;
    /// Shows `error` as an event, without having the pass retried.
    fn warn(&self, error: &Error);
    /// Reports the failure and has the pass retried, whatever the reconciler returns.
    fn failed(&self, error: &Error);
    /// Has the owner reconciled again after `delay` at the latest.
    fn wake_after(&self, delay: Duration);
    /// Marks the pass as one with many children to create or remove. False if, after so many `writes`, it is
    /// to give way to other owners.
    fn ask_to_go_on(&self, writes: usize) -> bool;
    /// Records that a call has left children uncreated for the sake of other owners.
    fn gave_way_while_creating(&self, created: usize);
    /// Whether an earlier call of this pass has done so. The author may be about to remove the children
    /// that those were to replace.
    fn holds_back_removals(&self) -> bool;
    /// Has the owner reconciled again when other owners have had their turn.
    fn continue_later(&self);
    /// False once the owner's spec has moved on, the owner is being deleted, or the manager is
    /// stopping.
    fn is_current(&self) -> bool;
    /// Fails with a conflict once the caches have had to be listed again, because what the pass has
    /// read from them may have been lost in a storage restore.
    fn ensure_caches_valid(&self) -> Result<(), Error>;
    /// Cancelled when the reconciler has returned or has been dropped.
    fn ended(&self) -> &CancellationToken;
}

impl<V: View> ChildKind<V> {
    /// With the owner as its claimant. `None` if the controller has no children of this view.
    pub fn of(pass: &dyn Pass) -> Option<(Arc<Self>, Claimant)> {
        let (kind, claimant) = pass.child_kind(TypeId::of::<Self>())?;
        Some((kind.downcast().ok()?, claimant))
    }
}

/// One owner's children of one kind, from [`Context::claim`](crate::Context::claim).
///
/// It shows them as of the claim, plus what was done through it since. A scaling or rollout reads the
/// cache again between its writes, so it can act on a change that [`all`](Self::all) did not show.
///
/// It belongs to one reconcile: in a task that outlives that, [`scale_to`](Self::scale_to) and a
/// [`create`](Self::create) with a generated name fail, because the next reconcile counts for itself.
pub struct Children<O, V> {
    pub(crate) kind: Arc<ChildKind<V>>,
    pub(super) owner: Arc<O>,
    pub(crate) claimant: Claimant,
    pub(crate) pass: Arc<dyn Pass>,
    /// Readers clone the `Arc`, so that a view's methods are never called under this lock.
    listing: Mutex<Arc<Listing<V>>>,
    pub(super) failures: Vec<Error>,
    pub(super) classify: Classify<V>,
    pub(crate) readiness: Readiness<V>,
    /// What each group was last scaled to, for the metrics.
    pub(super) wanted: HashMap<Selector, usize>,
}

type Classify<V> = Arc<dyn Fn(&Child<V>) -> State + Send + Sync>;

/// What [`Children::refresh`] found, besides what is in the listing.
pub(super) struct Refreshed {
    /// `None` if everything was read again.
    pub changed: Option<Vec<Name>>,
    pub unconfirmed_deletes: BTreeMap<Name, &'static str>,
    pub unconfirmed_keys: BTreeSet<Name>,
}

impl<O, V: View> Children<O, V> {
    /// Says where each child is in its life, in place of [`Child::state`], for everything that is done
    /// through this handle: [`active`](Self::active), [`count`](Self::count), replica counts, scaling
    /// and rollouts. So a status counts by the same rule as the scaling does.
    #[must_use]
    pub fn classified_by(
        mut self,
        classify: impl Fn(&Child<V>) -> State + Send + Sync + 'static,
    ) -> Self {
        self.classify = Arc::new(classify);
        self
    }

    /// Says whether an active child is ready, in place of [`View::counts_as_ready`], for the rollouts
    /// that are done through this handle and for the replica metrics.
    #[must_use]
    pub fn ready_by(
        mut self,
        is_ready: impl Fn(&Child<V>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.readiness.is_ready = Arc::new(is_ready);
        self
    }

    /// Says since when a child has been ready, in place of [`View::counts_as_ready_since`]. Only a
    /// rollout's `min_ready_seconds` needs that.
    #[must_use]
    pub fn ready_since_by(
        mut self,
        since: impl Fn(&Child<V>) -> Option<Timestamp> + Send + Sync + 'static,
    ) -> Self {
        self.readiness.since = Arc::new(since);
        self
    }

    /// Every child by name, draining and finished ones too.
    pub fn all(&self) -> Vec<Child<V>> {
        let listing = self.listing();
        let decoded = listing.children.values().filter_map(Entry::child);
        decoded.cloned().collect()
    }

    /// The children that are [active](State::Active), by name.
    pub fn active(&self) -> Vec<Child<V>> {
        let mut children = self.all();
        children.retain(|child| self.is_active(child));
        children
    }

    /// The child of this name.
    pub fn get(&self, name: &str) -> Option<Child<V>> {
        self.listing().children.get(name)?.child().cloned()
    }

    /// How many children are active, the [undecodable](Self::undecodable) ones included.
    pub fn count(&self) -> usize {
        let listing = self.listing();
        let children = listing.children.values();
        let is_active = |it: &&Entry<V>| {
            it.child()
                .map_or_else(|| it.state() == State::Active, |it| self.is_active(it))
        };
        children.filter(is_active).count()
    }

    /// The children whose JSON does not fit the view. They count, and are never victims, since
    /// nothing can tell whether they are protected.
    pub fn undecodable(&self) -> Vec<Meta> {
        let listing = self.listing();
        let broken = listing.children.values().filter(|it| it.child().is_none());
        broken.map(|entry| entry.meta().clone()).collect()
    }

    /// The adoptions and releases that failed. While there are any, the count cannot be trusted
    /// and nothing is scaled; status can still be written. The pass is retried by itself.
    pub fn failures(&self) -> &[Error] {
        &self.failures
    }

    pub(super) fn new(
        kind: Arc<ChildKind<V>>,
        owner: Arc<O>,
        claimant: Claimant,
        pass: Arc<dyn Pass>,
    ) -> Self {
        Self {
            kind,
            owner,
            claimant,
            pass,
            listing: Mutex::default(),
            failures: Vec::new(),
            classify: Arc::new(Child::state),
            readiness: Readiness::default(),
            wanted: HashMap::new(),
        }
    }

    fn is_active(&self, child: &Child<V>) -> bool {
        !child.is_deleting() && (self.classify)(child) == State::Active
    }

    /// Every child, the undecodable ones too.
    pub(crate) fn entries(&self) -> Vec<Entry<V>> {
        self.listing().children.values().cloned().collect()
    }

    /// Lends `read` the children that are active or are being deleted, which spares a copy of each.
    pub(crate) fn with_active_and_deleting<T>(
        &self,
        read: impl FnOnce(&mut dyn Iterator<Item = &Child<V>>) -> T,
    ) -> T {
        let listing = self.listing();
        let decoded = listing.children.values().filter_map(Entry::child);
        read(&mut decoded.filter(|child| child.is_deleting() || self.is_active(child)))
    }

    pub(crate) fn owner(&self) -> &O {
        &self.owner
    }

    pub(crate) fn owner_uid(&self) -> &str {
        self.claimant.uid()
    }

    pub(crate) fn owner_is_deleting(&self) -> bool {
        self.claimant.deleting
    }

    pub(crate) fn selector(&self) -> Option<&Selector> {
        self.claimant.selector.as_ref()
    }

    pub(crate) fn pass(&self) -> Arc<dyn Pass> {
        self.pass.clone()
    }

    /// Whether the cache has an object of this name, whoever owns it.
    pub(crate) fn is_name_in_use(&self, name: &str) -> bool {
        let key = self.claimant.key.sibling(name);
        self.kind.cache.with(|store, _| store.get(&key).is_some())
    }

    pub(crate) fn wake_after(&self, delay: Duration) {
        self.pass.wake_after(delay);
    }

    pub(crate) fn wake_at(&self, time: Instant) {
        self.wake_after(time.saturating_duration_since(Instant::now()));
    }

    /// Reports `error` on the owner and has the pass retried.
    pub(crate) fn fail(&self, error: Error) -> Error {
        self.pass.failed(&error);
        error
    }

    /// Runs `action` under the cache's lock. `None` once the owner has been forgotten.
    pub(crate) fn tracked<T>(&self, action: impl FnOnce(&mut OwnerState<V>) -> T) -> Option<T> {
        self.kind.tracked(&self.claimant, action)
    }

    /// The names of the children that have left the cache, and may only have left its filter.
    pub(crate) fn maybe_hidden(&self) -> Vec<Name> {
        let names = self.tracked(|state| state.maybe_hidden.iter().cloned().collect());
        names.unwrap_or_default()
    }

    /// What the API server has under this name. `reason` is for the error.
    pub(crate) async fn read_live(
        &self,
        name: &str,
        reason: &'static str,
    ) -> Result<Option<Entry<V>>, Error> {
        let key = self.claimant.key.sibling(name);
        let action = format!("read {} {name}", noun::<V>());
        self.kind
            .read_live(self.claimant.uid(), &key, reason, &action)
            .await
    }

    pub(super) fn listing(&self) -> Arc<Listing<V>> {
        self.listing.lock().clone()
    }

    pub(super) fn edit_listing<T>(&self, edit: impl FnOnce(&mut Listing<V>) -> T) -> T {
        edit(Arc::make_mut(&mut self.listing.lock()))
    }

    /// Brings the whole listing up to date, at a cost that follows what has changed.
    pub(super) fn refresh(&self) -> Refreshed {
        let cursor = self.listing().cursor;
        let observation = observe(&self.kind.cache, &self.claimant, cursor);
        let changed = match observation.objects {
            Observed::All(objects) => {
                let listing = Arc::new(Listing::of(objects, &self.claimant));
                *self.listing.lock() = listing;
                None
            }
            Observed::Changed(objects) => {
                let names = objects.keys().cloned().collect();
                for (name, entry) in objects {
                    self.set_listed(name, entry);
                }
                Some(names)
            }
        };
        self.edit_listing(|listing| {
            listing.reserved = observation.reserved;
            listing.cursor = observation.cursor;
        });
        self.report_confirmed();
        Refreshed {
            changed,
            unconfirmed_deletes: observation.unconfirmed_deletes,
            unconfirmed_keys: observation.unconfirmed_keys,
        }
    }

    /// Brings one child up to date. The rest stay as the caller counted them.
    pub(super) fn refresh_one(&self, name: &str) {
        let key = self.claimant.key.sibling(name);
        let current = self.kind.cache.with(|store, _| store.get(&key).cloned());
        self.set_listed(
            key.name,
            current.filter(|it| self.claimant.keeps(it.meta())),
        );
        self.report_confirmed();
    }

    fn set_listed(&self, name: Name, entry: Option<Entry<V>>) {
        let standing = entry
            .as_ref()
            .and_then(|it| Standing::of(it, &self.claimant));
        self.edit_listing(|listing| listing.set(name, standing.zip(entry)));
    }

    /// Counts and reports a create that went round the reserved names.
    pub(super) fn report_created(&self, name: &str) {
        self.kind.metrics.created.inc();
        (self.pass).confirmed(ConfirmedWrite::Created, noun::<V>(), name);
    }

    /// Counts and reports the writes that are now known to have happened.
    pub(crate) fn report_confirmed(&self) {
        let metrics = &self.kind.metrics;
        let confirmed = self.tracked(|state| state.unconfirmed.take_unreported());
        for (write, name) in confirmed.unwrap_or_default() {
            match write {
                ConfirmedWrite::Created => metrics.created.inc(),
                ConfirmedWrite::Updated => {}
                ConfirmedWrite::Deleted(rule) => metrics.deleted(rule).inc(),
                ConfirmedWrite::Evicted(rule) => {
                    metrics.deleted(rule).inc();
                    metrics.evictions().evicted.inc();
                }
                ConfirmedWrite::Adopted => metrics.adopted.inc(),
                ConfirmedWrite::Released => metrics.released.inc(),
            }
            self.pass.confirmed(write, noun::<V>(), &name);
        }
    }
}

impl<O, V> std::fmt::Debug for Children<O, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let listing = self.listing.lock().clone();
        f.debug_list().entries(listing.children.keys()).finish()
    }
}

/// The error of a call that rests on a count, when it is made after its reconcile has ended.
pub(super) fn reconcile_ended() -> Error {
    Error::invalid(
        "ReconcileEnded",
        "the reconcile that claimed these children has ended, and the next may be counting them; \
         await this call inside the reconciler",
    )
}
