//! Telling of each child whether it is current and available, and counting by that.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::{
    Child, State, View,
    api::object::{Entry, Name, Uid},
    children::Readiness,
    clock,
    plan::{Traits, UNKNOWN},
};

/// A node's clock can be years ahead, which is more than a timer holds.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 60 * 60);
/// A child that is unready for this long is taken to have more than a passing trouble. It is also how long
/// Kubernetes waits for a node to come back.
const LONG_UNREADY: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Judge<V> {
    pub readiness: Readiness<V>,
    /// The label in which a child carries the ID of its revision.
    pub label: String,
    /// The ID of the spec's revision, whose children count as updated.
    pub updated: Option<String>,
    /// The IDs of the planner's revisions.
    pub revisions: Vec<String>,
    /// For the children whose view does not say since when they are unready.
    pub first_seen_unready: HashMap<Uid, Timestamp>,
    pub min_ready: SignedDuration,
    /// The instant to judge by, or `None` for whatever time it is when a child is judged.
    pub at: Option<Timestamp>,
}

#[derive(Default)]
pub(super) struct Counts {
    /// These four count active children.
    pub replicas: usize,
    pub updated: usize,
    pub ready: usize,
    pub available: usize,
    pub terminating: usize,
    /// How many of the available ones are updated.
    pub updated_and_available: usize,
    /// When time alone will make a child available, or an outdated one long unready.
    pub next_change: Option<Duration>,
}

/// How many of the keys of a [`keep_each`](crate::Children::keep_each) have what. Unlike the counts
/// of a [`RolloutStatus`](super::RolloutStatus), these count a key once even while it has two children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KeyCounts {
    /// All the wanted keys. The next four counts are of those.
    pub wanted: i32,
    /// Keys that have a child, even one that has ended or is terminating.
    pub filled: i32,
    /// Those of them that have only children of the update revision.
    pub updated: i32,
    /// Keys that have an active child that is ready.
    pub ready: i32,
    /// Keys that have an active child that is available.
    pub available: i32,
    /// Keys that have a child although they are not wanted. Tolerated ones count too.
    pub unwanted: i32,
}

pub(super) fn as_i32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

impl<V: View> Judge<V> {
    /// The same, but by whatever time it is when a child is judged.
    pub fn as_time_passes(&self) -> Self {
        Self {
            readiness: self.readiness.clone(),
            label: self.label.clone(),
            updated: self.updated.clone(),
            revisions: self.revisions.clone(),
            first_seen_unready: self.first_seen_unready.clone(),
            min_ready: self.min_ready,
            at: None,
        }
    }

    /// `children` has each child with its key.
    pub fn count_keys(
        &self,
        wanted: &[Name],
        children: &[(&str, &Entry<V>)],
        state: impl Fn(&Entry<V>) -> State,
    ) -> KeyCounts {
        let wanted: HashSet<&str> = wanted.iter().map(|it| &**it).collect();
        let count = |is_wanted, counts: &dyn Fn(&Entry<V>) -> bool| {
            let counted = children
                .iter()
                .filter(|(key, entry)| wanted.contains(key) == is_wanted && counts(entry));
            as_i32(counted.map(|(key, _)| key).collect::<HashSet<_>>().len())
        };
        let filled = count(true, &|_| true);
        KeyCounts {
            wanted: as_i32(wanted.len()),
            filled,
            updated: filled - count(true, &|it| !self.is_updated(it)),
            ready: count(true, &|it| {
                state(it) == State::Active && self.traits(it).ready
            }),
            available: count(true, &|it| {
                state(it) == State::Active && self.traits(it).available
            }),
            unwanted: count(false, &|_| true),
        }
    }

    pub fn revision_of<'a>(&self, entry: &'a Entry<V>) -> Option<&'a str> {
        entry.meta().labels().get(&self.label).map(String::as_str)
    }

    fn is_updated(&self, entry: &Entry<V>) -> bool {
        self.updated.is_some() && self.revision_of(entry) == self.updated.as_deref()
    }

    pub fn traits(&self, entry: &Entry<V>) -> Traits {
        let wait = entry
            .child()
            .and_then(|child| self.wait_until_available(child));
        let id = self.revision_of(entry);
        let revision = self.revisions.iter().position(|known| Some(&**known) == id);
        Traits {
            revision: revision.unwrap_or(UNKNOWN),
            long_unready: self.wait_until_long_unready(entry) == Some(Duration::ZERO),
            ready: wait.is_some(),
            available: wait == Some(Duration::ZERO),
        }
    }

    /// Whether it matters for how long this child has been unready, and its view does not say.
    pub fn is_unready_since_unknown(&self, entry: &Entry<V>) -> bool {
        let child = self.outdated_and_unready(entry);
        child.is_some_and(|child| V::counts_as_unready_since(child).is_none())
    }

    fn outdated_and_unready<'a>(&self, entry: &'a Entry<V>) -> Option<&'a Child<V>> {
        let child = entry.child().filter(|_| !self.is_updated(entry))?;
        (!(self.readiness.is_ready)(child)).then_some(child)
    }

    /// `None` unless the child is outdated and unready.
    fn wait_until_long_unready(&self, entry: &Entry<V>) -> Option<Duration> {
        let child = self.outdated_and_unready(entry)?;
        let first_seen = || self.first_seen_unready.get(child.uid()).copied();
        let since = V::counts_as_unready_since(child).or_else(first_seen)?;
        let wait = LONG_UNREADY - self.at.unwrap_or_else(clock::now).duration_since(since);
        Some(wait.max(SignedDuration::ZERO).unsigned_abs())
    }

    /// `None` unless the child is ready.
    fn wait_until_available(&self, child: &Child<V>) -> Option<Duration> {
        if !(self.readiness.is_ready)(child) {
            return None;
        }
        let since = (self.readiness.since)(child).or(child.created());
        let wait = match since.filter(|_| self.min_ready.is_positive()) {
            Some(since) => {
                self.min_ready - self.at.unwrap_or_else(clock::now).duration_since(since)
            }
            None => SignedDuration::ZERO,
        };
        Some(wait.max(SignedDuration::ZERO).unsigned_abs())
    }

    pub fn count(&self, children: &[Entry<V>], state: impl Fn(&Entry<V>) -> State) -> Counts {
        let mut counts = Counts::default();
        for entry in children {
            match state(entry) {
                State::Active => counts.replicas += 1,
                other => {
                    let is_terminating = other == State::Draining && entry.meta().is_deleting();
                    counts.terminating += usize::from(is_terminating);
                    continue;
                }
            }
            let is_updated = self.is_updated(entry);
            counts.updated += usize::from(is_updated);
            let until_available = entry.child().and_then(|it| self.wait_until_available(it));
            let is_available = until_available == Some(Duration::ZERO);
            counts.ready += usize::from(until_available.is_some());
            counts.available += usize::from(is_available);
            counts.updated_and_available += usize::from(is_updated && is_available);

            let wait = until_available.or_else(|| self.wait_until_long_unready(entry));
            if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
                let soonest = counts.next_change.unwrap_or(LONGEST_WAIT);
                counts.next_change = Some(soonest.min(wait));
            }
        }
        counts
    }
}
