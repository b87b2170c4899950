//! A model of the API server's storage: one owner, its namespace's Pods, and their history.

use std::collections::BTreeMap;

use super::wire::{Answer, Call, Target};

/// The UID of a controller of another kind. Any other is an incarnation of the owner.
pub const FOREIGN: u64 = 0;
/// Versions have gaps, as other kinds share the counter.
pub const STRIDE: u64 = 2;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    /// The version that it was created at.
    pub uid: u64,
    pub version: u64,
    pub controller: Option<u64>,
    pub matching: bool,
    pub protected: bool,
    pub failed: bool,
    pub deleting: bool,
    pub cost: i8,
    /// The version since which it has been eligible without a break.
    pub joined: u64,
}

impl Pod {
    pub fn is_active(&self) -> bool {
        !self.failed && !self.deleting
    }

    /// Whether some incarnation of the owner has it or would adopt it.
    pub fn is_eligible(&self) -> bool {
        self.is_active() && self.matching && self.controller != Some(FOREIGN)
    }

    pub fn is_member_of(&self, owner: u64) -> bool {
        self.is_eligible() && self.controller == Some(owner)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

pub type Event = (Change, Pod);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Owner {
    pub uid: u64,
    pub generation: i64,
    pub replicas: usize,
}

#[derive(Default)]
pub struct Storage {
    pub version: u64,
    pub pods: BTreeMap<String, Pod>,
    pub history: Vec<Event>,
    /// Each state that the owner has been in, with `None` between incarnations.
    pub owners: Vec<Option<Owner>>,
    /// Whether a deleted Pod stays until its node lets it go.
    pub graceful: bool,
}

impl Storage {
    pub fn owner(&self) -> Option<Owner> {
        *self.owners.last()?
    }

    pub fn scale(&mut self, replicas: usize) {
        let mut owner = self.owner().unwrap();
        (owner.generation, owner.replicas) = (owner.generation + 1, replicas);
        self.owners.push(Some(owner));
    }

    pub fn next_version(&mut self) -> u64 {
        self.version += STRIDE;
        self.version
    }

    /// Whether its controller is an incarnation that is gone.
    pub fn is_garbage(&self, pod: &Pod) -> bool {
        let alive = |uid| uid == FOREIGN || self.owner().is_some_and(|it| it.uid == uid);
        pod.controller.is_some_and(|uid| !alive(uid))
    }

    pub fn births<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a Pod> {
        let births = self.history.iter().filter(|it| it.0 == Change::Added);
        births.map(|it| &it.1).filter(move |pod| pod.name == name)
    }

    pub fn add(&mut self, mut pod: Pod) -> Pod {
        let version = self.next_version();
        (pod.uid, pod.version, pod.joined) = (version, version, version);
        self.store(Change::Added, pod)
    }

    pub fn edit(&mut self, name: &str, edit: impl FnOnce(&mut Pod)) -> Pod {
        let before = self.pods[name].clone();
        let mut pod = before.clone();
        edit(&mut pod);
        pod.version = self.next_version();
        if !before.is_eligible() || self.is_garbage(&before) {
            pod.joined = pod.version;
        }
        self.store(Change::Modified, pod)
    }

    fn store(&mut self, change: Change, pod: Pod) -> Pod {
        self.pods.insert(pod.name.clone(), pod.clone());
        self.history.push((change, pod.clone()));
        pod
    }

    pub fn remove(&mut self, name: &str) {
        let (pod, version) = (self.pods.remove(name).unwrap(), self.next_version());
        self.history.push((Change::Deleted, Pod { version, ..pod }));
    }

    pub fn delete(&mut self, name: &str) -> Answer {
        match &self.pods[name] {
            pod if pod.deleting => Answer::Pod(pod.clone()),
            _ if self.graceful => Answer::Pod(self.edit(name, |pod| pod.deleting = true)),
            pod => {
                let uid = pod.uid;
                self.remove(name);
                Answer::Removed(uid)
            }
        }
    }

    /// The Pod that a write would land on, or else its refusal.
    pub fn find(&self, target: &Target) -> Result<&Pod, Answer> {
        let pod = self.pods.get(&target.name).ok_or(Answer::NOT_FOUND)?;
        let holds = target.uid.is_none_or(|uid| uid == pod.uid)
            && target.version.is_none_or(|version| version == pod.version);
        holds.then_some(pod).ok_or(Answer::Error(409, "Conflict"))
    }

    pub fn serve(&mut self, call: &Call) -> Answer {
        match call {
            Call::Wait => Answer::Done,
            Call::GetOwner => self.owner().map_or(Answer::NOT_FOUND, Answer::Owner),
            Call::Get(name) => {
                (self.pods.get(name).cloned()).map_or(Answer::NOT_FOUND, Answer::Pod)
            }
            Call::Create(pod) if self.pods.contains_key(&pod.name) => {
                Answer::Error(409, "AlreadyExists")
            }
            Call::Create(pod) => Answer::Pod(self.add(pod.clone())),
            Call::SetController(target, controller) => match self.find(target) {
                Ok(_) => Answer::Pod(self.edit(&target.name, |it| it.controller = *controller)),
                Err(refusal) => refusal,
            },
            Call::Delete(target) => match self.find(target) {
                Ok(_) => self.delete(&target.name),
                Err(refusal) => refusal,
            },
        }
    }
}
