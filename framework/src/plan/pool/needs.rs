//! The arithmetic of a pool: how many replicas of each revision should go or come.

use super::{
    division::{Division, Holding},
    in_place::Updates,
    quota::{Health, Quota},
};
use crate::{
    api::strategy::Mode,
    plan::{
        goal::{RevisionIndex, Rollout, WANTED},
        limits::{Census, Room},
        needs::{Missing, Needs, Victims},
        progress::{CreationProgress, Outcome, Progress, RemovalProgress},
        shares::{Share, Shares},
        snapshot::{Class, Presence, Replica, Role, Snapshot, Traits},
        step::{Standing, Step},
    },
    ranker::Victim,
};

pub(in crate::plan) struct Pool<'a, V> {
    wanted: usize,
    rollout: &'a Rollout,
    division: Division,
    updates: Updates,
    room: Room,
    seen: &'a Snapshot<V>,
    progress: &'a RemovalProgress<V>,
    creation: &'a CreationProgress,
}

/// The places that the outdated revisions can give up now.
struct Retreat {
    /// How many more the third limit allows, and the goal asks for.
    left: usize,
    /// For each revision, the places that it still has.
    places: Vec<usize>,
    /// The children in the places that are given up.
    children: Vec<Quota>,
}

impl<'a, V> Pool<'a, V> {
    pub fn new(
        wanted: usize,
        rollout: &'a Rollout,
        seen: &'a Snapshot<V>,
        progress: &'a Progress<V>,
    ) -> Self {
        let Progress {
            removal: progress,
            creation,
        } = progress;
        let division = Division::of(wanted, rollout, seen, progress);
        let leaving = seen.count(|class| !class.is_active() && rollout.count_leaving);
        let proven = seen.fewest(|traits| traits.available && !traits.is_outdated());
        let census = Census {
            wanted,
            // A create reuses a reserved name for as long as there is one, so it adds to those that may
            // exist only when no create is unconfirmed. It is then enough to count the replicas.
            may_exist: seen.active() + leaving,
            ready: seen.fewest(|traits| traits.ready),
            available: seen.fewest(|traits| traits.available),
            off_trial: division.outdated(Holding::places).saturating_add(proven),
        };
        Self {
            wanted,
            rollout,
            updates: Updates::of(&division, rollout, seen),
            division,
            room: rollout.limits.room(&census),
            seen,
            progress,
            creation,
        }
    }

    fn ceiling(&self) -> usize {
        self.rollout.limits.ceiling(self.wanted)
    }

    /// How many children may be chosen as victims, not counting those with an unconfirmed removal.
    fn removable(&self, revision: RevisionIndex, health: Health) -> usize {
        let seen = self.seen;
        let progress = self.progress;
        let fits = |traits: Traits| traits.revision == revision && health.is_met_by(traits);
        let at_risk = seen.with_unconfirmed_delete();
        let at_risk = at_risk.filter(|it| it.as_candidate().is_some() && !progress.has_refused(it));
        let ruled_out = at_risk.chain(progress.refused(seen));
        seen.count(|class| class.presence == Presence::Candidate && fits(class.traits))
            - ruled_out.filter(|replica| fits(replica.traits)).count()
    }

    /// What costs least is given up first: a child that may go anyway, an empty place, an unready child,
    /// and only then children that serve.
    fn retreat(&self) -> Retreat {
        let holdings = &self.division.holdings;
        let outdated = self.rollout.outdated();
        let places = self.division.outdated(Holding::places);
        let mut retreat = Retreat {
            left: self
                .room
                .trials
                .min(places.saturating_sub(self.division.outdated_kept)),
            places: holdings.iter().map(|holding| holding.places()).collect(),
            children: Vec::new(),
        };
        let give_up = |retreat: &mut Retreat, revision: RevisionIndex, most: usize| {
            let spare = retreat.places[revision].saturating_sub(holdings[revision].kept);
            let count = most.min(spare).min(retreat.left);
            retreat.places[revision] -= count;
            retreat.left -= count;
            count
        };

        let mut at_risk = vec![0; holdings.len()];
        for replica in self.seen.with_unconfirmed_delete() {
            let revision = replica.traits.revision;
            if replica.class().is_active() && replica.traits.is_outdated() {
                if give_up(&mut retreat, revision, 1) == 1 {
                    at_risk[revision] += 1;
                } else {
                    // It is meant to stay, but may go until its removal has been cancelled.
                    retreat.left = retreat.left.saturating_sub(1);
                }
            }
        }
        for &revision in &outdated {
            // An empty place is worth more than a child that has long been unready. So it is filled first,
            // if it can be, and that child is given up afterwards.
            let missing = holdings[revision].missing();
            if missing > 0 && self.room.creates > 0 && self.creation.may_try(revision) {
                let hopeless = self.removable(revision, Health::LongUnready);
                retreat.left = retreat.left.saturating_sub(hopeless);
            }
            give_up(&mut retreat, revision, missing);
            for (health, given_up) in [
                (Health::LongUnready, 0),
                (Health::BrieflyUnready, at_risk[revision]),
            ] {
                let most = self.removable(revision, health);
                let count = given_up + give_up(&mut retreat, revision, most);
                retreat.children.push(Quota {
                    revision,
                    health,
                    count,
                });
            }
        }
        for (health, mut budget) in [
            (Health::ReadyButUnavailable, self.room.ready_removals),
            (Health::Available, self.room.available_removals),
        ] {
            for &revision in &outdated {
                let most = self.removable(revision, health).min(budget);
                let count = give_up(&mut retreat, revision, most);
                budget -= count;
                retreat.children.push(Quota {
                    revision,
                    health,
                    count,
                });
            }
        }
        retreat
    }

    /// The shares once the outdated revisions have retreated.
    fn next_shares(&self) -> Shares {
        let holdings = &self.division.holdings;
        let lowered = holdings.iter().zip(self.retreat().places);
        let mut counts: Vec<_> = lowered.map(|(it, places)| it.share.min(places)).collect();
        let outdated: usize = counts.iter().skip(1).sum();
        counts[WANTED] = holdings[WANTED]
            .kept
            .min(self.ceiling().saturating_sub(outdated));

        let stored = &self.seen.stored.shares;
        let as_stored = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let replicas = Some(as_stored(self.wanted));
        let mut shares = Shares {
            replicas,
            has_stand_ins: self.updates.stand_ins > 0,
            ..Shares::default()
        };
        for ((revision, holding), count) in self.rollout.revisions.iter().zip(holdings).zip(counts)
        {
            // A share of zero is stored for as long as there are children, which would otherwise count as one.
            if count > 0 || holding.active > 0 {
                let count = as_stored(count);
                let earlier = stored.by_revision.get(&revision.id);
                let unchanged =
                    earlier.filter(|it| it.count == count && stored.replicas == replicas);
                let out_of = unchanged.map_or(u32::MAX, |share| share.out_of);
                let out_of = out_of.min(as_stored(self.ceiling()));
                shares
                    .by_revision
                    .insert(revision.id.clone(), Share { count, out_of });
            }
        }
        shares
    }

    fn quotas(&self) -> Vec<Quota> {
        let holdings = &self.division.holdings;
        let mut outdated = self.retreat().children;
        // A child goes only once its revision's stored share has been lowered. Otherwise it would come
        // back after a crash.
        if self.rollout.mode != Mode::OnDelete && !self.seen.is_wanted_proven(self.rollout) {
            let above_share = |holding: &Holding| holding.active.saturating_sub(holding.share);
            let mut above_share: Vec<_> = holdings.iter().map(above_share).collect();
            for quota in &mut outdated {
                quota.count = quota.count.min(above_share[quota.revision]);
                above_share[quota.revision] -= quota.count;
            }
        }
        let going: usize = outdated.iter().map(|quota| quota.count).sum();

        // After a scale-down in mid rollout there can be too many in all, while the limits keep the
        // outdated ones. Wanted children that are unavailable then make up the difference.
        let wanted = holdings[WANTED];
        let places = self.division.outdated(Holding::places) + wanted.active;
        let over_ceiling = places.saturating_sub(self.ceiling().saturating_add(going));
        let excess = wanted
            .active
            .saturating_sub(wanted.kept.saturating_add(self.updates.stand_ins));

        let unready = outdated.partition_point(|it| it.health < Health::ReadyButUnavailable);
        let unavailable = excess.max(over_ceiling);
        let room = self.room;
        let mut all = outdated;
        all.splice(
            unready..unready,
            [
                Quota::wanted(Health::Unready, unavailable),
                Quota::wanted(
                    Health::ReadyButUnavailable,
                    unavailable.min(room.ready_removals),
                ),
            ],
        );
        all.push(Quota::wanted(
            Health::Available,
            excess.min(room.available_removals),
        ));
        all
    }

    /// The active replicas that this call will not try again, but that are still going to go or may:
    /// those whose removal has failed, and those with an unconfirmed delete that must now stay. Each
    /// keeps its share of the excess, so that no other goes in its place.
    fn spoken_for(&self) -> impl Iterator<Item = &Replica<V>> {
        let seen = self.seen;
        let progress = self.progress;
        let is_staying = |replica: &&Replica<V>| match replica.role {
            Role::NotRemovable | Role::Refusing => true,
            Role::Candidate => progress.has_refused(replica),
            Role::Draining { .. } | Role::Terminating => false,
        };
        let failed = progress.candidates_with(seen, Outcome::is_failure);
        failed.chain(seen.with_unconfirmed_delete().filter(is_staying))
    }

    /// How many candidates have not refused to go, among the replicas with a trait.
    fn willing(&self, has_trait: impl Fn(Traits) -> bool) -> usize {
        let refused = self.progress.refused(self.seen);
        let is_candidate =
            |class: Class| class.presence == Presence::Candidate && has_trait(class.traits);
        self.seen.count(is_candidate) - refused.filter(|replica| has_trait(replica.traits)).count()
    }
}

impl<V> Needs<V> for Pool<'_, V> {
    fn victims(&self) -> Vec<Victims<'_, V>> {
        let seen = self.seen;
        let taken: Vec<_> = self
            .spoken_for()
            .map(|replica| seen.cautious_traits(replica))
            .collect();
        let mut quotas = self.quotas();
        // This spares a walk over all replicas for each quota that has no candidate.
        quotas.retain(|quota| {
            !seen.unconfirmed_deletes.is_empty() || self.removable(quota.revision, quota.health) > 0
        });
        let within = |quota: Quota| {
            let used = taken.iter().filter(|traits| quota.is_used_by(**traits));
            Victims::Ranked {
                count: quota.count.saturating_sub(used.count()),
                admits: Box::new(move |replica| quota.covers(seen.cautious_traits(replica))),
            }
        };
        let stand_ins =
            self.updates
                .spent_stand_ins(self.division.holdings[WANTED], self.room, seen);
        let stand_ins = Victims::Named(
            stand_ins
                .into_iter()
                .map(|replica| (replica, "stand-in"))
                .collect(),
        );
        quotas.into_iter().map(within).chain([stand_ins]).collect()
    }

    fn to_update(&self, batch: &[Victim<V>]) -> Vec<Victim<V>> {
        let is_updatable = |victim: &&Victim<V>| {
            self.seen
                .traits_of(victim.child().name())
                .is_some_and(|traits| traits.updatable)
        };
        let surplus = self.updates.surplus(self.division.holdings[WANTED]);
        let updatable = batch.iter().filter(is_updatable).skip(surplus);
        updatable
            .take(self.updates.incoming.saturating_sub(surplus))
            .cloned()
            .collect()
    }

    /// The revisions that are known to work get the room first.
    fn missing(&self) -> Vec<Missing<'_>> {
        let rollout = self.rollout;
        let seen = self.seen;
        let holdings = &self.division.holdings;
        let outdated_leaving = seen.count(|it| !it.is_active() && it.traits.is_outdated());
        let outdated_staying = self.division.outdated(|it| it.active);
        let must_wait = rollout.is_exclusive
            && (outdated_leaving > 0 || outdated_staying > self.division.outdated_kept);
        let mut room = self.room.creates;
        let outdated = rollout.outdated().into_iter().rev();
        let outdated = outdated.map(|revision| (revision, holdings[revision].missing()));
        let wanted = if must_wait {
            0
        } else {
            self.updates.missing(holdings[WANTED])
        };
        let within_room = |(revision, missing): (RevisionIndex, usize)| {
            let count = missing.min(room);
            room -= count;
            Missing::Any(revision, count)
        };
        outdated
            .chain([(WANTED, wanted)])
            .map(within_room)
            .collect()
    }

    fn shares_before(&self, _: Option<&Step<V>>) -> Option<Shares> {
        Some(self.next_shares())
    }

    fn standing(&self) -> Standing {
        let division = &self.division;
        let active = self.seen.active();
        let has_too_many_outdated =
            division.outdated(|holding| holding.active) > division.outdated_kept;
        let has_one_to_remove = |(revision, holding): (RevisionIndex, &Holding)| {
            holding.active > holding.kept
                && (revision == WANTED || has_too_many_outdated)
                && self.willing(|traits| traits.revision == revision) > 0
        };
        let is_in_excess = division.holdings.iter().enumerate().any(has_one_to_remove);
        let shares = self.next_shares().by_revision.into_values();
        let shared_out: usize = shares.map(|share| share.count as usize).sum();
        Standing {
            is_reached: active >= self.wanted && !is_in_excess,
            shortfall: active
                .saturating_sub(self.wanted)
                .saturating_sub(self.willing(|_| true)),
            planned_total: shared_out.max(self.wanted),
        }
    }
}
