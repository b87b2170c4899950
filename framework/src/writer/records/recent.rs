//! The children that this process created a short while ago. If those fail, creation is slowed.

use std::{
    collections::{BTreeMap, VecDeque},
    time::Duration,
};

use tokio::time::Instant;

use crate::{Child, api::object::Name};

/// How long a child counts as recent after its creation.
pub(super) const RECENT: Duration = Duration::from_secs(30);
const MAX_GONE: usize = 64;

#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(crate) struct RecentChildren<V> {
    /// By our own clock, since the API server's may be far off.
    created_at: BTreeMap<Name, Instant>,
    /// Those that have gone since, as they last were. Otherwise whoever deletes failed children
    /// quickly would hide the failures.
    gone: VecDeque<(Child<V>, Instant)>,
}

impl<V> RecentChildren<V> {
    pub fn record_creation(&mut self, name: Name, now: Instant) {
        self.created_at.insert(name, now);
    }

    /// A child has gone or is being deleted. `last` is its version before that, because a Pod that
    /// is being deleted can end as Failed only through its containers being killed.
    ///
    /// Returns when it was created, if it was recent.
    pub fn record_removal(&mut self, last: &Child<V>, now: Instant) -> Option<Instant> {
        let created_at = self.created_at.remove(last.name());
        let created_at = created_at.filter(|at| now - *at < RECENT)?;
        if self.gone.len() == MAX_GONE {
            self.gone.pop_front();
        }
        self.gone.push_back((last.clone(), created_at));
        Some(created_at)
    }

    /// A live read has shown that a child which seemed to have gone is only outside the cache's filter.
    pub fn record_hiding(&mut self, live: &Child<V>) {
        if let Some((last, _)) = self.gone.iter_mut().find(|it| it.0.uid() == live.uid()) {
            *last = live.clone();
        }
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.created_at.retain(|_, at| now - *at < RECENT);
        self.gone.retain(|(_, at)| now - *at < RECENT);
    }

    /// Each recent child, with the time of its creation. `current` looks up those that still exist.
    pub fn all<'a>(
        &self,
        current: impl Fn(&Name) -> Option<&'a Child<V>>,
    ) -> Vec<(Child<V>, Instant)>
    where
        V: 'a,
    {
        let present = self.created_at.iter();
        let present = present.filter_map(|(name, at)| Some((current(name)?.clone(), *at)));
        present.chain(self.gone.iter().cloned()).collect()
    }
}
