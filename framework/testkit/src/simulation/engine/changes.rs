//! What follows a change in storage: watches and actors hear of it, and the invariants are checked.

use super::state::{Engine, is_chatter};
use crate::{error::Result, simulation::actors::Task};

impl Engine {
    /// Passes what has changed in storage on to the watches and actors, and checks the invariants.
    pub fn announce_changes(&mut self) -> Result<()> {
        let server = &self.world.server;
        let changes = server.store.changes_after(self.announced);
        self.announced = server.store.version();
        if changes.is_empty() {
            return Ok(());
        }
        let matters = changes.iter().any(|it| !is_chatter(it.after.definition()));
        let tasks = changes.iter().flat_map(|it| Task::due_after(it, server));
        for task in tasks.collect::<Vec<_>>() {
            self.make_due(task);
        }
        self.wake_watches();
        for referee in &mut self.referees {
            referee.observe(&self.world);
        }
        if matters {
            self.mark_activity();
        }
        if self.world.guarantees_suspended() {
            return Ok(());
        }
        let mut checks = self.invariants.always.iter();
        checks.try_for_each(|check| check(&self.world))
    }

    pub fn check_settled(&mut self) -> Result<()> {
        self.world.note("settled", "");
        for referee in &mut self.referees {
            referee.judge_settled(&self.world)?;
        }
        let mut checks = self.invariants.when_settled.iter();
        checks.try_for_each(|check| check(&self.world))?;
        self.world.mark_settled();
        let mut checks = self.invariants.always.iter();
        checks.try_for_each(|check| check(&self.world))
    }
}
