//! How a pool is divided among its revisions: what each has, what its share is, and what it is to keep.

use super::proportion::{Part, rescale};
use crate::{
    api::strategy::Mode,
    plan::{
        goal::{RevisionIndex, Rollout, UNKNOWN, WANTED},
        progress::RemovalProgress,
        snapshot::{Class, Presence, Snapshot},
    },
};

/// One revision of a pool. Every number counts children.
#[derive(Clone, Copy, Default)]
pub(super) struct Holding {
    pub active: usize,
    /// How many it should have now. A lost one of these comes back in this revision.
    pub share: usize,
    /// How many it should have when the rollout has gone as far as it may.
    pub kept: usize,
}

impl Holding {
    /// Its children, and the places that are held for its missing ones.
    pub fn places(self) -> usize {
        self.active.max(self.share)
    }

    pub fn missing(self) -> usize {
        self.share.saturating_sub(self.active)
    }
}

pub(super) struct Division {
    /// One for each of the rollout's revisions.
    pub holdings: Vec<Holding>,
    /// How many places all outdated revisions keep. It can be more than the sum of their `kept`, and
    /// then leaves open whose children go.
    pub outdated_kept: usize,
}

impl Division {
    pub fn of<V>(
        replicas: usize,
        rollout: &Rollout,
        seen: &Snapshot<V>,
        progress: &RemovalProgress<V>,
    ) -> Self {
        let holding = |revision| Holding {
            active: seen.count(|class| class.is_active() && class.traits.revision == revision),
            ..Holding::default()
        };
        let mut division = Self {
            holdings: (0..rollout.revisions.len()).map(holding).collect(),
            outdated_kept: 0,
        };
        division.keep_unremovable(rollout, seen, progress);
        division.load_shares(replicas, rollout, seen);
        match rollout.mode {
            Mode::Rolling { partition } => {
                let stand_ins = if seen.stored.has_stand_ins() {
                    rollout.limits.max_surge
                } else {
                    0
                };
                division.keep_partition(partition.min(replicas), replicas, stand_ins, rollout);
            }
            Mode::Recreate => {}
            Mode::OnDelete => {
                let beside_wanted = replicas.saturating_sub(division.holdings[WANTED].active);
                division.outdated_kept = beside_wanted.min(division.outdated(Holding::places));
            }
            Mode::Paused => {
                division.keep_to_the_step(replicas, rollout);
                let is_finished = division.finish_if_filled(replicas, rollout, seen);
                return division.held_as_it_is(replicas, rollout, is_finished);
            }
        }
        division.outdated_kept = division.outdated(|it| it.kept).max(division.outdated_kept);
        division.holdings[WANTED].kept = replicas.saturating_sub(division.outdated_kept);
        division
    }

    /// The sum of a number over the outdated revisions.
    pub fn outdated(&self, number: impl Fn(Holding) -> usize) -> usize {
        let numbers = self.holdings[UNKNOWN..].iter().copied().map(number);
        numbers.fold(0, usize::saturating_add)
    }

    /// Outdated children that cannot be removed count towards the replicas.
    fn keep_unremovable<V>(
        &mut self,
        rollout: &Rollout,
        seen: &Snapshot<V>,
        progress: &RemovalProgress<V>,
    ) {
        // A child that refuses will be asked again. As far as the surge allows, its successor waits too.
        let mut successors = rollout.limits.max_surge;
        for revision in rollout.outdated() {
            let that_are = |presence| {
                seen.count(|it: Class| it.presence == presence && it.traits.revision == revision)
            };
            let refused = progress.refused(seen);
            let refused = refused.filter(|replica| replica.traits.revision == revision);
            let refusing = that_are(Presence::Refusing) + refused.count();
            let with_successor = refusing.min(successors);
            successors -= with_successor;
            self.holdings[revision].kept =
                that_are(Presence::NotRemovable) + refusing - with_successor;
        }
    }

    /// Sets each share from the stored one, or where there is none, from the children.
    fn load_shares<V>(&mut self, replicas: usize, rollout: &Rollout, seen: &Snapshot<V>) {
        let stored = &seen.stored.shares;
        let part = |(index, holding): (RevisionIndex, &Holding)| {
            let share = stored.by_revision.get(&rollout.revisions[index].id);
            Part {
                count: share.map_or(holding.active, |share| share.count as usize),
                out_of: share.map_or(seen.active(), |share| share.out_of as usize),
                has_ready_child: seen.has_ready_child(index),
                is_known_to_work: rollout.is_known_to_work(index),
            }
        };
        let mut parts: Vec<_> = self.holdings.iter().enumerate().map(part).collect();
        let before: Vec<_> = parts.iter().map(|part| part.count).collect();
        let is_mixed = before.iter().filter(|count| **count > 0).count() > 1;
        let has_scaled = match stored.replicas {
            Some(shared_out) => shared_out as usize != replicas,
            None => !is_mixed || seen.active() > rollout.limits.ceiling(replicas),
        };
        if has_scaled {
            rescale(&mut parts, replicas, rollout.limits.max_surge);
        } else if stored.replicas.is_none()
            && let Some(current) = rollout.current.filter(|current| before[*current] > 0)
        {
            parts[current].count += replicas.saturating_sub(seen.active());
        }

        for (revision, holding) in self.holdings.iter_mut().enumerate() {
            let (partition, most) = match rollout.mode {
                Mode::Rolling { partition } => (partition, replicas),
                _ => (0, usize::MAX),
            };
            // Children that are only held back by a partition or by protection do not multiply.
            let is_held_back = before[revision] <= partition.max(holding.kept);
            let limit = match revision {
                WANTED => usize::MAX,
                _ if !seen.restores(rollout, revision) => holding.active,
                // Nothing has ever worked, and this revision has not even got a child.
                _ if rollout.current.is_none() && holding.active == 0 => 0,
                _ if is_held_back => before[revision],
                _ => most,
            };
            holding.share = parts[revision].count.min(limit);
        }
    }

    /// A partition holds children of `currentRevision`, and those of no stored revision. It does not
    /// hold an abandoned canary, unless no revision is known to work.
    fn keep_partition(
        &mut self,
        partition: usize,
        replicas: usize,
        stand_ins: usize,
        rollout: &Rollout,
    ) {
        let held = match rollout.current {
            Some(WANTED) => vec![UNKNOWN],
            Some(current) => vec![current, UNKNOWN],
            None => rollout.outdated(),
        };
        let mut left = partition.saturating_sub(self.outdated(|it| it.kept));
        for revision in held {
            let holding = &mut self.holdings[revision];
            let more = holding.places().saturating_sub(holding.kept).min(left);
            holding.kept += more;
            left -= more;
        }
        // It takes free places too, but none from a child of the wanted revision, unless that only stands in.
        if let Some(current) = rollout.partitions_revision() {
            let wanted = self.holdings[WANTED].active;
            let beyond_its_part = wanted.saturating_sub(replicas - partition);
            let taken = self.outdated(|it| it.kept) + wanted - stand_ins.min(beyond_its_part);
            let holding = &mut self.holdings[current];
            holding.kept += left.min(replicas.saturating_sub(taken));
            holding.share = holding.share.max(holding.kept.min(partition));
        }
    }

    /// During a pause every revision grows in proportion, but a canary only as far as its step.
    fn keep_to_the_step(&mut self, replicas: usize, rollout: &Rollout) {
        if let Some((step, current)) = rollout.step.zip(rollout.partitions_revision()) {
            let canary = &mut self.holdings[WANTED];
            let excess = canary
                .share
                .saturating_sub(replicas.saturating_sub(step.outdated).max(canary.active));
            canary.share -= excess;
            self.holdings[current].share += excess;
        }
    }

    /// Once the spec's revision has all the replicas available, the others lose their shares even during a
    /// pause, as in a Deployment. They would otherwise grow with the next scaling. Returns whether it has.
    fn finish_if_filled<V>(
        &mut self,
        replicas: usize,
        rollout: &Rollout,
        seen: &Snapshot<V>,
    ) -> bool {
        let is_filled = |revision: &RevisionIndex| {
            let available = seen.fewest(|traits| traits.available && traits.revision == *revision);
            self.holdings[*revision].share.min(available) >= replicas
        };
        let Some(filled) = rollout.of_the_spec.filter(is_filled) else {
            return false;
        };
        for (revision, holding) in self.holdings.iter_mut().enumerate() {
            holding.share = if revision == filled { replicas } else { 0 };
        }
        true
    }

    /// Every revision keeps its share. Children go only while there are too many in all.
    fn held_as_it_is(mut self, replicas: usize, rollout: &Rollout, is_finished: bool) -> Self {
        for holding in &mut self.holdings[UNKNOWN..] {
            holding.kept = holding.kept.max(holding.share);
        }
        let outdated = self.outdated(|it| it.kept);
        let is_mixed = outdated > 0 && self.holdings[WANTED].share > 0;
        let most = if is_mixed {
            rollout.limits.ceiling(replicas)
        } else {
            replicas
        };
        let wanted = &mut self.holdings[WANTED];
        wanted.kept = wanted.share.clamp(
            replicas.saturating_sub(outdated),
            most.saturating_sub(outdated),
        );
        // A child whose share was given up before the pause stays if there is room, unless it is in the way.
        let beside_wanted = most.saturating_sub(wanted.kept.min(wanted.active));
        let room = if rollout.is_exclusive || is_finished {
            0
        } else {
            beside_wanted
        };
        self.outdated_kept = room.min(self.outdated(Holding::places)).max(outdated);
        self
    }
}
