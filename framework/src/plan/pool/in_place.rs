//! What updates in place change in a pool's arithmetic.
//!
//! An update moves a replica to the wanted revision, which then needs no create for that place. If no replica may be
//! unavailable, the surge is used for *stand-ins*. They serve while the others are updated, and go at the end.

use std::cmp::Reverse;

use super::division::{Division, Holding};
use crate::{
    api::strategy::Mode,
    plan::{
        goal::{Rollout, UNKNOWN, WANTED},
        limits::Room,
        snapshot::{Presence, Replica, Snapshot},
    },
};

#[derive(Clone, Copy)]
pub(super) struct Updates {
    /// How many outdated replicas are yet to be updated.
    pub incoming: usize,
    /// How many replicas the wanted revision may have beyond those that it keeps.
    pub stand_ins: usize,
}

impl Updates {
    pub fn of<V>(division: &Division, rollout: &Rollout, seen: &Snapshot<V>) -> Self {
        let mut incoming = 0;
        if rollout.has_history() && matches!(rollout.mode, Mode::Rolling { .. }) {
            for (revision, holding) in division.holdings.iter().enumerate().skip(UNKNOWN) {
                let updatable = seen.count(|class| {
                    class.presence == Presence::Candidate
                        && class.traits.updatable
                        && class.traits.revision == revision
                });
                // A lost one comes back in its own revision, and is then updated too.
                let coming_back = if updatable > 0 { holding.missing() } else { 0 };
                incoming +=
                    (updatable + coming_back).min(holding.places().saturating_sub(holding.kept));
            }
            incoming = incoming.min(
                division
                    .outdated(Holding::places)
                    .saturating_sub(division.outdated_kept),
            );
        }
        let wanted = division.holdings[WANTED];
        let has_stand_ins = if seen.stored.has_stand_ins() {
            wanted.kept > 0 && (incoming > 0 || wanted.active > wanted.kept)
        } else {
            incoming > 0 && wanted.active < wanted.kept && rollout.limits.max_unavailable == 0
        };
        Self {
            incoming,
            stand_ins: if has_stand_ins {
                rollout.limits.max_surge
            } else {
                0
            },
        }
    }

    /// How many replicas of the `wanted` revision are to be created.
    pub fn missing(self, wanted: Holding) -> usize {
        let needed = wanted
            .kept
            .saturating_add(self.stand_ins.min(self.incoming));
        needed.saturating_sub(wanted.active + self.incoming)
    }

    /// How many of the incoming replicas the `wanted` revision has no place for.
    pub fn surplus(self, wanted: Holding) -> usize {
        (wanted.active + self.incoming).saturating_sub(wanted.kept.saturating_add(self.stand_ins))
    }

    /// The stand-ins that may go now. They are the newest replicas, since all the others have been kept.
    pub fn spent_stand_ins<V>(
        self,
        wanted: Holding,
        room: Room,
        seen: &Snapshot<V>,
    ) -> Vec<&Replica<V>> {
        let count = wanted
            .active
            .saturating_sub(wanted.kept)
            .min(self.stand_ins);
        if count == 0 || self.incoming > 0 {
            return Vec::new();
        }
        let own = seen
            .replicas()
            .filter(|replica| replica.as_candidate().is_some() && !replica.traits.is_outdated());
        let mut newest = Vec::from_iter(own);
        // Times are in whole seconds, so a stand-in may be as old as a replica that has been updated.
        let is_updated = |replica: &Replica<V>| {
            replica
                .entry
                .meta()
                .in_place
                .as_ref()
                .is_some_and(|state| state.serial > 0)
        };
        newest
            .sort_by_key(|replica| (Reverse(replica.entry.meta().created()), is_updated(replica)));
        newest.truncate(count);
        let mut budget = room.available_removals.min(room.ready_removals);
        newest.retain(|replica| {
            let cost = usize::from(seen.cautious_traits(replica).ready);
            budget
                .checked_sub(cost)
                .inspect(|left| budget = *left)
                .is_some()
        });
        newest
    }
}
