//! Which revision each key is on, in the form that is stored.

use foldhash::HashSet;

use super::place::{Place, Situation};
use crate::plan::{
    goal::UNKNOWN,
    shares::{Shares, compare_keys},
    snapshot::Replica,
    step::Step,
};

/// Keeps the stored shares small. Ordered keys are seldom tried more than one at a time.
const MAX_TRIED_KEYS: usize = 100;

impl<'a, V> Situation<'a, V> {
    /// The shares that must be stored before the `removal` step, or before any create if there is none.
    pub fn shares_before(&self, places: &[Place<'a, V>], removal: Option<&Step<V>>) -> Shares {
        let victims: HashSet<_> = match removal {
            Some(Step::Remove(victims)) => victims.iter().map(|it| it.child().name()).collect(),
            _ => HashSet::default(),
        };
        // A key whose removal was called off is stored again, but only once no other is due.
        let is_given_up = |place: &Place<'a, V>, old: &Replica<V>| {
            let is_undecided = || {
                removal.is_some()
                    || self.progress.outcomes.contains_key(old.name())
                    || self.seen.is_at_risk(old)
            };
            victims.contains(old.name()) || (place.stored_revision.is_none() && is_undecided())
        };
        let revision_of = |place: &Place<'a, V>| {
            // What an earlier canary has left goes without giving its key to the wanted revision.
            if place.is_partitioned
                && !place.is_held
                && let Some(current) = self.rollout.partitions_revision()
            {
                return Some(current);
            }
            let is_kept = !place.old.is_some_and(|old| is_given_up(place, old));
            place.revision.filter(|_| is_kept)
        };
        let started = started_keys(places);
        let (restarts, going) = self.restarts_before(places, &victims);
        if places.iter().all(|place| revision_of(place).is_none()) {
            return Shares {
                started,
                restarts,
                going,
                ..Shares::default()
            };
        }
        let keys = places.iter().map(|place| {
            // A child whose label was altered cannot be made again, but the one before it can.
            let stored = || self.seen.stored.shares.revision_of(place.key);
            let id = revision_of(place).map(|revision| {
                let before = (revision == UNKNOWN).then(stored).flatten();
                before.unwrap_or(&self.rollout.revisions[revision].id)
            });
            (&**place.key, id)
        });
        let is_tried = |place: &&Place<'a, V>| {
            let is_proven = place.new.is_some_and(|new| self.is_available(new));
            let has_begun = !place.holders.active.is_empty() || self.was_tried(place.key);
            self.keyed.ordered && revision_of(place).is_none() && has_begun && !is_proven
        };
        let tried = places.iter().filter(is_tried).take(MAX_TRIED_KEYS);
        Shares {
            tried: tried.map(|place| place.key.to_string()).collect(),
            started,
            restarts,
            going,
            ..Shares::of_keys(keys.collect())
        }
    }
}

fn started_keys<V>(places: &[Place<'_, V>]) -> Option<[String; 2]> {
    let started = places.iter().filter(|place| place.has_started);
    let keys = started.map(|place| &**place.key);
    let first = keys.clone().min_by(|a, b| compare_keys(a, b))?;
    let last = keys.max_by(|a, b| compare_keys(a, b))?;
    Some([first.into(), last.into()])
}
