//! What an author's check of a canary step is asked, and what it can answer.

/// A step whose replicas are available, for [`check_step`](crate::rollout::Replicas::check_step).
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepReached {
    /// Its place among the strategy's steps, counted from 1.
    pub number: usize,
    /// The ID of the new revision, which its children have in their revision label.
    pub revision: String,
    /// How many replicas of that revision are available.
    pub replicas: usize,
}

/// The answer of [`check_step`](crate::rollout::Replicas::check_step). Each message is shown in the status.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StepCheck {
    /// The step may end, once its pause is over.
    Pass,
    /// It may not end yet.
    Wait(String),
    /// The revision has failed. The rollout stops, or with `rollbackOnFailure` it goes back.
    Fail(String),
}
