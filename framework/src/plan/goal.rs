//! What the planner is asked for.

use std::{collections::HashSet, sync::Arc};

use indexmap::IndexSet;

use super::limits::Limits;
use crate::api::{object::Name, strategy::Mode};

pub(crate) struct Goal {
    pub shape: Shape,
    pub rollout: Rollout,
    pub allowed: Allowed,
}

#[derive(Clone)]
pub(crate) enum Shape {
    /// Any so many replicas will do.
    Pool(usize),
    /// One replica for each key.
    Keyed(Keyed),
}

impl Shape {
    /// How many replicas should be active.
    pub fn wanted(&self) -> usize {
        match self {
            Self::Pool(wanted) => *wanted,
            Self::Keyed(keyed) => keyed.wanted.len(),
        }
    }

    pub fn keyed(&self) -> Option<&Keyed> {
        match self {
            Self::Pool(_) => None,
            Self::Keyed(keyed) => Some(keyed),
        }
    }
}

/// What may be done to reach a goal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Allowed {
    Everything,
    /// The owner is being deleted, or its work is to get no further child for now.
    Removals,
    /// The owner is being deleted, and whoever did that has asked to keep its children.
    Nothing,
}

/// Keys in the author's order. Every pass looks up each child's key in these several times.
pub(crate) type KeySet = IndexSet<Name, foldhash::fast::RandomState>;

#[derive(Clone)]
pub(crate) struct Keyed {
    pub wanted: Arc<KeySet>,
    /// Keys that get no new child, but keep the one that they have.
    pub tolerated: HashSet<Name>,
    /// Whether children come and go one at a time, in the order of their keys.
    pub ordered: bool,
    /// Whether each key decides its child's name, as in a StatefulSet.
    pub fixes_names: bool,
    /// Whether a ranker chooses which outdated child is replaced next. Otherwise the last key's is.
    pub ranked: bool,
    /// Whether the children of unwanted keys must wait for a later call.
    pub spares_unwanted: bool,
    /// Whether each replica is a group of children.
    pub has_groups: bool,
}

impl Keyed {
    /// Whether this key may have a child.
    pub fn keeps(&self, key: &str) -> bool {
        self.tolerated.contains(key) || self.wanted.contains(key)
    }
}

/// A position in [`Rollout::revisions`].
pub(crate) type RevisionIndex = usize;

/// The revision that is being rolled out. For `scale_to`, every child is of this one.
pub(crate) const WANTED: RevisionIndex = 0;
/// Stands for whatever made the children whose label names no stored revision.
pub(crate) const UNKNOWN: RevisionIndex = 1;

#[derive(Clone, Default)]
pub(crate) struct KnownRevision {
    pub id: String,
    /// Whether replicas can be made from it.
    pub can_create: bool,
    /// The keys that it can have children for, if those depend on its template.
    pub keys: Option<Arc<KeySet>>,
    /// Whether a rollout of it has ever completed.
    pub has_completed: bool,
}

/// How many replicas a canary step keeps from the wanted revision.
#[derive(Clone, Copy)]
pub(crate) struct StepHold {
    /// Those that the strategy's partition would hold without the step.
    pub partition: usize,
    /// All that stay outdated, which are at least as many.
    pub outdated: usize,
}

/// How outdated children give way to those of the wanted revision. Every number counts children.
pub(crate) struct Rollout {
    pub mode: Mode,
    pub limits: Limits,
    /// Whether children that are on their way out still take up a surge slot.
    pub count_leaving: bool,
    /// Whether the strategy is `Recreate`, whose revisions never run side by side, even during a pause.
    pub is_exclusive: bool,
    /// The canary step that the rollout is at. It holds during a pause too.
    pub step: Option<StepHold>,
    /// [`WANTED`], [`UNKNOWN`], and then the other stored revisions, oldest first.
    pub revisions: Vec<KnownRevision>,
    /// The last revision whose rollout has completed, or else the first that had an available child.
    pub current: Option<RevisionIndex>,
    /// The revision of the spec's template, if that is stored. It is not the wanted one after a change
    /// during a pause, or while it is refused.
    pub of_the_spec: Option<RevisionIndex>,
}

impl Rollout {
    /// For `scale_to`, where every replica is of the wanted revision and nothing is replaced.
    pub fn of_one_revision() -> Self {
        Self {
            mode: Mode::Rolling { partition: 0 },
            limits: Limits {
                max_surge: 0,
                max_unavailable: usize::MAX,
            },
            count_leaving: false,
            is_exclusive: false,
            step: None,
            revisions: vec![KnownRevision::default()],
            current: None,
            of_the_spec: Some(WANTED),
        }
    }

    /// Whether there can be other revisions than the wanted one.
    pub fn has_history(&self) -> bool {
        self.revisions.len() > 1
    }

    /// The outdated revisions in the order in which they give way: first those that never completed.
    pub fn outdated(&self) -> Vec<RevisionIndex> {
        let mut outdated: Vec<_> = (UNKNOWN..self.revisions.len()).collect();
        outdated.sort_by_key(|revision| self.is_known_to_work(*revision));
        outdated
    }

    pub fn is_known_to_work(&self, revision: RevisionIndex) -> bool {
        self.revisions[revision].has_completed || self.current == Some(revision)
    }

    /// Whether the strategy lets children of this outdated revision be created.
    pub fn may_create(&self, revision: RevisionIndex) -> bool {
        self.revisions[revision].can_create
            && matches!(self.mode, Mode::Rolling { .. } | Mode::Paused)
    }

    /// The revision that a partition makes its missing children from.
    pub fn partitions_revision(&self) -> Option<RevisionIndex> {
        self.current
            .filter(|current| *current != WANTED && self.may_create(*current))
    }

    pub fn index_of(&self, id: &str) -> Option<RevisionIndex> {
        self.revisions.iter().position(|revision| revision.id == id)
    }
}
