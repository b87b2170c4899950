//! The question put to a ranker.

use std::sync::atomic::{AtomicU64, Ordering};

use k8s_openapi::jiff::Timestamp;

use crate::{Child, clock};

/// Asks which [`count`](Self::count) of an owner's [`candidates`](Self::candidates) should go.
#[derive(derive_more::Debug)]
#[debug("Request({count} of {})", candidates.len())]
pub struct Request<'a, O, V> {
    owner: &'a O,
    candidates: &'a [Child<V>],
    count: usize,
    siblings: &'a [Child<V>],
    cache: Option<&'a (dyn Fn() -> Vec<Child<V>> + Sync)>,
    now: Timestamp,
    failures: AtomicU64,
}

impl<'a, O, V> Request<'a, O, V> {
    /// A request for `count` victims, or for all the candidates if there are fewer.
    pub fn new(owner: &'a O, candidates: &'a [Child<V>], count: usize) -> Self {
        Self {
            owner,
            candidates,
            count: count.min(candidates.len()),
            siblings: &[],
            cache: None,
            now: clock::now(),
            failures: AtomicU64::new(0),
        }
    }

    /// Sets the [`siblings`](Self::siblings).
    #[must_use]
    pub fn with_siblings(mut self, siblings: &'a [Child<V>]) -> Self {
        self.siblings = siblings;
        self
    }

    /// Sets the source of [`cached`](Self::cached), which is called only if a ranker asks.
    #[must_use]
    pub fn with_cache(mut self, cache: &'a (dyn Fn() -> Vec<Child<V>> + Sync)) -> Self {
        self.cache = Some(cache);
        self
    }

    /// Sets [`now`](Self::now), which is otherwise the present time.
    #[must_use]
    pub fn at(mut self, now: Timestamp) -> Self {
        self.now = now;
        self
    }

    /// The object that is scaling down.
    pub fn owner(&self) -> &'a O {
        self.owner
    }

    /// The children that may be chosen, in no particular order.
    pub fn candidates(&self) -> &'a [Child<V>] {
        self.candidates
    }

    /// How many must go. Never more than there are candidates.
    pub fn count(&self) -> usize {
        self.count
    }

    /// The owner's active children that may not be chosen, such as protected ones.
    pub fn siblings(&self) -> &'a [Child<V>] {
        self.siblings
    }

    /// Every cached object of this view, whoever owns it. Each call walks the whole cache.
    /// Empty if the request was given no cache.
    pub fn cached(&self) -> Vec<Child<V>> {
        self.cache.map(|cache| cache()).unwrap_or_default()
    }

    /// The one moment against which every age in this ranking is measured.
    pub fn now(&self) -> Timestamp {
        self.now
    }

    /// How many failures were covered up, by a fallback ranker or a cost's failure policy.
    pub(crate) fn failures(&self) -> u64 {
        self.failures.load(Ordering::Relaxed)
    }

    pub(super) fn count_failure(&self) {
        self.failures.fetch_add(1, Ordering::Relaxed);
    }
}
