//! Keeping a set of replicas, and replacing them when their template changes, within limits that hold under
//! lost replies and lagging watches.
//!
//! | To keep | Start at |
//! |---|---|
//! | A number of children, whatever they were made from | [`Children::scale_to`](crate::Children::scale_to) |
//! | A number of children of the present template | [`Children::roll_to`](crate::Children::roll_to) |
//! | One such child for each ordinal, node or other key | [`Children::keep_each`](crate::Children::keep_each) |
//! | One group of children for each key | [`Template::members`](crate::children::Template::members) |
//!
//! # Under faults
//!
//! A write that got no answer may still commit. `maxSurge` and `maxUnavailable` hold whether it does or not.
//!
//! - If a create gets no answer and the template then changes, the next create reuses the same name, so only one of
//!   the two can commit.
//! - If a create gets no answer and its key is then no longer wanted, it still counts against `maxSurge` while the key
//!   keeps a child. If that holds up the rollout, the same create is sent again, and the extra child is removed.
//! - If a delete gets no answer, the child counts as unavailable until its resourceVersion changes. If it should stay
//!   after all, it gets the annotation `workload-sdk/removal-cancelled`, so that a late delete fails its precondition.
//! - If a victim has become protected or available and the cache does not show it yet, its delete fails with a
//!   conflict. The rollout then works out again how many children it may remove.
//!
//! A failed child still counts as available until the watch shows the failure.
//!
//! # Shares
//!
//! Each revision has a stored share of the replicas, which the rollout lowers before it removes a child. So a lost
//! child comes back in its own revision, and an old revision does not win back what it gave up. In a rollback to
//! `currentRevision`, a lost child comes back in that once it has a ready child. Scaling in mid rollout is
//! proportional, but a scale-down first takes from a revision that has no ready child.
//!
//! # A template that is refused
//!
//! Unless it is of the owner's first revision, a child is tried in a dry run before that is stored or takes any place.
//! A full quota or a taken name is no
//! objection. After a refusal, the owner heals and scales on its previous revision, as if it were paused. It has 0
//! updated replicas, and `ReplicaFailure` gives the reason. The same holds while the revision cannot be stored.

pub use crate::{
    api::{
        status::{RevisionStatus, RolloutStatus},
        strategy::{Amount, KeyedStrategy, Strategy},
    },
    dependents::{Retention, RetentionPolicy},
    replicas::{
        GROUP, KeepEach, KeyCounts, Keys, MEMBER, MemberLoss, Replicas, Revision, RollTo, Rolled,
        Rolls, ScaleTo, StepCheck, StepReached,
    },
};
