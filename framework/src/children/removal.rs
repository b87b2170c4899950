//! How a child that has been chosen for removal goes.

/// A [`retire`](crate::rollout::Replicas::retire) callback's answer about one victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Retire {
    /// Delete it now.
    Delete,
    /// It is on its way out and no longer counts. Ask again in a second, or when it changes.
    Draining,
    /// It stays. Take the next candidate, and do not ask about this one until it changes or a pause
    /// has passed: 5 s, doubling to a minute.
    Refused,
}

/// Why a [`retire`](crate::rollout::Replicas::retire) callback is asked about a victim.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RemovalReason {
    /// Fewer children are wanted, or its key is no longer wanted. Nothing takes its place.
    ScaleDown,
    /// Another child takes its place, or has its key already. In a pool, this is so for every outdated
    /// child while a rollout is replacing those.
    Replacement,
}

/// How a victim is removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Removal {
    /// By a delete, which ignores PodDisruptionBudgets, as a ReplicaSet's does.
    #[default]
    Delete,
    /// By the eviction API, which needs [`eviction_permission`](crate::pod::eviction_permission).
    ///
    /// A Pod whose budget refuses stays the victim, and is tried again after 1 s, doubling to 30 s.
    /// That is no error: it shows in [`Rolled::blocked`](crate::rollout::Rolled::blocked), an event and a metric.
    /// A budget that can never allow an eviction is an error. A Pod that has started and is not ready is
    /// deleted, since no budget counts it.
    Evict,
}
