//! Looks at the children of each key, and says which should go and which keys should get a new one.
//!
//! Both limits count keys, and hold however every unconfirmed write ends:
//!
//! - A key is **surging** if it has two children, or has one and an unconfirmed create. At most
//!   `max_surge` keys do. With no surge, a key gets a child only once its last one is wholly gone.
//! - A key is **available** if it has an available child with no unconfirmed removal. That child is
//!   removed only while enough other keys stay available.
//!
//! A key has at most one unconfirmed create, because each create for it reuses its reserved name.

use std::{cmp::Reverse, collections::HashMap};

use super::{
    goal::{Goal, Keyed, Mode, Rollout},
    progress::RemovalProgress,
    snapshot::{Member, Role, Snapshot},
    step::{Body, KeyedCreate},
};
use crate::object::Name;

pub(super) struct Survey<'a, V> {
    /// Children whose removal leaves every wanted key as available as it is, each with the name of
    /// the rule that chose it.
    pub free_to_go: Vec<(&'a Member<V>, &'static str)>,
    /// Outdated children that are the only available one of their key, the last key's first.
    pub replaceable: Vec<&'a Member<V>>,
    /// How many of those may go now.
    pub budget: usize,
    pub is_ranked: bool,
    pub to_create: Vec<KeyedCreate>,
    /// Whether no child is missing, and none that can be removed is left to remove.
    pub is_reached: bool,
    /// How many children of unwanted keys cannot be removed.
    pub shortfall: usize,
}

/// The children that have one key.
struct Holders<'a, V> {
    /// The one that is most worth keeping comes first.
    active: Vec<&'a Member<V>>,
    finished: Vec<&'a Member<V>>,
    /// Whether any is draining or terminating.
    has_leaving: bool,
}

impl<V> Default for Holders<'_, V> {
    fn default() -> Self {
        Self {
            active: Vec::new(),
            finished: Vec::new(),
            has_leaving: false,
        }
    }
}

/// A survey that is under way.
struct Surveyor<'a, V> {
    keyed: &'a Keyed,
    rollout: Rollout,
    seen: &'a Snapshot<V>,
    progress: &'a RemovalProgress<V>,
    survey: Survey<'a, V>,
    /// Whether there is any active outdated child.
    has_outdated: bool,
    /// These two count the wanted keys that have been looked at so far.
    available: usize,
    unavailable: usize,
    surging: usize,
    /// Whether the order of the keys would keep some child waiting if another were replaced now.
    is_out_of_order: bool,
    /// Keys whose outdated child could be given a successor before it goes, the first key first.
    could_surge: Vec<&'a Name>,
    /// Keys that need no further child, but may get one from an unconfirmed create.
    surging_by_accident: Vec<&'a Name>,
    /// Likewise, but the key is no longer wanted, and its child stays.
    surging_unwanted: Vec<&'a Name>,
}

impl<'a, V> Survey<'a, V> {
    /// `None` unless the goal is keyed.
    pub fn of(
        goal: &'a Goal,
        seen: &'a Snapshot<V>,
        progress: &'a RemovalProgress<V>,
    ) -> Option<Self> {
        let keyed = goal.keyed.as_ref()?;
        let surveyor = Surveyor {
            keyed,
            rollout: goal.rollout?,
            seen,
            progress,
            survey: Self {
                free_to_go: Vec::new(),
                replaceable: Vec::new(),
                budget: 0,
                is_ranked: keyed.ranked,
                to_create: Vec::new(),
                is_reached: true,
                shortfall: 0,
            },
            has_outdated: seen.count(|it| it.is_active() && it.traits.outdated) > 0,
            available: 0,
            unavailable: 0,
            surging: 0,
            is_out_of_order: false,
            could_surge: Vec::new(),
            surging_by_accident: Vec::new(),
            surging_unwanted: Vec::new(),
        };
        Some(surveyor.run())
    }
}

impl<'a, V> Surveyor<'a, V> {
    fn run(mut self) -> Survey<'a, V> {
        let (keyed, mut by_key) = (self.keyed, self.holders_by_key());
        for (position, key) in keyed.wanted.iter().enumerate() {
            self.look_at_wanted(position, key, by_key.remove(key).unwrap_or_default());
        }
        let is_rolled_out = self.survey.is_reached && self.unavailable == 0;

        let mut others: Vec<_> = by_key.into_iter().collect();
        // Comparing the length first puts ordinals in the order of their numbers.
        others.sort_by_key(|(key, _)| Reverse((key.len(), *key)));
        let (tolerated, unwanted): (Vec<_>, Vec<_>) =
            (others.into_iter()).partition(|(key, _)| keyed.tolerated.contains(*key));
        for (key, holders) in tolerated.iter().chain(&unwanted) {
            self.surging += usize::from(self.is_surging(key, holders));
            let keeps = |child: &&Member<V>| keyed.tolerated.contains(*key) || self.stays(child);
            if self.seen.keys.unconfirmed.contains(*key)
                && holders.active.iter().any(keeps)
                && !self.is_blocked(holders)
            {
                self.surging_unwanted.push(key);
            }
        }
        for (_, holders) in tolerated {
            self.look_at_tolerated(holders, is_rolled_out);
        }
        let is_scaling_down = self.look_at_unwanted(unwanted.into_iter().map(|it| it.1));

        let must_wait = self.is_out_of_order || (keyed.ordered && is_scaling_down);
        if must_wait && self.rollout.mode != Mode::Recreate {
            self.survey.replaceable.clear();
        } else {
            self.survey.replaceable.reverse();
            self.add_surge();
        }
        let floor = keyed
            .wanted
            .len()
            .saturating_sub(self.rollout.max_unavailable);
        self.survey.budget = self.available.saturating_sub(floor);
        if self.rollout.mode == Mode::Recreate && self.outdated_are_going() {
            self.survey.to_create.clear();
        }
        self.survey
    }

    fn holders_by_key(&self) -> HashMap<&'a Name, Holders<'a, V>> {
        let mut by_key = HashMap::<_, Holders<'a, V>>::new();
        for member in self.seen.members() {
            let Some(identity) = &member.identity else {
                continue;
            };
            let holders = by_key.entry(&identity.key).or_default();
            if !member.class().is_active() {
                holders.has_leaving = true;
            } else if identity.is_finished {
                holders.finished.push(member);
            } else {
                holders.active.push(member);
            }
        }
        for holders in by_key.values_mut() {
            holders.active.sort_by_key(|it| {
                let is_at_risk = self.seen.unconfirmed_deletes.contains_key(it.name());
                let created = it.entry.meta().created();
                (
                    !self.is_available(it),
                    !self.is_ready(it),
                    is_at_risk,
                    !self.stays(it),
                    created,
                )
            });
        }
        by_key
    }

    fn look_at_wanted(&mut self, position: usize, key: &'a Name, holders: Holders<'a, V>) {
        let (mode, is_unconfirmed) = (self.rollout.mode, self.seen.keys.unconfirmed.contains(key));
        // Whether an outdated child of this key stays, and whether a missing one is made outdated.
        let (is_held, from_earlier) = match mode {
            Mode::Rolling { partition } => (position < partition, position < partition),
            Mode::Recreate => (false, false),
            Mode::OnDelete => (true, false),
            Mode::Paused => (true, self.has_outdated),
        };
        let is_surging = self.is_surging(key, &holders);
        self.surging += usize::from(is_surging);
        // A failed child is kept while its key backs off, because its status shows the cause.
        if !self.seen.keys.paused.contains(key) {
            self.let_go(&holders.finished, "finished");
        }
        let is_blocked = self.is_blocked(&holders);

        let (outdated, current): (Vec<_>, Vec<_>) = holders
            .active
            .iter()
            .copied()
            .partition(|it| it.traits.outdated);
        for same_revision in [&outdated, &current] {
            self.let_go(same_revision.get(1..).unwrap_or_default(), "duplicate");
        }
        match (outdated.first().copied(), current.first().copied()) {
            (None, None) => {
                self.survey.is_reached = false;
                self.is_out_of_order |= self.keyed.ordered;
                let waits_for_earlier_key = self.keyed.ordered && self.unavailable > 0;
                if !is_blocked && !waits_for_earlier_key {
                    self.survey.to_create.push(KeyedCreate {
                        key: key.clone(),
                        body: match from_earlier && self.rollout.has_earlier_revision {
                            true => Body::Outdated,
                            false => Body::Current,
                        },
                    });
                }
            }
            (Some(old), Some(new)) => self.look_at_pair(old, new, is_held),
            (Some(old), None) if !is_held && !self.stays(old) => {
                self.survey.is_reached = false;
                let is_in_order = !self.keyed.ordered || self.unavailable == 0;
                if self.is_available(old) {
                    self.survey.replaceable.push(old);
                    self.could_surge.extend((!is_blocked).then_some(key));
                    self.is_out_of_order |= !is_in_order;
                } else if mode == Mode::Recreate || (is_in_order && !self.is_ready(old)) {
                    // One that is ready does serve, so it waits until it is available and has its turn.
                    self.let_go(&[old], "outdated");
                }
            }
            _ => (self.surging_by_accident).extend((is_unconfirmed && !is_blocked).then_some(key)),
        }
        match holders
            .active
            .first()
            .is_some_and(|it| self.is_available(it))
        {
            true => self.available += 1,
            false => self.unavailable += 1,
        }
    }

    /// One key has both an outdated child and a current one.
    fn look_at_pair(&mut self, old: &'a Member<V>, new: &'a Member<V>, is_held: bool) {
        let has_surge = self.rollout.max_surge > 0;
        if has_surge && self.rollout.mode == Mode::Paused {
            return;
        }
        let (old_serves, new_serves) = (self.is_available(old), self.is_available(new));
        let refuses = old.role == Role::Refusing || self.progress.has_refused(old);
        if refuses && has_surge && !is_held {
            self.survey.is_reached = false;
        } else if self.stays(old) {
            if old_serves || !new_serves {
                self.let_go(&[new], "duplicate");
            }
        } else if new_serves || !self.is_ready(old) {
            self.let_go(&[old], "outdated");
        } else if is_held || !has_surge {
            self.let_go(&[new], "duplicate");
        } else {
            self.survey.is_reached = false;
        }
    }

    /// Nothing would take the place of an outdated child here. So it goes last, once the new revision
    /// has proved itself on every wanted key.
    fn look_at_tolerated(&mut self, holders: Holders<'a, V>, is_rolled_out: bool) {
        self.let_go(&holders.finished, "finished");
        let Some((best, others)) = holders.active.split_first() else {
            return;
        };
        self.let_go(others, "duplicate");
        let replaces_all = matches!(
            self.rollout.mode,
            Mode::Rolling { partition: 0 } | Mode::Recreate
        );
        if best.traits.outdated && replaces_all && is_rolled_out {
            self.let_go(&[*best], "outdated");
        }
    }

    /// `unwanted` has the last key first. Returns whether that key's children are going.
    fn look_at_unwanted(&mut self, unwanted: impl Iterator<Item = Holders<'a, V>>) -> bool {
        let mut is_going = None;
        for holders in unwanted {
            let members = [holders.active, holders.finished].concat();
            let staying = members.iter().filter(|it| self.stays(it)).count();
            self.survey.shortfall += staying;
            let is_last = is_going.is_none();
            is_going.get_or_insert(holders.has_leaving || staying < members.len());
            let is_its_turn = !self.keyed.ordered || (is_last && self.unavailable == 0);
            if is_its_turn && !self.keyed.spares_unwanted {
                self.let_go(&members, "unwanted-key");
            }
            // In order, nothing goes before a child that has to stay.
            self.survey.is_reached &= is_going == Some(false) || staying == members.len();
        }
        is_going == Some(true)
    }

    /// Gives successors to outdated children, as far as the surge allows.
    fn add_surge(&mut self) {
        if self.rollout.max_surge == 0 {
            return;
        }
        let room = self.rollout.max_surge.saturating_sub(self.surging);
        let (mut keys, waiting): (Vec<_>, Vec<_>) = (self.could_surge.iter().rev().copied())
            .partition(|key| self.seen.keys.unconfirmed.contains(*key));
        // An unconfirmed create holds its share of the surge for as long as it may commit. If that
        // holds up the rollout, only sending it again can settle it.
        let mut unwanted = Vec::new();
        if room == 0 && !waiting.is_empty() {
            keys.extend(&self.surging_by_accident);
            unwanted.extend(&self.surging_unwanted);
        }
        keys.extend(waiting.into_iter().take(room));
        for (keys, body) in [(keys, Body::Current), (unwanted, Body::AsLastSent)] {
            let create = |key: &Name| KeyedCreate {
                key: key.clone(),
                body,
            };
            self.survey.to_create.extend(keys.into_iter().map(create));
        }
    }

    /// Whether some child of this key must go before the key can get another.
    fn is_blocked(&self, holders: &Holders<'a, V>) -> bool {
        let leaving_blocks = self.rollout.max_surge == 0 || self.rollout.count_leaving;
        holders.active.len() > 1
            || !holders.finished.is_empty()
            || (holders.has_leaving && leaving_blocks)
    }

    fn is_surging(&self, key: &Name, holders: &Holders<'a, V>) -> bool {
        let others = holders.finished.len()
            + usize::from(self.seen.keys.unconfirmed.contains(key))
            + usize::from(holders.has_leaving && self.rollout.count_leaving);
        !holders.active.is_empty() && holders.active.len() + others > 1
    }

    fn outdated_are_going(&self) -> bool {
        let going = self.survey.free_to_go.iter().map(|(member, _)| member);
        (going.chain(&self.survey.replaceable)).any(|it| it.traits.outdated)
            || self.seen.count(|it| !it.is_active() && it.traits.outdated) > 0
    }

    fn let_go(&mut self, members: &[&'a Member<V>], rule: &'static str) {
        for member in members {
            if !self.stays(member) {
                self.survey.free_to_go.push((*member, rule));
                self.survey.is_reached = false;
            }
        }
    }

    fn is_available(&self, member: &Member<V>) -> bool {
        self.seen.cautious_traits(member).available
    }

    fn is_ready(&self, member: &Member<V>) -> bool {
        self.seen.cautious_traits(member).ready
    }

    fn stays(&self, member: &Member<V>) -> bool {
        member.role != Role::Candidate || self.progress.has_refused(member)
    }
}
