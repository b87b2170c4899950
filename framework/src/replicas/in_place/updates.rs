//! The updates in place that one call can make.

use std::collections::HashSet;

use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::{change::Change, pod_difference};
use crate::{
    Meta, State, View,
    api::object::is_pod,
    api::object::{Edit, Entry, Name},
    plan::{RevisionIndex, Rollout, Traits, WANTED},
    replicas::{blueprint::Blueprint, call::Call, group::MemberLoss, revisions::History},
    writer::Memory,
};

/// The children that the API server would not let be updated. They are replaced.
#[derive(Default)]
pub(in crate::replicas) struct Refused(pub HashSet<Name>);

impl Memory for Refused {
    fn begin_pass(&mut self, spec_changed: bool, _: Instant) {
        if spec_changed {
            self.0.clear();
        }
    }

    fn child_changed(&mut self, name: &str, still_ours: Option<&Meta>) {
        if still_ours.is_none() {
            self.0.remove(name);
        }
    }
}

/// How the children of one outdated revision can be updated.
#[derive(Clone, Copy)]
struct Way {
    restarts: bool,
    is_known_to_work: bool,
}

pub(in crate::replicas) struct Updates<'a, V: View> {
    call: &'a Call<'a, V>,
    /// One for each of the rollout's revisions.
    blueprints: &'a [Option<Blueprint<'a, V>>],
    ways: Vec<Option<Way>>,
}

impl<'a, V: View<Resource: Serialize>> Updates<'a, V> {
    pub fn new(
        call: &'a Call<'a, V>,
        blueprints: &'a [Option<Blueprint<'a, V>>],
        rollout: &Rollout,
        history: &History,
    ) -> Self {
        let mut updates = Self {
            call,
            blueprints,
            ways: vec![None; blueprints.len()],
        };
        // A key is unavailable while its only child is updated, and a second child would leave nothing to gain.
        let has_room = call.keyed().is_none() || rollout.limits.max_unavailable > 0;
        if !call.strategy.updates_in_place() || !has_room {
            return updates;
        }
        let listing = call.claim.listing();
        let wanted = &rollout.revisions[WANTED].id;
        let mut unseen = HashSet::<RevisionIndex>::from_iter(WANTED + 1..blueprints.len());
        for child in listing.children.values() {
            let id = child.meta().labels().get(&call.revision_label);
            let Some(revision) = id
                .and_then(|id| rollout.index_of(id))
                .filter(|revision| unseen.contains(revision))
            else {
                continue;
            };
            let key = call.key_of(child);
            if call
                .keyed()
                .is_some_and(|keyed| !key.is_some_and(|key| keyed.keeps(key)))
            {
                continue;
            }
            unseen.remove(&revision);
            // Only a new child reads a changed Secret, and a restart asks for one.
            let changes = updates.changes(revision, WANTED, key);
            let changes = changes.filter(|_| {
                history.differ_only_in_their_templates(&rollout.revisions[revision].id, wanted)
            });
            updates.ways[revision] = changes.map(|changes| Way {
                restarts: changes.iter().any(Change::restarts),
                is_known_to_work: rollout.is_known_to_work(revision),
            });
        }
        updates
    }

    /// One for each member of the replica of `key`.
    fn changes(
        &self,
        from: RevisionIndex,
        to: RevisionIndex,
        key: Option<&str>,
    ) -> Option<Vec<Change>> {
        let call = self.call;
        let children =
            |revision: RevisionIndex| self.blueprints.get(revision)?.as_ref()?.fixed_children(key);
        let (old, new) = (children(from)?, children(to)?);
        let change = |(old, new): (&V::Resource, &V::Resource)| match &call.authors_patch {
            Some(patch) => Some(Change {
                patch: patch(old, new)?.as_object()?.clone(),
                order: None,
            }),
            None if is_pod::<V>() && !V::METADATA_ONLY => {
                pod_difference::between(json!(old), json!(new))
            }
            None => None,
        };
        let changes: Vec<_> = old.iter().zip(&new).map(change).collect::<Option<_>>()?;
        let restarting = changes.iter().filter(|change| change.restarts()).count();
        // `retire` prepares a child for its end, which nothing undoes. And a group's members restart only together.
        let is_together =
            restarting == changes.len() || call.group_options.on_loss == MemberLoss::ReplaceMember;
        let may_restart = call.retire.is_none() && is_together;
        (old.len() == new.len() && (restarting == 0 || may_restart)).then_some(changes)
    }

    /// The first write to each of a replica's `members`, by their numbers, that takes it to the revision of the ID `to`.
    /// Those that have it already are left out.
    pub fn edits(&self, members: Vec<(usize, Entry<V>)>, to: &str) -> Option<Vec<(Meta, Edit)>> {
        let label = &self.call.revision_label;
        let index_of = |id: &str| {
            self.blueprints
                .iter()
                .position(|blueprint| blueprint.as_ref().and_then(Blueprint::id) == Some(id))
        };
        let mut outdated = members
            .iter()
            .filter(|(_, member)| member.meta().labels().get(label).is_none_or(|id| id != to))
            .peekable();
        let (_, first) = outdated.peek()?;
        let from = index_of(first.meta().labels().get(label)?)?;
        let changes = self.changes(from, index_of(to)?, self.call.key_of(first))?;
        let mut changes = Vec::from_iter(changes.into_iter().map(Some));
        let edit = |(number, member): &(usize, Entry<V>)| {
            let member = member.meta();
            let change = changes
                .get_mut(*number)?
                .take()
                .filter(|change| !change.restarts() || has_gate(member))?;
            Some((member.clone(), change.into_edit(member, label, to)))
        };
        outdated.map(edit).collect()
    }

    /// Whether the replica that `entry` stands for, and that has these `traits`, can be updated.
    pub fn can_update(&self, entry: &Entry<V>, traits: Traits) -> bool {
        let Some(way) = self.ways.get(traits.revision).copied().flatten() else {
            return false;
        };
        let group = self.call.group_of(entry.meta());
        if self.call.state(entry) != State::Active
            || group.as_ref().is_some_and(|group| !group.is_whole())
        {
            return false;
        }
        self.call.members_of(entry).iter().all(|(_, member)| {
            let meta = member.meta();
            let is_sound = meta.in_place.as_ref().is_some_and(|state| {
                state.are_containers_ready || (state.is_running && !way.is_known_to_work)
            });
            // An unready child is better replaced, unless its revision or its last update is to blame.
            let is_promising = traits.ready || meta.is_being_updated() || is_sound;
            is_promising && (!way.restarts || has_gate(meta)) && !self.is_refused(meta)
        })
    }

    /// Whether the update of the replica that `entry` stands for has begun, and has been given up.
    pub fn has_failed(&self, entry: &Entry<V>) -> bool {
        let group = self.call.group_of(entry.meta());
        let is_being_updated = match &group {
            Some(group) => group
                .members
                .values()
                .any(|member| member.meta().is_being_updated()),
            None => entry.meta().is_being_updated(),
        };
        is_being_updated
            && self
                .call
                .members_of(entry)
                .iter()
                .any(|(_, member)| self.is_refused(member.meta()))
    }

    /// Whether the update of this child has been given up, so that it can only be replaced.
    pub fn is_refused(&self, child: &Meta) -> bool {
        self.call
            .claim
            .writer
            .remember(|Refused(names)| names.contains(child.name()))
            == Some(true)
    }

    /// Whether any outdated child may be updatable.
    pub fn are_possible(&self) -> bool {
        self.ways.iter().any(Option::is_some)
    }
}

/// Without the gate, a Pod's traffic cannot be withdrawn.
fn has_gate(pod: &Meta) -> bool {
    pod.in_place.as_ref().is_some_and(|state| state.has_gate)
}
