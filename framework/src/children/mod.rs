//! What a reconciler calls on its children: look, create, delete, patch, release and scale.
//!
//! Every write is recorded before it is sent, so a later pass never repeats it for want of a
//! watch event, and every write to an existing child holds only for the version that was read.

mod claim;
mod create;
mod edit;
mod remove;
mod scale;
mod shrink;
mod template;
mod writer;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::Instant;

pub use edit::{Patch, Release};
pub use scale::{Retire, Scale, Scaled};
pub use template::Template;
pub(crate) use writer::Kind;

pub(crate) use crate::cache::Deed;

use crate::{
    Child, Error, Meta, State, View,
    cache::{Ledger, Snapshot},
    object::{Entry, noun},
    ownership::Claimant,
};

/// The most children that one pass creates or deletes in one call of `scale_to`.
const MAX_PER_PASS: usize = 500;
/// The most requests or callbacks that one call has under way.
/// Fewer than the client allows in all, so that one owner's stalled requests cannot stop others.
const CONCURRENCY: usize = 24;

/// The reconcile that a [`Children`] belongs to.
pub(crate) trait Host: Send + Sync {
    fn did(&self, deed: Deed, noun: String, name: &str);
    /// Reports the failure and has the pass retried, whatever the reconciler returns.
    fn failed(&self, error: &Error);
    fn wake_after(&self, delay: Duration);
    /// False once the owner's spec has moved on, it is being deleted, or the manager is stopping.
    fn is_current(&self) -> bool;
}

/// One owner's children of one kind, from [`Context::claim`](crate::Context::claim).
///
/// It shows them as of the claim, plus what was done through it since.
pub struct Children<O, V> {
    kind: Arc<Kind<V>>,
    owner: Arc<O>,
    claimant: Claimant,
    host: Arc<dyn Host>,
    /// Its members are in order of name.
    seen: Mutex<Snapshot<V>>,
    failures: Vec<Error>,
    /// What each group was last scaled to, for the metrics.
    wanted: std::collections::HashMap<crate::Selector, usize>,
}

impl<O, V: View> Children<O, V> {
    /// Every child by name, draining and finished ones too.
    pub fn all(&self) -> Vec<Child<V>> {
        self.seen
            .lock()
            .members
            .iter()
            .filter_map(Entry::child)
            .cloned()
            .collect()
    }

    /// The children that are [active](State::Active), by name.
    pub fn active(&self) -> Vec<Child<V>> {
        let mut children = self.all();
        children.retain(|child| child.state() == State::Active);
        children
    }

    /// The child of this name.
    pub fn get(&self, name: &str) -> Option<Child<V>> {
        find(&self.seen.lock().members, name)?.child().cloned()
    }

    /// How many children are active, the [undecodable](Self::undecodable) ones included.
    pub fn count(&self) -> usize {
        self.seen
            .lock()
            .members
            .iter()
            .filter(|entry| entry.state() == State::Active)
            .count()
    }

    /// The children whose JSON does not fit the view. They count, and are never victims, since
    /// nothing can tell whether they are protected.
    pub fn undecodable(&self) -> Vec<Meta> {
        let seen = self.seen.lock();
        let broken = seen.members.iter().filter(|entry| entry.child().is_none());
        broken.map(|entry| entry.meta().clone()).collect()
    }

    /// The adoptions and releases that failed. While there are any, the count cannot be trusted
    /// and nothing is scaled; status can still be written. The pass is retried by itself.
    pub fn failures(&self) -> &[Error] {
        &self.failures
    }

    pub(crate) fn wake_after(&self, delay: Duration) {
        self.host.wake_after(delay);
    }

    fn ledger<T>(&self, with: impl FnOnce(&mut Ledger<V>) -> T) -> Option<T> {
        self.kind.cache.lock().ledger(self.claimant.uid(), with)
    }

    fn refresh(&self) {
        let snapshot = self
            .kind
            .cache
            .lock()
            .snapshot(&self.claimant, Instant::now());
        *self.seen.lock() = snapshot;
        self.announce();
    }

    /// Brings one child up to date. The rest stay as the caller counted them.
    fn refresh_one(&self, name: &str) {
        let now = self
            .kind
            .cache
            .lock()
            .get(&self.claimant.key.sibling(name))
            .cloned();
        let members = &mut self.seen.lock().members;
        let at = members.binary_search_by(|entry| entry.meta().name().cmp(name));
        let at = at
            .inspect(|&at| drop(members.remove(at)))
            .unwrap_or_else(|at| at);
        if let Some(entry) = now.filter(|entry| self.claimant.keeps(entry.meta())) {
            members.insert(at, entry);
        }
        self.announce();
    }

    /// Counts and reports the writes that are now known to have happened.
    fn announce(&self) {
        let metrics = &self.kind.metrics;
        for (deed, name) in self.ledger(Ledger::take_news).unwrap_or_default() {
            match deed {
                Deed::Created => metrics.created.inc(),
                Deed::Deleted(rule) => metrics.deleted(rule).inc(),
                Deed::Adopted => metrics.adopted.inc(),
                Deed::Released => metrics.released.inc(),
            }
            self.host.did(deed, noun::<V>(), &name);
        }
    }

    fn fail(&self, error: Error) -> Error {
        self.host.failed(&error);
        error
    }
}

impl<O, V> std::fmt::Debug for Children<O, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list()
            .entries(self.seen.lock().members.iter().map(|it| it.meta().name()))
            .finish()
    }
}

fn find<'a, V>(members: &'a [Entry<V>], name: &str) -> Option<&'a Entry<V>> {
    members.get(
        members
            .binary_search_by(|entry| entry.meta().name().cmp(name))
            .ok()?,
    )
}

/// Runs `work` on each item, [`CONCURRENCY`] at a time, and returns the results as they come.
async fn concurrently<T, F: Future>(items: Vec<T>, work: impl Fn(T) -> F) -> Vec<F::Output> {
    use futures::StreamExt;
    let mut waiting = items.into_iter();
    let mut running = futures::stream::FuturesUnordered::new();
    let mut results = Vec::new();
    loop {
        while running.len() < CONCURRENCY
            && let Some(item) = waiting.next()
        {
            running.push(work(item));
        }
        match running.next().await {
            Some(result) => results.push(result),
            None => return results,
        }
    }
}
