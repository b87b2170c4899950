//! What the controller under test tells the referee about itself, kept in the world's state.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use workload_sdk::children::Retire;
use workload_sdk_testkit::simulation::{Object, World, Write};

#[derive(Default)]
pub struct Diary {
    pub reconciles: Vec<Reconcile>,
    pub retirements: Vec<Retirement>,
    /// When the last step woke every owner for a reconcile that should find nothing to do.
    pub audit_began: Option<Timestamp>,
}

pub struct Reconcile {
    /// The owner's UID.
    pub owner: String,
    pub generation: i64,
    pub began: Timestamp,
    /// The positions, among the world's writes, of the first one sent during it and the first after it.
    pub first_write: usize,
    pub end: Option<usize>,
}

/// One call of `retire`.
pub struct Retirement {
    /// The Pod's UID.
    pub pod: String,
    pub at: Timestamp,
    /// `None` stands for an error.
    pub answer: Option<Retire>,
}

pub fn of(world: &World) -> &Diary {
    static EMPTY: Diary = Diary {
        reconciles: Vec::new(),
        retirements: Vec::new(),
        audit_began: None,
    };
    world.state().unwrap_or(&EMPTY)
}

pub fn audit_began(world: &World) -> Option<Timestamp> {
    of(world).audit_began
}

/// What a write does to a Pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Create,
    Delete,
    Adopt,
    Release,
}

impl Effect {
    /// `None` unless it is an applied write that changes which Pods a set has.
    pub fn of(write: &Write) -> Option<Self> {
        if !write.is_applied() || write.resource() != "pods" {
            return None;
        }
        Some(match write.verb() {
            "create" => Self::Create,
            "delete" => Self::Delete,
            _ if write.before().map(Object::controller)
                == write.after().map(Object::controller) =>
            {
                return None;
            }
            _ if write.after().is_some_and(|pod| pod.controller().is_some()) => Self::Adopt,
            _ => Self::Release,
        })
    }
}

/// Sums over many schedules, to show that they were not too tame.
#[derive(Debug, Default)]
pub struct Totals {
    writes: BTreeMap<Effect, u64>,
    retire_answers: BTreeMap<String, u64>,
}

impl Totals {
    pub fn add(&mut self, world: &World) {
        for effect in world.writes().iter().filter_map(Effect::of) {
            *self.writes.entry(effect).or_default() += 1;
        }
        for call in &of(world).retirements {
            let answer = call.answer.map_or("Error".into(), |it| format!("{it:?}"));
            *self.retire_answers.entry(answer).or_default() += 1;
        }
    }

    pub fn least_common_write(&self) -> u64 {
        let effects = [
            Effect::Create,
            Effect::Delete,
            Effect::Adopt,
            Effect::Release,
        ];
        let counts = effects.map(|effect| self.writes.get(&effect).copied().unwrap_or(0));
        counts.into_iter().min().unwrap_or(0)
    }

    pub fn has_every_retire_answer(&self) -> bool {
        let answers = ["Delete", "Draining", "Refused", "Error"];
        answers
            .iter()
            .all(|it| self.retire_answers.contains_key(*it))
    }
}
