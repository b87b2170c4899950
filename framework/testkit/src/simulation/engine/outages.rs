//! The end of the controller's process, and the API server's outage around a restore.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

use super::{
    fate::LATE,
    state::{Call, Engine, Event},
};
use crate::{
    error::Result,
    simulation::{actors::Task, fault::Fault, server::Change},
};

/// An outage of at least this long outlasts a client's longest pause between attempts.
const LONG_OUTAGE: Duration = Duration::from_secs(45);

impl Engine {
    /// Ends the connections of a process that was killed. Each of its writes in flight commits now
    /// or never, unless `fault` lets it outlive the process.
    pub fn disconnect(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Restart => self.record_fault(fault, format_args!("the process is killed")),
            _ => self
                .world
                .note("fault", "the process is killed, and its writes live on"),
        }
        self.mark_activity();
        self.listed.clear();
        for mut call in self.break_connections() {
            call.client = None;
            if fault == Fault::WriteAfterRestart {
                call.outlived_sender = true;
                let delay = self.dice.delay(LATE);
                self.after(delay, Event::Serve(call));
            } else if self.dice.rng.bool() {
                self.serve(call)?;
            }
        }
        Ok(())
    }

    /// Restores storage to a random snapshot. Returns how long the outage lasts.
    pub fn restore_at_random(&mut self) -> Duration {
        let newest = self.world.server.store.version();
        let snapshot = self.dice.rng.u64(self.first_snapshot..=newest);
        let outages = [Duration::from_secs(5), LONG_OUTAGE, 3 * LONG_OUTAGE];
        let outage = self.dice.rng.choice(outages).unwrap_or(LONG_OUTAGE);
        // A client that neither noticed an outage nor finds a lower version cannot tell that
        // anything happened. So only a long outage lets the version overtake the old one.
        let overtakes = outage >= LONG_OUTAGE && self.dice.rng.bool();
        let skip_to = overtakes.then(|| newest + self.dice.rng.u64(0..20));
        self.restore(snapshot, skip_to, outage);
        outage
    }

    pub fn restore_to(&mut self, time: Timestamp, outage: Duration) {
        let changes = self.world.server.store.changes_after(self.first_snapshot);
        let kept = changes.iter().rfind(|it| it.after.stored_at() <= time);
        let snapshot = kept.map_or(self.first_snapshot, |it| it.after.version());
        self.restore(snapshot, None, outage);
    }

    /// Takes the API server down, and storage back to the version `snapshot`.
    fn restore(&mut self, snapshot: u64, skip_to: Option<u64>, outage: Duration) {
        let newest = self.world.server.store.version();
        self.break_connections();
        self.world.restore(snapshot);
        if let Some(version) = skip_to {
            self.world.server.store.skip_to(version);
        }
        let (server, lost) = (&self.world.server, newest - snapshot);
        let now = server.store.version();
        self.announced = now;
        self.down_until = self.world.elapsed() + outage;

        // The actors start afresh too, and look at every object.
        let objects = server.store.objects().cloned();
        let changes = objects.map(|after| Change {
            before: None,
            after,
        });
        let tasks: Vec<_> = changes
            .flat_map(|it| Task::due_after(&it, server))
            .collect();
        for task in tasks {
            self.after(outage, Event::Remind(task));
        }
        self.record_fault(
            Fault::StorageRestore,
            format_args!(
                "down for {outage:?}; {lost} versions are lost, and {newest} becomes {now}"
            ),
        );
    }

    pub fn has_write_in_flight(&self) -> bool {
        let mut events = self.agenda.values();
        events.any(|event| matches!(event, Event::Serve(call) if call.request.is_write()))
    }

    /// Whether the process has yet to watch some kind that it has begun to list.
    pub fn is_starting(&self) -> bool {
        self.listed.is_empty() || self.listed.values().any(|watched| !watched)
    }

    /// Hangs up on every client, and returns the writes that storage has yet to get.
    fn break_connections(&mut self) -> Vec<Call> {
        self.break_all_watches();
        let is_actors = |event: &Event| matches!(event, Event::Act(_) | Event::Remind(_));
        let broken = self.agenda.extract_if(.., |_, event| !is_actors(event));
        let writes = broken.filter_map(|(_, event)| match event {
            Event::Serve(call) if call.request.is_write() => Some(call),
            _ => None,
        });
        writes.collect()
    }
}
