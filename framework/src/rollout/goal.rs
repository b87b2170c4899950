//! Gives the planner its goal and its revisions, and has the executor work towards it.

use std::collections::{BTreeMap, HashSet};

use futures::{FutureExt, future::BoxFuture};
use kube::Resource;
use serde::Serialize;

use super::{
    builder::Rollout,
    counts::Judge,
    target::{Target, blueprint},
};
use crate::{
    Error, State, View,
    api::{
        object::{Entry, Name},
        strategy::Resolved,
    },
    children::{Finished, KeyInUse, PerKey, ShareStore, Sources, take_over},
    clock,
    plan::{self, Goal, Keyed, KnownRevision, Mode, Shares, StoredShares, UNKNOWN, WANTED},
    revisions::{Chosen, History},
};

/// The shares, kept with the wanted revision.
struct Ledger<'a, O> {
    history: &'a History<O>,
    wanted: &'a str,
    at_the_start: StoredShares,
}

impl<O: Resource<DynamicType = ()> + Send + Sync> ShareStore for Ledger<'_, O> {
    fn stored(&self) -> StoredShares {
        self.at_the_start.clone()
    }

    fn store<'a>(&'a self, shares: &'a Shares) -> BoxFuture<'a, Result<(), Error>> {
        self.history.store_shares(self.wanted, shares).boxed()
    }
}

/// Every revision as the planner numbers them. None can be created from yet.
pub(super) fn known_revisions<O>(history: &History<O>, wanted: &str) -> Vec<KnownRevision>
where
    O: Resource<DynamicType = ()> + Send + Sync,
{
    let mut known = vec![KnownRevision::default(); UNKNOWN + 1];
    for listed in history.list() {
        let revision = KnownRevision {
            id: listed.id,
            has_completed: listed.has_completed,
            ..KnownRevision::default()
        };
        if revision.id == wanted {
            known[WANTED] = revision;
        } else {
            known.push(revision);
        }
    }
    known[WANTED].id = wanted.to_owned();
    known
}

impl<O, V: View, By> Rollout<'_, O, V, By>
where
    O: Resource<DynamicType = ()> + Send + Sync,
    V::Resource: Serialize,
{
    /// `wanted` is the target's revision.
    pub(super) async fn work_towards(
        &mut self,
        wanted: &Chosen<V::Resource>,
        target: &Target<V::Resource>,
        history: &History<O>,
        limits: &Resolved,
        judge: &mut Judge<V>,
    ) -> Finished {
        if let Err(error) = self.children.ensure_keys_are_readable(&self.policy) {
            return Finished::without_work(Err(error));
        }
        let mut obstacle = target.obstacle.clone();
        // No child shows which outside inputs it was started with.
        let can_compare = target.is_the_specs() && !self.revision.has_inputs();
        if obstacle.is_none() && can_compare && !self.children.owner_is_deleting() {
            obstacle = self.take_over_strangers(wanted, judge).await.err();
        }
        let mut keyed = self.keyed.clone();
        let companions = self.sync_companions(keyed.as_mut()).await;

        let mut rollout = self.planners_rollout(limits, obstacle.is_some(), history, &wanted.id);
        let ledger = Ledger {
            history,
            wanted: &wanted.id,
            at_the_start: stored_shares(history, &rollout),
        };
        let outdated =
            self.outdated_templates(&rollout, &ledger.at_the_start, target, history, judge);
        if let Some(keys) = self.keys.as_ref().filter(|keys| keys.follow_the_template()) {
            for (known, revision) in rollout.revisions[UNKNOWN..].iter_mut().zip(&outdated) {
                let list = revision
                    .as_ref()
                    .and_then(|it| keys.list_for(it.template.as_any()).ok());
                known.keys = Some(list.into_iter().flat_map(|list| list.wanted).collect());
            }
        }
        let per_key = keyed.as_ref().map(|_| &self.per_key as &dyn PerKey<_>);
        let templates = [Some(wanted)].into_iter();
        let templates = templates.chain(outdated.iter().map(Option::as_ref));
        let blueprints = templates.map(|revision| {
            Some(blueprint(
                revision?,
                self.owner_name(),
                &judge.label,
                per_key,
            ))
        });
        let sources = Sources {
            blueprints: blueprints.collect(),
            shares: Some(&ledger),
        };
        for (revision, blueprint) in rollout.revisions.iter_mut().zip(&sources.blueprints) {
            revision.can_create = blueprint.is_some();
        }

        if keyed.is_some() {
            self.note_unready_children(history, judge);
        }
        // A call can be slow, and a child that has become available meanwhile costs budget.
        let planners_judge = judge.as_time_passes();
        self.policy.traits = Box::new(move |entry| planners_judge.traits(entry));
        let goal = Goal {
            replicas: self.replicas,
            rollout: Some(rollout),
            keyed,
        };
        let mut finished = self
            .children
            .run_scaling(goal, &self.policy, &sources)
            .await;
        if let Some(error) = obstacle {
            finished.result = Err(error);
            finished.is_reached = false;
        } else if let Err(error) = companions {
            finished.result = finished.result.and(Err(error));
            finished.is_reached = false;
        }
        finished
    }

    fn planners_rollout(
        &self,
        limits: &Resolved,
        has_obstacle: bool,
        history: &History<O>,
        wanted: &str,
    ) -> plan::Rollout {
        let is_paused = self.settings.paused || (has_obstacle && limits.mode != Mode::OnDelete);
        let is_rolling = matches!(limits.mode, Mode::Rolling { .. });
        let mut rollout = plan::Rollout {
            mode: if is_paused { Mode::Paused } else { limits.mode },
            max_surge: limits.max_surge,
            max_unavailable: if is_rolling {
                limits.max_unavailable
            } else {
                self.replicas
            },
            is_exclusive: limits.mode == Mode::Recreate,
            count_leaving: self.settings.count_terminating,
            revisions: known_revisions(history, wanted),
            current: None,
        };
        rollout.current = history.current().and_then(|id| rollout.index_of(&id));
        rollout
    }

    /// The template of each outdated revision that may have to make a child. Decoding the others would
    /// be wasted on every pass.
    fn outdated_templates(
        &self,
        rollout: &plan::Rollout,
        stored: &StoredShares,
        target: &Target<V::Resource>,
        history: &History<O>,
        judge: &Judge<V>,
    ) -> Vec<Option<Chosen<V::Resource>>> {
        let entries = self.children.entries();
        let of_children = entries.iter().filter_map(|entry| judge.revision_of(entry));
        let in_use: HashSet<_> = of_children.chain(stored.shares.revisions()).collect();
        let refused = target.obstacle.as_ref().and(target.update_id.as_ref());
        let template = |(index, revision): (usize, &KnownRevision)| {
            let is_needed = in_use.contains(&*revision.id)
                || Some(index) == rollout.current
                || index == stored.made_for;
            // What was refused as a new template may still heal the children that it has.
            let is_refused = Some(&revision.id) == refused && index == stored.made_for;
            let id = Some(&revision.id).filter(|_| is_needed && !is_refused && index != UNKNOWN);
            history.get(id?, &self.revision)
        };
        let revisions = rollout.revisions.iter().enumerate();
        revisions.skip(UNKNOWN).map(template).collect()
    }

    /// Labels the children of no stored revision that are what `wanted` would make.
    async fn take_over_strangers(
        &self,
        wanted: &Chosen<V::Resource>,
        judge: &Judge<V>,
    ) -> Result<(), Error> {
        let is_stranger = |entry: &Entry<V>| {
            let id = judge.revision_of(entry).filter(|id| !id.is_empty());
            !id.is_some_and(|id| judge.revisions.iter().any(|known| known == id))
                && self.policy.state(entry) == State::Active
        };
        let mut strangers = self.children.entries();
        strangers.retain(is_stranger);
        if let Some(keyed) = self.keyed.as_ref().filter(|_| !strangers.is_empty()) {
            let kept = keyed.wanted.iter().chain(&keyed.tolerated);
            let kept: HashSet<&str> = kept.map(|key| &**key).collect();
            strangers.retain(|entry| {
                let key = self.children.key_of(&self.policy, entry);
                key.is_some_and(|key| kept.contains(key))
            });
        }
        let strangers = strangers.iter().filter_map(Entry::child).cloned().collect();
        take_over(
            self.children,
            &self.policy,
            &self.blueprint(wanted),
            strangers,
        )
        .await
    }

    /// Remembers when each outdated child was first seen unready, where its view does not say since when.
    fn note_unready_children(&self, history: &History<O>, judge: &mut Judge<V>) {
        let mut unready = self.children.entries();
        unready.retain(|entry| judge.is_unready_since_unknown(entry));
        let now = clock::now();
        judge.first_seen_unready = history.remembered(|memory| {
            let first_seen = |uid: &Name| *memory.first_seen_unready.get(uid).unwrap_or(&now);
            let uids = unready.iter().map(|entry| &entry.meta().uid);
            let times = uids.map(|uid| (uid.clone(), first_seen(uid))).collect();
            memory.first_seen_unready = times;
            memory.first_seen_unready.clone()
        });
    }

    /// If this fails, the children of unwanted keys are made to stay for now, since their companions
    /// may not be marked yet.
    async fn sync_companions(&self, keyed: Option<&mut Keyed>) -> Result<(), Error> {
        let is_needed = !self.per_key.companions.is_empty() && !self.children.owner_is_deleting();
        let Some(keyed) = keyed.filter(|_| is_needed) else {
            return Ok(());
        };
        self.children.ensure_count_is_whole()?;
        let mut keys = BTreeMap::<Name, KeyInUse>::new();
        for key in keyed.wanted.iter().chain(&keyed.tolerated) {
            keys.entry(key.clone()).or_default().is_wanted = true;
        }
        for entry in self.children.entries() {
            if let Some(key) = self.children.key_of(&self.policy, &entry) {
                keys.entry(key.into()).or_default().has_child = true;
            }
        }
        let synced = self.per_key.sync_companions(&keys).await;
        keyed.spares_unwanted = synced.is_err();
        synced
    }
}

/// While none are stored, every place without a child counts as `currentRevision`'s.
fn stored_shares<O>(history: &History<O>, rollout: &plan::Rollout) -> StoredShares
where
    O: Resource<DynamicType = ()> + Send + Sync,
{
    let (made_for, shares) = match history.shares() {
        Some((id, shares)) => (rollout.index_of(&id), shares),
        None => (rollout.current, Shares::default()),
    };
    StoredShares {
        shares,
        made_for: made_for.unwrap_or(WANTED),
    }
}
