//! Replacing children when their template changes, within limits that hold under lost replies and
//! lagging watches. Start at [`Children::roll_to`](crate::Children::roll_to) for children that are all
//! alike, or at [`Children::keep_each`](crate::Children::keep_each) for ones that have an identity.

mod builder;
mod counts;
mod goal;
mod keep_each;
mod keys;
mod per_key;
mod result;
mod run;
mod target;
mod tidy;

pub use builder::Rollout;
pub use counts::KeyCounts;
pub use keys::Keys;
pub use result::Rolled;

pub use crate::{
    api::{
        status::RolloutStatus,
        strategy::{Amount, KeyedStrategy, Strategy},
    },
    children::{Retention, RetentionPolicy},
    revisions::Revision,
};
