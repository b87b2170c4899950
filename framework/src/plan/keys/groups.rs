//! What only groups need: a count of their restarts, and their missing members.

use std::{cmp::Reverse, collections::BTreeMap};

use foldhash::HashSet;

use super::place::{Place, Situation};
use crate::plan::{
    goal::WANTED,
    snapshot::Replica,
    step::{Body, NewReplica},
};

impl<'a, V> Situation<'a, V> {
    /// The count of restarts and the groups that are going, as they must be stored before the `victims` are
    /// removed. Afterwards nothing else would tell a half-removed group from one that has lost a member.
    pub fn restarts_before(
        &self,
        places: &[Place<'a, V>],
        victims: &HashSet<&str>,
    ) -> (u64, BTreeMap<String, String>) {
        let stored = &self.seen.stored.shares;
        let mut restarts = stored.restarts;
        let mut going = BTreeMap::new();
        for place in places {
            let key = &**place.key;
            let Some(replica) = place
                .holders
                .active
                .first()
                .or(place.holders.finished.first())
            else {
                // A late create may still bring a member of that group back.
                going.extend(
                    stored
                        .going
                        .get_key_value(key)
                        .map(|(key, group)| (key.clone(), group.clone())),
                );
                continue;
            };
            let Some(group) = &replica.group else {
                continue;
            };
            let is_stored = stored.is_going(key, &group.incarnation);
            let is_undecided = self.progress.outcomes.contains_key(replica.name())
                || self.seen.is_at_risk(replica);
            restarts = restarts.saturating_add((replica.is_finished && !is_stored).into());
            if replica.is_finished
                || victims.contains(replica.name())
                || (is_stored && is_undecided)
            {
                going.insert(key.to_owned(), group.incarnation.to_string());
            }
        }
        (restarts, going)
    }

    /// Puts the groups that lack members ahead of the new ones. Returns the half-made groups that must go.
    ///
    /// Under a full quota, several half-made groups could each hold the room that another needs. So the most
    /// promising one keeps its members, those that cannot go on give theirs up, and are not begun again before it.
    pub fn complete_groups(
        &self,
        places: &[Place<'a, V>],
        to_create: &mut Vec<NewReplica>,
    ) -> Vec<&'a Replica<V>> {
        let keys = &self.seen.keys;
        let facts = |place: &Place<'a, V>| {
            place
                .holders
                .active
                .first()
                .copied()
                .and_then(|replica| Some((replica, replica.group.as_ref()?)))
        };
        let revision = |place: &Place<'a, V>| {
            facts(place).map_or(place.revision.unwrap_or(WANTED), |(replica, _)| {
                replica.traits.revision
            })
        };
        let members_so_far =
            |place: &Place<'a, V>| facts(place).and_then(|(_, group)| group.members_so_far);

        let waiting = places.iter().enumerate().filter(|(_, place)| {
            keys.out_of_quota.contains(place.key)
                && (place.holders.active.is_empty() || members_so_far(place).is_some())
        });
        let promise = |(position, place): &(usize, &Place<'a, V>)| {
            (
                self.rollout.is_known_to_work(revision(place)),
                members_so_far(place),
                Reverse(*position),
            )
        };
        let mut in_the_way = Vec::new();
        if let Some((_, first)) = waiting.max_by_key(promise) {
            let works = |revision| self.rollout.is_known_to_work(revision);
            let is_held_back = |new: &NewReplica| {
                let is_refused_too = new
                    .key()
                    .is_some_and(|key| key != first.key && keys.out_of_quota.contains(key));
                let rank = matches!(new.body, Body::Of(other) if works(other))
                    .cmp(&works(revision(first)));
                is_refused_too
                    && (rank.is_lt() || (rank.is_eq() && members_so_far(first).is_some()))
            };
            to_create.retain(|new| !is_held_back(new));
            let stuck = places.iter().filter(|place| {
                place.key != first.key
                    && members_so_far(place).is_some()
                    && keys.failed.contains(place.key)
            });
            in_the_way.extend(stuck.filter_map(facts).map(|(replica, _)| replica));
        }

        let incomplete = places.iter().filter(|place| {
            facts(place).is_some_and(|(_, group)| group.lacks_members)
                && self.rollout.revisions[revision(place)].can_create
        });
        to_create.splice(
            ..0,
            incomplete.map(|place| NewReplica::for_key(place.key, Body::Of(revision(place)))),
        );
        in_the_way
    }
}
