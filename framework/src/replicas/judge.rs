//! Telling of each child whether it is current and available, and counting by that.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    time::Duration,
};

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::{call::Call, revisions::History};
use crate::{
    Child, State, View,
    api::object::{Entry, Name, Uid},
    clock::{self, time_left},
    plan::{KnownRevision, Traits, UNKNOWN},
};

/// A child that is unready for this long is taken to have more than a passing trouble. It is also how long
/// Kubernetes waits for a node to come back.
const LONG_UNREADY: SignedDuration = SignedDuration::from_mins(5);

pub(super) struct Judge<'a, V: View> {
    pub call: &'a Call<'a, V>,
    /// False for `scale_to`, where every child counts as updated.
    pub has_revisions: bool,
    /// The ID of the spec's revision, whose children count as updated.
    pub updated: Option<String>,
    /// The IDs of the planner's revisions.
    revisions: Vec<String>,
    /// For the children whose view does not say since when they are unready.
    first_seen_unready: HashMap<Uid, Timestamp>,
}

#[derive(Default)]
pub(super) struct Counts {
    /// These four count active children.
    pub replicas: usize,
    pub updated: usize,
    pub ready: usize,
    pub available: usize,
    pub terminating: usize,
    /// Those that are draining, and are not being deleted yet.
    pub draining: usize,
    /// How many of the available ones are updated.
    pub updated_and_available: usize,
    /// When time alone will make a child available, or an outdated one long unready.
    pub next_change: Option<Duration>,
    /// The active and the available children of each outdated revision, by its ID.
    pub outdated: BTreeMap<String, [usize; 2]>,
    /// The name of an active child that is not available, and whether it is updated. One that is goes first.
    pub unavailable: Option<(Name, bool)>,
    /// Whether some child was not counted.
    pub is_partial: bool,
}

/// How many of the keys of a [`keep_each`](crate::Children::keep_each) have what. Unlike the counts
/// of a [`RolloutStatus`](crate::rollout::RolloutStatus), these count a key once even while it has two children.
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

/// Which sorts of children one key has.
#[derive(Clone, Default)]
struct ChildrenOfKey {
    any: bool,
    outdated: bool,
    ready: bool,
    available: bool,
}

pub(super) fn as_i32(count: usize) -> i32 {
    count.try_into().unwrap_or(i32::MAX)
}

impl<'a, V: View> Judge<'a, V> {
    pub fn new(
        call: &'a Call<'a, V>,
        updated: Option<String>,
        revisions: &[KnownRevision],
    ) -> Self {
        Self {
            call,
            has_revisions: true,
            updated,
            revisions: revisions.iter().map(|known| known.id.clone()).collect(),
            first_seen_unready: HashMap::new(),
        }
    }

    pub fn without_revisions(call: &'a Call<'a, V>) -> Self {
        Self {
            has_revisions: false,
            ..Self::new(call, None, &[])
        }
    }

    /// Remembers when each outdated child was first seen unready, where its view does not say since when.
    pub fn note_unready_children(&mut self, history: &History) {
        let unready = self.call.claim.entries(|entry| {
            let child = self.outdated_and_unready(entry);
            child.is_some_and(|child| self.call.unready_since(child).is_none())
        });
        let now = clock::now();
        self.first_seen_unready = history.remembered(|memory| {
            let uids = unready.iter().map(|entry| &entry.meta().uid);
            let times = uids.map(|uid| {
                (
                    uid.clone(),
                    *memory.first_seen_unready.get(uid).unwrap_or(&now),
                )
            });
            memory.first_seen_unready = times.collect();
            memory.first_seen_unready.clone()
        });
    }

    pub fn revision_of<'e>(&self, entry: &'e Entry<V>) -> Option<&'e str> {
        entry.meta().label(&self.call.revision_label)
    }

    fn is_updated(&self, entry: &Entry<V>) -> bool {
        !self.has_revisions
            || (self.updated.is_some() && self.revision_of(entry) == self.updated.as_deref())
    }

    pub fn traits(&self, entry: &Entry<V>, now: Timestamp) -> Traits {
        let wait = self.wait_until_available(entry, now);
        let id = self.revision_of(entry).filter(|id| !id.is_empty());
        let revision = self.revisions.iter().position(|known| Some(&**known) == id);
        Traits {
            revision: revision.unwrap_or(UNKNOWN),
            long_unready: self.wait_until_long_unready(entry, now) == Some(Duration::ZERO),
            ready: wait.is_some(),
            available: wait == Some(Duration::ZERO),
            ..Traits::default()
        }
    }

    fn outdated_and_unready<'e>(&self, entry: &'e Entry<V>) -> Option<&'e Child<V>> {
        let child = entry.child()?;
        (!self.call.is_ready(child) && !self.is_updated(entry)).then_some(child)
    }

    /// `None` unless the child is outdated and unready.
    fn wait_until_long_unready(&self, entry: &Entry<V>, now: Timestamp) -> Option<Duration> {
        let child = self.outdated_and_unready(entry)?;
        let first_seen = || self.first_seen_unready.get(child.uid()).copied();
        let since = self.call.unready_since(child).or_else(first_seen)?;
        Some(time_left(LONG_UNREADY, since, now))
    }

    /// `None` unless the child is ready.
    fn wait_until_available(&self, entry: &Entry<V>, now: Timestamp) -> Option<Duration> {
        let min_ready = self.call.min_ready;
        let child = entry.child().filter(|child| self.call.is_ready(child))?;
        if !min_ready.is_positive() {
            return Some(Duration::ZERO);
        }
        let since = self.call.ready_since(child).or(child.created());
        Some(since.map_or(Duration::ZERO, |since| time_left(min_ready, since, now)))
    }

    /// Counts the children that `is_counted` accepts.
    pub fn count(&self, now: Timestamp, is_counted: impl Fn(&Entry<V>) -> bool) -> Counts {
        let mut counts = Counts::default();
        let listing = self.call.claim.listing();
        for entry in self.call.children_in(&listing) {
            if !is_counted(entry) {
                counts.is_partial = true;
                continue;
            }
            match self.call.state(entry) {
                State::Active => self.count_active(entry, now, &mut counts),
                State::Draining if entry.meta().is_deleting() => counts.terminating += 1,
                State::Draining => counts.draining += 1,
                State::Succeeded | State::Failed => {}
            }
        }
        counts
    }

    fn count_active(&self, entry: &Entry<V>, now: Timestamp, counts: &mut Counts) {
        let is_updated = self.is_updated(entry);
        let until_available = self.wait_until_available(entry, now);
        let is_available = until_available == Some(Duration::ZERO);
        counts.replicas += 1;
        counts.updated += usize::from(is_updated);
        counts.ready += usize::from(until_available.is_some());
        counts.available += usize::from(is_available);
        counts.updated_and_available += usize::from(is_updated && is_available);
        if !is_updated {
            let id = self.revision_of(entry).unwrap_or_default();
            let [active, available] = match counts.outdated.get_mut(id) {
                Some(known) => known,
                None => counts.outdated.entry(id.to_owned()).or_default(),
            };
            *active += 1;
            *available += usize::from(is_available);
        }
        if !is_available
            && counts
                .unavailable
                .as_ref()
                .is_none_or(|(_, was_updated)| is_updated && !was_updated)
        {
            let mut members = self
                .call
                .members_of(entry)
                .into_iter()
                .map(|(_, member)| member);
            let unready = members.find(|member| {
                member
                    .child()
                    .is_some_and(|member| !self.call.claim.counts_as_ready(member))
            });
            counts.unavailable = Some((
                unready.as_ref().unwrap_or(entry).meta().key.name.clone(),
                is_updated,
            ));
        }

        let wait = until_available.or_else(|| self.wait_until_long_unready(entry, now));
        if let Some(wait) = wait.filter(|wait| !wait.is_zero()) {
            let soonest = counts.next_change.unwrap_or(wait);
            counts.next_change = Some(soonest.min(wait));
        }
    }

    /// `None` in a pool.
    pub fn count_keys(&self, now: Timestamp) -> Option<KeyCounts> {
        let call = self.call;
        let keys = &call.keyed()?.wanted;
        let mut wanted = vec![ChildrenOfKey::default(); keys.len()];
        let listing = call.claim.listing();
        let mut unwanted = HashSet::new();
        for entry in call.children_in(&listing) {
            let Some(key) = call.key_of(entry) else {
                continue;
            };
            let Some(has) = keys.get_index_of(key).map(|position| &mut wanted[position]) else {
                unwanted.insert(key);
                continue;
            };
            let wait = self.wait_until_available(entry, now);
            let wait = wait.filter(|_| call.state(entry) == State::Active);
            has.any = true;
            has.outdated |= !self.is_updated(entry);
            has.ready |= wait.is_some();
            has.available |= wait == Some(Duration::ZERO);
        }
        let count =
            |counts: fn(&&ChildrenOfKey) -> bool| as_i32(wanted.iter().filter(counts).count());
        Some(KeyCounts {
            wanted: as_i32(wanted.len()),
            filled: count(|has| has.any),
            updated: count(|has| has.any && !has.outdated),
            ready: count(|has| has.ready),
            available: count(|has| has.available),
            unwanted: as_i32(unwanted.len()),
        })
    }
}
