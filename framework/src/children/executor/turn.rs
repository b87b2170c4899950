//! When one call stops creating or removing children, so that other owners can have its worker.
//!
//! Only children that come or go use up a turn, so every turn gets nearer to the goal.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio::time::Instant;

use crate::children::Pass;

/// A call that creates and removes no more children than this never gives way.
const SMALL_WORKLOAD: usize = 24;

#[derive(Default)]
pub(super) struct Turn {
    /// How many children the call has set out to remove, and to create.
    to_remove: usize,
    to_create: usize,
    /// The next turn must rank again, so removals go on for at least as long as the ranking took.
    removals_last_until: Option<Instant>,
    has_ended_for_creates: AtomicBool,
}

impl Turn {
    /// `total` includes the children that are gone already, so a repeated ranking adds nothing.
    pub fn plan_removals(&mut self, total: usize) {
        self.to_remove = self.to_remove.max(total);
    }

    pub fn plan_creates(&mut self, total: usize) {
        self.to_create += total;
    }

    /// Records the end of a ranking.
    pub fn ranked(&mut self, started: Instant) {
        self.removals_last_until = Some(Instant::now() + started.elapsed());
    }

    /// Whether no more children are to be removed, after so many.
    pub fn ends_for_removals(&self, pass: &dyn Pass, removed: usize) -> bool {
        let is_due = |until| Instant::now() >= until;
        pass.holds_back_removals()
            || (self.is_used_up(pass, removed) && self.removals_last_until.is_none_or(is_due))
    }

    /// Whether no more children are to be created, after so many. A yes is final.
    pub fn ends_for_creates(&self, pass: &dyn Pass, created: usize) -> bool {
        let ends = self.is_used_up(pass, created);
        self.has_ended_for_creates.fetch_or(ends, Relaxed) || ends
    }

    pub fn has_ended_for_creates(&self) -> bool {
        self.has_ended_for_creates.load(Relaxed)
    }

    fn is_used_up(&self, pass: &dyn Pass, writes: usize) -> bool {
        (self.to_remove + self.to_create).max(writes) > SMALL_WORKLOAD && !pass.ask_to_go_on(writes)
    }
}
