//! The children of one group, and the writes to them, as the planner sees them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    goal::{RevisionIndex, Rollout, WANTED},
    shares::StoredShares,
};
use crate::{
    Child,
    api::object::{Entry, Name},
};

/// One child or one group of children, as the planner counts it.
pub(crate) struct Replica<V> {
    pub entry: Entry<V>,
    /// `None` in a pool.
    pub key: Option<Name>,
    /// A finished replica is left out of the snapshot, unless it is a victim already or holds a key. It then
    /// has the role of an active one, so that it can be removed.
    pub is_finished: bool,
    pub role: Role,
    pub traits: Traits,
    /// `None` for a replica that is one child. Otherwise `entry` is the member that stands for the group.
    pub group: Option<GroupFacts>,
}

/// A group that has lost a member for good is *broken*, and counts as a finished replica.
pub(crate) struct GroupFacts {
    /// Tells it from the other groups that its key has had.
    pub incarnation: Name,
    /// How many members it has, as long as it has never had all.
    pub members_so_far: Option<usize>,
    /// Whether a member can be created now.
    pub lacks_members: bool,
}

/// How long a call may keep its worker from other owners. Creates and removals each get a turn, so that
/// missing replicas do not wait for removals that are left over.
#[derive(Clone, Copy)]
pub(crate) struct Turn {
    /// After how many creates, or how many removals, the call gives way.
    pub length: usize,
    /// The next turn must rank again, so removals go on for at least as long as the ranking took.
    pub is_ranking_repaid: bool,
    /// Whether an earlier call of this reconcile has given way with replicas still missing. The author may be
    /// about to remove the ones that those were to replace.
    pub holds_back_removals: bool,
}

/// What is remembered about the creates for keys.
#[derive(Default)]
pub(crate) struct KeyHistory {
    /// A create for each of these may still commit.
    pub unconfirmed: BTreeSet<Name>,
    /// These are backing off, because their creates or their children have failed.
    pub paused: BTreeSet<Name>,
    /// Those whose last create failed, the one that has waited longest first.
    pub failed: Vec<Name>,
    /// Those of them that the API server keeps refusing, for another cause than a full quota.
    pub refused: BTreeSet<Name>,
    /// Those that a full quota refused.
    pub out_of_quota: BTreeSet<Name>,
    /// Those that were waiting for a create when another key's failed, and may well fail likewise.
    pub behind_a_failure: Arc<BTreeSet<Name>>,
    /// Whether so many keys have failed that those behind them back off too.
    pub back_off_together: bool,
}

/// What may be done with a child.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// It is active, and may be chosen as a victim.
    Candidate,
    /// It is active, and must stay: it is protected, or does not decode.
    NotRemovable,
    /// It is active, and stays for now, because it refused to retire a short while ago.
    Refusing,
    /// It is a victim for which `retire` has not answered `Delete` yet. It no longer counts as active.
    Draining {
        /// The name of the rule that chose it.
        rule: &'static str,
        /// Whether it is time to ask `retire` again.
        due: bool,
        /// `None` if this process has not asked about it yet.
        last_asked: Option<Instant>,
    },
    /// It is on its way out without our help, as when it is being deleted.
    Terminating,
}

/// What a rollout needs to know of a child. For `scale_to`, every child has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Traits {
    pub revision: RevisionIndex,
    pub ready: bool,
    /// It has been ready for long enough.
    pub available: bool,
    /// It has been unready for so long that no passing trouble explains it.
    pub long_unready: bool,
    /// It is outdated, and can be given the wanted revision in place.
    pub updatable: bool,
    /// Its update in place has begun, and cannot be finished.
    pub must_be_replaced: bool,
}

impl Traits {
    pub fn is_outdated(self) -> bool {
        self.revision != WANTED
    }
}

/// What replicas are counted by, so that no count needs a walk over all of them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Class {
    pub presence: Presence,
    pub traits: Traits,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Presence {
    Candidate,
    NotRemovable,
    Refusing,
    /// Draining or terminating.
    Leaving,
}

pub(crate) struct Snapshot<V> {
    replicas: BTreeMap<Name, Replica<V>>,
    counts: BTreeMap<Class, usize>,
    /// The names of the replicas that are draining.
    draining: BTreeSet<Name>,
    /// Deletes, evictions, draining labels and updates in place that got no answer and may still commit, each with
    /// the rule that chose the child.
    pub unconfirmed_deletes: BTreeMap<Name, &'static str>,
    /// The names that a pool's next creates must use, in order.
    pub reserved_names: Vec<Name>,
    pub keys: KeyHistory,
    pub stored: StoredShares,
    pub turn: Turn,
}

impl<V> Snapshot<V> {
    pub fn new(replicas: impl Iterator<Item = Replica<V>>) -> Self {
        let mut snapshot = Self {
            replicas: BTreeMap::new(),
            counts: BTreeMap::new(),
            draining: BTreeSet::new(),
            unconfirmed_deletes: BTreeMap::new(),
            reserved_names: Vec::new(),
            keys: KeyHistory::default(),
            stored: StoredShares::default(),
            turn: Turn {
                length: usize::MAX,
                is_ranking_repaid: true,
                holds_back_removals: false,
            },
        };
        snapshot.set_all(replicas);
        snapshot
    }

    pub fn set_all(&mut self, replicas: impl Iterator<Item = Replica<V>>) {
        self.counts.clear();
        self.draining.clear();
        let named = replicas.map(|replica| (self.count_in(&replica), replica));
        self.replicas = named.collect();
    }

    /// Replaces the replica of this name, or with `None` removes it.
    pub fn set(&mut self, name: &Name, replica: Option<Replica<V>>) {
        if let Some(earlier) = self.replicas.remove(name) {
            self.counts
                .entry(earlier.class())
                .and_modify(|count| *count -= 1);
            self.draining.remove(name);
        }
        if let Some(replica) = replica {
            let name = self.count_in(&replica);
            self.replicas.insert(name, replica);
        }
    }

    /// Returns the replica's name.
    fn count_in(&mut self, replica: &Replica<V>) -> Name {
        let name = replica.entry.meta().key.name.clone();
        *self.counts.entry(replica.class()).or_default() += 1;
        if matches!(replica.role, Role::Draining { .. }) {
            self.draining.insert(name.clone());
        }
        name
    }

    /// How many children count towards the goal.
    pub fn active(&self) -> usize {
        self.count(Class::is_active)
    }

    pub fn traits_of(&self, name: &str) -> Option<Traits> {
        self.get(name).map(|replica| replica.traits)
    }

    pub(super) fn count(&self, counts: impl Fn(Class) -> bool) -> usize {
        let classes = self.counts.iter().filter(|(class, _)| counts(**class));
        classes.map(|(_, count)| count).sum()
    }

    pub(super) fn has_ready_child(&self, revision: RevisionIndex) -> bool {
        let is_ready = |traits: Traits| traits.revision == revision && traits.ready;
        self.count(|class| class.is_active() && is_ready(class.traits)) > 0
    }

    /// Whether the wanted revision is the last that was known to work, and is seen to work still, as in a
    /// rollback. No other revision then has a claim to its share.
    pub(super) fn is_wanted_proven(&self, rollout: &Rollout) -> bool {
        rollout.current == Some(WANTED) && self.has_ready_child(WANTED)
    }

    /// Whether a lost child of this outdated revision comes back as it was.
    pub(super) fn restores(&self, rollout: &Rollout, revision: RevisionIndex) -> bool {
        rollout.may_create(revision) && !self.is_wanted_proven(rollout)
    }

    /// How many active children still have a trait if every unconfirmed removal commits.
    pub(super) fn fewest(&self, has_trait: impl Fn(Traits) -> bool) -> usize {
        let counts = |it: Class| it.is_active() && has_trait(it.traits);
        let at_risk = self.with_unconfirmed_delete();
        self.count(counts) - at_risk.filter(|it| counts(it.class())).count()
    }

    /// Whether it has an unconfirmed removal. Usually none has, and then its name need not be fetched from memory.
    pub(super) fn is_at_risk(&self, replica: &Replica<V>) -> bool {
        !self.unconfirmed_deletes.is_empty()
            && self.unconfirmed_deletes.contains_key(replica.name())
    }

    /// A replica's traits, except that one with an unconfirmed removal counts as just turned unready. It has
    /// spent its share of the budget already, so removing it again costs nothing.
    pub(super) fn cautious_traits(&self, replica: &Replica<V>) -> Traits {
        let is_at_risk = self.is_at_risk(replica);
        Traits {
            ready: replica.traits.ready && !is_at_risk,
            available: replica.traits.available && !is_at_risk,
            long_unready: replica.traits.long_unready && !is_at_risk,
            ..replica.traits
        }
    }

    pub(super) fn get(&self, name: &str) -> Option<&Replica<V>> {
        self.replicas.get(name)
    }

    /// The child of this name, if it is a [candidate](Role::Candidate).
    pub(super) fn candidate(&self, name: &str) -> Option<&Child<V>> {
        self.get(name)?.as_candidate()
    }

    /// In order of name.
    pub(super) fn replicas(&self) -> impl Iterator<Item = &Replica<V>> {
        self.replicas.values()
    }

    pub(super) fn draining(&self) -> impl Iterator<Item = &Replica<V>> {
        self.draining.iter().filter_map(|name| self.get(name))
    }

    pub(super) fn with_unconfirmed_delete(&self) -> impl Iterator<Item = &Replica<V>> {
        self.unconfirmed_deletes
            .keys()
            .filter_map(|name| self.get(name))
    }
}

impl<V> Replica<V> {
    pub(super) fn name(&self) -> &str {
        self.entry.meta().name()
    }

    pub(super) fn as_candidate(&self) -> Option<&Child<V>> {
        self.entry.child().filter(|_| self.role == Role::Candidate)
    }

    pub(super) fn class(&self) -> Class {
        let presence = match self.role {
            Role::Candidate => Presence::Candidate,
            Role::NotRemovable => Presence::NotRemovable,
            Role::Refusing => Presence::Refusing,
            Role::Draining { .. } | Role::Terminating => Presence::Leaving,
        };
        let traits = self.traits;
        Class { presence, traits }
    }
}

impl Class {
    pub fn is_active(self) -> bool {
        self.presence != Presence::Leaving
    }
}
