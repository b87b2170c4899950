//! The invariants, judged afterwards from the Pods' history, the proxy's log and the passes.
//!
//! They excuse a surplus only from a Pod that the pass may not have been shown: one that someone
//! else brought in or took out, one that was sent by an earlier process or for an earlier owner,
//! and one whose create was sent twice and committed again after the first was gone.

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{ResourceExt, api::WatchEvent};
use serde_json::Value;
use workload_sdk_testkit::proxy::{Request, Verb};

use super::controller::{BUSY, PASS, Pass};
use crate::generated::{controller_of, is_active, is_member, is_selected};

/// One UID's states, each with its version.
struct Life {
    name: String,
    states: Vec<(u64, Pod)>,
    /// The version at which its deletion began.
    end: u64,
    /// Whether its name has been used twice, so that requests cannot be told apart.
    shares_name: bool,
}

impl Life {
    fn born(&self) -> u64 {
        self.states[0].0
    }

    /// The states that it was in at any moment from version `from` to `to`.
    fn during(&self, from: u64, to: u64) -> impl Iterator<Item = &Pod> {
        let earlier = self.states.partition_point(|it| it.0 <= from);
        let states = self.states[earlier.saturating_sub(1)..].iter();
        states
            .filter(move |it| it.0 <= to && from < self.end)
            .map(|it| &it.1)
    }

    /// Whether at `version` it is `owner`'s or free to adopt, and has never been out of the set.
    fn counts(&self, owner: &str, version: u64) -> bool {
        let mut now = self.during(version, version);
        now.any(|pod| controller_of(pod).is_none_or(|uid| uid == owner))
            && self.during(0, version).all(|pod| {
                let mut owners = pod.owner_references().iter();
                is_active(pod) && is_selected(pod) && owners.all(|it| it.kind == "MyReplicaSet")
            })
    }
}

pub struct Audit {
    lives: Vec<Life>,
    requests: Vec<Request>,
    passes: Vec<Pass>,
}

impl Audit {
    pub fn new(
        history: Vec<WatchEvent<Pod>>,
        requests: Vec<Request>,
        passes: Vec<Pass>,
    ) -> Result<Self> {
        let mut lives = Vec::<Life>::new();
        for event in history {
            let (pod, gone) = match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => (pod, false),
                WatchEvent::Deleted(pod) => (pod, true),
                WatchEvent::Bookmark(_) => continue,
                WatchEvent::Error(error) => anyhow::bail!("the history broke off: {error:?}"),
            };
            let version: u64 = pod.resource_version().context("no version")?.parse()?;
            let (name, uid) = (pod.name_any(), pod.uid());
            match lives.iter_mut().find(|it| it.states[0].1.uid() == uid) {
                Some(life) if gone || pod.metadata.deletion_timestamp.is_some() => {
                    life.end = life.end.min(version);
                }
                Some(life) => life.states.push((version, pod)),
                None => {
                    let namesakes = lives.iter_mut().filter(|it| it.name == name);
                    let shares_name = namesakes.fold(false, |_, it| {
                        it.shares_name = true;
                        true
                    });
                    lives.push(Life {
                        name,
                        states: vec![(version, pod)],
                        end: u64::MAX,
                        shares_name,
                    });
                }
            }
        }
        Ok(Self {
            lives,
            requests,
            passes,
        })
    }

    /// The writes to this Pod that the controller could not rule out, in order.
    fn unrefused<'a>(&'a self, verb: Verb, life: &'a Life) -> impl Iterator<Item = &'a Request> {
        self.requests.iter().filter(move |it| {
            it.is(verb, "pods")
                && it.name.as_ref() == Some(&life.name)
                && it.status != Some(403)
                && !life.shares_name
        })
    }

    /// The number of the pass that first risked creating it.
    fn creator(&self, life: &Life) -> Option<usize> {
        let body = &self.unrefused(Verb::Create, life).next()?.body;
        let body: Value = serde_json::from_slice(body).ok()?;
        body["metadata"]["annotations"][PASS].as_str()?.parse().ok()
    }

    /// At no version does a Pod, with those that its pass had to reckon with, exceed what that
    /// pass wanted. Returns how many creates were judged.
    pub fn judge_creates(&self) -> Result<usize> {
        let lives: Vec<_> = self.lives.iter().map(|it| (it, self.creator(it))).collect();
        let created = lives.iter().filter_map(|&(it, by)| Some((it, by?)));
        for (life, number) in created.clone() {
            let pass = &self.passes[number];
            let ours = |earlier: usize| {
                let it = &self.passes[earlier];
                earlier <= number && (it.process, &it.owner) == (pass.process, &pass.owner)
            };
            let known = (lives.iter())
                .filter(|(it, creator)| it.born() <= pass.floor || creator.is_some_and(ours));
            for version in self.lives.iter().map(Life::born) {
                let counted = (known.clone()).filter(|it| it.0.counts(&pass.owner, version));
                let names: Vec<_> = counted.map(|it| &it.0.name).collect();
                ensure!(
                    !life.counts(&pass.owner, version) || names.len() <= pass.wanted,
                    "creating {} made {names:?} at version {version}, in {pass:?}",
                    life.name
                );
            }
        }
        Ok(created.count())
    }

    /// The first sending of the delete that took effect, and its pass.
    fn deleter<'a>(&'a self, life: &'a Life) -> Option<(&'a Request, &'a Pass)> {
        let deletes = || self.unrefused(Verb::Delete, life);
        let applied = deletes().find(|it| it.upstream_status == Some(200))?;
        let first = deletes().find(|it| it.body == applied.body)?;
        Some((
            first,
            self.passes.iter().rfind(|it| it.began <= first.time)?,
        ))
    }

    /// Each victim was an unprotected member as it went, and enough survived among the Pods that
    /// could still look like members. Returns how many deletes were judged.
    pub fn judge_deletes(&self) -> Result<usize> {
        let victims = (self.lives.iter()).filter_map(|it| Some((it, self.deleter(it)?)));
        for (victim, (request, pass)) in victims.clone() {
            let (name, last) = (&victim.name, &victim.states[victim.states.len() - 1].1);
            let altered = !is_selected(&victim.states[0].1);
            ensure!(
                controller_of(last) == Some(&pass.owner)
                    && (is_selected(last) || altered)
                    && !last.labels().contains_key(BUSY),
                "{name} was deleted with labels {:?} and controller {:?}, in {pass:?}",
                last.labels(),
                controller_of(last)
            );
            let survivors = self.lives.iter().filter(|life| {
                let doomed = self.deleter(life).is_some_and(|(earlier, by)| {
                    earlier.time <= request.time && by.process == pass.process
                });
                let mut states = life.during(pass.floor, victim.end);
                !doomed && states.any(|pod| is_member(pod, &pass.owner))
            });
            let survivors: Vec<_> = survivors.map(|it| &it.name).collect();
            ensure!(
                altered || survivors.len() >= pass.wanted,
                "deleting {name} left at most {survivors:?}, in {pass:?}"
            );
        }
        Ok(victims.count())
    }
}
