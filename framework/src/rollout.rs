//! Keeping a set of replicas, and replacing them when their template changes, within limits that hold under
//! lost replies and lagging watches.
//!
//! | To keep | Start at |
//! |---|---|
//! | A number of children, whatever they were made from | [`Children::scale_to`](crate::Children::scale_to) |
//! | A number of children of the present template | [`Children::roll_to`](crate::Children::roll_to) |
//! | One such child for each ordinal, node or other key | [`Children::keep_each`](crate::Children::keep_each) |
//! | One group of children for each key | [`Template::members`](crate::children::Template::members) |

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
