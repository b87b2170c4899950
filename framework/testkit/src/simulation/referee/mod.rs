//! The referee of rollouts. It checks the three limits and the shares from what is stored, and asks
//! the controller nothing.
//!
//! It must raise no false alarm, so it allows for all that a controller cannot know: it may act on
//! any version of the owner since it last settled, its watches lag, and its writes can commit late.
//! The first two limits are checked at each write. The third limit and the shares are checked
//! against a [`Baseline`]: a revision keeps the places that it had then, unless children of other
//! revisions have since been ready, and it regains none that it gave up.

mod baseline;
mod check;
mod holders;
mod keys;
mod limits;
mod period;
mod pool;
mod spec;
mod updates;

use std::collections::BTreeMap;

use workload_sdk::rollout::MEMBER;

pub use check::RolloutCheck;

use super::{
    invariant::judge,
    server::{Object, is_valid_pod},
    world::World,
    write::Write,
};
use crate::error::Result;
use baseline::Baseline;
use check::Shape;
use holders::Holders;
use keys::Moment;
use period::{Period, WantedKeys, creates_a_pod, victim};

/// What a rollout went through while it was stuck and its older revisions had places to lose.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct StuckTimes {
    /// The periods between two settlings.
    pub periods: u64,
    /// The steps in those, by name.
    pub steps: BTreeMap<String, u64>,
}

/// Follows one owner through one run.
pub(super) struct Referee {
    check: RolloutCheck,
    baseline: Option<Baseline>,
    /// For keys that the owner's spec does not tell.
    keys: Option<WantedKeys>,
    /// The steps since the controller last settled.
    steps: Vec<String>,
    pub stuck: StuckTimes,
}

impl Referee {
    pub fn new(check: RolloutCheck) -> Self {
        Self {
            check,
            baseline: None,
            keys: None,
            steps: Vec::new(),
            stuck: StuckTimes::default(),
        }
    }

    pub fn note_step(&mut self, name: &str) {
        self.steps.push(name.into());
    }

    /// Call this after every change.
    pub fn observe(&mut self, world: &World) {
        if let Shape::Keyed { wanted, .. } = &self.check.shape {
            match &mut self.keys {
                Some(keys) => keys.change_to(wanted(world)),
                None => self.keys = Some(WantedKeys::new(wanted(world))),
            }
        }
    }

    pub fn judge_write(&self, world: &World, write: &Write) -> Result<()> {
        judge("the rollout of", &self.check.name, || {
            updates::judge_patch(write)
        })?;
        if victim(write).is_none() && !creates_a_pod(write) {
            return Ok(());
        }
        self.in_period(world, |period| {
            let created = write.after().filter(|_| creates_a_pod(write));
            match victim(write).or(created) {
                Some(pod) if !period.is_child(pod) => Ok(()),
                Some(pod) if pod.label(MEMBER).is_some() => {
                    Err("its replicas are groups, and `RolloutCheck` counts single Pods".into())
                }
                Some(pod) if created.is_some() => self.judge_create(period, write, pod),
                Some(pod) => self.judge_removal(period, write, pod),
                None => Ok(()),
            }
        })
    }

    /// Judges the period that ends, and begins the next. Call this before the world is marked as
    /// settled.
    pub fn judge_settled(&mut self, world: &World) -> Result<()> {
        let mut next = None;
        let mut was_stuck = false;
        self.in_period(world, |period| {
            next = Baseline::take(period);
            if let Some(baseline) = self.baseline_for(period) {
                judge_refused_creates(period, baseline)?;
                let is_broken = next
                    .as_ref()
                    .is_some_and(|next| !period.has_worked(&next.wanted));
                was_stuck = judge_places(period, baseline)? > 0 && is_broken;
            }
            Ok(())
        })?;
        self.stuck.periods += u64::from(was_stuck);
        for step in self.steps.drain(..).filter(|_| was_stuck) {
            *self.stuck.steps.entry(step).or_default() += 1;
        }
        self.baseline = next;
        self.keys = None;
        self.observe(world);
        Ok(())
    }

    /// An owner that is gone, or being deleted, has no limits.
    fn in_period(
        &self,
        world: &World,
        rules: impl FnOnce(&Period<'_>) -> Result<(), String>,
    ) -> Result<()> {
        let RolloutCheck { kind, name, .. } = &self.check;
        judge("the rollout of", name, || match world.get(kind, name) {
            Some(owner) if owner.is_deleting() => Ok(()),
            Some(owner) => rules(&Period::new(
                world,
                &self.check,
                &owner,
                self.keys.as_ref(),
            )?),
            None if world.has_existed(kind, name) => Ok(()),
            None => Err(format!(
                "there is no such {kind}; give it to `Simulation::apply`"
            )),
        })
    }

    fn baseline_for(&self, period: &Period<'_>) -> Option<&Baseline> {
        let baseline = self.baseline.as_ref()?;
        let is_same_owner = baseline.owner.uid() == period.owner.uid();
        (is_same_owner && !period.world.guarantees_suspended()).then_some(baseline)
    }

    fn judge_create(&self, period: &Period<'_>, write: &Write, pod: &Object) -> Result<(), String> {
        if period.world.guarantees_suspended() {
            return Ok(());
        }
        limits::judge_create(period, write, pod)?;
        let revision = self.check.revision_of(pod);
        match self.baseline_for(period) {
            Some(baseline) if !baseline.is_left_behind(period, revision) => Ok(()),
            Some(baseline) if period.is_pool() => pool::judge_return(period, baseline, write, pod),
            Some(baseline) => keys::judge_return(period, baseline, write, pod),
            None => Ok(()),
        }
    }

    fn judge_removal(
        &self,
        period: &Period<'_>,
        write: &Write,
        pod: &Object,
    ) -> Result<(), String> {
        if (self.check.is_protected)(pod) {
            return Err(format!("{write} removes a protected Pod"));
        }
        if period.world.guarantees_suspended() || !pod.is_active() {
            return Ok(());
        }
        limits::judge_removal(period, write, pod)?;
        let Some(baseline) = self.baseline_for(period) else {
            return Ok(());
        };
        if let Some(holders) = Holders::outdated(period, baseline) {
            if period.is_pool() {
                pool::judge_removal(&holders, write)?;
            } else {
                keys::judge_places(&holders, Moment::Removal)?;
            }
        }
        Ok(())
    }
}

/// Returns the most places that were at stake.
fn judge_places(period: &Period<'_>, baseline: &Baseline) -> Result<usize, String> {
    let mut at_stake = 0;
    let outdated = Holders::outdated(period, baseline);
    for holders in outdated
        .into_iter()
        .chain(Holders::current(period, baseline))
    {
        at_stake = at_stake.max(if period.is_pool() {
            pool::judge_places(&holders)?
        } else {
            keys::judge_places(&holders, Moment::Settled)?
        });
    }
    Ok(at_stake)
}

/// A template that the server refuses must cost no child.
fn judge_refused_creates(period: &Period<'_>, baseline: &Baseline) -> Result<(), String> {
    let is_refused = |write: &&Write| {
        let is_for_owner =
            write.body()["metadata"]["ownerReferences"][0]["uid"] == period.owner.uid();
        creates_a_pod(write) && is_for_owner && !is_valid_pod(write.body())
    };
    let count = period.active_children().count();
    let fewest = period
        .least(|spec| spec.replicas)
        .min(baseline.children.len());
    match period.writes().iter().find(is_refused) {
        Some(write) if count < fewest => Err(format!(
            "{write} is invalid, and the rollout towards it has left {count} of {fewest} Pods"
        )),
        _ => Ok(()),
    }
}
