//! All that an author has said in one call of `scale_to`, `roll_to` or `keep_each`, but for the template.

use k8s_openapi::{jiff::SignedDuration, jiff::Timestamp};
use parking_lot::Mutex;
use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use super::{
    check::{StepCheck, StepReached},
    group::{Circumstances, Group, GroupOptions},
    keys::KeyList,
    naming::Naming,
    naming::key_and_number,
    per_key::KeyOptions,
    ranking::AnyRanker,
    retiring::DRAINING,
};
use crate::{
    Child, Error, Selector, View,
    api::object::{Meta, Name, State, Uid},
    api::strategy::Mode,
    api::work::OnFailure,
    api::{
        callback::Callback,
        object::Entry,
        strategy::{BuiltIn, Resolved, Strategy},
    },
    children::{Claim, Listing, Removal, RemovalReason, Retire},
    ownership::short_hash,
    plan::{Keyed, Shape, Shares, StepHold, work::Terms},
    writer::Intent,
};

type Protect<'a, V> = dyn Fn(&Child<V>) -> bool + Send + Sync + 'a;

type JudgeFailure<'a, V> = dyn Fn(&Child<V>) -> OnFailure + Send + Sync + 'a;

pub(super) type Retirer<'a, V> = dyn Callback<(Child<V>, RemovalReason), Retire> + 'a;

/// The merge patch from what one revision makes to what another does.
type AuthorsPatch<'a, K> = dyn Fn(&K, &K) -> Option<serde_json::Value> + Send + Sync + 'a;

pub(super) struct Call<'a, V: View> {
    pub claim: &'a Claim<V>,
    /// `None` until the keys are known, and after a mistake in the count or the keys.
    pub shape: Option<Shape>,
    /// What is wrong with the call. No child is touched then.
    pub mistake: Option<Error>,
    pub group: Selector,
    /// Only keys can do without one.
    pub ranker: Option<Box<dyn AnyRanker<V> + 'a>>,
    pub protect: Box<Protect<'a, V>>,
    pub retire: Option<Box<Retirer<'a, V>>>,
    pub removal: Removal,
    /// `None` in a pool.
    pub naming: Option<Naming<V>>,
    pub per_key: KeyOptions<'a, V::Resource>,
    pub strategy: Strategy,
    /// A rollback passes over the strategy's partition.
    pub is_rolling_back: bool,
    /// The canary step that the rollout is at, which takes the place of that partition.
    pub step: Option<StepHold>,
    pub check_step: Option<Box<dyn Callback<StepReached, StepCheck> + 'a>>,
    pub authors_patch: Option<Box<AuthorsPatch<'a, V::Resource>>>,
    pub paused: bool,
    pub min_ready: SignedDuration,
    pub progress_deadline: Option<SignedDuration>,
    pub history_limit: usize,
    pub keep_finished: usize,
    pub count_terminating: bool,
    pub revision_label: String,
    /// Whether children may go, but none may come.
    pub only_removes: bool,
    pub terms: Terms,
    pub on_failure: Box<JudgeFailure<'a, V>>,
    /// Only for `run_to`: the children whose place its ledger has given to others.
    pub over: Option<HashSet<Uid>>,
    pub group_options: GroupOptions,
    /// By their keys, as of the last [`regroup`](Self::regroup). `None` unless each replica is a group.
    pub groups: Option<Mutex<BTreeMap<Name, Arc<Group<V>>>>>,
}

impl<'a, V: View> Call<'a, V> {
    pub fn new(claim: &'a Claim<V>) -> Self {
        Self {
            claim,
            shape: None,
            mistake: None,
            group: Selector::everything(),
            ranker: None,
            protect: Box::new(|_| false),
            retire: None,
            removal: Removal::Delete,
            naming: None,
            per_key: KeyOptions::default(),
            strategy: Strategy::default(),
            is_rolling_back: false,
            step: None,
            check_step: None,
            authors_patch: None,
            paused: false,
            min_ready: SignedDuration::ZERO,
            progress_deadline: None,
            history_limit: 10,
            keep_finished: 10,
            count_terminating: false,
            revision_label: "controller-revision-hash".into(),
            only_removes: false,
            terms: Terms::default(),
            on_failure: Box::new(|_| OnFailure::Count),
            over: None,
            group_options: GroupOptions::default(),
            groups: None,
        }
    }

    /// Makes these the keys of the goal.
    pub fn use_keys(&mut self, mut keys: KeyList<V>) -> Result<(), Error> {
        if self.claim.is_unwanted {
            keys.wanted = Arc::default();
            keys.tolerated.clear();
        }
        let fixes_names = keys.naming.fixes_names();

        if self.groups.is_some() {
            if !fixes_names {
                return Err(groups_need_fixed_names());
            }
            if self.claim.writer.owner.ordinals_only {
                return Err(Error::invalid(
                    "InvalidKeys",
                    "a member's name is no ordinal, so groups need `claims` and not `claims_ordinals`",
                ));
            }
            keys.naming = Naming::Member;
        }
        self.naming = Some(keys.naming);
        self.regroup(&Shares::default());
        self.shape = Some(Shape::Keyed(Keyed {
            wanted: keys.wanted,
            tolerated: keys.tolerated,
            ordered: self.per_key.ordered,
            fixes_names,
            ranked: self.ranker.is_some(),
            spares_unwanted: false,
            has_groups: self.groups.is_some(),
        }));
        if fixes_names && self.claim.writer.filter().has_fields() {
            let message = "children whose keys decide their names cannot have a field filter, because one \
                           that left it would keep its name";
            return Err(Error::invalid("InvalidFilter", message));
        }
        Ok(())
    }

    /// How many replicas should be active.
    pub fn wanted(&self) -> usize {
        self.shape.as_ref().map_or(0, Shape::wanted)
    }

    pub fn keyed(&self) -> Option<&Keyed> {
        self.shape.as_ref()?.keyed()
    }

    /// `None` in a pool, and for a child that shows no key.
    pub fn key_of<'e>(&self, entry: &'e Entry<V>) -> Option<&'e str> {
        self.naming
            .as_ref()?
            .key_of(&self.claim.writer.owner, entry)
    }

    /// Whether this child is one of the replicas that the call is about, or stands for one.
    pub fn covers(&self, entry: &Entry<V>) -> bool {
        !self.is_counted_result(entry)
            && self.group.matches(entry.meta().labels())
            && (self.naming.is_none() || self.key_of(entry).is_some())
            && self
                .group_of(entry.meta())
                .is_none_or(|group| group.speaker.meta().uid == entry.meta().uid)
    }

    /// Whether this is a child of `run_to` that has ended and been counted.
    pub fn is_counted_result(&self, entry: &Entry<V>) -> bool {
        self.over.is_some()
            && self
                .claim
                .writer
                .owner
                .has_counted(entry.meta(), self.claim.state(entry))
    }

    /// Whether this is a child of `run_to` that has ended or is being deleted, and whose place the ledger has given to another.
    pub fn has_lost_its_place(&self, entry: &Entry<V>) -> bool {
        let meta = entry.meta();
        self.over
            .as_ref()
            .is_some_and(|over| over.contains(meta.uid()))
            && (meta.is_deleting() || self.state(entry).has_ended())
    }

    /// The children that can matter to this call. It takes no time for those that `run_to` has counted.
    pub fn children_in<'l>(&self, listing: &'l Listing<V>) -> impl Iterator<Item = &'l Entry<V>> {
        let children = if self.over.is_some() {
            self.claim.uncounted(listing)
        } else {
            &listing.children
        };
        children
            .values()
            .filter(|entry| !self.is_counted_result(entry))
    }

    /// Those of them that `is_wanted` accepts.
    pub fn entries(&self, is_wanted: impl Fn(&Entry<V>) -> bool) -> Vec<Entry<V>> {
        let listing = self.claim.listing();
        self.children_in(&listing)
            .filter(|entry| is_wanted(entry))
            .cloned()
            .collect()
    }

    /// Sorts the children into groups again. Call this whenever the claim has been refreshed.
    pub fn regroup(&self, stored: &Shares) {
        let Some(groups) = &self.groups else { return };
        let owner = &self.claim.writer.owner;
        let listing = self.claim.listing();
        let mut by_key = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (name, entry) in &listing.children {
            if let Some((key, number)) = key_and_number(owner, name) {
                by_key.entry(key).or_default().insert(number, entry.clone());
            }
        }
        let assess = |(key, members): (&str, _)| {
            let around = Circumstances {
                claim: self.claim,
                options: self.group_options,
                name: format!("{}-{key}", owner.key.name),
                revision_label: &self.revision_label,
                protect: &self.protect,
                is_going: &|incarnation| stored.is_going(key, incarnation),
            };
            Some((key.into(), Arc::new(Group::of(members, &around)?)))
        };
        let assessed = by_key.into_iter().filter_map(assess).collect();
        *groups.lock() = assessed;
    }

    pub fn group_with_key(&self, key: &str) -> Option<Arc<Group<V>>> {
        self.groups.as_ref()?.lock().get(key).cloned()
    }

    pub fn group_of(&self, member: &Meta) -> Option<Arc<Group<V>>> {
        self.groups.as_ref()?;
        self.group_with_key(key_and_number(&self.claim.writer.owner, member.name())?.0)
    }

    /// The members of the replica that `entry` stands for, with their numbers. Without groups, that is itself.
    pub fn members_of(&self, entry: &Entry<V>) -> Vec<(usize, Entry<V>)> {
        let group = self.group_of(entry.meta());
        group.map_or_else(
            || vec![(0, entry.clone())],
            |group| group.members.clone().into_iter().collect(),
        )
    }

    /// This and the next four answer for the whole replica that the child is a part of.
    pub fn state(&self, entry: &Entry<V>) -> State {
        self.group_of(entry.meta())
            .map_or_else(|| self.claim.state(entry), |group| group.state)
    }

    pub fn is_ready(&self, child: &Child<V>) -> bool {
        self.group_of(child.identity())
            .map_or_else(|| self.claim.counts_as_ready(child), |group| group.is_ready)
    }

    pub fn ready_since(&self, child: &Child<V>) -> Option<Timestamp> {
        self.group_of(child.identity()).map_or_else(
            || self.claim.counts_as_ready_since(child),
            |group| group.ready_since,
        )
    }

    pub fn unready_since(&self, child: &Child<V>) -> Option<Timestamp> {
        self.group_of(child.identity()).map_or_else(
            || V::counts_as_unready_since(child),
            |group| group.unready_since,
        )
    }

    pub fn protects(&self, entry: &Entry<V>) -> bool {
        entry.child().is_some_and(&self.protect)
            || self
                .group_of(entry.meta())
                .is_some_and(|group| group.is_protected)
    }

    /// The state by which a new child slows further creation. Work has a back-off of its own.
    pub fn state_for_backoff(&self, child: &Child<V>) -> State {
        if self.over.is_some() {
            State::Active
        } else {
            (self.claim.classify)(child)
        }
    }

    /// The value of the label [`DRAINING`] for this owner and group. A child that has moved to another is no victim there.
    pub fn draining_value(&self) -> String {
        short_hash(&format!("{} {}", self.claim.writer.owner.uid(), self.group))
    }

    pub fn is_labelled_as_draining(&self, child: &Meta) -> bool {
        child
            .label(DRAINING)
            .is_some_and(|value| value == self.draining_value())
    }

    /// A child that only the author's `classified_by` calls finished may hold data, and is not dead.
    pub fn is_dead(&self, entry: &Entry<V>) -> bool {
        entry.state().has_ended() && self.claim.state(entry).has_ended() && !self.protects(entry)
    }

    pub fn partition_in_force(&self) -> usize {
        match self.resolved_strategy().mode {
            Mode::Rolling { partition } => partition,
            _ => 0,
        }
    }

    pub fn resolved_strategy(&self) -> Resolved {
        let like = match &self.naming {
            None => BuiltIn::Deployment,
            Some(naming) if naming.fixes_names() => BuiltIn::StatefulSet,
            Some(_) => BuiltIn::DaemonSet,
        };
        let mut resolved = self.strategy.resolve(self.wanted(), like);
        if let Mode::Rolling { partition } = &mut resolved.mode {
            *partition = match self.step {
                Some(step) => step.outdated,
                None if self.is_rolling_back => 0,
                None => *partition,
            };
        }
        resolved
    }

    /// The write that removes a victim which `rule` has chosen.
    pub fn removal_by(&self, rule: &'static str) -> Intent {
        match self.removal {
            Removal::Delete => Intent::Delete(rule),
            Removal::Evict => Intent::Evict(rule),
        }
    }
}

pub(super) fn groups_need_fixed_names() -> Error {
    Error::invalid(
        "InvalidKeys",
        "a template with members needs `keep_each`, with ordinals or named keys",
    )
}
