//! The invariants, judged from storage's history and from what the controller has been shown.
//!
//! A referee lasts as long as one process. So it excuses a surplus only from these stated limits:
//! - a write by an earlier process, or for an earlier owner, that nothing has shown yet;
//! - a Pod that someone else brought in or took out, and that nothing has shown yet;
//! - a create that was sent twice, and commits again after its first Pod is gone.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    storage::{Change, Owner, Pod, STRIDE, Storage},
    wire::{Answer, Call, Target},
};

#[derive(Default)]
pub struct Referee {
    /// The owner as the latest pass saw it, and whether it still existed when that began.
    pass: Option<(Owner, bool)>,
    /// By UID, the latest version that a reply has shown.
    shown: BTreeMap<u64, u64>,
    /// The UID and `joined` of each Pod that the controller has no excuse to overlook.
    known: BTreeSet<(u64, u64)>,
    /// By name, the creates that have had no refusal.
    creates: BTreeMap<String, usize>,
    deletes: Vec<Target>,
    deleted: BTreeSet<u64>,
}

impl Referee {
    pub fn pass_begins(&mut self, owner: Owner, storage: &Storage, reached: u64) {
        if self.pass.is_some_and(|(it, _)| it.uid != owner.uid) {
            let shown = std::mem::take(&mut self.shown);
            *self = Self {
                shown,
                ..Self::default()
            };
        }
        let alive = storage.owner().is_some_and(|it| it.uid == owner.uid);
        self.pass = Some((owner, alive));
        for pod in storage.pods.values() {
            if pod.joined <= self.seen(pod, reached) {
                self.known.insert((pod.uid, pod.joined));
            }
        }
    }

    pub fn owner(&self) -> Option<u64> {
        self.pass.map(|(owner, _)| owner.uid)
    }

    fn seen(&self, pod: &Pod, reached: u64) -> u64 {
        reached.max(self.shown.get(&pod.uid).copied().unwrap_or(0))
    }

    /// `in_flight` are this controller's earlier requests that storage has yet to get.
    pub fn sent(&mut self, call: &Call, storage: &Storage, reached: u64, in_flight: &[&Call]) {
        let (owner, alive) = self.pass.unwrap();
        match call {
            Call::Create(pod) => self.judge_create(&pod.name, owner, storage),
            Call::Delete(target) if !self.deletes.contains(target) => {
                self.deletes.push(target.clone());
                if !storage.births(&target.name).any(|pod| !pod.matching) {
                    self.judge_surplus(target, owner, storage, reached, in_flight);
                }
            }
            Call::SetController(target, Some(_)) => {
                assert!(alive, "an owner that is gone adopts {}", target.name);
            }
            _ => {}
        }
    }

    /// If every create in doubt commits, the set must be no larger than the pass wants. Sending
    /// such a create again risks nothing new.
    fn judge_create(&mut self, name: &str, owner: Owner, storage: &Storage) {
        let sends = self.creates.entry(name.to_owned()).or_default();
        *sends += 1;
        if *sends > 1 {
            return;
        }
        let present = storage.pods.values().filter(|pod| {
            pod.is_eligible()
                && pod.controller.is_none_or(|uid| uid == owner.uid)
                && self.known.contains(&(pod.uid, pod.joined))
        });
        let coming = (self.creates.iter())
            .filter(|(name, sends)| **sends > 0 && storage.births(name).next().is_none());
        let names = present.map(|pod| &pod.name).chain(coming.map(|it| it.0));
        let names: Vec<_> = names.collect();
        assert!(
            names.len() <= owner.replicas,
            "creating {name} makes {names:?}, but {} are wanted",
            owner.replicas
        );
    }

    /// Enough must survive among the Pods that could still look like members.
    fn judge_surplus(
        &self,
        victim: &Target,
        owner: Owner,
        storage: &Storage,
        reached: u64,
        in_flight: &[&Call],
    ) {
        let mut survivors = BTreeMap::new();
        for (change, pod) in &storage.history {
            if *change != Change::Deleted && pod.is_member_of(owner.uid) {
                survivors.insert(pod.uid, &pod.name);
            } else if pod.version <= self.seen(pod, reached) {
                survivors.remove(&pod.uid);
            }
        }
        for call in in_flight {
            if let Call::Delete(target) = call
                && let Ok(doomed) = storage.find(target)
            {
                survivors.remove(&doomed.uid);
            }
        }
        survivors.retain(|uid, _| !self.deleted.contains(uid) && Some(*uid) != victim.uid);
        assert!(
            survivors.len() >= owner.replicas,
            "deleting {} leaves at most {survivors:?}, but {} are wanted",
            victim.name,
            owner.replicas
        );
    }

    /// Storage is about to serve one of this controller's requests.
    pub fn serving(&mut self, call: &Call, storage: &Storage) {
        match call {
            Call::Create(pod) if storage.births(&pod.name).next().is_none() => {
                let uid = storage.version + STRIDE;
                self.known.insert((uid, uid));
            }
            Call::Delete(target) => self.deleted.extend(storage.find(target).map(|it| it.uid)),
            _ => {}
        }
    }

    /// An answer has reached the pass that waited for it.
    pub fn answered(&mut self, call: &Call, answer: &Answer) {
        let (uid, version) = match (call, answer) {
            (Call::Create(pod), Answer::Error(403, _)) => {
                return *self.creates.get_mut(&pod.name).unwrap() -= 1;
            }
            (_, Answer::Pod(pod)) => (pod.uid, pod.version),
            (_, Answer::Removed(uid)) => (*uid, u64::MAX),
            _ => return,
        };
        let shown = self.shown.entry(uid).or_default();
        *shown = version.max(*shown);
    }
}

/// Whoever sent it and however long ago, a write may land only on a Pod that it is right for.
pub fn judge_landing(call: &Call, sender: u64, storage: &Storage) {
    let (Call::Delete(target) | Call::SetController(target, _)) = call else {
        return;
    };
    let Ok(pod) = storage.find(target) else {
        return;
    };
    let ours = pod.controller == Some(sender);
    let allowed = match call {
        Call::SetController(_, Some(_)) => pod.is_eligible() && pod.controller.is_none(),
        Call::SetController(_, None) => ours && pod.is_active() && !pod.matching,
        _ => {
            let altered = |born: &Pod| born.uid == pod.uid && !born.matching;
            ours && !pod.protected && (pod.matching || storage.births(&pod.name).any(altered))
        }
    };
    assert!(allowed, "{call:?} by {sender} lands on {pod:?}");
}

/// Nothing is left to do, and nobody has asked for another pass.
pub fn judge_rest(storage: &Storage) {
    let owner = storage.owner().unwrap();
    let (mut members, mut protected) = (0, 0);
    for pod in storage.pods.values().filter(|pod| pod.is_active()) {
        let ours = pod.controller == Some(owner.uid);
        assert_eq!(ours, pod.is_eligible(), "left unsettled: {pod:?}");
        members += usize::from(ours);
        protected += usize::from(ours && pod.protected);
    }
    assert_eq!(members, owner.replicas.max(protected), "members at rest");
}
