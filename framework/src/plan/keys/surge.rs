//! The surge for keys: which get a second child beside the one that they have.
//!
//! A key is **surging** if it has two children, or has one and an unconfirmed create. At most `max_surge`
//! keys do. A key has at most one unconfirmed create, because each create for it reuses its reserved name.

use std::collections::HashSet;

use super::place::{Holders, Situation};
use crate::{
    api::object::Name,
    plan::{
        goal::{RevisionIndex, WANTED},
        step::{Body, NewReplica},
    },
};

#[derive(Default)]
pub(super) struct Surge<'a> {
    /// Keys whose outdated child was lost beside a new one that does not work. Each has the revision to
    /// bring back, unless some child of the key must go first.
    pub to_restore: Vec<(&'a Name, Option<RevisionIndex>)>,
    /// Keys whose outdated child could be given a successor before it goes, the most urgent first.
    pub to_succeed: Vec<&'a Name>,
    /// Keys that need no further child, but may get one from an unconfirmed create.
    pub by_accident: Vec<&'a Name>,
    /// Likewise, but the key is no longer wanted, and its child stays.
    pub unwanted: Vec<&'a Name>,
}

#[derive(Default)]
pub(super) struct SecondChildren<'a> {
    pub creates: Vec<NewReplica>,
    /// Keys whose new child must go so that they can have the outdated one back, because there is no room for
    /// both. That happens when the surge has been lowered.
    pub crowded: HashSet<&'a Name>,
}

impl<'a, V> Situation<'a, V> {
    pub fn is_surging(&self, key: &Name, holders: &Holders<'a, V>) -> bool {
        let others = holders.finished.len()
            + usize::from(self.has_unconfirmed_create(key))
            + usize::from(holders.has_leaving && self.rollout.count_leaving);
        !holders.active.is_empty() && holders.active.len() + others > 1
    }

    /// The second children that can be had if `room` more keys may surge.
    pub fn second_children(&self, surge: Surge<'a>, mut room: usize) -> SecondChildren<'a> {
        let has_surge = self.rollout.limits.max_surge > 0;
        let mut second = SecondChildren::default();
        let mut create = |key, body| second.creates.push(NewReplica::for_key(key, body));
        for (key, revision) in surge.to_restore {
            let has_its_share = self.has_unconfirmed_create(key);
            let has_room = has_its_share || room > 0;
            match revision {
                Some(revision) if has_room && has_surge => create(key, Body::Of(revision)),
                Some(revision) if !has_room && self.rollout.is_known_to_work(revision) => {
                    second.crowded.insert(key);
                }
                _ => {}
            }
            room = room.saturating_sub(usize::from(!has_its_share));
        }
        if !has_surge {
            return second;
        }
        let (mut keys, waiting): (Vec<_>, Vec<_>) = surge
            .to_succeed
            .into_iter()
            .partition(|key| self.has_unconfirmed_create(key));
        // An unconfirmed create holds its share of the surge for as long as it may commit. If that
        // holds up the rollout, only sending it again can settle it.
        let is_held_up = room == 0 && !waiting.is_empty();
        if is_held_up {
            keys.extend(surge.by_accident);
        }
        for key in keys.into_iter().chain(waiting.into_iter().take(room)) {
            create(key, Body::Of(WANTED));
        }
        for key in surge.unwanted.into_iter().filter(|_| is_held_up) {
            create(key, Body::AsLastSent);
        }
        second
    }
}
