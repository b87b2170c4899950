//! What `roll_to` and `keep_each` do around the executor: choose the revision before, and keep the history after.

mod call;
mod course;
mod steps;
mod takeover;
mod target;
mod tidy;

pub(super) use call::roll;
