//! The children of each key, and which revision each wanted key is on.

use std::collections::HashMap;

use smallvec::SmallVec;

use crate::{
    api::{object::Name, strategy::Mode},
    plan::{
        goal::{Keyed, RevisionIndex, Rollout, StepHold, UNKNOWN, WANTED},
        progress::RemovalProgress,
        snapshot::{Class, Replica, Role, Snapshot},
    },
};

/// All that a keyed goal is planned from.
pub(super) struct Situation<'a, V> {
    pub keyed: &'a Keyed,
    pub rollout: &'a Rollout,
    pub seen: &'a Snapshot<V>,
    pub progress: &'a RemovalProgress<V>,
}

/// The children that have one key.
#[derive(educe::Educe)]
#[educe(Default(bound(false)))]
pub(super) struct Holders<'a, V> {
    /// The one that is most worth keeping comes first.
    pub active: SmallVec<[&'a Replica<V>; 1]>,
    pub finished: Vec<&'a Replica<V>>,
    /// Whether any is draining or terminating.
    pub has_leaving: bool,
}

impl<V> Holders<'_, V> {
    fn is_empty(&self) -> bool {
        self.active.is_empty() && self.finished.is_empty() && !self.has_leaving
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Hold {
    Partition,
    Step,
}

/// A wanted key, before it is known whether the strategy holds it back.
struct Occupancy<'a, V> {
    key: &'a Name,
    holders: Holders<'a, V>,
    has_started: bool,
}

/// One wanted key.
pub(super) struct Place<'a, V> {
    pub key: &'a Name,
    pub holders: Holders<'a, V>,
    /// Its best active child of an outdated revision, and its best of the wanted one.
    pub old: Option<&'a Replica<V>>,
    pub new: Option<&'a Replica<V>>,
    /// The outdated revision that it is on, even while it has no child. `None` once the rollout has
    /// reached it.
    pub revision: Option<RevisionIndex>,
    /// The same, as a restarted controller would find it if the key's child were lost.
    pub stored_revision: Option<RevisionIndex>,
    /// Whether it has had a child, or is an ordinal or the like before one that has.
    pub has_started: bool,
    /// Whether the strategy keeps the rollout away from it.
    pub is_held: bool,
    /// Whether a partition or a step keeps the wanted revision from it.
    pub is_partitioned: bool,
    pub is_available: bool,
}

impl<'a, V> Situation<'a, V> {
    /// The wanted keys in their order, and the children of all other keys.
    pub fn places(&self) -> (Vec<Place<'a, V>>, HashMap<&'a Name, Holders<'a, V>>) {
        let (mut keys, others) = self.holders_by_key();
        let last_filled = keys.iter().rposition(|key| !key.holders.is_empty());
        for (position, occupancy) in keys.iter_mut().enumerate() {
            let is_gap = self.keyed.fixes_names && Some(position) < last_filled;
            occupancy.has_started = is_gap
                || !occupancy.holders.is_empty()
                || self.seen.stored.shares.has_started(occupancy.key);
        }
        let holds = self.holds(&keys, &others);
        let place = |(occupancy, hold)| self.place(occupancy, hold);
        (keys.into_iter().zip(holds).map(place).collect(), others)
    }

    /// What holds each key back. A partition is a position, but a step is a number: it stays with the keys that it
    /// has reached, so that new keys do not take the rollout past it.
    fn holds(
        &self,
        keys: &[Occupancy<'a, V>],
        others: &HashMap<&'a Name, Holders<'a, V>>,
    ) -> Vec<Option<Hold>> {
        let partition = match (self.rollout.step, self.rollout.mode) {
            (Some(step), _) => step.partition,
            (None, Mode::Rolling { partition }) => partition,
            (None, _) => 0,
        };
        let mut holds = vec![None; keys.len()];
        holds[..partition.min(keys.len())].fill(Some(Hold::Partition));
        let Some(StepHold { outdated, .. }) = self.rollout.step else {
            return holds;
        };
        let is_updated = |holders: &Holders<'a, V>| {
            holders
                .active
                .iter()
                .any(|child| !child.traits.is_outdated())
        };
        let mut least_reached_first = Vec::from_iter(partition..keys.len());
        least_reached_first.sort_by_cached_key(|position| {
            let Occupancy {
                key,
                holders,
                has_started,
            } = &keys[*position];
            let is_given_up = *has_started && self.stored_revision(key, true).is_none();
            // A surge gives nothing up.
            let is_getting_a_child =
                self.has_unconfirmed_create(key) && (is_given_up || !holders.active.is_empty());
            let is_losing_one = is_given_up
                && holders
                    .active
                    .iter()
                    .any(|child| self.seen.is_at_risk(child));
            (
                is_updated(holders),
                is_getting_a_child || is_losing_one,
                is_given_up,
            )
        });
        // A partition that has grown over the canary leaves it where it is.
        let updated_within = keys
            .iter()
            .take(partition)
            .filter(|key| is_updated(&key.holders))
            .count();
        // So does a key that is only tolerated for now, as a node is while it has a taint.
        let tolerated = others
            .iter()
            .filter(|(key, _)| self.keyed.tolerated.contains(**key));
        let updated_outside = tolerated.filter(|(_, holders)| is_updated(holders)).count();
        let held = if partition < outdated {
            outdated - partition + updated_within + updated_outside
        } else {
            0
        };
        for position in least_reached_first.into_iter().take(held) {
            holds[position] = Some(Hold::Step);
        }
        holds
    }

    /// A key that is in no range was on the revision that was wanted when the ranges were stored, unless
    /// it has been added since. Where keys follow from the template, the earlier one tells which it had.
    fn stored_revision(&self, key: &Name, has_started: bool) -> Option<RevisionIndex> {
        let stored = &self.seen.stored;
        let existed = has_started || self.rollout.revisions[stored.made_for].keys.is_some();
        let revision = match stored.shares.revision_of(key) {
            Some(id) => self.rollout.index_of(id),
            None => existed.then_some(stored.made_for),
        };
        revision.filter(|revision| *revision != WANTED)
    }

    fn place(&self, occupancy: Occupancy<'a, V>, hold: Option<Hold>) -> Place<'a, V> {
        let Occupancy {
            key,
            mut holders,
            has_started,
        } = occupancy;
        let rollout = self.rollout;
        let stored = &self.seen.stored;
        if let [only] = holders.active[..]
            && self.is_abandoned_surge(key, only)
        {
            holders.finished.extend(holders.active.drain(..));
        }
        let mut active = holders.active.iter().copied();
        let old = active.clone().find(|child| child.traits.is_outdated());
        let new = active.find(|child| !child.traits.is_outdated());

        let stored_revision = self.stored_revision(key, has_started);
        let restored = stored_revision.filter(|revision| {
            let keys = rollout.revisions[*revision].keys.as_ref();
            keys.is_none_or(|keys| keys.contains(key)) && self.seen.restores(rollout, *revision)
        });
        let is_partitioned = hold.is_some();
        // A step does not hold what an earlier canary has left. Once that is gone, its key comes back in `currentRevision`.
        let is_left_by_a_canary = hold == Some(Hold::Step)
            && old.is_some_and(|old| {
                old.traits.revision > UNKNOWN && !rollout.is_known_to_work(old.traits.revision)
            });
        let may_have_surged_from = |revision: &RevisionIndex| {
            if rollout.limits.max_surge > 0 {
                // A surge gives nothing up, so it may have begun before its shares could be stored.
                stored.made_for == WANTED || rollout.current == Some(*revision)
            } else {
                // The strategy may have had a surge until just now.
                !self.keyed.fixes_names
                    && stored.made_for == WANTED
                    && rollout.is_known_to_work(*revision)
            }
        };
        let revision = match (old, new) {
            (Some(old), _) => Some(old.traits.revision),
            // Its old child was lost during a surge, and the new one has yet to show that it works.
            (None, Some(new)) if !new.traits.ready => restored.filter(may_have_surged_from),
            (None, Some(_)) => None,
            (None, None) if is_partitioned || self.is_recreation_paused() => {
                rollout.partitions_revision().or(restored)
            }
            (None, None) => restored,
        };
        Place {
            key,
            old,
            new,
            revision,
            stored_revision,
            has_started,
            is_partitioned,
            is_held: (is_partitioned && !is_left_by_a_canary)
                || matches!(rollout.mode, Mode::OnDelete | Mode::Paused),
            is_available: holders.active.iter().any(|child| self.is_available(child)),
            holders,
        }
    }

    /// Whether `child` was made beside one that works, which has been lost since, and is itself neither ready nor wanted
    /// any more. It must not pass for what its key is on, or the next template would get that key for nothing.
    fn is_abandoned_surge(&self, key: &Name, child: &Replica<V>) -> bool {
        let (rollout, revision) = (self.rollout, child.traits.revision);
        let stored = || rollout.index_of(self.seen.stored.shares.revision_of(key)?);
        !self.keyed.fixes_names
            && !child.traits.ready
            && revision > UNKNOWN
            && !rollout.is_known_to_work(revision)
            && !self.stays(child)
            && stored().is_some_and(|stored| {
                stored != WANTED
                    && rollout.is_known_to_work(stored)
                    && self.seen.restores(rollout, stored)
            })
    }

    /// Whether a child of the wanted revision would run beside outdated ones that `Recreate` has yet to remove.
    fn is_recreation_paused(&self) -> bool {
        let is_outdated = |class: Class| class.is_active() && class.traits.is_outdated();
        self.rollout.is_exclusive
            && self.rollout.mode == Mode::Paused
            && self.seen.count(is_outdated) > 0
    }

    /// The wanted keys, none of which counts as started yet, and the children of all other keys.
    fn holders_by_key(&self) -> (Vec<Occupancy<'a, V>>, HashMap<&'a Name, Holders<'a, V>>) {
        let wanted = &self.keyed.wanted;
        let mut keys = Vec::from_iter(wanted.iter().map(|key| Occupancy {
            key,
            holders: Holders::default(),
            has_started: false,
        }));
        let mut others = HashMap::<_, Holders<'a, V>>::new();
        for replica in self.seen.replicas() {
            let Some(key) = &replica.key else { continue };
            let holders = match wanted.get_index_of(key) {
                Some(position) => &mut keys[position].holders,
                None => others.entry(key).or_default(),
            };
            if !replica.class().is_active() {
                holders.has_leaving = true;
            } else if replica.is_finished {
                holders.finished.push(replica);
            } else {
                holders.active.push(replica);
            }
        }
        let of_wanted = keys.iter_mut().map(|key| &mut key.holders);
        for holders in of_wanted.chain(others.values_mut()) {
            holders.active.sort_by_key(|child| {
                (
                    !self.is_available(child),
                    !self.is_ready(child),
                    self.seen.is_at_risk(child),
                    !self.stays(child),
                    !self.rollout.is_known_to_work(child.traits.revision),
                    child.entry.meta().created(),
                )
            });
        }
        (keys, others)
    }

    /// Whether some child of this key must go before the key can get another.
    pub fn is_blocked(&self, holders: &Holders<'a, V>) -> bool {
        let leaving_blocks = self.rollout.limits.max_surge == 0 || self.rollout.count_leaving;
        holders.active.len() > 1
            || !holders.finished.is_empty()
            || (holders.has_leaving && leaving_blocks)
    }

    /// Whether the rollout must leave this key alone, because the stored shares give it, or may yet give it, to an
    /// outdated revision and cannot be changed now.
    pub fn is_pinned(&self, place: &Place<'a, V>) -> bool {
        self.progress.storing_failed
            && (place.stored_revision.is_some() || self.seen.stored.is_in_doubt)
            && !self.seen.is_wanted_proven(self.rollout)
    }

    pub fn has_unconfirmed_create(&self, key: &Name) -> bool {
        self.seen.keys.unconfirmed.contains(key)
    }

    pub fn is_available(&self, replica: &Replica<V>) -> bool {
        self.seen.cautious_traits(replica).available
    }

    pub fn is_ready(&self, replica: &Replica<V>) -> bool {
        self.seen.cautious_traits(replica).ready
    }

    pub fn stays(&self, replica: &Replica<V>) -> bool {
        replica.role != Role::Candidate || self.progress.has_refused(replica)
    }
}
