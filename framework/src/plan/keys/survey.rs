//! Looks at the children of each key, and says which should go and which keys should get a new one.

use std::collections::HashMap;

use foldhash::HashSet;

use super::{
    place::{Holders, Place, Situation},
    surge::Surge,
};
use crate::{
    api::{object::Name, strategy::Mode},
    plan::{
        goal::{Keyed, Rollout, WANTED},
        limits::Census,
        needs::{Missing, Needs, Victims},
        progress::{Outcome, RemovalProgress},
        shares::{Shares, compare_keys},
        snapshot::{Class, Replica, Role, Snapshot},
        step::{Body, NewReplica, Standing, Step},
    },
    ranker::Victim,
};

pub(in crate::plan) struct Survey<'a, V> {
    /// Children whose removal leaves every wanted key as available as it is, each with the name of
    /// the rule that chose it.
    free_to_go: Vec<(&'a Replica<V>, &'static str)>,
    /// Outdated children that are the only available one of their key, the last key's first.
    replaceable: Vec<&'a Replica<V>>,
    /// How many of those may go now.
    budget: usize,
    to_create: Vec<NewReplica>,
    standing: Standing,
    situation: Situation<'a, V>,
    places: Vec<Place<'a, V>>,
    surge: Surge<'a>,
}

impl<V> Needs<V> for Survey<'_, V> {
    fn victims(&self) -> Vec<Victims<'_, V>> {
        let Situation {
            keyed,
            seen,
            progress,
            ..
        } = self.situation;
        let replaced = if keyed.ranked {
            let names: HashSet<_> = self.replaceable.iter().map(|old| old.name()).collect();
            let failed = progress.candidates_with(seen, Outcome::is_failure);
            let failed = failed.filter(|old| names.contains(old.name())).count();
            Victims::Ranked {
                count: self.budget.saturating_sub(failed).min(names.len()),
                admits: Box::new(move |replica| names.contains(replica.name())),
            }
        } else {
            // One whose removal fails keeps its place in the line, and so its share of the budget.
            let next = self.replaceable.iter().take(self.budget);
            Victims::Named(next.map(|old| (*old, "last-key")).collect())
        };
        vec![Victims::Named(self.free_to_go.clone()), replaced]
    }

    /// A key that is to be emptied, or has another child, gains nothing by an update.
    fn to_update(&self, batch: &[Victim<V>]) -> Vec<Victim<V>> {
        let Situation {
            keyed,
            rollout,
            seen,
            ..
        } = self.situation;
        if !matches!(rollout.mode, Mode::Rolling { .. })
            || seen.count(|class| class.traits.updatable) == 0
        {
            return Vec::new();
        }
        let only_children = self
            .places
            .iter()
            .filter(|place| place.holders.active.len() == 1 && !place.is_partitioned);
        let only_children: HashSet<_> = only_children
            .filter_map(|place| Some(place.old?.name()))
            .collect();
        let is_kept = |victim: &&Victim<V>| {
            seen.get(victim.child().name()).is_some_and(|replica| {
                let is_tolerated = victim.rule() == "outdated"
                    && replica
                        .key
                        .as_ref()
                        .is_some_and(|key| keyed.tolerated.contains(key));
                replica.traits.updatable && (is_tolerated || only_children.contains(replica.name()))
            })
        };
        batch.iter().filter(is_kept).cloned().collect()
    }

    fn missing(&self) -> Vec<Missing<'_>> {
        vec![Missing::Keyed(&self.to_create)]
    }

    fn shares_before(&self, removal: Option<&Step<V>>) -> Option<Shares> {
        // Which keys give way is not known until they have been ranked.
        let is_ranking = matches!(removal, Some(Step::Rank(_)));
        (!is_ranking).then(|| self.situation.shares_before(&self.places, removal))
    }

    fn standing(&self) -> Standing {
        self.standing
    }
}

impl<'a, V> Survey<'a, V> {
    pub fn new(
        keyed: &'a Keyed,
        rollout: &'a Rollout,
        seen: &'a Snapshot<V>,
        progress: &'a RemovalProgress<V>,
    ) -> Self {
        let mut survey = Self {
            free_to_go: Vec::new(),
            replaceable: Vec::new(),
            budget: 0,
            to_create: Vec::new(),
            standing: Standing {
                is_reached: true,
                shortfall: 0,
                planned_total: keyed.wanted.len(),
            },
            situation: Situation {
                keyed,
                rollout,
                seen,
                progress,
            },
            places: Vec::new(),
            surge: Surge::default(),
        };
        survey.run();
        survey
    }

    fn run(&mut self) {
        let Situation { keyed, rollout, .. } = self.situation;
        let (mut places, others) = self.situation.places();
        let trial = self.situation.trial(&places);
        let all_keys = places.iter().map(|place| (place.key, &place.holders));
        let all_keys = all_keys.chain(others.iter().map(|(key, holders)| (*key, holders)));
        let surging = all_keys.filter(|(key, holders)| self.situation.is_surging(key, holders));
        let available = places.iter().filter(|place| place.is_available).count();
        let is_on_trial = |(key, holders): &(&&Name, &Holders<'a, V>)| {
            let is_failing_update =
                |child: &&Replica<V>| !child.traits.is_outdated() && !child.traits.available;
            keyed.tolerated.contains(**key) && holders.active.first().is_some_and(is_failing_update)
        };
        let tolerated_on_trial = others.iter().filter(is_on_trial).count();
        let mut room = rollout.limits.room(&Census {
            wanted: places.len(),
            may_exist: places.len() + surging.count(),
            // A ready child is left alone until it is available.
            ready: 0,
            available,
            off_trial: places
                .len()
                .saturating_sub(trial.on_trial + tolerated_on_trial),
        });
        for position in self.situation.take_keys(trial, &mut room.trials) {
            match places[position].old {
                Some(old) => self.let_go(&[old], "outdated"),
                None => places[position].revision = None,
            }
        }
        self.budget = room.available_removals.min(room.trials);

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
        let second = self.situation.second_children(surge, room.creates);
        let crowded = places
            .iter()
            .filter(|place| second.crowded.contains(place.key));
        self.let_go(
            &Vec::from_iter(crowded.filter_map(|place| place.new)),
            "over-surge",
        );
        self.to_create.extend(second.creates);

        if rollout.is_exclusive && self.outdated_are_going(&places) {
            self.to_create
                .retain(|create| create.body != Body::Of(WANTED));
        }
        if keyed.has_groups {
            let in_the_way = self.situation.complete_groups(&places, &mut self.to_create);
            self.let_go(&in_the_way, "half-made");
        }
        self.places = places;
    }

    /// The key `waits` if the keys are ordered and an earlier one is unavailable.
    fn look_at_wanted(&mut self, place: &Place<'a, V>, waits: bool) {
        let key = place.key;
        let holders = &place.holders;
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
                self.standing.is_reached = false;
                if !is_blocked && !waits {
                    let body = Body::Of(place.revision.unwrap_or(WANTED));
                    self.to_create.push(NewReplica::for_key(key, body));
                }
            }
            (Some(old), Some(new)) => self.look_at_pair(place, old, new),
            (Some(old), None) if self.situation.is_due(place) => {
                self.standing.is_reached = false;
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
    fn look_at_pair(&mut self, place: &Place<'a, V>, old: &'a Replica<V>, new: &'a Replica<V>) {
        let situation = &self.situation;
        let has_surge = situation.rollout.limits.max_surge > 0;
        if has_surge && situation.rollout.mode == Mode::Paused {
            return;
        }
        let is_surge = has_surge && !place.is_held;
        let refuses = old.role == Role::Refusing || situation.progress.has_refused(old);
        let is_new_better = situation.is_ready(new) && !situation.is_ready(old);
        if refuses && is_surge {
            self.standing.is_reached = false;
        } else if situation.stays(old) {
            if situation.is_available(old) || !situation.is_available(new) {
                self.let_go(&[new], "duplicate");
            }
        } else if situation.is_available(new) && !situation.is_pinned(place) {
            self.let_go(&[old], "outdated");
        } else if is_surge || is_new_better || situation.is_available(new) {
            self.standing.is_reached = false;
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
                && !place.is_partitioned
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
        let is_rolled_out = self.standing.is_reached && all_are_available;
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
        let replaces_all = self.situation.rollout.mode.replaces_all();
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
            let replicas = [&*holders.active, &*holders.finished].concat();
            let staying = replicas
                .iter()
                .filter(|it| self.situation.stays(it))
                .count();
            self.standing.shortfall += staying;
            let is_last = is_going.is_none();
            is_going.get_or_insert(holders.has_leaving || staying < replicas.len());
            let is_its_turn = !keyed.ordered || (is_last && all_are_available && !is_any_leaving);
            if is_its_turn && !keyed.spares_unwanted {
                self.let_go(&replicas, "unwanted-key");
            }
            // In order, nothing goes before a child that has to stay.
            self.standing.is_reached &= is_going == Some(false) || staying == replicas.len();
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

    fn let_go(&mut self, replicas: &[&'a Replica<V>], rule: &'static str) {
        for replica in replicas {
            if !self.situation.stays(replica) {
                self.free_to_go.push((*replica, rule));
                self.standing.is_reached = false;
            }
        }
    }
}
