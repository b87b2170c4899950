//! Looks at the children of each key, and says which should go and which keys should get a new one.
//!
//! The three limits count keys, and hold however every unconfirmed write ends. [`surge`](super::surge)
//! has the first and [`trial`](super::trial) the third. The second is here: a key is **available** if it
//! has an available child with no unconfirmed removal, and that child is removed only while enough other
//! keys stay available.

use std::collections::{HashMap, HashSet};

use super::{
    goal::{Goal, Mode, UNKNOWN, WANTED},
    place::{Holders, Place, Situation},
    progress::RemovalProgress,
    shares::{Shares, compare_keys},
    snapshot::{Class, Member, Role, Snapshot},
    step::{Body, KeyedCreate, Step},
    surge::Surge,
};
use crate::api::object::Name;

/// Keeps the stored shares small. Ordered keys are seldom tried more than one at a time.
const MAX_TRIED_KEYS: usize = 100;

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
    situation: Situation<'a, V>,
    places: Vec<Place<'a, V>>,
    surge: Surge<'a>,
}

impl<'a, V> Survey<'a, V> {
    /// `None` unless the goal is keyed.
    pub fn of(
        goal: &'a Goal,
        seen: &'a Snapshot<V>,
        progress: &'a RemovalProgress<V>,
    ) -> Option<Self> {
        let keyed = goal.keyed.as_ref()?;
        let mut survey = Self {
            free_to_go: Vec::new(),
            replaceable: Vec::new(),
            budget: 0,
            is_ranked: keyed.ranked,
            to_create: Vec::new(),
            is_reached: true,
            shortfall: 0,
            situation: Situation {
                keyed,
                rollout: goal.rollout.as_ref()?,
                seen,
                progress,
            },
            places: Vec::new(),
            surge: Surge::default(),
        };
        survey.run();
        Some(survey)
    }

    /// The shares that must be stored before the `removal` step, or before any create if there is none.
    pub fn shares_before(&self, removal: Option<&Step<V>>) -> Shares {
        let victims: HashSet<_> = match removal {
            Some(Step::Remove(victims)) => victims.iter().map(|it| it.child().name()).collect(),
            _ => HashSet::new(),
        };
        let situation = &self.situation;
        // A key whose removal was called off is stored again, but only once no other is due.
        let is_given_up = |place: &Place<'a, V>, old: &Member<V>| {
            let has_been_tried = situation.progress.outcomes.contains_key(old.name());
            let is_undecided = removal.is_some() || has_been_tried || situation.is_at_risk(old);
            victims.contains(old.name()) || (place.stored_revision.is_none() && is_undecided)
        };
        let revision_of = |place: &Place<'a, V>| {
            let is_kept = !place.old.is_some_and(|old| is_given_up(place, old));
            place.revision.filter(|_| is_kept)
        };
        let started = self.started_keys();
        if self.places.iter().all(|place| revision_of(place).is_none()) {
            return Shares {
                started,
                ..Shares::default()
            };
        }
        let keys = self.places.iter().map(|place| {
            // A child whose label was altered cannot be made again, but the one before it can.
            let stored = situation.seen.shares.shares.revision_of(place.key);
            let id = revision_of(place).map(|revision| match stored {
                Some(id) if revision == UNKNOWN => id,
                _ => &*situation.rollout.revisions[revision].id,
            });
            (&**place.key, id)
        });
        let is_tried = |place: &&Place<'a, V>| {
            let is_proven = place.new.is_some_and(|new| situation.is_available(new));
            let has_begun = !place.holders.active.is_empty() || situation.was_tried(place.key);
            situation.keyed.ordered && revision_of(place).is_none() && has_begun && !is_proven
        };
        let tried = self.places.iter().filter(is_tried).take(MAX_TRIED_KEYS);
        Shares {
            tried: tried.map(|place| place.key.to_string()).collect(),
            started,
            ..Shares::of_keys(keys.collect())
        }
    }

    fn started_keys(&self) -> Option<[String; 2]> {
        let started = self.places.iter().filter(|place| place.has_started);
        let keys = started.map(|place| &**place.key);
        let first = keys.clone().min_by(|a, b| compare_keys(a, b))?;
        let last = keys.max_by(|a, b| compare_keys(a, b))?;
        Some([first.into(), last.into()])
    }

    fn run(&mut self) {
        let (keyed, rollout) = (self.situation.keyed, self.situation.rollout);
        let (mut places, others) = self.situation.places();
        let trial = self.situation.trial(&places);
        for position in trial.taken {
            match places[position].old {
                Some(old) => self.let_go(&[old], "outdated"),
                None => places[position].revision = None,
            }
        }
        let first_unavailable = places.iter().position(|place| !place.is_available);
        // Whether the order of the keys would keep some child waiting if another were replaced now.
        let mut is_out_of_order = false;
        for (position, place) in places.iter().enumerate() {
            let waits = keyed.ordered && first_unavailable.is_some_and(|first| first < position);
            self.look_at_wanted(place, waits);
            is_out_of_order |= keyed.ordered && place.holders.active.is_empty();
            is_out_of_order |= waits && place.is_available && self.situation.is_due(place);
        }
        let is_scaling_down = self.look_at_others(others, first_unavailable.is_none());

        let must_wait = is_out_of_order || (keyed.ordered && is_scaling_down);
        if must_wait && rollout.mode != Mode::Recreate {
            self.replaceable.clear();
        } else {
            self.replaceable.reverse();
            self.surge.to_succeed = self.in_need_of_successors(&places);
        }
        let surge = std::mem::take(&mut self.surge);
        self.to_create.extend(self.situation.creates_within(surge));

        let available = places.iter().filter(|place| place.is_available).count();
        let floor = places.len().saturating_sub(rollout.max_unavailable);
        self.budget = available.saturating_sub(floor).min(trial.room);
        if rollout.is_exclusive && self.outdated_are_going(&places) {
            self.to_create
                .retain(|create| create.body != Body::Of(WANTED));
        }
        self.places = places;
    }

    /// The key `waits` if the keys are ordered and an earlier one is unavailable.
    fn look_at_wanted(&mut self, place: &Place<'a, V>, waits: bool) {
        let (key, holders) = (place.key, &place.holders);
        self.surge.surging += usize::from(self.situation.is_surging(key, holders));
        // A failed child is kept while its key backs off, because its status shows the cause.
        if !self.situation.seen.keys.paused.contains(key) {
            self.let_go(&holders.finished, "finished");
        }
        for is_outdated in [true, false] {
            let alike = holders.active.iter();
            let alike = alike.filter(|child| child.traits.is_outdated() == is_outdated);
            for duplicate in alike.skip(1) {
                self.let_go(&[duplicate], "duplicate");
            }
        }
        let is_blocked = self.situation.is_blocked(holders);
        match (place.old, place.new) {
            (None, None) => {
                self.is_reached = false;
                if !is_blocked && !waits {
                    self.to_create.push(KeyedCreate {
                        key: key.clone(),
                        body: Body::Of(place.revision.unwrap_or(WANTED)),
                    });
                }
            }
            (Some(old), Some(new)) => self.look_at_pair(place, old, new),
            (Some(old), None) if self.situation.is_due(place) => {
                self.is_reached = false;
                if place.is_available && !self.situation.is_pinned(place) {
                    self.replaceable.push(old);
                }
            }
            (None, Some(_)) if place.revision.is_some() => {
                let revision = place.revision.filter(|_| !is_blocked);
                self.surge.to_restore.push((key, revision));
            }
            _ if self.situation.has_unconfirmed_create(key) && !is_blocked => {
                self.surge.by_accident.push(key);
            }
            _ => {}
        }
    }

    /// One key has both an outdated child and one of the wanted revision.
    fn look_at_pair(&mut self, place: &Place<'a, V>, old: &'a Member<V>, new: &'a Member<V>) {
        let situation = &self.situation;
        let has_surge = situation.rollout.max_surge > 0;
        if has_surge && situation.rollout.mode == Mode::Paused {
            return;
        }
        let is_surge = has_surge && !place.is_held;
        let refuses = old.role == Role::Refusing || situation.progress.has_refused(old);
        let is_new_better = situation.is_ready(new) && !situation.is_ready(old);
        if refuses && is_surge {
            self.is_reached = false;
        } else if situation.stays(old) {
            if situation.is_available(old) || !situation.is_available(new) {
                self.let_go(&[new], "duplicate");
            }
        } else if situation.is_available(new) && !situation.is_pinned(place) {
            self.let_go(&[old], "outdated");
        } else if is_surge || is_new_better || situation.is_available(new) {
            self.is_reached = false;
        } else {
            self.let_go(&[new], "duplicate");
        }
    }

    /// The keys whose only child is outdated: first those where it is unready, and the last key first.
    fn in_need_of_successors(&self, places: &[Place<'a, V>]) -> Vec<&'a Name> {
        let situation = &self.situation;
        let due = places.iter().rev().filter(|place| {
            let is_settled = |old| situation.is_available(old) || !situation.is_ready(old);
            situation.is_due(place)
                && place.old.is_some_and(is_settled)
                && !situation.is_blocked(&place.holders)
        });
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|place| place.is_available);
        due.into_iter().map(|place| place.key).collect()
    }

    /// Looks at the keys that are not wanted. Returns whether the last one's children are going.
    fn look_at_others(
        &mut self,
        others: HashMap<&'a Name, Holders<'a, V>>,
        all_are_available: bool,
    ) -> bool {
        let is_rolled_out = self.is_reached && all_are_available;
        let mut others: Vec<_> = others.into_iter().collect();
        others.sort_by(|a, b| compare_keys(b.0, a.0));
        let mut unwanted = Vec::new();
        for (key, holders) in others {
            let situation = &self.situation;
            let is_tolerated = situation.keyed.tolerated.contains(key);
            let keeps_a_child = holders
                .active
                .iter()
                .any(|it| is_tolerated || situation.stays(it));
            self.surge.surging += usize::from(situation.is_surging(key, &holders));
            if situation.has_unconfirmed_create(key)
                && keeps_a_child
                && !situation.is_blocked(&holders)
            {
                self.surge.unwanted.push(key);
            }
            if is_tolerated {
                self.look_at_tolerated(holders, is_rolled_out);
            } else {
                unwanted.push(holders);
            }
        }
        self.look_at_unwanted(unwanted, all_are_available)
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
            self.situation.rollout.mode,
            Mode::Rolling { partition: 0 } | Mode::Recreate
        );
        if best.traits.is_outdated() && replaces_all && is_rolled_out {
            self.let_go(&[*best], "outdated");
        }
    }

    /// `unwanted` has the last key first. Returns whether that key's children are going.
    fn look_at_unwanted(&mut self, unwanted: Vec<Holders<'a, V>>, all_are_available: bool) -> bool {
        let keyed = self.situation.keyed;
        let is_any_leaving = unwanted.iter().any(|holders| holders.has_leaving);
        let mut is_going = None;
        for holders in unwanted {
            let members = [holders.active, holders.finished].concat();
            let staying = members.iter().filter(|it| self.situation.stays(it)).count();
            self.shortfall += staying;
            let is_last = is_going.is_none();
            is_going.get_or_insert(holders.has_leaving || staying < members.len());
            let is_its_turn = !keyed.ordered || (is_last && all_are_available && !is_any_leaving);
            if is_its_turn && !keyed.spares_unwanted {
                self.let_go(&members, "unwanted-key");
            }
            // In order, nothing goes before a child that has to stay.
            self.is_reached &= is_going == Some(false) || staying == members.len();
        }
        is_going == Some(true)
    }

    fn outdated_are_going(&self, places: &[Place<'a, V>]) -> bool {
        let situation = &self.situation;
        let is_leaving = |it: Class| !it.is_active() && it.traits.is_outdated();
        places.iter().any(|place| situation.is_due(place))
            || self
                .free_to_go
                .iter()
                .any(|(it, _)| it.traits.is_outdated())
            || situation.seen.count(is_leaving) > 0
    }

    fn let_go(&mut self, members: &[&'a Member<V>], rule: &'static str) {
        for member in members {
            if !self.situation.stays(member) {
                self.free_to_go.push((*member, rule));
                self.is_reached = false;
            }
        }
    }
}
