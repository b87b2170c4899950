//! What the planner can answer.

use super::{goal::RevisionIndex, shares::Shares};
use crate::{Child, api::object::Name, ranker::Victim};

/// The most children that one call creates, the most that it tries to remove, and the most draining
/// ones that it asks about. The owner then gives up its worker, and goes on in its next pass.
pub(crate) const MAX_PER_CALL: usize = 500;

/// A *victim* is a child that has been chosen for removal.
pub(crate) enum Step<V> {
    /// Store these shares, so that they outlast the process.
    Record(Shares),
    /// Ask the ranker which children should go.
    Rank(RankRequest<V>),
    /// Retire and delete these victims, all at the same time.
    Remove(Vec<Victim<V>>),
    /// Give these victims the wanted revision in place, all at the same time.
    Update(Vec<Victim<V>>),
    /// Move the version of each of these children, so that its unconfirmed removal cannot commit.
    CancelRemoval(Vec<Child<V>>),
    /// Find out how many of the `missing` children may be created now. Each revision of a pool is
    /// checked by itself, so that one which is refused holds up no other.
    CheckBeforeCreating {
        revision: RevisionIndex,
        missing: usize,
    },
    /// Create these replicas, all at the same time.
    Create(CreateBatch),
    /// There is more to do than one call may. Let the other owners have a turn first.
    Requeue,
    /// Likewise, but it is the turn that has ended, and replicas are still missing.
    GiveWay,
    /// The victims changed after every ranking. Give up, and have the pass retried.
    GiveUp,
    /// The goal is reached, or nothing more can be done about it now.
    Done(Standing),
}

/// How far from its goal a call has ended.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    /// Whether no replica is missing, and none that can be removed is left to remove.
    pub is_reached: bool,
    /// How many surplus replicas stay because they cannot be removed.
    pub shortfall: usize,
    /// How many there are meant to be for now. A pool's surge makes it more than are wanted.
    pub planned_total: usize,
}

pub(crate) struct RankRequest<V> {
    pub candidates: Vec<Child<V>>,
    /// The active children that may not be chosen.
    pub siblings: Vec<Child<V>>,
    /// How many of the candidates to choose. It is never zero or more than there are.
    pub count: usize,
}

pub(crate) struct CreateBatch {
    /// The revision whose allowance the batch uses. All creates for keys use the wanted one's.
    pub revision: RevisionIndex,
    pub replicas: Vec<NewReplica>,
    /// The keys that are next after these.
    pub waiting: Vec<Name>,
}

#[derive(Clone)]
pub(crate) struct NewReplica {
    pub identity: Identity,
    pub body: Body,
}

/// What decides the name of a new replica.
#[derive(Clone)]
pub(crate) enum Identity {
    /// A create under this name may still commit. Reusing the name ensures that only one replica results.
    Reserved(Name),
    Fresh,
    Key(Name),
}

impl NewReplica {
    pub(super) fn for_key(key: &Name, body: Body) -> Self {
        let identity = Identity::Key(key.clone());
        Self { identity, body }
    }

    pub fn key(&self) -> Option<&Name> {
        match &self.identity {
            Identity::Key(key) => Some(key),
            Identity::Reserved(_) | Identity::Fresh => None,
        }
    }
}

/// What a create sends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Body {
    Of(RevisionIndex),
    /// What the key's unconfirmed create sent. An author is never asked for the child of an unwanted key.
    AsLastSent,
}
