//! What the author has said about the work, and what is known of each child.

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use crate::api::{
    indexes::Indexes,
    object::{State, Uid},
    work::{Completions, OnFailure},
};

/// A Job's default.
const BACKOFF_LIMIT: u32 = 6;

pub(crate) struct Terms {
    pub completions: Completions,
    pub parallelism: usize,
    pub is_suspended: bool,
    pub backoff_limit: Option<u32>,
    pub limit_per_index: Option<u32>,
    pub max_failed_indexes: Option<u32>,
    pub success_rules: Vec<SuccessRule>,
    pub deadline: Option<SignedDuration>,
    /// Whether a child that is being deleted keeps its place until it has stopped. Otherwise it has failed.
    pub waits_for_termination: bool,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            completions: Completions::Count(1),
            parallelism: 1,
            is_suspended: false,
            backoff_limit: None,
            limit_per_index: None,
            max_failed_indexes: None,
            success_rules: Vec::new(),
            deadline: None,
            waits_for_termination: false,
        }
    }
}

impl Terms {
    /// `None` unless the work is indexed.
    pub fn indexes(&self) -> Option<u32> {
        match self.completions {
            Completions::Indexed(count) => Some(count),
            _ => None,
        }
    }

    pub(super) fn limit_per_index(&self) -> Option<u32> {
        self.indexes().and(self.limit_per_index)
    }

    pub(super) fn backoff_limit(&self) -> usize {
        let default = if self.limit_per_index().is_some() {
            u32::MAX
        } else {
            BACKOFF_LIMIT
        };
        self.backoff_limit.unwrap_or(default) as usize
    }
}

/// Indexed work has succeeded once `count` of the indexes `among` these have.
pub(crate) struct SuccessRule {
    /// `None` for all.
    pub among: Option<Indexes>,
    pub count: usize,
}

/// The failures of one index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Failures {
    pub counted: u32,
    pub ignored: u32,
}

impl Failures {
    pub(super) fn total(self) -> u32 {
        self.counted.saturating_add(self.ignored)
    }
}

/// One child that is still running, or still has the finalizer.
pub(crate) struct Run {
    pub uid: Uid,
    pub index: Option<u32>,
    pub state: State,
    pub is_deleting: bool,
    pub has_finalizer: bool,
    /// Whether the controller itself has chosen to remove it.
    pub is_withdrawn: bool,
    pub restarts: u32,
    /// Those of its index, before it was created.
    pub earlier_failures: Failures,
    /// In whole seconds. It means nothing while the child is running.
    pub ended_at: Timestamp,
    /// What it would mean if the child failed as it is now.
    pub on_failure: OnFailure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Success,
    Failure,
    /// It was stopped on purpose, so even its exit code of 0 says nothing about the work.
    Void,
}

impl Run {
    /// `None` while it may still end either way.
    pub(super) fn outcome(&self, terms: &Terms) -> Option<Outcome> {
        let outcome = match self.state {
            _ if self.is_withdrawn && self.is_deleting => Outcome::Void,
            State::Succeeded => Outcome::Success,
            State::Failed if self.is_withdrawn => Outcome::Void,
            State::Failed => Outcome::Failure,
            _ if self.is_deleting && !terms.waits_for_termination => Outcome::Failure,
            _ => return None,
        };
        Some(if self.is_out_of_range(terms) {
            Outcome::Void
        } else {
            outcome
        })
    }

    /// Whether the work is indexed, and this child has none of its indexes.
    pub(super) fn is_out_of_range(&self, terms: &Terms) -> bool {
        terms
            .indexes()
            .is_some_and(|end| self.index.is_none_or(|index| index >= end))
    }

    pub(super) fn is_running(&self) -> bool {
        self.state == State::Active && !self.is_withdrawn
    }

    /// Whether it is on its way out, and no other child may take its place yet.
    pub fn holds_its_place(&self, terms: &Terms) -> bool {
        !self.is_running()
            && !self.state.has_ended()
            && (terms.waits_for_termination || !self.is_deleting)
    }

    pub fn is_over(&self, terms: &Terms) -> bool {
        !self.is_running() && !self.holds_its_place(terms)
    }

    /// Those of its index, if it has failed too.
    pub(super) fn failures_with_its_own(&self) -> Failures {
        let mut failures = self.earlier_failures;
        let count = if self.on_failure == OnFailure::Ignore {
            &mut failures.ignored
        } else {
            &mut failures.counted
        };
        *count = count.saturating_add(1);
        failures
    }
}
