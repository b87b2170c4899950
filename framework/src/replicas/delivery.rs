//! What a rollout has to report besides its counts.

use std::sync::{Arc, atomic::AtomicBool};

use super::revisions::Failure;
use crate::dependents::Growth;

// These two are the reasons of a `Failure`. The first is a Deployment's, because that is what tools look for.
pub(super) const TIMED_OUT: &str = "ProgressDeadlineExceeded";
pub(super) const CHECK_FAILED: &str = "CheckFailed";
pub(super) const NO_PROGRESS: &str = "the rollout has made no progress within its deadline";

#[derive(Default)]
pub(super) struct Delivery {
    pub failure: Option<Failure>,
    /// While a step has its replicas and is not over: the reason and the message.
    pub wait: Option<(&'static str, String)>,
    /// The deadline runs from a time in the owner's status, which only the report is shown. So the report sets this,
    /// and the next pass rolls back.
    pub missed_deadline: Option<Arc<AtomicBool>>,
    /// Whether a rollout that stands still does so by no fault of a revision which would be rolled back for it.
    pub is_blameless: bool,
    pub growth: Growth,
}
