//! Which keys are on trial, and which keys without a working child the rollout takes next.
//!
//! A broken template costs only as many keys as may be on trial, however many of the others fail their probes
//! or lose their children meanwhile. A surge gives nothing up, and so puts no key on trial.

use std::cmp::Reverse;

use super::place::{Place, Situation};
use crate::{
    api::strategy::Mode,
    plan::goal::{RevisionIndex, UNKNOWN, WANTED},
};

pub(super) struct Trial {
    pub on_trial: usize,
    /// The positions of the keys that could be taken, in order. The child of each is unready or missing.
    grounds: Vec<(Ground, Reverse<usize>)>,
    /// The positions of the keys that still have their old child, but that the stored shares have given up, as before a removal
    /// which was called off. Each would be on trial if it lost that child.
    given_up: Vec<usize>,
}

/// Why the rollout may take a key. The keys are taken in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ground {
    /// Its child has an unconfirmed removal.
    AtRisk,
    /// Its child is not going to work again. This alone is not held to the limit, because one key that
    /// never gets a child, as on a lost node, would otherwise keep a repair from all the others.
    Hopeless,
    /// It has no child, and the API server refuses one of its outdated revision.
    Refused,
    NeverCompleted,
    MayRecover,
}

/// How the other keys stand, as seen from one.
#[derive(Clone, Copy)]
struct Neighbours {
    earlier_are_available: bool,
    later_are_available: bool,
    any_later_is_available: bool,
    /// Whether no later key is waiting to be replaced either.
    is_its_turn: bool,
}

impl<'a, V> Situation<'a, V> {
    pub fn trial(&self, places: &[Place<'a, V>]) -> Trial {
        let first_unavailable = places.iter().position(|place| !place.is_available);
        let last_unavailable = places.iter().rposition(|place| !place.is_available);
        let last_available = places.iter().rposition(|place| place.is_available);
        let last_due = places.iter().rposition(|place| self.is_due(place));
        let revisions = 0..self.rollout.revisions.len();
        let has_never_worked: Vec<_> = revisions.map(|it| self.has_never_worked(it)).collect();

        let mut grounds = Vec::new();
        let mut on_trial = 0;
        let mut given_up = Vec::new();
        for (position, place) in places.iter().enumerate() {
            let neighbours = Neighbours {
                earlier_are_available: first_unavailable.is_none_or(|first| position <= first),
                later_are_available: last_unavailable <= Some(position),
                any_later_is_available: last_available > Some(position),
                is_its_turn: last_unavailable.max(last_due) <= Some(position),
            };
            let is_safe = |old| !self.seen.is_at_risk(old);
            if place.old.is_some_and(is_safe)
                && place.stored_revision.is_none()
                && self.is_due(place)
                && place.new.is_none()
            {
                given_up.push(position);
            }
            match self.ground_for(place, neighbours, &has_never_worked) {
                Some(ground) => grounds.push((ground, Reverse(position))),
                None => on_trial += usize::from(self.is_on_trial(place, neighbours)),
            }
        }
        grounds.sort_unstable();
        Trial {
            on_trial,
            grounds,
            given_up,
        }
    }

    /// The positions of the keys that the rollout takes now. They use up `room`.
    pub fn take_keys(&self, trial: Trial, room: &mut usize) -> Vec<usize> {
        let mut taken = Vec::new();
        let mut reserved = trial.given_up.len();
        for (ground, Reverse(position)) in trial.grounds {
            // A surge needs an old child to stand beside, so it would never reach a key that can get none.
            let stands_in_for_surge = ground == Ground::Refused
                && self.rollout.limits.max_surge > 0
                && self.seen.has_ready_child(WANTED);
            let is_reserved = trial.given_up.binary_search(&position).is_ok();
            let has_room = *room > if is_reserved { 0 } else { reserved };
            if has_room || ground == Ground::Hopeless || stands_in_for_surge {
                taken.push(position);
                reserved -= usize::from(is_reserved);
                *room = room.saturating_sub(1);
            }
        }
        taken
    }

    /// Whether the rollout has yet to take this key, and is allowed to.
    pub fn is_due(&self, place: &Place<'a, V>) -> bool {
        place.revision.is_some() && !place.is_held && !place.old.is_some_and(|old| self.stays(old))
    }

    pub fn was_tried(&self, key: &str) -> bool {
        let stored = &self.seen.stored;
        stored.made_for == WANTED && stored.shares.tried.iter().any(|tried| tried == key)
    }

    fn has_never_worked(&self, revision: RevisionIndex) -> bool {
        revision != UNKNOWN
            && !self.rollout.is_known_to_work(revision)
            && !self.seen.has_ready_child(revision)
    }

    /// Whether the wanted revision has children, and none of them is ready.
    fn is_stuck(&self) -> bool {
        let children = self
            .seen
            .count(|it| it.is_active() && !it.traits.is_outdated());
        children > 0 && !self.seen.has_ready_child(WANTED)
    }

    fn is_on_trial(&self, place: &Place<'a, V>, neighbours: Neighbours) -> bool {
        let is_given_up =
            place.revision.is_none() || place.old.is_some_and(|it| self.seen.is_at_risk(it));
        // A key that has yet to be started must not keep the one that it waits for from being repaired.
        let is_waiting = self.keyed.ordered
            && place.holders.active.is_empty()
            && !neighbours.earlier_are_available
            && !self.was_tried(place.key);
        is_given_up && !place.is_available && !is_waiting
    }

    fn ground_for(
        &self,
        place: &Place<'a, V>,
        neighbours: Neighbours,
        has_never_worked: &[bool],
    ) -> Option<Ground> {
        // A child whose label was altered is judged by the revision that its key was stored with.
        let revision = match place.revision? {
            UNKNOWN => place.stored_revision.unwrap_or(UNKNOWN),
            known => known,
        };
        if !self.is_due(place) || self.is_pinned(place) || place.is_available {
            return None;
        }
        if self.rollout.mode == Mode::Recreate {
            return Some(Ground::Hopeless);
        }
        if place.old.is_some_and(|old| self.seen.is_at_risk(old)) {
            return Some(Ground::AtRisk);
        }
        // One that is ready does serve, so it waits until it is available and has its turn.
        let serves = place.old.is_some_and(|old| old.traits.ready);
        if serves || (self.keyed.ordered && !neighbours.earlier_are_available) {
            return None;
        }
        let is_long_unready = place.old.is_some_and(|old| old.traits.long_unready);
        let is_hopeless = if self.keyed.fixes_names {
            has_never_worked[revision] && neighbours.later_are_available
        } else {
            has_never_worked[revision] || (is_long_unready && !self.is_stuck())
        };
        // A first revision that has got past this key has worked on it, even if it never reached the last.
        let has_worked_here = self.keyed.ordered
            && self.rollout.current == Some(revision)
            && neighbours.any_later_is_available;
        if is_hopeless {
            Some(Ground::Hopeless)
        } else if place.new.is_some() {
            None
        } else if place.old.is_none() && self.seen.keys.refused.contains(place.key) {
            Some(Ground::Refused)
        } else if !self.rollout.revisions[revision].has_completed && !has_worked_here {
            Some(Ground::NeverCompleted)
        } else {
            let may_go_now = !self.keyed.ordered || neighbours.is_its_turn || is_long_unready;
            may_go_now.then_some(Ground::MayRecover)
        }
    }
}
