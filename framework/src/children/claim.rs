//! One owner's children of one view, after adopting and releasing until the cache shows exactly those.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tracing::Instrument;

use super::listing::{Listing, Relation};
use crate::{
    Child, Error, Selector, State, View,
    api::object::is_pod,
    api::object::{Entry, Name, noun},
    ownership::Claimant,
    writer::Memory,
    writer::{Observed, REQUESTS_AT_ONCE, Transfers, Writer, concurrently},
};

type Ask<V, T> = Box<dyn Fn(&Child<V>) -> T + Send + Sync>;

/// The listing that the last pass has left for this one, and the owner as it was then.
#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
struct CarriedOver<V>(Option<(Arc<Listing<V>>, Claimant)>);

impl<V: View> Memory for CarriedOver<V> {}

pub(crate) struct Claim<V> {
    pub writer: Writer<V>,
    /// Readers clone the `Arc`, so that a view's methods are never called under this lock.
    listing: Mutex<Arc<Listing<V>>>,
    /// The adoptions and releases that failed.
    pub failures: Vec<Error>,
    /// Set for a namespace that the owner no longer names, where every scaling removes all children.
    pub is_unwanted: bool,
    /// Whether `classify` is the author's.
    pub(super) is_reclassified: bool,
    /// These three are the view's own answers, unless the author has given others.
    pub classify: Ask<V, State>,
    pub is_ready: Ask<V, bool>,
    pub ready_since: Ask<V, Option<Timestamp>>,
    /// What each group was last scaled to, for the metrics.
    pub wanted: Mutex<HashMap<Selector, usize>>,
}

impl<V: View> Claim<V> {
    pub async fn new(writer: Writer<V>) -> Self {
        writer.renew_references().await;
        let carried = writer
            .owner
            .result_finalizer
            .as_ref()
            .and_then(|_| writer.remember(|CarriedOver(carried)| carried.take())?);
        let carried = carried
            .filter(|(_, owner)| *owner == writer.owner)
            .map(|(listing, _)| listing);
        let mut claim = Self {
            writer,
            listing: Mutex::new(carried.unwrap_or_default()),
            is_reclassified: false,
            failures: Vec::new(),
            is_unwanted: false,
            classify: Box::new(Child::state),
            is_ready: Box::new(|child| V::counts_as_ready(child)),
            ready_since: Box::new(|child| V::counts_as_ready_since(child)),
            wanted: Mutex::default(),
        };
        claim.refresh();
        let unsettled = claim.listing().unsettled.len();
        let span = tracing::info_span!("claim", kind = noun::<V>(), unsettled);
        let settle = async {
            match claim.find_children_of_former_selectors().await {
                Ok(()) => claim.adopt_and_release().await,
                Err(error) => vec![claim.writer.pass.fail(error)],
            }
        };
        claim.failures = settle.instrument(span).await;
        // A new child has no status yet. Its siblings show whether it is going to get one.
        let expects_a_report = !is_pod::<V>()
            && claim
                .listing()
                .children
                .values()
                .any(|it| it.meta().reported_ready.is_some());
        claim.is_ready = Box::new(move |child| {
            V::counts_as_ready(child)
                && child.identity().reported_ready.unwrap_or(!expects_a_report)
        });
        claim
    }

    async fn find_children_of_former_selectors(&mut self) -> Result<(), Error> {
        if self.writer.owner.labels_its_children() {
            // The author may only ever list these children, and so never cause the look that a create does.
            self.writer.look_outside_the_filter().await?;
        }
        let listing = self.listing();
        let unsettled = listing.unsettled.values().map(Entry::meta);
        let mut mismatched =
            Vec::from_iter(unsettled.filter(|it| it.controller().is_some()).cloned());
        if mismatched.is_empty() {
            return Ok(());
        }
        let altered = self.writer.altered_children();
        mismatched.retain(|child| altered.iter().all(|it| it.uid != child.uid));
        self.writer.learn_former_selectors(mismatched).await?;
        *self.listing.lock() = Arc::default();
        self.refresh();
        Ok(())
    }

    /// Returns the failures.
    async fn adopt_and_release(&self) -> Vec<Error> {
        let writer = &self.writer;
        let altered = writer.altered_children();
        let maybe_hidden = writer.maybe_hidden();
        let mut unsettled = self.listing().unsettled.clone();
        if unsettled.is_empty() && altered.is_empty() && maybe_hidden.is_empty() {
            return Vec::new();
        }
        // A child that admission altered misses the selector, but is deleted and not released.
        for child in &altered {
            unsettled.remove(child.name());
        }
        let delete = |child| async move { writer.delete_altered(&child).await };
        let mut results = concurrently(REQUESTS_AT_ONCE, altered, delete).await;

        let transfers = &Transfers::through(writer);
        let transfer = |entry| async { transfers.settle(entry).await.map(drop) };
        let unsettled = unsettled.into_values().collect();
        results.extend(concurrently(REQUESTS_AT_ONCE, unsettled, transfer).await);

        let release_if_hidden = |name: Name| async move {
            if let Some(hidden) = writer.read_hidden(&name, "FailedRelease").await?
                && let Some(hidden) = writer.bring_into_filter(hidden).await?
            {
                transfers.settle(hidden).await?;
            }
            writer.forget_hidden(&name);
            Ok(())
        };
        results.extend(concurrently(REQUESTS_AT_ONCE, maybe_hidden, release_if_hidden).await);
        self.refresh();

        // Sort them, so that the condition does not change from pass to pass.
        let mut failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        failures.sort_by(Error::reporting_order);
        failures.dedup_by(|a, b| a.message() == b.message());
        if let Some(first) = failures.first() {
            writer.pass.fail(first.clone());
        }
        failures
    }

    /// Where a child is in its life. One that is being deleted is never active.
    pub fn state(&self, entry: &Entry<V>) -> State {
        match entry.child().map_or_else(|| entry.state(), &self.classify) {
            State::Active if entry.meta().is_deleting() => State::Draining,
            state => state,
        }
    }

    /// A Pod that is being updated in place is not ready, whatever it still shows.
    pub fn counts_as_ready(&self, child: &Child<V>) -> bool {
        !child.identity().is_being_updated() && (self.is_ready)(child)
    }

    /// An update that restarts nothing leaves a Pod ready, and still has to prove itself.
    pub fn counts_as_ready_since(&self, child: &Child<V>) -> Option<Timestamp> {
        let updated_at = child
            .identity()
            .in_place
            .as_ref()
            .and_then(|state| state.finished_at);
        (self.ready_since)(child).max(updated_at)
    }

    pub fn listing(&self) -> Arc<Listing<V>> {
        self.listing.lock().clone()
    }

    /// The children that `is_wanted` accepts, by name. Undecodable ones are among them.
    pub fn entries(&self, is_wanted: impl Fn(&Entry<V>) -> bool) -> Vec<Entry<V>> {
        let listing = self.listing();
        let wanted = listing.children.values().filter(|entry| is_wanted(entry));
        wanted.cloned().collect()
    }

    /// The children in `listing`, without most of those whose result has been counted. Only for `run_to`.
    pub fn uncounted<'l>(&self, listing: &'l Listing<V>) -> &'l BTreeMap<Name, Entry<V>> {
        if self.is_reclassified {
            &listing.children
        } else {
            &listing.uncounted
        }
    }

    /// Spares the next pass of unfinished work from sorting all the counted children again, which would cost
    /// the square of their number in the end.
    pub fn carry_listing_over(&self) {
        let carried = self.edit_listing(|listing| {
            let is_settled = listing.unsettled.is_empty() && listing.predecessors.is_empty();
            let is_under_way = (1..listing.children.len()).contains(&listing.uncounted.len());
            let cursor = listing
                .writes
                .cursor
                .filter(|_| is_settled && is_under_way)?;
            listing.writes.cursor = Some(self.writer.carry_over(cursor)?);
            Some(self.writer.owner.clone())
        });
        let carried = carried.map(|owner| (self.listing(), owner));
        self.writer
            .remember(|memory| *memory = CarriedOver(carried));
    }

    pub fn get(&self, name: &str) -> Option<Child<V>> {
        self.listing().children.get(name)?.child().cloned()
    }

    pub fn count_active(&self) -> usize {
        let listing = self.listing();
        let children = listing.children.values();
        children
            .filter(|entry| self.state(entry) == State::Active)
            .count()
    }

    pub(super) fn edit_listing<T>(&self, edit: impl FnOnce(&mut Listing<V>) -> T) -> T {
        edit(Arc::make_mut(&mut self.listing.lock()))
    }

    /// Brings the whole listing up to date, at a cost that follows what has changed.
    /// Returns the names that have changed, or `None` if everything was read again.
    pub fn refresh(&self) -> Option<Vec<Name>> {
        let cursor = self.listing().writes.cursor;
        let observation = self.writer.observe(cursor);
        let changed = match observation.objects {
            Observed::All(objects) => {
                let listing = Listing::of(objects, &self.writer.owner);
                *self.listing.lock() = Arc::new(listing);
                None
            }
            Observed::Changed(objects) => {
                let names = objects.keys().cloned().collect();
                for (name, entry) in objects {
                    self.set_listed(name, entry);
                }
                if observation
                    .total
                    .is_some_and(|total| total != self.listing().children.len())
                {
                    *self.listing.lock() = Arc::default();
                    return self.refresh();
                }
                Some(names)
            }
        };
        self.edit_listing(|listing| listing.writes = observation.writes);
        changed
    }

    /// Brings one child up to date. The rest stay as the caller counted them.
    pub(super) fn refresh_one(&self, name: &str) {
        let current = self.writer.cached(name);
        let ours = current.filter(|entry| self.writer.owner.keeps(entry.meta()));
        self.set_listed(name.into(), ours);
    }

    fn set_listed(&self, name: Name, entry: Option<Entry<V>>) {
        let relation = entry
            .as_ref()
            .and_then(|entry| Relation::of(entry, &self.writer.owner));
        self.edit_listing(|listing| listing.set(name, relation.zip(entry)));
    }

    /// Fails if the owner may have children that it has not claimed yet. It may ask the API server.
    pub async fn ensure_nothing_to_adopt(&self) -> Result<(), Error> {
        let writer = &self.writer;
        self.ensure_count_is_whole()?;
        writer.look_outside_the_filter().await?;
        self.ensure_count_is_whole()?;
        let listing = self.listing();
        let predecessors = Vec::from_iter(listing.predecessors.values().map(Entry::meta).cloned());
        drop(listing);
        let checks = concurrently(REQUESTS_AT_ONCE, predecessors, |child| {
            writer.ensure_not_inherited(child)
        });
        let errors = checks.await.into_iter().filter_map(Result::err);
        writer.pass.fail_with_first(errors)
    }

    /// Fails if a claim has failed, an orphan waits to be adopted, or a child may only have left the filter.
    ///
    /// An orphan that has appeared since the claim may be one of our own children, orphaned by a
    /// deletion of the owner that the owner's watch has yet to show.
    pub fn ensure_count_is_whole(&self) -> Result<(), Error> {
        if let Some(failure) = self.failures.first() {
            return Err(failure.clone());
        }
        let listing = self.listing();
        let mut unsettled = listing.unsettled.values().map(Entry::meta);
        let message = if let Some(name) = self.writer.maybe_hidden().first() {
            format!("{name} has left the cache, and is yet to be read")
        } else if let Some(orphan) = unsettled.find(|object| object.controller().is_none()) {
            format!("{} is yet to be adopted", orphan.name())
        } else {
            return Ok(());
        };
        Err(self.writer.pass.fail(Error::conflict(message)))
    }
}
