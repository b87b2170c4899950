//! The arithmetic of a pool: how many children of each revision should go or come, and how many of
//! those the three limits of a rollout allow now.
//!
//! The limits must hold however every unconfirmed write ends:
//!
//! - **The most that may exist** are the active children plus the unconfirmed creates. A create
//!   reuses a reserved name for as long as there is one, so it adds to that number only when no
//!   create is unconfirmed. It is then enough to count the active children.
//! - **The fewest that are available** are the available children less those with an unconfirmed
//!   removal.
//! - **The most that are on trial** are the places that belong neither to an outdated revision nor to
//!   an available child of the wanted one. So an outdated revision gives up a place, even an empty one
//!   or that of an unready child, only while `replicas - max_unavailable` places are not on trial.

use super::{
    division::{Division, Holding},
    goal::{Goal, Mode, RevisionIndex, Rollout, WANTED},
    progress::RemovalProgress,
    shares::{Share, Shares},
    snapshot::{Presence, Snapshot, Traits},
};

#[derive(Default)]
pub(super) struct Needs {
    /// Which children may go now, in the order in which they should.
    pub removals: Vec<Quota>,
    /// How many children of each revision may be created now.
    pub creates: Vec<(RevisionIndex, usize)>,
    /// The shares that the rollout should move on to.
    pub shares: Option<Shares>,
    /// The revisions that have more children than they are to keep.
    pub in_excess: Vec<RevisionIndex>,
}

/// So many children of one revision may go, among those in one condition.
pub(super) struct Quota {
    pub revision: RevisionIndex,
    pub condition: Condition,
    pub count: usize,
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Condition {
    LongUnready,
    /// Such a child is more likely to work again than one that has long been unready.
    BrieflyUnready,
    /// Such a child does serve, and a longer `minReadySeconds` can make all children such at once.
    ReadyButUnavailable,
    /// Any of those.
    Unavailable,
    Available,
}

impl Condition {
    fn is_met_by(self, traits: Traits) -> bool {
        match self {
            Self::LongUnready => !traits.ready && traits.long_unready,
            Self::BrieflyUnready => !traits.ready && !traits.long_unready,
            Self::ReadyButUnavailable => traits.ready && !traits.available,
            Self::Unavailable => !traits.available,
            Self::Available => traits.available,
        }
    }
}

impl Quota {
    fn wanted(condition: Condition, count: usize) -> Self {
        Self {
            revision: WANTED,
            condition,
            count,
        }
    }

    pub fn covers(&self, traits: Traits) -> bool {
        traits.revision == self.revision && self.condition.is_met_by(traits)
    }

    /// Whether a child that is going already counts against it. The wanted revision's two quotas are
    /// about the same excess.
    pub fn is_used_by(&self, traits: Traits) -> bool {
        self.covers(traits) || (self.revision == WANTED && !traits.is_outdated())
    }
}

pub(super) fn needs<V>(goal: &Goal, seen: &Snapshot<V>, progress: &RemovalProgress<V>) -> Needs {
    let Some(rollout) = &goal.rollout else {
        let surplus = seen.active().saturating_sub(goal.replicas);
        return Needs {
            removals: vec![Quota::wanted(Condition::Unavailable, surplus)],
            creates: vec![(WANTED, goal.replicas.saturating_sub(seen.active()))],
            shares: None,
            in_excess: Vec::from_iter((surplus > 0).then_some(WANTED)),
        };
    };
    let pool = Pool {
        replicas: goal.replicas,
        rollout,
        division: Division::of(goal.replicas, rollout, seen, progress),
        seen,
        progress,
    };
    let retreat = pool.retreat();
    Needs {
        shares: Some(pool.shares_after(&retreat)),
        creates: pool.creates(),
        in_excess: pool.in_excess(),
        removals: pool.removals(retreat),
    }
}

struct Pool<'a, V> {
    replicas: usize,
    rollout: &'a Rollout,
    division: Division,
    seen: &'a Snapshot<V>,
    progress: &'a RemovalProgress<V>,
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

impl<V> Pool<'_, V> {
    /// The fewest children that a removal may leave available.
    fn floor(&self) -> usize {
        self.replicas.saturating_sub(self.rollout.max_unavailable)
    }

    /// The most children that may exist.
    fn ceiling(&self) -> usize {
        self.replicas.saturating_add(self.rollout.max_surge)
    }

    /// How many children with a trait may go before only the floor is left.
    fn above_floor(&self, has_trait: impl Fn(Traits) -> bool) -> usize {
        self.seen.fewest(has_trait).saturating_sub(self.floor())
    }

    /// How many children may be chosen as victims, not counting those with an unconfirmed removal.
    fn removable(&self, revision: RevisionIndex, condition: Condition) -> usize {
        let (seen, progress) = (self.seen, self.progress);
        let fits = |traits: Traits| traits.revision == revision && condition.is_met_by(traits);
        let at_risk = seen.with_unconfirmed_delete();
        let at_risk = at_risk.filter(|it| it.as_candidate().is_some() && !progress.has_refused(it));
        let ruled_out = at_risk.chain(progress.refused(seen));
        seen.count(|class| class.presence == Presence::Candidate && fits(class.traits))
            - ruled_out.filter(|member| fits(member.traits)).count()
    }

    /// What costs least is given up first: a child that may go anyway, an empty place, an unready child,
    /// and only then children that serve.
    fn retreat(&self) -> Retreat {
        let (holdings, outdated) = (&self.division.holdings, self.rollout.outdated());
        let places = self.division.outdated(Holding::places);
        let proven = self.seen.fewest(|it| it.available && !it.is_outdated());
        let off_trial = places.saturating_add(proven).saturating_sub(self.floor());
        let mut retreat = Retreat {
            left: off_trial.min(places.saturating_sub(self.division.outdated_kept)),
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
        for member in self.seen.with_unconfirmed_delete() {
            let revision = member.traits.revision;
            if member.class().is_active() && member.traits.is_outdated() {
                if give_up(&mut retreat, revision, 1) == 1 {
                    at_risk[revision] += 1;
                } else {
                    // It is meant to stay, but may go until its removal has been cancelled.
                    retreat.left = retreat.left.saturating_sub(1);
                }
            }
        }
        for &revision in &outdated {
            give_up(&mut retreat, revision, holdings[revision].missing());
            for (condition, given_up) in [
                (Condition::LongUnready, 0),
                (Condition::BrieflyUnready, at_risk[revision]),
            ] {
                let most = self.removable(revision, condition);
                let count = given_up + give_up(&mut retreat, revision, most);
                retreat.children.push(Quota {
                    revision,
                    condition,
                    count,
                });
            }
        }
        for (condition, mut budget) in [
            (
                Condition::ReadyButUnavailable,
                self.above_floor(|it| it.ready),
            ),
            (Condition::Available, self.above_floor(|it| it.available)),
        ] {
            for &revision in &outdated {
                let most = self.removable(revision, condition).min(budget);
                let count = give_up(&mut retreat, revision, most);
                budget -= count;
                retreat.children.push(Quota {
                    revision,
                    condition,
                    count,
                });
            }
        }
        retreat
    }

    /// The shares once the outdated revisions have retreated.
    fn shares_after(&self, retreat: &Retreat) -> Shares {
        let holdings = &self.division.holdings;
        let lowered = holdings.iter().zip(&retreat.places);
        let mut counts: Vec<_> = lowered.map(|(it, places)| it.share.min(*places)).collect();
        let outdated: usize = counts.iter().skip(1).sum();
        counts[WANTED] = holdings[WANTED]
            .kept
            .min(self.ceiling().saturating_sub(outdated));

        let stored = &self.seen.shares.shares;
        let as_stored = |count: usize| u32::try_from(count).unwrap_or(u32::MAX);
        let replicas = Some(as_stored(self.replicas));
        let mut shares = Shares {
            replicas,
            ..Shares::default()
        };
        for ((revision, holding), count) in self.rollout.revisions.iter().zip(holdings).zip(counts)
        {
            // A share of zero is stored for as long as there are children, which would otherwise count as one.
            if count > 0 || holding.active > 0 {
                let count = as_stored(count);
                let earlier = stored.shares.get(&revision.id);
                let unchanged =
                    earlier.filter(|it| it.count == count && stored.replicas == replicas);
                let out_of = unchanged.map_or(u32::MAX, |share| share.out_of);
                let out_of = out_of.min(as_stored(self.ceiling()));
                shares
                    .shares
                    .insert(revision.id.clone(), Share { count, out_of });
            }
        }
        shares
    }

    fn removals(&self, retreat: Retreat) -> Vec<Quota> {
        let holdings = &self.division.holdings;
        let mut outdated = retreat.children;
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
        let excess = wanted.active.saturating_sub(wanted.kept);

        let unready = outdated.partition_point(|it| it.condition < Condition::ReadyButUnavailable);
        let unavailable = Quota::wanted(Condition::Unavailable, excess.max(over_ceiling));
        let budget = self.above_floor(|it| it.available);
        let mut all = outdated;
        all.insert(unready, unavailable);
        all.push(Quota::wanted(Condition::Available, excess.min(budget)));
        all
    }

    /// The revisions that are known to work get the room first.
    fn creates(&self) -> Vec<(RevisionIndex, usize)> {
        let (rollout, seen, holdings) = (self.rollout, self.seen, &self.division.holdings);
        let outdated_leaving = seen.count(|it| !it.is_active() && it.traits.is_outdated());
        let outdated_staying = self.division.outdated(|it| it.active);
        let must_wait = rollout.is_exclusive
            && (outdated_leaving > 0 || outdated_staying > self.division.outdated_kept);
        let leaving = seen.count(|it| !it.is_active() && rollout.count_leaving);
        let mut room = self.ceiling().saturating_sub(seen.active() + leaving);
        let outdated = rollout.outdated().into_iter().rev();
        let outdated = outdated.map(|revision| (revision, holdings[revision].missing()));
        let wanted = holdings[WANTED]
            .kept
            .saturating_sub(holdings[WANTED].active);
        let wanted = if must_wait { 0 } else { wanted };
        let within_room = |(revision, missing): (RevisionIndex, usize)| {
            let count = missing.min(room);
            room -= count;
            (revision, count)
        };
        outdated
            .chain([(WANTED, wanted)])
            .map(within_room)
            .collect()
    }

    fn in_excess(&self) -> Vec<RevisionIndex> {
        let too_many_outdated =
            self.division.outdated(|it| it.active) > self.division.outdated_kept;
        let holdings = self.division.holdings.iter().enumerate();
        let in_excess = holdings.filter(|(revision, holding)| {
            holding.active > holding.kept && (*revision == WANTED || too_many_outdated)
        });
        in_excess.map(|(revision, _)| revision).collect()
    }
}
