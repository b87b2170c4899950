//! The parts of a cluster that act by themselves. A change makes tasks due, and each task looks at
//! the objects as they are when it runs, so a late or needless task does no harm.

mod disruption;
mod garbage;
mod kubelet;
mod namespaces;
mod scheduler;

use std::time::Duration;

pub(super) use kubelet::UNREADY_UNTIL;

use super::server::{Change, Key, Server};
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Task {
    actor: Actor,
    key: Key,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Actor {
    GarbageCollector,
    Scheduler,
    Kubelet,
    NamespaceController,
    DisruptionController,
}

impl Task {
    pub fn due_after(change: &Change, server: &Server) -> Vec<Self> {
        let mut tasks = Vec::new();
        let mut add = |actor, keys: Vec<Key>| {
            tasks.extend(keys.into_iter().map(|key| Self { actor, key }));
        };
        add(Actor::GarbageCollector, garbage::affected(change, server));
        add(Actor::Scheduler, scheduler::affected(change, server));
        add(Actor::Kubelet, kubelet::affected(change, server));
        add(
            Actor::NamespaceController,
            namespaces::affected(change, server),
        );
        add(
            Actor::DisruptionController,
            disruption::affected(change, server),
        );
        tasks
    }

    /// Who acts, for the timeline.
    pub fn actor(&self) -> &'static str {
        match self.actor {
            Actor::GarbageCollector => "collector",
            Actor::Scheduler => "scheduler",
            Actor::Kubelet => "kubelet",
            Actor::NamespaceController => "namespaces",
            Actor::DisruptionController => "budgets",
        }
    }

    /// Returns when to run again, if time alone will give it something to do.
    pub fn run(&self, server: &mut Server) -> Result<Option<Duration>> {
        let Some(object) = server.store.get(&self.key).cloned() else {
            return Ok(None);
        };
        match self.actor {
            Actor::GarbageCollector => garbage::collect(&object, server),
            Actor::Scheduler => scheduler::schedule(&object, server),
            Actor::Kubelet => return kubelet::sync(&object, server),
            Actor::NamespaceController => namespaces::empty(&object, server),
            Actor::DisruptionController => return Ok(disruption::sync(&object, server)),
        }
        Ok(None)
    }
}
