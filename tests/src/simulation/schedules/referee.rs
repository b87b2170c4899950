//! The invariants, judged from storage's history and from what the controller had been shown.
//!
//! A wrong count is excused only by the stated limits: a change by someone else that no watch had
//! shown yet, and the faults that suspend the guarantees. Nothing excuses a write to the wrong Pod.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use k8s_openapi::jiff::Timestamp;
use workload_sdk::children::Retire;
use workload_sdk_testkit::simulation::{Object, World, Write};

use super::{
    diary::{self, Effect},
    shape::{Group, SET, STUBBORN, Shape, is_in, selects, share},
};
use crate::simulation::is_withdrawn;

/// What the controller knew of an owner when it decided on a write.
struct Basis<'a> {
    /// It has no excuse to overlook what its watches showed before this.
    since: Timestamp,
    /// The version of the owner that it acted on, and every later one.
    versions: Vec<&'a Object>,
    /// The owner as it was first stored.
    born: &'a Object,
}

impl<'a> Basis<'a> {
    /// For the write at this position. MyReplicaSet keeps no diary, so it may be acting on anything
    /// since it last settled.
    fn of(shape: Shape, world: &'a World, owner: &str, position: usize) -> Result<Self> {
        let history = history_of(world, SET, owner).context("its owner never existed")?;
        let born = &history[0];
        if shape == Shape::ReplicaSet {
            let versions = world.versions_since_settled(born).iter().collect();
            return Ok(Self {
                since: world.settled_at(),
                versions,
                born,
            });
        }
        let mut reconciles = diary::of(world).reconciles.iter();
        let reconcile = reconciles.rfind(|it| it.owner == owner && it.first_write <= position);
        let reconcile = reconcile.filter(|it| it.end.is_none_or(|end| position < end));
        let reconcile = reconcile.context("no reconcile of the Pod's owner was running")?;
        let is_recent = |it: &&Object| it.metadata().generation >= Some(reconcile.generation);
        let versions = history.iter().filter(is_recent).collect();
        Ok(Self {
            since: reconcile.began,
            versions,
            born,
        })
    }

    /// For the first sending of a write. Sending it again risks nothing new.
    fn of_write(shape: Shape, world: &'a World, owner: &str, write: &Write) -> Result<Self> {
        Self::of(shape, world, owner, first_sending(world, write))
    }

    fn wanted(&self, group: Group) -> impl Iterator<Item = usize> {
        self.versions.iter().map(move |set| wanted(set, group))
    }

    fn has_member(&self, shape: Shape, group: Group, pod: &Object) -> bool {
        is_controlled_by(pod, self.born) && self.would_count(shape, group, pod)
    }

    fn would_count(&self, shape: Shape, group: Group, pod: &Object) -> bool {
        shape.counts(pod) && selects(self.born.name(), pod) && is_in(group, pod)
    }
}

/// Whoever sent it and however long ago, a write may land only on a Pod that it is right for.
pub fn judge_landing(shape: Shape, world: &World, write: &Write) -> Result<()> {
    let (Some(effect), Some(pod)) = (Effect::of(write), write.before()) else {
        return Ok(());
    };
    // After a storage restore, a version can stand for other content than the controller saw.
    let version = |it: &Object| it.metadata().resource_version.clone();
    if world.guarantees_suspended() && write.after().map(version) == Some(version(pod)) {
        return Ok(());
    }
    let holder = if effect == Effect::Adopt {
        write.after()
    } else {
        Some(pod)
    };
    let owner = holder
        .and_then(Object::controller)
        .filter(|it| it.kind == SET);
    let owner = owner.with_context(|| format!("{write} lands on a Pod of no set"))?;
    let is_selected = selects(&owner.name, pod);
    let allowed = match effect {
        Effect::Adopt => pod.is_active() && is_selected && pod.controller().is_none(),
        Effect::Release => pod.is_active() && !is_selected,
        _ => !shape.protects(pod) && (is_selected || was_altered(world, pod)),
    };
    ensure!(allowed, "{effect:?} by {} lands on {pod:?}", owner.name);
    if world.guarantees_suspended() {
        return Ok(());
    }

    let basis = Basis::of_write(shape, world, &owner.uid, write)?;
    if effect == Effect::Adopt {
        let mut history = world.history(basis.born).iter();
        let deleted = history.find(|it| it.is_deleting() || it.is_gone());
        let was_alive = deleted.is_none_or(|it| it.stored_at() >= basis.since);
        ensure!(was_alive, "an owner that is deleted adopts {pod}");
    }
    if effect == Effect::Delete && shape == Shape::Retiring && !was_altered(world, pod) {
        let mut calls = diary::of(world).retirements.iter();
        let agreed = calls.any(|it| it.pod == pod.uid() && it.answer == Some(Retire::Delete));
        let phase = pod["status"]["phase"].as_str();
        let has_ended = matches!(phase, Some("Failed" | "Succeeded"));
        ensure!(
            agreed || has_ended,
            "{pod} is deleted without the consent of `retire`"
        );
    }
    Ok(())
}

/// However late a create commits, the Pods that the controller made or knew of must not then be
/// more than was wanted.
pub fn judge_create(shape: Shape, world: &World, write: &Write) -> Result<()> {
    let (Some(Effect::Create), Some(pod)) = (Effect::of(write), write.after()) else {
        return Ok(());
    };
    let (Some(group), false) = (shape.group_of(pod), world.guarantees_suspended()) else {
        return Ok(());
    };
    let owner = pod.controller().context("a new Pod has no controller")?;
    let basis = Basis::of_write(shape, world, &owner.uid, write)?;
    let retirements = &diary::of(world).retirements;
    let mut present = world.pods();
    present.retain(|pod| {
        is_known(shape, world, &basis, group, pod)
            && retirements.iter().all(|it| it.pod != pod.uid())
            && !world.history(pod).iter().any(is_withdrawn)
    });
    let most = basis.wanted(group).max().unwrap_or(0);
    let present: Vec<_> = present.iter().map(Object::name).collect();
    ensure!(
        present.len() <= most,
        "{write} makes {present:?}, but at most {most} were wanted"
    );
    Ok(())
}

/// Whether the owner has or could adopt this Pod, and has no excuse to overlook it.
fn is_known(shape: Shape, world: &World, basis: &Basis, group: Group, pod: &Object) -> bool {
    let (history, owner) = (world.history(pod), basis.born);
    let is_available = |at: &usize| {
        // A predecessor's Pod that was orphaned for this owner has been available all along.
        let inherited = history
            .get(at + 1)
            .is_some_and(|next| next.stored_at() < owner.stored_at());
        let may_have = history[*at].controller().is_none_or(|it| {
            it.uid == owner.uid() || (inherited && it.kind == SET && it.name == owner.name())
        });
        may_have && basis.would_count(shape, group, &history[*at])
    };
    let Some(joined) = (0..history.len()).rev().take_while(is_available).last() else {
        return false;
    };
    let was_made = joined == 0 && is_controlled_by(&history[0], owner);
    let was_adopted = history[joined..].windows(2).any(|pair| {
        pair[0].controller().is_none()
            && is_controlled_by(&pair[1], owner)
            && pair[1].stored_at() < basis.since
    });
    was_made
        || was_adopted
        || world
            .shown_at(&history[joined])
            .is_some_and(|at| at < basis.since)
}

/// Enough must survive a delete, among the Pods that could still look like members.
pub fn judge_delete(shape: Shape, world: &World, write: &Write) -> Result<()> {
    let (Some(Effect::Delete), Some(pod)) = (Effect::of(write), write.before()) else {
        return Ok(());
    };
    // With `retire`, a victim is judged when it is first asked about.
    if world.guarantees_suspended() || shape == Shape::Retiring || was_altered(world, pod) {
        return Ok(());
    }
    let group = shape.group_of(pod).context("the victim is in no group")?;
    let owner = pod.controller().context("the victim has no controller")?;
    let basis = Basis::of_write(shape, world, &owner.uid, write)?;
    let decided = world.writes()[first_sending(world, write)].sent_at();
    let survivors = apparent_members(shape, world, &basis, group, decided);
    enough_survive(survivors, pod, &basis, group)
}

/// `retire` is asked only about a Pod that was an unprotected child at some time during this
/// reconcile, and about a new victim only while there is a surplus.
pub fn judge_retirement(world: &World, owner: &str, uid: &str) -> Result<()> {
    if world.guarantees_suspended() {
        return Ok(());
    }
    let shape = Shape::Retiring;
    let basis = Basis::of(shape, world, owner, world.writes().len())?;
    let history = history_of(world, "Pod", uid).context("the Pod never existed")?;
    let (pod, later) = (
        &history[0],
        history.partition_point(|it| it.stored_at() < basis.since),
    );
    let may_go = |it: &Object| {
        is_controlled_by(it, basis.born) && selects(basis.born.name(), it) && !shape.protects(it)
    };
    let during = &history[later.saturating_sub(1)..];
    ensure!(
        during.iter().any(may_go),
        "{pod} was protected or no child before this reconcile began"
    );

    let calls = &diary::of(world).retirements;
    let has_drained = history.iter().any(|it| it.is_active() && !shape.counts(it));
    let earlier = world
        .writes()
        .iter()
        .filter(|it| it.sent_at() < basis.since);
    let was_labelled = earlier
        .filter_map(Write::after)
        .any(|it| it.uid() == uid && is_withdrawn(it));
    if has_drained || was_labelled || calls.iter().any(|it| it.pod == uid) {
        return Ok(());
    }
    let mut survivors = apparent_members(shape, world, &basis, None, basis.since);
    survivors.retain(|pod| {
        let last_call = calls
            .iter()
            .rfind(|it| it.pod == pod.uid() && it.at > basis.since);
        let is_leaving = last_call.is_some_and(|it| it.answer != Some(Retire::Refused));
        let is_plain = |it: &Object| basis.has_member(shape, None, it) && !shape.protects(it);
        !(is_leaving && world.versions_since_settled(pod).iter().all(is_plain))
    });
    enough_survive(survivors, pod, &basis, None)
}

fn enough_survive(
    members: Vec<&Object>,
    victim: &Object,
    basis: &Basis,
    group: Group,
) -> Result<()> {
    let survivors = members.into_iter().filter(|it| it.uid() != victim.uid());
    let survivors: Vec<_> = survivors.map(Object::name).collect();
    let least = basis.wanted(group).min().unwrap_or(0);
    ensure!(
        survivors.len() >= least,
        "removing {victim} leaves at most {survivors:?}, but at least {least} were wanted"
    );
    Ok(())
}

/// The members, and the former ones that someone else took out and no watch had shown gone by `time`.
fn apparent_members<'a>(
    shape: Shape,
    world: &'a World,
    basis: &Basis,
    group: Group,
    time: Timestamp,
) -> Vec<&'a Object> {
    let deletes = world
        .writes()
        .iter()
        .filter(|it| Effect::of(it) == Some(Effect::Delete));
    // An earlier delete has been shown by now, unless a storage restore has undone it.
    let deletes = deletes.filter(|it| it.sent_at() >= world.settled_at());
    // A Pod that has moved to another owner or group may have been deleted as a member of that one.
    let deleted = deletes.filter_map(Write::before);
    let deleted = deleted.filter(|it| is_controlled_by(it, basis.born) && is_in(group, it));
    let deleted: Vec<_> = deleted.map(Object::uid).collect();
    let apparent = |history: &'a [Object]| {
        let last = history
            .iter()
            .rposition(|it| basis.has_member(shape, group, it))?;
        let is_shown = |left: &Object| world.shown_at(left).is_some_and(|at| at < time);
        let has_left = |left: &Object| deleted.contains(&left.uid()) || is_shown(left);
        (!history.get(last + 1).is_some_and(has_left)).then_some(&history[last])
    };
    world
        .histories("Pod")
        .into_iter()
        .filter_map(apparent)
        .collect()
}

/// Nothing is left to adopt, release, create or delete.
pub fn judge_rest(shape: Shape, world: &World) -> Result<()> {
    let pods = world.pods();
    for set in world.list(SET).iter().filter(|set| !set.is_deleting()) {
        let mut members = Vec::new();
        for pod in pods.iter().filter(|pod| pod.is_active()) {
            let (is_ours, is_selected) = (is_controlled_by(pod, set), selects(set.name(), pod));
            ensure!(
                !is_selected || pod.controller().is_some(),
                "{set} has not adopted {pod}"
            );
            ensure!(is_selected || !is_ours, "{set} has not released {pod}");
            ensure!(
                !is_ours || shape.counts(pod) || shape.keeps(pod),
                "{pod} is left draining"
            );
            members.extend((is_ours && shape.counts(pod)).then_some(pod));
        }
        for &group in shape.groups() {
            let members: Vec<_> = members.iter().filter(|pod| is_in(group, pod)).collect();
            let right = wanted(set, group).max(members.iter().filter(|it| shape.keeps(it)).count());
            let names: Vec<_> = members.iter().map(|pod| pod.name()).collect();
            ensure!(
                names.len() == right,
                "{set} should have {right} Pods, but has {names:?}"
            );
        }
        let status = &set["status"];
        let is_reported = status["replicas"] == members.len()
            && status["observedGeneration"] == set["metadata"]["generation"]
            && (status["conditions"].as_array().into_iter().flatten())
                .all(|it| it["reason"] == "ReplicasUnavailable");
        ensure!(
            is_reported || shape != Shape::ReplicaSet,
            "{set} has the status {status}"
        );
    }
    Ok(())
}

/// The last step wakes every owner, and none has anything to write.
pub fn judge_silence(shape: Shape, world: &World) -> Result<()> {
    let Some(began) = diary::audit_began(world) else {
        return Ok(());
    };
    let late = world.writes().iter().find(|it| it.sent_at() >= began);
    ensure!(late.is_none(), "it sent {}", late.unwrap());
    let reconciles = diary::of(world)
        .reconciles
        .iter()
        .filter(|it| it.began >= began);
    let (reconciles, sets) = (reconciles.count(), world.list(SET).len());
    // `retire` is asked again and again about a Pod that it refuses.
    let may_refuse =
        shape == Shape::Retiring && world.pods().iter().any(|it| it.label(STUBBORN).is_some());
    ensure!(
        shape == Shape::ReplicaSet || reconciles == sets || (may_refuse && reconciles > sets),
        "{sets} sets were woken once, and {reconciles} reconciles ran"
    );
    Ok(())
}

/// `cached` has the resource version of each Pod in the controller's cache.
pub fn judge_cache(world: &World, cached: &BTreeMap<String, String>, pending: f64) -> Result<()> {
    let version = |pod: &Object| pod.metadata().resource_version.clone().unwrap();
    let pods = world.pods().into_iter();
    let stored: BTreeMap<_, _> = pods
        .map(|pod| (pod.name().to_owned(), version(&pod)))
        .collect();
    ensure!(
        *cached == stored,
        "the cache has {cached:?}, and storage has {stored:?}"
    );
    ensure!(pending == 0.0, "{pending} writes are still pending");
    Ok(())
}

/// The position of the first write since the controller settled that asked for the same as this one.
fn first_sending(world: &World, write: &Write) -> usize {
    let is_same = |it: &Write| {
        it.sent_at() >= world.settled_at()
            && (it.verb(), it.resource(), it.name())
                == (write.verb(), write.resource(), write.name())
            && (write.verb() == "create" || it.body() == write.body())
    };
    world
        .writes()
        .iter()
        .position(is_same)
        .expect("the write itself")
}

fn history_of<'a>(world: &'a World, kind: &str, uid: &str) -> Option<&'a [Object]> {
    world
        .histories(kind)
        .into_iter()
        .find(|history| history[0].uid() == uid)
}

fn wanted(set: &Object, group: Group) -> usize {
    share(group, set["spec"]["replicas"].as_u64().unwrap() as usize)
}

fn is_controlled_by(pod: &Object, owner: &Object) -> bool {
    pod.controller().is_some_and(|it| it.uid == owner.uid())
}

/// Whether admission changed one of its labels.
fn was_altered(world: &World, pod: &Object) -> bool {
    let mut labels = world.history(pod)[0].metadata().labels.iter().flatten();
    labels.any(|(_, value)| value == "altered")
}
